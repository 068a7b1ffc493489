"""Joins what plugins declare of a gang with what the scheduler knows of its pods."""

from collections.abc import Mapping

from bayplan._cluster import Nodes
from bayplan._framework import Gang
from bayplan._framework.profile import Profile
from bayplan._objects import Pod

from ..core import Core
from ..queued_pod import State
from .request import GangRequest, PodSet, PodSizes, Topology, in_rank_order, pod_sets_of


class Members:
    def __init__(self, core: Core, profiles: Mapping[str, Profile]) -> None:
        self._core, self._profiles, self._pods = core, profiles, core.cluster.pods
        self.evicting: set[str] = set()
        """The uids of victims that are not yet seen to be terminating."""
        self.asking_for = ""
        """The uid of the member for which PostFilter plugins are only to name victims."""

    def declared(self, pod: Pod) -> tuple[str, Gang] | None:
        """The plugin that declares the pod's gang, and the gang. Another scheduler's pod may be a
        victim, so every profile is asked about such a pod."""
        own = self._profiles.get(pod.spec.scheduler_name)
        for profile in self._profiles.values() if own is None else (own,):
            if profile.has_gangs and (found := profile.declare_gang(pod)):
                return found
        return None

    def gang_of(self, pod: Pod) -> Gang | None:
        return found[1] if (found := self.declared(pod)) else None

    def is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self.evicting

    def running(self, gang: Gang) -> list[Pod]:
        """The members that hold room, and will go on doing so."""
        placed = (self._pods[pod.uid] for pod in gang.members if pod.uid in self._pods)
        return sorted((pod for pod in placed if not self.is_leaving(pod)), key=in_rank_order)

    def request(self, pod: Pod) -> GangRequest | None:
        """None for an ordinary pod, as is a further member of a gang that has enough."""
        if (found := self.declared(pod)) is None:
            return None
        plugin, gang = found
        placed, pending = self.running(gang), [pod]
        if len(placed) < gang.min_count:
            pending += (each for each in gang.members if each.uid != pod.uid and self._waits(each))
        elif not (gang.required_topology or gang.preferred_topology):
            return None
        sizes = PodSizes(nodes := Nodes(self._core.cluster))
        pending.sort(key=lambda each: (-sizes.of(each), in_rank_order(each)))
        request = GangRequest(pod, gang, plugin, pending, placed, self._nominations(pending))

        def topology_of(member: Pod) -> Topology:
            own = self.gang_of(member) or gang
            return own.required_topology, own.preferred_topology

        if request.spare >= 0:
            request.pod_sets = pod_sets_of(request, topology_of, nodes)
        return request

    def alone(self, pod: Pod) -> GangRequest:
        gang = Gang(pod.key, [pod], 1)
        return GangRequest(pod, gang, "", [pod], [], self._nominations([pod]), [PodSet([pod])])

    def _nominations(self, pods: list[Pod]) -> dict[str, str]:
        nominated = self._core.nominations.by_uid
        return {pod.uid: nominated[pod.uid].node_name for pod in pods if pod.uid in nominated}

    def _waits(self, pod: Pod) -> bool:
        """Whether the member is ready to be scheduled. One that a trial has made is not queued."""
        if pod.uid in self._pods or pod.spec.scheduler_name not in self._profiles:
            return False
        if (entry := self._core.queue.entries.get(pod.uid)) is not None:
            return entry.state is not State.GATED
        return self._profiles[pod.spec.scheduler_name].pre_enqueue(pod) is None

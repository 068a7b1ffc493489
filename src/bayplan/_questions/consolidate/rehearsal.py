"""Moves in a trial, judged by the real plugins. Controllers do not run in a trial, so a stand-in
plays the part of each pod's replacement."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from bayplan._cluster import Node
from bayplan._controllers.replica_set import Vacancy
from bayplan._controllers.workloads import WorkloadManager
from bayplan._framework import SchedulingError
from bayplan._objects import (
    NODE,
    POD,
    RESOURCE_CLAIM,
    Pod,
    all_claims,
    resource_claim_names,
)
from bayplan._objects.devices import ClaimStatus
from bayplan._objects.podspec import PodStatus
from bayplan._scheduler.trial import Trial
from bayplan._wording import counted
from bayplan._world.admission import Admitted
from bayplan._world.world import World

from ..drain.run import cordoned


def kind_of(pod: Pod) -> Hashable:
    """Equal for replicas that fit on the same nodes."""
    if pod.spec.resource_claims or all_claims(pod):
        return pod.uid
    identity = pod.namespace, pod.metadata.controller, frozenset(pod.labels.items())
    return identity, pod.demand, pod.rules, pod.spec.tolerations, pod.spec.scheduler_name


class Rehearsal:
    def __init__(self, world: World) -> None:
        self.world, self.cluster, self.trial = world, world.scheduler.cluster, world.scheduler.trial
        self._replacements: dict[Hashable, Admitted] = {}
        self._stand_ins: dict[str, Pod] = {}

    def replacement(self, pod: Pod) -> Admitted:
        """What the pod's controller would submit, which need not be like the pod."""
        if (found := self._replacements.get(kind := kind_of(pod))) is None:
            controller = self.world.controller(WorkloadManager).controller_of(pod)
            assert controller
            found = controller.admitted(Vacancy(pod, controller.place_of(pod)))
            self._replacements[kind] = found
        return found

    def stand_in(self, pod: Pod) -> Pod:
        """It keeps the pod's name and claims, waits at no gate, and never preempts."""
        if (made := self._stand_ins.get(pod.uid)) is None:
            new = self.world.scheduler.adapt(self.replacement(pod).pod) if pod.node_name else pod
            made = self._stand_ins[pod.uid] = replace(
                pod,
                node_name="",
                demand=new.demand,
                rules=new.rules,
                spec=replace(
                    new.spec,
                    volumes=pod.spec.volumes,
                    preemption_policy="Never",
                    scheduling_gates=(),
                ),
                status=PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses),
            )
        return made

    def lift(self, trial: Trial, pod: Pod) -> None:
        """Take the pod off its node, and give back the devices that it alone has."""
        trial.delete(POD, self.cluster.pods.get(pod.uid, pod))
        for name, _ in resource_claim_names(pod) if pod.spec.resource_claims else ():
            claim = self.world.api.find(RESOURCE_CLAIM, name or "", pod.namespace)
            if claim and [each.uid for each in claim.status.reserved_for] == [pod.uid]:
                trial.put(RESOURCE_CLAIM, replace(claim, status=ClaimStatus()))

    def cordon(self, trial: Trial, names: Iterable[str]) -> None:
        for name in names:
            trial.put(NODE, cordoned(self.world.api.find(NODE, name)))

    async def move(self, pod: Pod, node_name: str) -> bool:
        """Nothing changes unless the node takes the pod."""
        with self.trial() as trial:
            self.lift(trial, pod)
            if moved := await trial.place(self.stand_in(pod), node_name) == node_name:
                trial.commit()
        return moved

    async def tightest_node(self, trial: Trial, pod: Pod) -> Node | str:
        """For a pod that has been lifted: the fullest node that takes it, or why none does."""
        try:
            found = await trial.schedule(stand_in := self.stand_in(pod))
        except SchedulingError as error:
            return str(error)
        if len(nodes := found.feasible):
            sizes = {"pods": 1, **stand_in.requests}
            left = sum(nodes.free(name) / nodes.allocatable(name).clip(1) for name in sizes)
            return nodes[int(left.argmin())]  # type: ignore[union-attr]
        reasons = found.diagnosis.reasons()
        for each in found.diagnosis.rejections:
            if each.code == "Cordoned":
                reasons.pop(each.reason, None)
        texts = (
            f"{reason.removeprefix('node(s) ')} ({counted(count, 'node')})"
            for reason, count in reasons.most_common(3)
        )
        return "; ".join(texts) or "no other node stays"

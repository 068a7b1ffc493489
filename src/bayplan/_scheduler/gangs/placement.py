"""Places a gang on a trial, member by member, by the real filters, scores and Reserve."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayplan._cluster import Cluster, Nodes
from bayplan._framework.profile import Profile, Refusal
from bayplan._objects import Pod
from bayplan._objects.quantity import spelt

from ..scheduling_cycle import ScheduleResult
from ..trial import Trial
from .domains import Domain, Survey, room_for
from .request import GangRequest, PodSet, by_shape, shape_of


@dataclass
class GangPlacement:
    """How far a gang got."""

    fits: bool = False
    nodes: dict[str, str] = field(default_factory=dict)
    """By uid."""
    domain: Domain | None = None
    """Where the members that must stay together went, or came closest."""
    room: int = 0
    """For how many members there is room."""
    stuck: list[Pod] = field(default_factory=list)
    """The members that were tried, or are like one that was, and found no node."""
    miss: ScheduleResult | None = None
    """The cycle of the first of those."""
    lack: str = ""
    """Why no member was tried, if that is not for want of room."""

    @property
    def refusal(self) -> Refusal | None:
        """An objection to a member that no choice of nodes would lift."""
        found = self.miss.prefilter if self.miss else None
        return found if isinstance(found, Refusal) else None


class GangPlacer:
    """The attempts to place one gang."""

    def __init__(
        self,
        request: GangRequest,
        cluster: Cluster,
        profiles: Mapping[str, Profile],
        trial: Callable[[], Trial],
    ) -> None:
        self.request, self.cluster, self.nodes = request, cluster, Nodes(cluster)
        self.trial, self._profiles = trial, profiles
        self.cycles = 0
        """How many members have been tried so far, in all trials."""
        self.room_at_best: tuple[str, int] | None = None
        """If preemption is in vain for want of room: the roomiest domain even so, and its room."""

    def profile(self, pod: Pod) -> Profile:
        return self._profiles[pod.spec.scheduler_name]

    def survey(self, pod_set: PodSet, nodes: Nodes) -> Survey:
        rooms = [room_for(self.profile(shape[0]), shape[0], nodes) for shape in pod_set.shapes]
        return Survey(self.cluster, pod_set, rooms, [*self.request.nominations.values()])

    async def place(self, domain: Domain | None = None) -> GangPlacement:
        """If the gang fits, it stays placed in the trial around this call. `domain` is the only
        one to try for its first pod set."""
        if (lack := self._lack()) or not len(self.nodes):
            return GangPlacement(lack=lack)
        pod_sets, free = self.request.pod_sets, list[Pod]()
        # Members that may go anywhere are placed with the last that may not, and can follow them.
        if len(pod_sets) > 1 and not pod_sets[-1].is_confined:
            pod_sets, free = pod_sets[:-1], pod_sets[-1].members
        whole, spare = GangPlacement(True), self.request.spare
        with self.trial() as trial:
            for pod_set in pod_sets:
                along, only = (
                    free if pod_set is pod_sets[-1] else [],
                    None if whole.domain else domain,
                )
                found = await self._place_pod_set(pod_set, along, spare, only)
                if not found.fits:
                    found.room += whole.room
                    return found
                spare -= len(pod_set.members) + len(along) - len(found.nodes)
                whole.nodes |= found.nodes
                whole.domain, whole.room = whole.domain or found.domain, len(whole.nodes)
            trial.commit()
        return whole

    async def preview(self, domain: Domain | None = None) -> GangPlacement:
        """As `place`, but nothing stays."""
        with self.trial():
            return await self.place(domain)

    async def fill(self, trial: Trial, domain: Domain) -> GangPlacement:
        """Places whatever fits: the first pod set in this domain, and the others anywhere."""
        first, *others = self.request.pod_sets
        free = [pod for pod_set in others for pod in pod_set.members]
        return await self._place_members(trial, first, domain, free, self.request.spare)

    async def closest(self, found: GangPlacement, count: int) -> list[GangPlacement]:
        """For a gang that does not fit: how far it gets in the roomiest domains, the best first."""
        if found.lack or found.refusal or not len(self.nodes):
            return [found]
        tried = []
        for domain in self.survey(self.request.pod_sets[0], self.nodes).closest(count):
            with self.trial() as trial:
                tried.append(await self.fill(trial, domain))
        # A later pod set may be what failed, and `fill` lets that go anywhere.
        if not tried or any(each.fits for each in tried):
            return [found]
        return sorted(tried, key=lambda each: -each.room)

    async def _place_pod_set(
        self, pod_set: PodSet, free: list[Pod], spare: int, only: Domain | None
    ) -> GangPlacement:
        survey, least = self.survey(pod_set, self.nodes), len(pod_set.members) - spare
        if only is not None and (room := survey.room_in(only)) < least:
            return GangPlacement(domain=only, room=room)
        # Placing by score can miss a way to fit pods of several sizes, so those get a second try.
        choosers = (None, _fullest) if len(by_shape(pod_set.members + free)) > 1 else (None,)
        closest: GangPlacement | None = None
        for domain, is_last_resort in survey.candidates(least) if only is None else [(only, True)]:
            may_lack = spare if is_last_resort else min(spare, len(pod_set.members) - domain.room)
            for choose in choosers:
                with self.trial() as trial:
                    found = await self._place_members(
                        trial, pod_set, domain, free, max(may_lack, 0), choose
                    )
                    if found.fits:
                        trial.commit()
                if found.fits or found.refusal:
                    return found
                if is_last_resort and (closest is None or found.room > closest.room):
                    closest = found
        roomiest = next(iter(survey.closest(1)), None)
        if closest and not (roomiest and closest.room - len(free) < roomiest.room < least):
            return closest
        return GangPlacement(domain=roomiest, room=roomiest.room + len(free) if roomiest else 0)

    async def _place_members(
        self,
        trial: Trial,
        pod_set: PodSet,
        domain: Domain,
        free: Sequence[Pod],
        spare: int,
        choose: Callable[[Pod, Nodes], int] | None = None,
    ) -> GangPlacement:
        """Those that find no node are tried again after the others, which they may need nearby."""

        async def place_member(pod: Pod) -> str | ScheduleResult:
            self.cycles += 1
            among = self.nodes if pod.uid in anywhere else domain.nodes
            nominated = self.request.nominations.get(pod.uid)
            held = among.only([nominated]) if nominated else None
            if held and isinstance(answer := await trial.place_among(pod, held), str):
                return answer
            return await trial.place_among(pod, among, choose)

        found, anywhere = GangPlacement(domain=domain), {pod.uid for pod in free}
        waiting = [*pod_set.members, *free]
        while waiting:
            found.stuck, found.miss, failed, is_worth_a_retry = [], None, set(), False
            for pod in waiting:
                if len(found.stuck) > spare and shape_of(pod) in failed:
                    found.stuck.append(pod)
                elif isinstance(answer := await place_member(pod), str):
                    found.nodes[pod.uid] = answer
                    is_worth_a_retry = bool(found.stuck)
                else:
                    found.miss = found.miss or answer
                    found.stuck.append(pod)
                    failed.add(shape_of(pod))
            waiting = found.stuck if is_worth_a_retry else []
        found.fits, found.room = len(found.stuck) <= spare, len(found.nodes)
        return found

    def _lack(self) -> str:
        request, gang = self.request, self.request.gang
        if request.spare < 0:
            size = len(request.pending) + len(request.placed)
            return f"has {size:,} of the {gang.min_count:,} pods that it needs"
        for resource, amount in gang.min_resources.items() if len(self.nodes) else ():
            held = sum(pod.demand.held.get(resource, 0) for pod in request.placed)
            if np.maximum(self.nodes.free(resource), 0).sum(dtype=float) + held < amount:
                return f"needs {spelt(resource, amount)} {resource}, and the cluster has less free"
        return ""


def _fullest(pod: Pod, nodes: Nodes) -> int:
    copies = [nodes.free(resource) / amount for resource, amount in pod.requests.items()]
    return int(np.min(copies, axis=0).argmin()) if copies else 0

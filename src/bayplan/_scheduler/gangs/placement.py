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
from .request import Part, Request, by_shape, shape_of


@dataclass
class Placement:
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


class Placer:
    def __init__(
        self, cluster: Cluster, profiles: Mapping[str, Profile], trial: Callable[[], Trial]
    ) -> None:
        self.cluster, self.nodes = cluster, Nodes(cluster)
        self.trial, self._profiles = trial, profiles

    def profile(self, pod: Pod) -> Profile:
        return self._profiles[pod.spec.scheduler_name]

    def survey(self, request: Request, part: Part, nodes: Nodes | None = None) -> Survey:
        view = self.nodes if nodes is None else nodes
        rooms = [room_for(self.profile(shape[0]), shape[0], view) for shape in part.shapes]
        return Survey(self.cluster, part, rooms, [*request.nominations.values()])

    async def place(self, request: Request, domain: Domain | None = None) -> Placement:
        """If the gang fits, it stays placed in the trial around this call. `domain` is the only
        one to try for its first part."""
        if lack := self._below_min_resources(request):
            return Placement(lack=lack)
        parts = request.parts
        # Members that may go anywhere are placed with the last that may not, and can follow them.
        steps = parts[:-1] if len(parts) > 1 and not _is_confined(parts[-1]) else parts
        whole, spare = Placement(), request.spare
        with self.trial() as trial:
            for part in steps:
                free = parts[-1].members if part is steps[-1] is not parts[-1] else []
                only = domain if part is parts[0] else None
                found = await self._place_part(request, part, free, spare, only)
                if not found.fits:
                    found.room += len(whole.nodes)
                    return found
                spare -= len(part.members) + len(free) - len(found.nodes)
                whole = Placement(True, whole.nodes | found.nodes, whole.domain or found.domain)
            trial.commit()
        whole.room = len(whole.nodes)
        return whole

    async def preview(self, request: Request, domain: Domain | None = None) -> Placement:
        with self.trial():
            return await self.place(request, domain)

    async def fill(self, request: Request, domain: Domain) -> Placement:
        """Places what fits, with the first part in this domain, in the trial around this call."""
        first, *others = request.parts
        free = [pod for part in others for pod in part.members]
        with self.trial() as trial:
            trial.commit()
            return await self._place_members(trial, request, first, domain, free, request.spare)

    def view(self, domain: Domain) -> Nodes:
        return self.nodes if domain.rows is None else self.nodes.take(domain.rows)

    async def _place_part(
        self, request: Request, part: Part, free: list[Pod], spare: int, only: Domain | None
    ) -> Placement:
        """Greedy placement can miss a way to fit pods of several sizes, so those get a second try,
        each on the fullest node that takes it."""
        survey, least = self.survey(request, part), len(part.members) - spare
        candidates = survey.candidates(least) if only is None else [(only, True)]
        if only is not None and (room := survey.room_in(only)) < least:
            return Placement(domain=only, room=room)
        closest: Placement | None = None
        for domain, is_last_resort in candidates:
            may_lack = spare if is_last_resort else min(spare, len(part.members) - domain.room)
            for tightly in (False, True)[: 1 + (len(by_shape(part.members + free)) > 1)]:
                with self.trial() as trial:
                    found = await self._place_members(
                        trial, request, part, domain, free, max(may_lack, 0), tightly
                    )
                    if found.fits:
                        trial.commit()
                        return found
                if found.refusal:
                    return found
                if is_last_resort and (closest is None or found.room > closest.room):
                    closest = found
        roomiest = next(iter(survey.closest(1)), None)
        if closest and not (roomiest and closest.room - len(free) < roomiest.room < least):
            return closest
        return Placement(domain=roomiest, room=roomiest.room + len(free) if roomiest else 0)

    async def _place_members(
        self,
        trial: Trial,
        request: Request,
        part: Part,
        domain: Domain,
        free: Sequence[Pod],
        spare: int,
        tightly: bool = False,
    ) -> Placement:
        """Those that find no node are tried again after the others, which they may need nearby."""
        found, view = Placement(domain=domain), self.view(domain)
        anywhere = {pod.uid for pod in free}
        waiting = [*part.members, *free]
        while waiting:
            found.stuck, found.miss, failed, is_worth_a_retry = [], None, set(), False
            for pod in waiting:
                if len(found.stuck) > spare and shape_of(pod) in failed:
                    found.stuck.append(pod)
                    continue
                request.cycles += 1
                among = self.nodes if pod.uid in anywhere else view
                answer = await self._place_member(trial, request, pod, among, tightly)
                if isinstance(answer, str):
                    found.nodes[pod.uid] = answer
                    is_worth_a_retry = bool(found.stuck)
                else:
                    found.miss = found.miss or answer
                    found.stuck.append(pod)
                    failed.add(shape_of(pod))
            waiting = found.stuck if is_worth_a_retry else []
        found.fits, found.room = len(found.stuck) <= spare, len(found.nodes)
        return found

    async def _place_member(
        self, trial: Trial, request: Request, pod: Pod, among: Nodes, tightly: bool
    ) -> str | ScheduleResult:
        held = (
            among.only([request.nominations[pod.uid]]) if pod.uid in request.nominations else None
        )
        if held and isinstance(answer := await trial.place_among(pod, held), str):
            return answer
        return await trial.place_among(pod, among, _fullest if tightly else None)

    def _below_min_resources(self, request: Request) -> str:
        for resource, amount in request.gang.min_resources.items():
            held = sum(pod.demand.held.get(resource, 0) for pod in request.placed)
            if np.maximum(self.nodes.free(resource), 0).sum(dtype=float) + held < amount:
                return f"needs {spelt(resource, amount)} {resource}, and the cluster has less free"
        return ""


def _is_confined(part: Part) -> bool:
    return bool(part.required or part.preferred)


def _fullest(pod: Pod, nodes: Nodes) -> int:
    copies = [nodes.free(resource) / amount for resource, amount in pod.requests.items()]
    return int(np.min(copies, axis=0).argmin()) if copies else 0

"""The scheduling cycle of a gang, which runs in the turn of any one member.

- A gang is placed whole, or takes no room. It evicts only if it then fits whole.
- Room that it has freed is held by its members' nominations, for as long as the victims take.
- While it waits, one member listens for events and the others are parked, so it costs one attempt.
"""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter

from bayplan._framework import (
    Change,
    Cycle,
    Diagnosis,
    Handle,
    Nominate,
    SchedulingError,
    unavailable,
)
from bayplan._framework.profile import Profile
from bayplan._objects import POD, Pod
from bayplan._plugins import DefaultPreemption, DisruptionBudgets, DynamicResources

from ..binding_cycle import Barrier, BindingCycle
from ..core import Core
from ..environment import Failure
from ..queued_pod import QueuedPod
from ..scheduling_cycle import GangOutcome, ScheduleResult, SchedulingCycle
from ..trial import Trial
from .members import Members
from .messages import why_preempting, why_unschedulable
from .placement import Placement, Placer
from .preemption import Plan, Preemption
from .request import Request, shape_of
from .victims import pods_of

_WATCH_LAG_SECONDS = 60
_CLOSEST_DOMAINS = 5


class GangCycle:
    def __init__(
        self,
        core: Core,
        profiles: Mapping[str, Profile],
        scheduling: SchedulingCycle,
        binding: BindingCycle,
        trial: Callable[[], Trial],
    ) -> None:
        self._core, self._scheduling, self._binding = core, scheduling, binding
        self.members, self._placer = Members(core, profiles), Placer(core.cluster, profiles, trial)
        self._budgets: DisruptionBudgets | None = None

    def serve(self, profile: Profile, handle: Callable[[], Handle]) -> None:
        """Budgets are watched only if a profile may need them here."""
        rules = profile.plugins_at("preemptible")
        is_stock = not profile.has_gangs and all(type(each) is DefaultPreemption for each in rules)
        if self._budgets is None and rules and not is_stock:
            self._budgets = DisruptionBudgets(handle())

    async def attempt(self, entry: QueuedPod, started: float) -> bool:
        """False if the pod is to be scheduled alone."""
        barriers = self._binding.barriers
        gang = self.members.gang_of(entry.pod) if barriers else None
        if gang and any(pod.uid in barriers for pod in gang.members):
            # Its peers may yet have to let go, and it would then run alone.
            message = self._message(f"{gang.name} waits at Permit.")
            self._core.handle_unschedulable(entry, message, None, None, started)
            return True
        if (request := self.members.request(entry.pod)) is None:
            return False
        try:
            await self._attempt(entry, request, started)
        except SchedulingError as error:  # Or each member would run into it in a turn of its own.
            for pod in request.pending:
                self._core.handle_error(self._core.queue.entries[pod.uid], error, started)
        return True

    async def _attempt(self, entry: QueuedPod, request: Request, started: float) -> None:
        with self._trial(request) as trial:
            if (found := await self._place(request)).fits:
                trial.commit()
            elif plan := await self._preempt(request):
                message = why_preempting(request, plan)
            else:
                if not entry.rejections:  # Once, it is worth a trial to say more.
                    found = (await self._closest(request, found, 1))[0]
                notes = await entry.profile.after_failure(Cycle(entry.pod))
                message = " ".join((why_unschedulable(request, found), *notes))
        self._core.observer.searched(perf_counter() - started)
        if found.fits:
            return self._bind(entry, request, found)
        if plan is not None:
            self._core.observer.preempted(len(pods_of(plan.victims)))
            self._evict(request, plan)
        elif found.stuck and found.stuck[0].spec.resource_claims:
            await self._free_claim(found.stuck[0], found)
        return self._wait(entry, request, found, plan, self._message(message), started)

    async def dry_run(self, profile: Profile, pod: Pod) -> ScheduleResult:
        """The pod's own cycle, with the verdict of its gang if it has one."""
        if not profile.has_gangs or (request := self.members.request(pod)) is None:
            return await self._scheduling.run(profile, Cycle(pod, dry_run=True))
        nodes, plan, reason = self._placer.nodes, None, ""
        with self._trial(request):
            with self._placer.trial():
                found = await self._place(request)
            tried = [found]
            if not found.fits:
                tried = await self._closest(request, found, _CLOSEST_DOMAINS)
                if plan := await self._preempt(request):
                    reason = why_preempting(request, plan)
                else:
                    notes = await profile.after_failure(Cycle(pod, dry_run=True))
                    reason = " ".join((why_unschedulable(request, tried[0]), *notes))
        homes = (plan.placement if plan else found).nodes if plan or found.fits else {}
        domains = [(each.domain, each.room) for each in tried if each.domain and each.domain.keys]
        outcome = GangOutcome(
            request.gang.name,
            request.needed,
            found.fits,
            reason,
            domains[0][0].keys if domains else (),
            {domain.name: room for domain, room in domains},
            {each.name: homes[each.uid] for each in request.pending if each.uid in homes},
        )
        # Members of one shape could trade places, so any of their nodes may be this one's.
        alike = (each for each in request.pending if shape_of(each) == shape_of(pod))
        own = nodes.only(homes[each.uid] for each in alike if each.uid in homes)
        if found.fits and pod.uid in homes:
            return ScheduleResult(Diagnosis(nodes), own, gang=outcome)
        message = self._message(reason or f"{outcome.name} fits only without this pod.")
        result = ScheduleResult(Diagnosis(nodes), nodes.only(()), message=message, gang=outcome)
        if plan and pod.uid in homes:
            result.nomination = _nomination(homes[pod.uid], plan)
        return result

    async def place(self, pod: Pod) -> dict[str, str]:
        """As `Trial.place`, for the pod and the waiting members of its gang, in the trial around
        this call. Gives their nodes by uid, or nothing if they do not fit."""
        request = self.members.request(pod) or self.members.alone(pod)
        with self._trial(request) as trial:
            if not (found := await self._place(request)).fits:
                return {}
            trial.commit()
        return found.nodes

    # For plugins

    async def would_place(self, pod: Pod, without: Iterable[Pod]) -> Sequence[Pod]:
        with self._placer.trial() as trial:
            for each in without:
                trial.delete(POD, each)
            return [self._core.cluster.pods[uid] for uid in await self.place(pod)]

    async def preempt_for(self, cycle: Cycle) -> Nominate | None:
        request = self.members.alone(cycle.pod)
        with self._trial(request):
            if (plan := await self._preempt(request)) is None:
                return None
        if not cycle.dry_run:
            self._evict(request, plan)
        return _nomination(plan.placement.nodes[cycle.pod.uid], plan)

    # The search

    @contextmanager
    def _trial(self, request: Request) -> Iterator[Trial]:
        """In it, the room that is held for one member is not in the way of another."""
        with self._placer.trial() as trial:
            for pod in request.pending if request.nominations else ():
                self._core.nominations.put(pod, "")
            yield trial

    async def _place(self, request: Request) -> Placement:
        if request.spare < 0:
            size, least = len(request.pending) + len(request.placed), request.gang.min_count
            return Placement(lack=f"has {size:,} of the {least:,} pods that it needs")
        return await self._placer.place(request) if len(self._placer.nodes) else Placement()

    async def _preempt(self, request: Request) -> Plan | None:
        if request.spare < 0 or not len(self._placer.nodes):
            return None
        parts = self._placer, self.members, self._budgets, self._core.extenders
        return await Preemption(request, *parts).plan()

    async def _closest(self, request: Request, found: Placement, count: int) -> list[Placement]:
        """How far the gang really gets in the roomiest domains, the best first."""
        if found.lack or found.refusal or not len(self._placer.nodes):
            return [found]
        tried = []
        for domain in self._placer.survey(request, request.parts[0]).closest(count):
            with self._placer.trial():
                tried.append(await self._placer.fill(request, domain))
        # A later part may be what failed, and `fill` lets that go anywhere.
        if not tried or any(each.fits for each in tried):
            return [found]
        return sorted(tried, key=lambda each: -each.room)

    # What follows from it

    def _bind(self, entry: QueuedPod, request: Request, found: Placement) -> None:
        """The committed trial takes the members from the queue to Permit, at the next drain."""
        core, queue = self._core, self._core.queue
        barrier = Barrier(
            f"{request.plugin}, for its peers", found.nodes, request.needed, request.gang.timeout
        )
        self._binding.barriers |= dict.fromkeys(found.nodes, barrier)
        queue.suspend(entry)
        entry.attempts -= 1
        for pod in request.pending:
            held = request.nominations.get(pod.uid)
            if held and held != found.nodes.get(pod.uid):
                core.inbox.post(queue.notify, POD, Change.DELETED, pod.on(held), None)
            if pod.uid not in found.nodes:  # It is an ordinary pod from now on.
                core.inbox.post(queue.activate, pod.uid)
                if held:
                    core.environment.clear_nomination(pod)
        if entry.pod.uid not in found.nodes:
            core.inbox.post(queue.resume, entry)

    def _wait(
        self,
        entry: QueuedPod,
        request: Request,
        found: Placement,
        plan: Plan | None,
        message: str,
        started: float,
    ) -> None:
        """A parked member's status is written again only if more than a number has changed."""
        core, homes = self._core, plan.placement.nodes if plan else {}
        rejected_by = {request.plugin, *(found.miss.rejected_by if found.miss else ())}
        rejected_by.update(each.name for each in entry.profile.plugins_at("preemptible"))
        listener = core.queue.entries[found.stuck[0].uid] if found.stuck else entry
        waiting = [core.queue.entries[pod.uid] for pod in request.pending]
        victims = _by_preemptor(request, plan) if plan else {}
        for member in sorted(waiting, key=lambda each: each is listener):
            pod, home = member.pod, homes.get(member.pod.uid)
            is_moved = home != request.nominations.get(pod.uid) or pod.uid in victims
            broken = plan.broken_budgets if plan else ()
            nomination = Nominate(home, victims.get(pod.uid, ()), broken_budgets=broken)
            if member is listener:
                # If no member was even tried, any like gang would fail too.
                is_typical = not (request.cycles or request.placed or plan or request.spare < 0)
                core.handle_unschedulable(
                    member, message, rejected_by, nomination, started, on_any_node=is_typical
                )
                continue
            is_news, member.message = _gist(member.message) != _gist(message), message
            if member.wake_keys != []:
                core.queue.park(member, rejected_by)
            if is_moved:
                core.nominate(pod, home or "")
            if is_moved or is_news:
                core.environment.report(Failure(pod, message, False, nomination))

    async def _free_claim(self, pod: Pod, found: Placement) -> None:
        """A claim that was allocated before a restart may tie a member to a node that is full.
        Of all PostFilter plugins, only the one that frees such a claim is run for real."""
        profile, cycle = self._placer.profile(pod), Cycle(pod)
        among = self._placer.view(found.domain) if found.domain else None
        alone = await self._scheduling.run(profile, cycle, placing=True, among=among)
        if not len(alone.feasible):
            await profile.post_filter(cycle, alone.diagnosis, [DynamicResources.name])

    def _evict(self, request: Request, plan: Plan) -> None:
        core, lowest = self._core, min(pod.priority for pod in request.pending)
        for node_name in dict.fromkeys(plan.placement.nodes.values()):
            for other in core.nominations.on(node_name):
                if other.priority < lowest:
                    core.inbox.post(core.clear_nomination, other.uid)
        if victims := {pod.uid for pod in pods_of(plan.victims)}:
            self.members.evicting |= victims
            core.tasks.spawn(self._evict_all(request, plan, victims), "preemption")

    async def _evict_all(self, request: Request, plan: Plan, uids: set[str]) -> None:
        core, members, failed = self._core, {pod.uid: pod for pod in request.pending}, True
        evictions = (
            self._binding.evict(victim, members[uid], victim.node_name, request.plugin)
            for uid, victims in _by_preemptor(request, plan).items()
            for victim in victims
            if victim.uid in uids and not victim.terminating
        )

        def are_leaving() -> bool:
            return all(pod.terminating for pod in filter(None, map(core.cluster.pods.get, uids)))

        try:
            if core.environment.offline:  # There is nothing to overlap, and no watch to wait for.
                for eviction in evictions:
                    await eviction
                failed = False
            else:
                await asyncio.gather(*evictions)
                failed = not await core.tasks.until(are_leaving, _WATCH_LAG_SECONDS)
        finally:
            core.inbox.post(self.members.evicting.difference_update, uids)
            if failed:  # The room stays held, and the next attempt evicts those that are left.
                core.inbox.post(core.queue.activate, request.pod.uid, True)

    def _message(self, reason: str) -> str:
        return f"{unavailable(len(self._placer.nodes), '')} {reason}"


def _nomination(node_name: str, plan: Plan) -> Nominate:
    victims = [*pods_of(plan.victims), *plan.leaving]
    return Nominate(node_name, victims, broken_budgets=plan.broken_budgets)


def _by_preemptor(request: Request, plan: Plan) -> dict[str, list[Pod]]:
    """By a member's uid, the victims on its node. Those on no member's node go to the first."""
    on_node = {node_name: uid for uid, node_name in reversed(plan.placement.nodes.items())}
    victims: dict[str, list[Pod]] = {}
    for victim in (*pods_of(plan.victims), *plan.leaving):
        uid = on_node.get(victim.node_name) or next(iter(plan.placement.nodes))
        victims.setdefault(uid, []).append(victim)
    return victims


@lru_cache(maxsize=256)
def _gist(message: str) -> str:
    return re.sub(r"[\d,]+", "", message)

"""The scheduling cycle of a gang, which runs in the turn of any one member.

- A gang is placed whole, or takes no room. It evicts only if it then fits whole.
- NodeRoom that it has freed is held by its members' nominations, for as long as the victims take.
- While it waits, one member listens for events and the others are parked, so it costs one attempt.
"""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter

from bayplan._cluster import Nodes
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
from .domains import Domain
from .members import Members
from .messages import why_preempting, why_unschedulable
from .placement import GangPlacement, GangPlacer
from .preemption import GangPreemption, PreemptionPlan
from .request import GangRequest, shape_of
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
        self._profiles, self._trial, self._nodes = profiles, trial, Nodes(core.cluster)
        self.members = Members(core, profiles)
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

    async def _attempt(self, entry: QueuedPod, request: GangRequest, started: float) -> None:
        with self._search(request) as (placer, trial):
            if (found := await placer.place()).fits:
                trial.commit()
            else:
                plan = await self._preempt(placer)
                if not (plan or entry.rejections):  # Once, it is worth a trial to say more.
                    found = (await placer.closest(found, 1))[0]
                reason = await self._reason(placer, found, plan, Cycle(entry.pod))
        self._core.observer.searched(perf_counter() - started)
        if found.fits:
            return self._bind(entry, request, found)
        if plan is not None:
            self._core.observer.preempted(len(pods_of(plan.victims)))
            self._evict(request, plan)
        elif found.stuck and found.stuck[0].spec.resource_claims:
            await self._free_claim(found.stuck[0], found.domain)
        return self._wait(entry, placer, found, plan, self._message(reason), started)

    async def dry_run(self, profile: Profile, pod: Pod) -> ScheduleResult:
        """The pod's own cycle, with the verdict of its gang if it has one."""
        if not profile.has_gangs or (request := self.members.request(pod)) is None:
            return await self._scheduling.run(profile, Cycle(pod, dry_run=True))
        nodes, plan, reason = self._nodes, None, ""
        with self._search(request) as (placer, _):
            tried = [found := await placer.preview()]
            if not found.fits:
                tried = await placer.closest(found, _CLOSEST_DOMAINS)
                plan = await self._preempt(placer)
                reason = await self._reason(placer, tried[0], plan, Cycle(pod, dry_run=True))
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
            result.nomination = plan.nomination(pod.uid)
        return result

    async def place(self, pod: Pod) -> dict[str, str]:
        """As `Trial.place`, for the pod and the waiting members of its gang, in the trial around
        this call. Gives their nodes by uid, or nothing if they do not fit."""
        with self._search(self.members.request(pod) or self.members.alone(pod)) as (placer, trial):
            if not (found := await placer.place()).fits:
                return {}
            trial.commit()
        return found.nodes

    # For plugins

    async def would_place(self, pod: Pod, without: Iterable[Pod]) -> Sequence[Pod]:
        with self._trial() as trial:
            for each in without:
                trial.delete(POD, each)
            return [self._core.cluster.pods[uid] for uid in await self.place(pod)]

    async def preempt_for(self, cycle: Cycle) -> Nominate | None:
        request = self.members.alone(cycle.pod)
        with self._search(request) as (placer, _):
            if (plan := await self._preempt(placer)) is None:
                return None
        if not cycle.dry_run:
            self._evict(request, plan)
        return plan.nomination(cycle.pod.uid)

    # The search

    @contextmanager
    def _search(self, request: GangRequest) -> Iterator[tuple[GangPlacer, Trial]]:
        """A trial in which the room that is held for one member is not in the way of another."""
        with self._trial() as trial:
            for pod in request.pending if request.nominations else ():
                self._core.nominations.put(pod, "")
            yield GangPlacer(request, self._core.cluster, self._profiles, self._trial), trial

    async def _preempt(self, placer: GangPlacer) -> PreemptionPlan | None:
        return await GangPreemption(
            placer, self.members, self._budgets, self._core.extenders
        ).plan()

    async def _reason(
        self, placer: GangPlacer, found: GangPlacement, plan: PreemptionPlan | None, cycle: Cycle
    ) -> str:
        if plan:
            return why_preempting(placer.request, plan)
        notes = await placer.profile(cycle.pod).after_failure(cycle)
        return " ".join((why_unschedulable(placer, found), *notes))

    # What follows from it

    def _bind(self, entry: QueuedPod, request: GangRequest, found: GangPlacement) -> None:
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
        placer: GangPlacer,
        found: GangPlacement,
        plan: PreemptionPlan | None,
        message: str,
        started: float,
    ) -> None:
        """A parked member's status is written again only if more than a number has changed."""
        core, request, homes = self._core, placer.request, plan.placement.nodes if plan else {}
        rejected_by = {request.plugin, *(found.miss.rejected_by if found.miss else ())}
        rejected_by.update(each.name for each in entry.profile.plugins_at("preemptible"))
        listener = core.queue.entries[found.stuck[0].uid] if found.stuck else entry
        waiting = [core.queue.entries[pod.uid] for pod in request.pending]
        victims, broken = (plan.by_preemptor(), plan.broken_budgets) if plan else ({}, ())
        for member in sorted(waiting, key=lambda each: each is listener):
            pod, home = member.pod, homes.get(member.pod.uid)
            is_moved = home != request.nominations.get(pod.uid) or pod.uid in victims
            nomination = Nominate(home, victims.get(pod.uid, ()), broken_budgets=broken)
            if member is listener:
                # If no member was even tried, any like gang would fail too.
                is_typical = not (placer.cycles or request.placed or plan or request.spare < 0)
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

    async def _free_claim(self, pod: Pod, domain: Domain | None) -> None:
        """A claim that was allocated before a restart may tie a member to a node that is full.
        Of all PostFilter plugins, only the one that frees such a claim is run for real."""
        profile, cycle = self._profiles[pod.spec.scheduler_name], Cycle(pod)
        among = domain.nodes if domain else None
        alone = await self._scheduling.run(profile, cycle, placing=True, among=among)
        if not len(alone.feasible):
            await profile.post_filter(cycle, alone.diagnosis, [DynamicResources.name])

    def _evict(self, request: GangRequest, plan: PreemptionPlan) -> None:
        core, lowest = self._core, min(pod.priority for pod in request.pending)
        for node_name in dict.fromkeys(plan.placement.nodes.values()):
            for other in core.nominations.on(node_name):
                if other.priority < lowest:
                    core.inbox.post(core.clear_nomination, other.uid)
        if victims := {pod.uid for pod in pods_of(plan.victims)}:
            self.members.evicting |= victims
            core.tasks.spawn(self._evict_all(request, plan, victims), "preemption")

    async def _evict_all(self, request: GangRequest, plan: PreemptionPlan, uids: set[str]) -> None:
        core, members, failed = self._core, {pod.uid: pod for pod in request.pending}, True
        evictions = (
            self._binding.evict(victim, members[uid], victim.node_name, request.plugin)
            for uid, victims in plan.by_preemptor().items()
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
        return f"{unavailable(len(self._nodes), '')} {reason}"


@lru_cache(maxsize=256)
def _gist(message: str) -> str:
    return re.sub(r"[\d,]+", "", message)

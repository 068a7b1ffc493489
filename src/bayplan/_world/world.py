"""A cluster in memory: an API with admission, the scheduler, controllers, and a clock that jumps.

- Every new pod passes `create_pod`, and every eviction `request_eviction`.
- A pod is replaced only if it goes through `end_pod`. One that is merely removed is not.
- Controllers reconcile between scheduling cycles, never during one.
- Timers run only when the scheduler has no pod left to try. So a timer for the present moment
  stands for the seconds that a real pod takes to start.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable
from datetime import UTC, datetime
from functools import partial
from math import inf
from random import Random
from time import perf_counter
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from msgspec.structs import replace

from bayplan._cluster import SelectorIndex
from bayplan._config import Configuration, ExtenderSpec
from bayplan._errors import ApiError, InputError
from bayplan._kubelet.admission import names_os, wrong_os
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Key, Warnings
from bayplan._manifests.workload_index import Workloads
from bayplan._objects import DISRUPTION_BUDGET, NODE, POD, Kind, Pod
from bayplan._objects.finished_pod import FINISHED_POD, as_finished
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.pod_facts import has_started, is_ready
from bayplan._objects.selectors import compile_selector
from bayplan._scheduler import Failure, Scheduler, Timers, no_profile
from bayplan._wording import counted

from .admission import Admission, Admitted, reported_refusal
from .api import InMemoryApi, key_of
from .blocking import Blocking
from .forking import forked
from .journal import Ending, Finding, Journal, Objection
from .kubelet_admission import as_objection, kubelet_refusal, make_room
from .loop_guard import LoopGuard
from .optional_admission import OptionalPlugins
from .progress import Progress, no_progress
from .quotas import Quotas

T = TypeVar("T")
C = TypeVar("C", bound="Controller")

START = 1_767_225_600.0
"""The virtual clock starts on 1 January 2026, UTC, so that a run can be repeated."""
NOT_TRIED = "has not been tried yet"
_MOST_FINDINGS_SAID = 100
_LONG_QUEUE = 1000  # A shorter one is not worth a progress bar.


class EndedPod(NamedTuple):
    pod: Pod
    how: Ending
    stops_at: float = 0.0
    """When the cluster can be sure that its containers have stopped, if that is not at once."""


class Controller:
    """It watches kinds, notes what a change calls for, and does that when it reconciles.

    `world.enqueue(self)` asks to reconcile before the next cycle, and `world.after` sets a timer.
    """

    watches: ClassVar[tuple[Kind[Any], ...]] = ()

    def __init__(self, world: World) -> None:
        self.world, self.api = world, world.api

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """An object of a watched kind was written. `old` or `new` may be None."""

    def pod_ended(self, ended: EndedPod) -> None:
        """A pod has finished, failed or been evicted, and is about to be removed."""

    def reconcile(self) -> None:
        """Write whatever brings the cluster closer to what is wanted."""

    def findings(self) -> Iterable[Finding]:
        """What it wants and cannot have, as things stand."""
        return ()


class World:
    """It is the scheduler's `Environment`. It is empty until it has `connect`ed to an input."""

    offline = True

    def __init__(self, configuration: Configuration, seed: int, *, timed: bool = False) -> None:
        self.configuration, self.time = configuration, START
        self.timed = timed
        """Whether pods and nodes come and go at their own times, and controllers back off."""
        self.api, self.journal, self.warnings = InMemoryApi(), Journal(), Warnings()
        self.scheduler = self.api.scheduler = Scheduler(configuration, self, seed=seed, timed=timed)
        self.workloads = Workloads()
        self.quotas = Quotas(self.api, self.workloads)
        self.timers, self.guard, self.wait = Timers(), LoopGuard(self.scheduler), Blocking()
        self.progress: Progress = no_progress
        self._bad_input = ""
        """What was wrong with a dumped workload, which is read only once it loses a pod."""
        self.queue_positions: dict[str, int] = {}
        """By uid, where each pending pod goes in the queue when the World starts."""
        self.arrivals: list[float] = []
        """In a timed World, when its pods, workloads and nodes arrive."""
        self.deadlines: dict[str, float] = {}
        """In a timed World, when each Job that is not over will have had its time."""
        self.when_idle: list[Callable[[], Awaitable[bool]]] = []
        """The rounds of the autoscalers that are on. Each says whether it has done anything."""
        self._chance: Random | None = None
        self._controllers: list[Controller] = []
        self._enqueued: dict[Controller, None] = {}
        self._budgets = SelectorIndex[Key]()
        self._objected: set[tuple[str, Objection]] = set()
        self._kubelet_refusals: dict[str, str] = {}
        """By uid, from the bind that `_check_os` fails until the scheduler reports that."""
        self.api.check_binding = self._check_os
        self.api.watch([POD], self._note_bind)
        self.api.watch([DISRUPTION_BUDGET], self._index_budget)
        if configuration.extenders:
            from bayplan._extender_http import ExtenderCaller  # aiohttp is slow to import

            self._extenders = ExtenderCaller(configuration.extenders, keep_open=False)

    def connect(
        self,
        inventory: Inventory,
        controllers: Iterable[type[Controller]],
        admission_plugins: Collection[str] = (),
    ) -> None:
        """`inventory` tells what is known of the cluster. Its objects are not created here."""
        self.inventory, self.namespace = inventory, inventory.namespace
        optional = OptionalPlugins(self.api, inventory, self.workloads, admission_plugins)
        self.admission = Admission(self.api, inventory, optional, self.configuration.release)
        for controller in controllers:
            self.add_controller(controller(self))

    def fork(self) -> Self:
        """An independent copy, which goes on exactly as this World would."""
        return forked(self)

    def leave_to_chance(self, seed: int) -> None:
        """From now on, ties and races fall otherwise than in the order of the input."""
        self._chance = Random(seed)
        self.scheduler.draw_ties(seed)

    @property
    def is_left_to_chance(self) -> bool:
        return self._chance is not None

    def in_any_order(self, racing: Iterable[T]) -> list[T]:
        """Things whose order a real cluster does not fix."""
        listed = list(racing)
        if self._chance:
            self._chance.shuffle(listed)
        return listed

    # Controllers

    def add_controller(self, controller: Controller) -> None:
        self._controllers.append(controller)
        self.api.watch(controller.watches, controller.changed)

    def controller(self, cls: type[C]) -> C:
        return next(each for each in self._controllers if isinstance(each, cls))

    def controllers(self, cls: type[C]) -> list[C]:
        return [each for each in self._controllers if isinstance(each, cls)]

    def enqueue(self, controller: Controller) -> None:
        self._enqueued[controller] = None

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self.timers.at(self.time + seconds, action)

    def on_arrival(self, seconds: float, action: Callable[[], None]) -> None:
        """Run the action now, or that long after the start."""
        if seconds:
            self.arrivals.append(START + seconds)
            self.timers.at(START + seconds, action)
        else:
            action()

    def reconcile(self) -> None:
        """Run the controllers that have asked to, until none does."""
        while self._enqueued:
            waiting, self._enqueued = self._enqueued, {}
            for controller in self.in_any_order(waiting):
                controller.reconcile()

    # Pods

    def refusal(self, admitted: Admitted, node_name: str = "") -> Objection | None:
        """Why a pod like this could not be created now, or would be rejected by its node."""
        return (
            admitted.refusal
            or self.quotas.refusal(POD, admitted.pod)
            or reported_refusal(admitted.pod, self.workloads, self.inventory)
            or kubelet_refusal(self, admitted.pod, node_name or admitted.pod.node_name)
        )

    def create_pod(
        self,
        admitted: Admitted,
        name: str,
        about: object,
        node_name: str = "",
        *,
        is_running: bool = False,
    ) -> Pod:
        """Store a pod to which there is no `refusal`. `about` is where it comes from."""
        pod = self.admission.named(admitted, name, node_name)
        for objection in admitted.objections:
            if not objection.refuses:
                self.doubt(objection, self.workloads.name_of(pod), about)
        if pod.node_name:
            make_room(self, pod, about, is_running)
        self.api.put(POD, pod := self.dated(pod))
        return pod

    def dated(self, pod: Pod) -> Pod:
        """A timed World gives a pod its time of creation, as plugins may sort the queue by it."""
        if not self.timed or pod.metadata.creation_timestamp is not None:
            return pod
        now = datetime.fromtimestamp(self.time, UTC)
        return replace(pod, metadata=replace(pod.metadata, creation_timestamp=now))

    def os_rejection(self, pod: Pod) -> Objection | None:
        """The one check of a kubelet that a scheduled pod can fail."""
        node = self.api.find(NODE, pod.node_name) if names_os(pod) and not self.timed else None
        return as_objection(wrong_os(pod, node), node.name) if node else None

    def end_pod(self, pod: Pod, how: Ending, message: str = "", *, stops_at: float = 0.0) -> None:
        """Remove a pod so that its controller can tell why, and replace it."""
        if how != "drained":
            self.journal.pod_event(how, pod, message)
        if how == "finished":
            self.note_finished(pod, "Succeeded", datetime.fromtimestamp(self.time, UTC))
        ended = EndedPod(pod, how, stops_at)
        for controller in self._controllers:
            controller.pod_ended(ended)
        self.api.remove(POD, pod)

    def end_pod_soon(self, pod: Pod, how: Ending, message: str = "") -> None:
        """After all else that is due at this moment, unless the pod is gone by then."""
        self.after(0, partial(self._end_if_present, pod, how, message))

    def _end_if_present(self, pod: Pod, how: Ending, message: str) -> None:
        if current := self.api.current(pod):
            self.end_pod(current, how, message)

    def note_finished(self, pod: Pod, phase: str, at: datetime | None = None) -> None:
        """The World keeps no finished pods, but a plugin may watch them."""
        if FINISHED_POD in self.scheduler.stores:
            self.scheduler.put(FINISHED_POD, as_finished(pod, phase, at))

    def budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        budgets = self.api.objects[DISRUPTION_BUDGET]
        return [budgets[key] for key in self._budgets.matching(pod.namespace, pod.labels)]

    def request_eviction(self, pod: Pod) -> bool:
        """The eviction API. False if a PodDisruptionBudget refuses."""
        if len(budgets := self.guarding_budgets(pod)) > 1:
            return False
        if budgets and budgets[0].status.disruptions_allowed <= 0:
            return False
        self.end_pod(pod, "drained")
        return True

    def guarding_budgets(self, pod: Pod) -> list[PodDisruptionBudget]:
        """Those that have a say in the pod's eviction. If there are two, it is always refused."""
        if pod.terminating or not has_started(pod):
            return []
        budgets = self.budgets_of(pod)
        if len(budgets) == 1 and not is_ready(pod):
            spec, status = budgets[0].spec, budgets[0].status
            is_healthy = status.current_healthy >= status.desired_healthy > 0
            if is_healthy or spec.unhealthy_pod_eviction_policy == "AlwaysAllow":
                return []
        return budgets

    def why_pending(self, pod: Pod) -> str:
        scheduler = self.scheduler
        if (attempt := scheduler.binder.attempts.get(pod.uid)) is not None:
            return f"holds room on {attempt.pod.node_name} and waits to be bound"
        if (entry := scheduler.queue.entries.get(pod.uid)) is not None:
            if why := self.journal.not_launched.get(pod.uid):
                return f"{scheduler.queue.message(entry).rstrip('.')}. {why}."
            return scheduler.queue.message(entry) or NOT_TRIED
        return NOT_TRIED if self.api.holds_pending_pods else no_profile(pod)

    def pending_pods(self) -> list[Pod]:
        pods = self.api.objects[POD].values()
        return [pod for pod in pods if not (pod.node_name or pod.finished or pod.terminating)]

    # What there is to tell

    def doubt(self, objection: Objection, subject: str, about: object) -> None:
        """Note an objection that the input cannot settle, once for each workload."""
        if (subject, objection) not in self._objected:
            self._objected.add((subject, objection))
            self.warnings.add(objection.message, about)
            self.journal.add_finding(objection.reason, "warning", subject, objection.message)

    def findings(self) -> list[Finding]:
        """Why pods that are wanted do not exist or cannot start. Pending pods are not findings."""
        found = (finding for each in self._controllers for finding in each.findings())
        return [*found, *self.journal.findings]

    def all_warnings(self, findings: Iterable[Finding] | None = None) -> tuple[str, ...]:
        """They include the errors among `findings`, which are the present ones by default."""
        journal, lines = self.journal, self.warnings.lines()
        found = self.findings() if findings is None else findings
        errors = [each for each in found if each.severity == "error"]
        lines += (f"{each.object}: {each.message}" for each in errors[:_MOST_FINDINGS_SAID])
        if unsaid := len(errors[_MOST_FINDINGS_SAID:]):
            lines.append(f"{counted(unsaid, 'more workload')} cannot have all their pods")
        if journal.errors:  # A pod that a plugin failed on would pass for one that does not fit.
            attempts = counted(journal.errors, "scheduling attempt")
            lines.append(f"{attempts} ended in an error; the first was {journal.first_error}")
        for work, (count, first) in self.scheduler.tasks.failures.items():
            lines.append(f"{work} failed {counted(count, 'time')}; the first error was {first}")
        return tuple(dict.fromkeys(lines))

    # Running

    def settle(self, task: str = "Placing pods") -> None:
        """Run until nothing can move, and show the progress of that task if it is a long one."""
        self.wait(self.catch_up())
        waiting, before = len(self.scheduler.queue.entries), len(self.journal.decided)
        with (self.progress if waiting > _LONG_QUEUE else no_progress)(task, waiting) as advance:
            self.journal.on_progress = lambda decided: advance(decided - before)
            try:
                self.wait(self.run_until())
            finally:
                self.journal.on_progress = None

    async def catch_up(self) -> None:
        """Apply every change and let every task go as far as it can, without scheduling."""
        inbox, tasks = self.scheduler.inbox, self.scheduler.tasks
        self.reconcile()
        if self.api.holds_pending_pods:
            await self._start()
        inbox.drain()
        while inbox or tasks.busy or self._enqueued:
            await tasks.settle()
            self.reconcile()
            inbox.drain()

    async def step(self) -> Pod | None:
        """Run one cycle and all that follows from it. Gives the pod tried, if one was ready."""
        await self.catch_up()
        started = perf_counter()
        while (entry := self.scheduler.queue.pop()) is None:
            if self.timers.due > self.time:
                return None
            self.timers.run_due(self.time)
            await self.catch_up()
        await self.scheduler.attempt(entry)
        await self.catch_up()
        self.journal.seconds += perf_counter() - started
        return entry.pod

    async def run_ready(self) -> None:
        """Schedule until no pod is ready. Timers do not run, and the clock stands still."""
        await self._empty_queue()
        if self.guard.wakeups.suspended:  # Such a pod may have missed the change that helps it.
            self.guard.wakeups.resume()
            await self._empty_queue()
        while await self._autoscale():
            await self._empty_queue()
        if self._bad_input:
            raise InputError(self._bad_input)

    async def run_until(self, time: float = inf) -> None:
        """Schedule and jump the clock, up to `time` or else until nothing can move."""
        started = perf_counter()
        while True:
            await self.run_ready()
            if self.timers.due <= self.time:
                self.timers.run_due(self.time)
            elif time == inf and self.due < inf and self._is_waiting():
                self.time = max(self.time, self.due)  # Not `jump_to`: only the guard ends this run.
            elif self.due <= time < inf:
                self.jump_to(self.due)
            else:
                break
        self.time = max(self.time, time) if time < inf else self.time
        self.journal.seconds += perf_counter() - started

    @property
    def due(self) -> float:
        """When there will next be something to do."""
        return min(self.timers.due, self.scheduler.due or inf)

    def jump_to(self, time: float) -> None:
        """For a run with a set end. In it, a plugin may go on waking a pod as time passes."""
        if time > self.time:
            self.time = time
            self.guard.wakeups.reset()

    async def _start(self) -> None:
        pending = [pod for pod in self.api.objects[POD].values() if not pod.node_name]
        pending.sort(key=lambda pod: self.queue_positions.get(pod.uid, inf))
        self.api.release_pending_pods(self.in_any_order(pending))
        self.queue_positions.clear()
        self.scheduler.drain()
        await self.scheduler.start()

    async def _empty_queue(self) -> None:
        scheduler, inbox, tasks = self.scheduler, self.scheduler.inbox, self.scheduler.tasks
        await self.catch_up()
        while await scheduler.step():
            if inbox or tasks.busy or self._enqueued:
                await self.catch_up()

    async def _autoscale(self) -> bool:
        for run_round in self.when_idle:
            if await run_round():
                return True
        return False

    def _is_waiting(self) -> bool:
        """Whether time alone could change anything. The five-minute retry does not count."""
        scheduler = self.scheduler
        return (
            bool(scheduler.binder.attempts)
            or scheduler.queue.backoff_due is not None
            or scheduler.tasks.waiting
        )

    def _note_bind(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if old and new and new.node_name and not old.node_name:
            self.journal.tried(new)
            self.guard.progressed()

    def _check_os(self, pod: Pod) -> None:
        """The scheduler would choose this node again for each replacement, and the kubelet reject
        it again. Without a clock, the bind fails instead, so that no answer counts on the pod."""
        if objection := self.os_rejection(pod):
            subject = self.workloads.name_of(pod)
            self.journal.add_finding(objection.reason, "error", subject, objection.message)
            self._kubelet_refusals[pod.uid] = objection.message
            raise ApiError(409, objection.message)

    def _index_budget(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if new is None:
            self._budgets.discard(key_of(old))
        elif old is None or old.spec is not new.spec:
            selector = compile_selector(new.spec.selector)
            self._budgets.add(key_of(new), selector, [new.metadata.namespace])

    # The scheduler's `Environment`

    def now(self) -> float:
        return self.time

    def wake(self) -> None:
        """Nothing here sleeps."""

    def bind_at_once(self, pod: Pod) -> bool:
        if self.os_rejection(pod):
            return False
        self.api.store(POD, pod)
        return True

    def withdraw_bind(self, pod: Pod) -> bool:
        return False

    def report(self, failure: Failure) -> None:
        if why := self._kubelet_refusals.pop(failure.pod.uid, ""):  # The binder is not at fault.
            self.scheduler.queue.entries[failure.pod.uid].message = why
            failure = replace(failure, message=why, fault=False)
        self.journal.failed(failure)
        for victim in self._victims(failure):
            if victim.terminating:  # No kubelet is here to finish it off.
                self.api.remove(POD, victim)
        self.guard.failed(failure)

    def clear_nomination(self, pod: Pod) -> None:
        """The scheduler's own record is the only one."""

    def announce(self, pod: Pod) -> None:
        """Nobody reads a pod's status here."""

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        self.journal.preempted(victim, preemptor)
        try:
            self.end_pod(victim, "preempted", f"for {preemptor.key}")
        except InputError as error:  # The scheduler would take it for a plugin's fault, and go on.
            self._bad_input = str(error)
        self.guard.progressed()

    async def call_extender(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        return await self._extenders.call(extender, verb, body)

    def _victims(self, failure: Failure) -> Iterable[Pod]:
        """Those just chosen or, for a pod that came with a nomination, those it waits for."""
        if failure.nomination is not None:
            return failure.nomination.victims
        node = self.scheduler.cluster.node(self.scheduler.nominations.node_of(failure.pod))
        return [p for p in node.pods if p.priority < failure.pod.priority] if node else ()

"""A cluster in memory: an API with admission, the scheduler, controllers, and a clock that jumps.

- Every new pod passes `create_pod`, and every eviction `eviction.request`.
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

from bayplan._config import Configuration
from bayplan._errors import InputError
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Warnings
from bayplan._manifests.workload_index import Workloads
from bayplan._objects import POD, Kind, Pod
from bayplan._objects.finished_pod import FINISHED_POD, as_finished
from bayplan._scheduler import Scheduler, Timers, no_profile
from bayplan._wording import counted

from .admission import Admission, Admitted, reported_refusal
from .api import InMemoryApi
from .blocking import Blocking
from .environment import OfflineEnvironment
from .eviction import EvictionApi
from .forking import forked
from .journal import Ending, Finding, Journal, Objection
from .kubelet_admission import kubelet_refusal, make_room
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
    """It is empty until it has `connect`ed to an input."""

    def __init__(self, configuration: Configuration, seed: int, *, timed: bool = False) -> None:
        self.configuration, self.time = configuration, START
        self.timed = timed
        """Whether pods and nodes come and go at their own times, and controllers back off."""
        self.api, self.journal, self.warnings = InMemoryApi(), Journal(), Warnings()
        self.environment, self.eviction = OfflineEnvironment(self), EvictionApi(self)
        self.scheduler = Scheduler(configuration, self.environment, seed=seed, timed=timed)
        self.api.scheduler = self.scheduler
        self.workloads = Workloads()
        self.quotas = Quotas(self.api, self.workloads)
        self.timers, self.guard, self.wait = Timers(), LoopGuard(self.scheduler), Blocking()
        self.progress: Progress = no_progress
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
        self.api.watch([POD], self._note_bind)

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
                self.doubt(objection.reason, objection.message, self.workloads.name_of(pod), about)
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

    def doubt(self, reason: str, message: str, subject: str, about: object) -> None:
        """Note what the input cannot settle, once for each workload."""
        if (finding := Finding(reason, "warning", subject, message)) not in self.journal.findings:
            self.journal.findings[finding] = None
            self.warnings.add(message, about)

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
        if bad_input := self.environment.bad_input:
            raise InputError(bad_input)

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

"""The scheduler, wired to a cluster in memory and a clock that jumps."""

from collections.abc import Callable, Iterable
from math import inf
from typing import TYPE_CHECKING, Any, Protocol

from bayplan._config import Configuration, ExtenderSpec
from bayplan._objects import POD, Kind, Pod
from bayplan._scheduler import Failure, Scheduler
from bayplan._wording import counted

from .api import InMemoryApi
from .claim_controller import start_claim_controller
from .loop_guard import LoopGuard
from .volume_controller import VolumeController

if TYPE_CHECKING:
    from bayplan._extender_http import ExtenderCaller

START = 1_767_225_600.0
"""The virtual clock starts on 1 January 2026, UTC, so that a run can be repeated."""

Replacement = Callable[[Pod], Iterable[tuple[Kind[Any], Any]]]


class Listener(Protocol):
    """Is told what the scheduler decides."""

    def bound(self, pod: Pod) -> None: ...
    def failed(self, failure: Failure) -> None: ...
    def preempted(self, victim: Pod, preemptor: Pod) -> None: ...


class Engine:
    """This is the scheduler's `World`."""

    offline = True

    def __init__(self, configuration: Configuration, seed: int | None, listener: Listener) -> None:
        self.time = START
        self.replacement: Replacement = lambda pod: ()
        """What replaces a victim of preemption at once. A replay does that itself, with delays."""
        self._listener = listener
        self._faults = 0
        self._first_fault = ""
        self._started = False
        self.api = InMemoryApi(self._bound)
        self.scheduler = Scheduler(configuration, self, seed=seed)
        self.api.connect(self.scheduler)
        self._guard = LoopGuard(self.scheduler)
        start_claim_controller(self.api)
        self._extenders: ExtenderCaller
        if configuration.extenders:
            from bayplan import _extender_http  # aiohttp is slow to import

            self._extenders = _extender_http.ExtenderCaller(
                configuration.extenders, keep_open=False
            )

    # Running

    async def catch_up(self) -> None:
        """Apply every change and let every task go as far as it can, without scheduling."""
        inbox, tasks = self.scheduler.inbox, self.scheduler.tasks
        inbox.drain()
        if not self._started:
            self._started = True
            VolumeController(self.api, self.scheduler.cluster.node).start()
            await self.scheduler.start()
        while inbox or tasks.busy:
            await tasks.settle()
            inbox.drain()

    async def step(self) -> Pod | None:
        """Run one cycle and all that follows from it. Gives the pod tried, if one was ready."""
        await self.catch_up()
        if (entry := self.scheduler.queue.pop()) is None:
            return None
        await self.scheduler.attempt(entry)
        await self.catch_up()
        return entry.pod

    async def run_ready(self) -> None:
        """Schedule until no pod is ready. The clock stands still."""
        await self._empty_queue()
        if self._guard.give_last_try():
            await self._empty_queue()

    async def run_until(self, time: float = inf) -> None:
        """Schedule and jump the clock, up to `time` or else until nothing can move."""
        while True:
            await self.run_ready()
            due = self.scheduler.due
            if time == inf:
                if due is None or not self._unsettled():
                    return
                self.time = max(self.time, due)  # Not `jump_to`: only the guard can end this run.
            elif due is not None and due <= time:
                self.jump_to(due)
            else:
                self.time = max(self.time, time)
                return

    def jump_to(self, time: float) -> None:
        """For a run with a set end. In it, a plugin may go on waking a pod as time passes."""
        if time > self.time:
            self.time = time
            self._guard.reset_wakeups()

    def cluster_changed(self) -> None:
        """Something has changed from outside that may help the pods that kept failing."""
        self._guard.cluster_changed()

    def fault_warnings(self) -> list[str]:
        """A pod that a plugin failed on would otherwise pass for one that does not fit."""
        if not self._faults:
            return []
        attempts = counted(self._faults, "scheduling attempt")
        return [f"{attempts} ended in an error; the first was {self._first_fault}"]

    async def _empty_queue(self) -> None:
        scheduler, inbox, tasks = self.scheduler, self.scheduler.inbox, self.scheduler.tasks
        await self.catch_up()
        while await scheduler.step():
            if inbox or tasks.busy:
                await self.catch_up()

    def _unsettled(self) -> bool:
        scheduler = self.scheduler
        return (
            bool(scheduler.binder.attempts)
            or scheduler.queue.backoff_due is not None
            or scheduler.tasks.waiting
        )

    def _bound(self, pod: Pod) -> None:
        self._listener.bound(pod)
        self._guard.progressed()

    def _victims(self, failure: Failure) -> Iterable[Pod]:
        """Those just chosen or, for a pod that came with a nomination, those it waits for."""
        if failure.nomination is not None:
            return failure.nomination.victims
        node = self.scheduler.cluster.node(self.scheduler.nominations.node_of(failure.pod))
        return [p for p in node.pods if p.priority < failure.pod.priority] if node else ()

    # `World`

    def now(self) -> float:
        return self.time

    def wake(self) -> None:
        """Nothing here sleeps."""

    def bind_at_once(self, pod: Pod) -> bool:
        self.api.record_bind(pod)
        return True

    def withdraw_bind(self, pod: Pod) -> bool:
        return False

    def report(self, failure: Failure) -> None:
        self._listener.failed(failure)
        for victim in self._victims(failure):
            if victim.terminating:  # No kubelet is here to finish it off.
                self.api.remove(POD, victim)
        if failure.fault:
            self._faults += 1
            self._first_fault = self._first_fault or f"{failure.pod.key}: {failure.message}"
        self._guard.failed(failure)

    def clear_nomination(self, pod: Pod) -> None:
        """The scheduler's own record is the only one."""

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        self._listener.preempted(victim, preemptor)
        self.api.remove(POD, victim)
        for kind, made in self.replacement(victim):
            self.api.put(kind, made)
        self._guard.progressed()

    async def call_extender(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        return await self._extenders.call(extender, verb, body)

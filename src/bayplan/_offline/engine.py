"""The scheduler, wired to a cluster in memory and a clock that jumps."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import inf
from typing import TYPE_CHECKING, Any, Protocol

from bayplan._config import Configuration, ExtenderSpec
from bayplan._objects import POD, Kind, Pod
from bayplan._scheduler import Failure, Scheduler, State

from .devices import free_claims_of_leavers
from .memory import Memory
from .volumes import VolumeController

if TYPE_CHECKING:
    from bayplan._extender_http import ExtenderCaller

START = 1_767_225_600.0
"""The virtual clock starts on 1 January 2026, UTC, so that a run can be repeated."""

# A pod that fails this often while nothing else moves is left alone until something does.
_PATIENCE = 3

Replacement = Callable[[Pod], Iterable[tuple[Kind[Any], Any]]]


class Witness(Protocol):
    def bound(self, pod: Pod) -> None: ...
    def failed(self, failure: Failure) -> None: ...
    def preempted(self, victim: Pod, preemptor: Pod) -> None: ...


class Engine:
    """This is the scheduler's `World`."""

    offline = True

    def __init__(self, configuration: Configuration, seed: int | None, witness: Witness) -> None:
        self.time = START
        self.replacement: Replacement = lambda pod: ()
        """What a pod's controller would create once the pod is gone."""
        self._witness = witness
        self._failures = Counter[str]()
        self._suspended: list[str] = []
        self._preemptions = Counter[str]()
        self._given_up: list[str] = []
        self._started = False
        self.api = Memory(self._bound)
        self.scheduler = Scheduler(configuration, self, seed=seed)
        self.api.feed(self.scheduler)
        free_claims_of_leavers(self.api)
        self._extenders: ExtenderCaller
        if configuration.extenders:
            from bayplan import _extender_http  # aiohttp is slow to import

            self._extenders = _extender_http.ExtenderCaller(
                configuration.extenders, keep_open=False
            )

    # Running

    async def catch_up(self) -> None:
        """Apply every change and let every task go as far as it can, without scheduling."""
        inbox = self.scheduler.inbox
        inbox.drain()
        if not self._started:
            self._started = True
            VolumeController(self.api, self.scheduler.cluster.node).start()
            await self.scheduler.start()
        while inbox or inbox.busy:
            await inbox.settle()
            inbox.drain()

    async def step(self) -> bool:
        """Run one cycle and all that follows from it. False if no pod is ready."""
        await self.catch_up()
        stepped = await self.scheduler.step()
        await self.catch_up()
        return stepped

    async def run_ready(self) -> None:
        """Schedule until no pod is ready. The clock stands still."""
        scheduler, inbox = self.scheduler, self.scheduler.inbox
        await self.catch_up()
        while await scheduler.step():
            if inbox or inbox.busy:
                await self.catch_up()

    async def run_until(self, time: float = inf) -> None:
        """Schedule and jump the clock, up to `time` or else until nothing can move."""
        while True:
            await self.run_ready()
            if time == inf and not self._unsettled():
                return
            if (due := self.scheduler.due) is None or due > time:
                break
            self.time = max(self.time, due)
        if time != inf:
            self.time = max(self.time, time)

    def moved(self) -> None:
        """Something has changed from outside that may help the pods that kept failing."""
        self._preemptions.clear()
        if self._given_up:
            self._suspended += self._given_up
            self._given_up.clear()
            self.scheduler.inbox.post(self._resume)
        self._progressed()

    def _progressed(self) -> None:
        if self._failures:
            self._failures.clear()
            self.scheduler.inbox.post(self._resume)

    def _unsettled(self) -> bool:
        scheduler = self.scheduler
        return (
            bool(scheduler.binder.attempts)
            or scheduler.queue.backoff_due is not None
            or scheduler.inbox.waiting
        )

    def _resume(self) -> None:
        queue = self.scheduler.queue
        while self._suspended:
            if (entry := queue.entries.get(self._suspended.pop(0))) is not None:
                queue.resume(entry)

    def _bound(self, pod: Pod) -> None:
        self._witness.bound(pod)
        self._progressed()

    def _suspend(self, uid: str) -> None:
        entry = self.scheduler.queue.entries.get(uid)
        if entry and entry.state is not State.IN_FLIGHT and self._failures[uid] >= _PATIENCE:
            self.scheduler.queue.suspend(entry)
            self._suspended.append(uid)

    def _give_up(self, uid: str) -> None:
        """Its own evictions, and its victims' return, would pass for progress without end."""
        entry = self.scheduler.queue.entries.get(uid)
        if entry and entry.state is not State.IN_FLIGHT:
            self.scheduler.queue.suspend(entry)
            self._given_up.append(uid)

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
        self.api.bind_quietly(pod)
        return True

    def withdraw_bind(self, pod: Pod) -> bool:
        return False

    def report(self, failure: Failure) -> None:
        self._witness.failed(failure)
        for victim in self._victims(failure):
            if victim.terminating:  # No kubelet is here to finish it off.
                self.api.remove(POD, victim)
        entry = self.scheduler.queue.entries[uid := failure.pod.uid]
        nominated = bool(failure.nomination and failure.nomination.node)
        if self._preemptions[uid] >= _PATIENCE:
            self.scheduler.inbox.post(self._give_up, uid)
        elif nominated:
            self._preemptions[uid] += 1
        # One that waits for a change needs no watching: only others' failures could make it loop.
        if entry.state is State.BACKOFF or nominated:
            self._failures[uid] += 1
            if self._failures[uid] >= _PATIENCE:
                self.scheduler.inbox.post(self._suspend, uid)

    def clear_nomination(self, pod: Pod) -> None:
        """The scheduler's own record is the only one."""

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        self._witness.preempted(victim, preemptor)
        self.api.remove(POD, victim)
        for kind, made in self.replacement(victim):
            self.api.put(kind, made)
        self._progressed()

    async def call_extender(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        return await self._extenders.call(extender, verb, body)

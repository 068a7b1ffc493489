"""Everything that changes the scheduler's state waits here until the cycle in progress has ended.

That is why a cycle sees one consistent cluster with no copy and no lock.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

from .world import World

log = logging.getLogger("bayplan")


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Inbox:
    """Messages, timers, and the tasks that run beside the loop and send both."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._messages: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._timers: list[tuple[float, int, Timer]] = []
        self._tidy_at = 64
        self._tickets = count()
        self._tasks: set[asyncio.Task[None]] = set()
        self._waits: dict[asyncio.Future[bool], Callable[[], bool]] = {}
        self._quiet: asyncio.Future[None] | None = None
        self.driver: asyncio.Task[Any] | None = None
        """The task that drains, which therefore cannot wait for a change."""

    def __bool__(self) -> bool:
        return bool(self._messages)

    def post(self, action: Callable[..., None], *args: Any) -> None:
        self._messages.append((action, args))
        self._world.wake()

    def drain(self) -> None:
        messages, timers = self._messages, self._timers
        changed = False
        while messages or (timers and timers[0][0] <= self._world.now()):
            changed = True
            if messages:
                action, args = messages.popleft()
                action(*args)
            elif (due := heappop(timers)[2].action) is not None:
                due()
        if changed and self._waits:
            self._check_waits()

    # Timers

    def after(self, seconds: float, action: Callable[[], None]) -> Timer:
        if len(self._timers) >= self._tidy_at:
            self._timers[:] = [each for each in self._timers if each[2].action is not None]
            heapify(self._timers)
            self._tidy_at = 2 * len(self._timers) + 64
        timer = Timer(action)
        heappush(self._timers, (self._world.now() + seconds, next(self._tickets), timer))
        self._world.wake()
        return timer

    @property
    def due(self) -> float | None:
        while self._timers and self._timers[0][2].action is None:
            heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    # Tasks

    def spawn(self, work: Coroutine[Any, Any, None], owner: str) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(work, name=owner)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def until(self, condition: Callable[[], bool], timeout: float) -> bool:
        if condition():
            return True
        if asyncio.current_task() is self.driver:
            raise RuntimeError("handle.until would wait for ever here: use handle.spawn")
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waits[outcome] = condition
        timer = self.after(timeout, lambda: self._end_wait(outcome, False))
        self._note_quiet()
        try:
            return await outcome
        finally:
            timer.cancel()
            self._waits.pop(outcome, None)

    @property
    def busy(self) -> bool:
        """Whether any task can go on without a message or a timer."""
        return len(self._tasks) > len(self._waits)

    @property
    def waiting(self) -> bool:
        """Whether any task is in `until`."""
        return bool(self._waits)

    async def settle(self) -> None:
        while self.busy:
            self._quiet = asyncio.get_running_loop().create_future()
            await self._quiet

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _check_waits(self) -> None:
        for outcome, condition in list(self._waits.items()):
            try:
                if condition():
                    self._end_wait(outcome, True)
            except Exception as error:  # The plugin's fault, so it is raised in the plugin.
                del self._waits[outcome]
                if not outcome.done():
                    outcome.set_exception(error)

    def _end_wait(self, outcome: asyncio.Future[bool], met: bool) -> None:
        self._waits.pop(outcome, None)
        if not outcome.done():
            outcome.set_result(met)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            log.error("%s failed: %s", task.get_name(), error, exc_info=error)
        self._note_quiet()

    def _note_quiet(self) -> None:
        if self._quiet is not None and not self._quiet.done() and not self.busy:
            self._quiet.set_result(None)

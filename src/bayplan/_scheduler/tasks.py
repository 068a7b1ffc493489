"""The tasks that run beside the scheduling loop: binding cycles and plugins' background work.

Offline, the clock may jump only when no task can go on, so this module knows which can. A task can
unless it waits in `until`, or has started tasks of its own (as `asyncio.gather` does) that have
waited in `until` and are not finished. It is then taken to be waiting for those children.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Any, NamedTuple

from .timers import Timer

log = logging.getLogger("bayplan")

Task = asyncio.Task[Any]

# The number of the known task that is running, or that started the running one.
_owner: ContextVar[int] = ContextVar("owner")


class _Wait(NamedTuple):
    condition: Callable[[], bool]
    outcome: asyncio.Future[bool]


class Tasks:
    def __init__(self, after: Callable[[float, Callable[[], None]], Timer]) -> None:
        self._after = after
        self._numbers = count()
        self._known: dict[Task, int] = {}
        """Spawned tasks and their children, each with its number."""
        self._parents: dict[Task, int] = {}
        """For each child, its parent's number."""
        self._waits: dict[Task, _Wait] = {}
        self._timers_set = 0
        self.failures: dict[str, tuple[int, str]] = {}
        """For each kind of work that has raised, how often, and the first exception."""
        self._settled: asyncio.Future[None] | None = None

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        context, number = copy_context(), next(self._numbers)
        context.run(_owner.set, number)
        task = asyncio.get_running_loop().create_task(work, name=name, context=context)
        self._known[task] = number
        task.add_done_callback(self._ended)
        return task

    def after(self, seconds: float, action: Callable[[], None], name: str) -> None:
        """As a task that waits and then calls `action`, except that a fork can copy it."""

        def run() -> None:
            self._timers_set -= 1
            try:
                action()
            except Exception as error:
                self.note_failure(name, error)

        self._timers_set += 1
        self._after(seconds, run)

    def note_failure(self, work: str, error: BaseException) -> None:
        log.error("%s failed: %s", work, error, exc_info=error)
        count, first = self.failures.get(work) or (0, f"{type(error).__name__}: {error}")
        self.failures[work] = count + 1, first

    def cancel(self, task: Task) -> None:
        """From now until it has ended, the task counts as one that can go on."""
        self._waits.pop(task, None)
        task.cancel()

    async def until(self, condition: Callable[[], bool], timeout: float) -> bool:
        if condition():
            return True
        task, parent = asyncio.current_task(), _owner.get(None)
        if task is None or parent is None:  # It holds up the loop, so nothing would ever change.
            raise RuntimeError("handle.until would wait for ever here: use handle.spawn")
        if task not in self._known:
            self._known[task], self._parents[task] = next(self._numbers), parent
            _owner.set(self._known[task])
            task.add_done_callback(self._ended)
        wait = self._waits[task] = _Wait(condition, asyncio.get_running_loop().create_future())
        timer = self._after(timeout, lambda: self._check(task, wait, last=True))
        self._note_if_settled()
        try:
            return await wait.outcome
        finally:
            timer.cancel()
            self._waits.pop(task, None)

    def check_waits(self) -> None:
        if self._waits:
            for task, wait in list(self._waits.items()):
                self._check(task, wait)

    @property
    def busy(self) -> bool:
        """Whether any task can go on without a message or a timer."""
        if not self._parents:
            return len(self._known) > len(self._waits)
        parents = set(self._parents.values())
        return any(
            self._waits[task].outcome.done() if task in self._waits else number not in parents
            for task, number in self._known.items()
        )

    @property
    def waiting(self) -> bool:
        """Whether any task is in `until`, or any action of `after` is still to come."""
        return bool(self._waits or self._timers_set)

    async def settle(self) -> None:
        """Let the tasks run until none can go on."""
        while self.busy:
            self._settled = asyncio.get_running_loop().create_future()
            await self._settled
        self._settled = None

    async def close(self) -> None:
        for task in self._known:
            task.cancel()
        await asyncio.gather(*self._known, return_exceptions=True)

    def _check(self, task: Task, wait: _Wait, last: bool = False) -> None:
        if wait.outcome.done():
            return
        try:
            if not ((met := bool(wait.condition())) or last):
                return
            wait.outcome.set_result(met)
        except Exception as error:  # The plugin's fault, so it is raised in the plugin.
            wait.outcome.set_exception(error)
        del self._waits[task]

    def _ended(self, task: Task) -> None:
        del self._known[task]
        is_child = self._parents.pop(task, None) is not None  # Its failure is its parent's to see.
        if not (is_child or task.cancelled()) and (error := task.exception()) is not None:
            self.note_failure(task.get_name(), error)
        self._note_if_settled()

    def _note_if_settled(self) -> None:
        if self._settled is not None and not self._settled.done() and not self.busy:
            self._settled.set_result(None)

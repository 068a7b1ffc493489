"""Everything that changes the scheduler's state waits here until the cycle in progress has ended.

That is why a cycle sees one consistent cluster with no copy and no lock.
"""

from collections import deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

from .environment import Environment
from .tasks import Tasks


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Inbox:
    """Messages, which run in order at the next drain, and timers, which run at a later one."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._messages: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._timers: list[tuple[float, int, Timer]] = []
        self._tidy_at = 64
        self._tickets = count()
        self.tasks = Tasks(self.after)
        """They run beside the loop, and their waits are checked after each drain."""

    def __bool__(self) -> bool:
        return bool(self._messages)

    def post(self, action: Callable[..., None], *args: Any) -> None:
        self._messages.append((action, args))
        self._environment.wake()

    def drain(self) -> None:
        messages, timers = self._messages, self._timers
        changed = False
        while messages or (timers and timers[0][0] <= self._environment.now()):
            changed = True
            if messages:
                action, args = messages.popleft()
                action(*args)
            elif (due := heappop(timers)[2].action) is not None:
                due()
        if changed:
            self.tasks.check_waits()

    def after(self, seconds: float, action: Callable[[], None]) -> Timer:
        if len(self._timers) >= self._tidy_at:  # Most are cancelled long before they are due.
            self._timers[:] = [each for each in self._timers if each[2].action is not None]
            heapify(self._timers)
            self._tidy_at = 2 * len(self._timers) + 64
        timer = Timer(action)
        heappush(self._timers, (self._environment.now() + seconds, next(self._tickets), timer))
        self._environment.wake()
        return timer

    @property
    def due(self) -> float | None:
        while self._timers and self._timers[0][2].action is None:
            heappop(self._timers)
        return self._timers[0][0] if self._timers else None

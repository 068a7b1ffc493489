"""Everything that changes the scheduler's state waits here until the cycle in progress has ended.

That is why a cycle sees one consistent cluster with no copy and no lock.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

from .environment import Environment
from .tasks import Tasks
from .timers import Timer, Timers

Messages = deque[tuple[Callable[..., None], tuple[Any, ...]]]


class Inbox:
    """Messages, which run in order at the next drain, and timers, which run at a later one."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._messages: Messages = deque()
        self._timers = Timers()
        self._held: list[Messages] = []
        """For each open trial, the messages that run only if it is committed."""
        self.tasks = Tasks(self.after)
        """They run beside the loop, and their waits are checked after each drain."""

    def __bool__(self) -> bool:
        return bool(self._messages)

    def post(self, action: Callable[..., None], *args: Any) -> None:
        self._messages.append((action, args))
        self._environment.wake()

    def drain(self) -> None:
        if self._held:
            raise RuntimeError("real changes cannot be applied while a trial is open")
        messages, changed = self._messages, False
        while True:
            if messages:
                action, args = messages.popleft()
                action(*args)
            elif not self._timers.run_next(self._environment.now()):
                break
            changed = True
        if changed:
            self.tasks.check_waits()

    def after(self, seconds: float, action: Callable[[], None]) -> Timer:
        self._environment.wake()
        return self._timers.at(self._environment.now() + seconds, action)

    @property
    def due(self) -> float | None:
        return due if (due := self._timers.due) < inf else None

    # Trials

    def begin_trial(self) -> None:
        self._held.append(deque())

    @contextmanager
    def held(self) -> Iterator[None]:
        """What is posted in the block belongs to the innermost trial. The block must not await,
        or it would catch what watches and tasks post meanwhile."""
        before, self._messages = self._messages, self._held[-1]
        try:
            yield
        finally:
            self._messages = before

    @property
    def holding(self) -> bool:
        return bool(self._held) and self._messages is self._held[-1]

    def end_trial(self, *, keep: bool) -> None:
        held = self._held.pop()
        if not keep:
            for _, args in held:
                if args and isinstance(args[0], Coroutine):  # Work that a plugin spawned
                    args[0].close()
        elif self._held:
            self._held[-1].extend(held)
        else:  # First, since the trial did not see what was waiting.
            self._messages.extendleft(reversed(held))

"""Keeps a fault that every pod runs into from filling the log."""

from math import inf

from .environment import Environment

_REPEAT_SECONDS = 60


class Throttle:
    def __init__(self, environment: Environment) -> None:
        self._now = environment.now
        # Virtual minutes pass by the thousand.
        self._repeat = inf if environment.offline else _REPEAT_SECONDS
        self._next: dict[str, float] = {}

    def allows(self, subject: str) -> bool:
        """True the first time, and then once a minute. Offline, only the first time."""
        if (now := self._now()) < self._next.get(subject, now):
            return False
        self._next[subject] = now + self._repeat
        return True

"""Timeouts and retry pauses. HTTP/1.1 has no ping, so only a timeout finds a dead connection."""

import os
from dataclasses import dataclass
from typing import Self

from bayplan._errors import InputError

SCALE_VARIABLE = "BAYPLAN_DEADLINE_SCALE"


@dataclass(frozen=True)
class Deadlines:
    """In seconds. `scale` stretches or shrinks them all."""

    scale: float = 1

    @classmethod
    def from_environment(cls) -> Self:
        try:
            scale = float(os.environ.get(SCALE_VARIABLE) or 1)
        except ValueError:
            scale = 0
        if not 0 < scale <= 100:
            raise InputError(f"{SCALE_VARIABLE} must be a number above 0 and at most 100")
        return cls(scale)

    @property
    def request(self) -> float:
        """For the next byte of a reply."""
        return 15 * self.scale

    @property
    def watch(self) -> int:
        """The server is asked to end each watch after this, which proves it is still there."""
        return max(1, round(20 * self.scale))

    @property
    def watch_silence(self) -> float:
        return self.watch + 5 * self.scale

    @property
    def longest_pause(self) -> float:
        """Between tries at a request that keeps failing."""
        return 2 * self.scale

    @property
    def confirmation(self) -> float:
        """For the watch to show a bind that the server has accepted."""
        return 30 * self.scale

    @property
    def stuck_loop(self) -> float:
        """A loop that makes no progress for this long is no longer live."""
        return 30 * self.scale

    def pause(self, failures: int) -> float:
        return min(0.05 * 2.0 ** min(failures, 16), self.longest_pause)

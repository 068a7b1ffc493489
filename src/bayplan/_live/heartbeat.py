"""How /livez and the lease, on other threads, can tell that the scheduling loop is stuck."""

import time


class Heartbeat:
    def __init__(self, limit: float) -> None:
        self.interval = limit / 10
        """How often an idle loop should beat."""
        self._limit = limit
        self.beat()

    def beat(self) -> None:
        self._due = time.monotonic() + self._limit

    def extend(self, seconds: float) -> None:
        """The loop is about to wait for something that has this timeout of its own."""
        self._due = max(self._due, time.monotonic() + seconds + self._limit)

    @property
    def stuck(self) -> bool:
        return time.monotonic() > self._due

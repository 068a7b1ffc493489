"""Actions that are to run at a virtual time."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Timers:
    """Timers of the same time run in the order that they were set.

    The standard `sched` would do, but it takes linear time to cancel, and nodes cancel often.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._sequence = count()

    def at(self, time: float, action: Callable[[], None]) -> Timer:
        timer = Timer(action)
        if time < inf:
            heappush(self._heap, (time, next(self._sequence), timer))
        return timer

    @property
    def due(self) -> float:
        heap = self._heap
        while heap and heap[0][2].action is None:
            heappop(heap)
        return heap[0][0] if heap else inf

    def run_due(self, now: float) -> None:
        """Run all that is due, and all that this makes due."""
        while self._heap and self._heap[0][0] <= now:
            if (action := heappop(self._heap)[2].action) is not None:
                action()

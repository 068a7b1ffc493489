"""Actions that are to run at a set time, on the real clock or a virtual one."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from math import inf


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Timers:
    """Timers of the same time run in the order that they were set.

    The standard `sched` would do, but it takes linear time to cancel, and most are cancelled.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._serial = 0
        self._tidy_at = 64

    def at(self, time: float, action: Callable[[], None]) -> Timer:
        if len(self._heap) >= self._tidy_at:
            self._heap[:] = [each for each in self._heap if each[2].action is not None]
            heapify(self._heap)
            self._tidy_at = 2 * len(self._heap) + 64
        timer = Timer(action)
        if time < inf:
            self._serial += 1
            heappush(self._heap, (time, self._serial, timer))
        return timer

    @property
    def due(self) -> float:
        """The time of the next timer, or infinity."""
        heap = self._heap
        while heap and heap[0][2].action is None:
            heappop(heap)
        return heap[0][0] if heap else inf

    def run_next(self, now: float) -> bool:
        """Run the next timer if it is due, and say whether it was."""
        while self._heap and self._heap[0][0] <= now:
            if (action := heappop(self._heap)[2].action) is not None:
                action()
                return True
        return False

    def run_due(self, now: float) -> None:
        """Run all that is due, and all that this makes due."""
        while self.run_next(now):
            pass

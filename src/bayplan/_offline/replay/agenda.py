"""What is to happen, and when."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf


class Appointment:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Agenda:
    """Appointments at the same time are kept in the order that they were made."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Appointment]] = []
        self._tickets = count()

    def at(self, time: float, action: Callable[[], None]) -> Appointment:
        appointment = Appointment(action)
        if time < inf:
            heappush(self._heap, (time, next(self._tickets), appointment))
        return appointment

    @property
    def due(self) -> float:
        heap = self._heap
        while heap and heap[0][2].action is None:
            heappop(heap)
        return heap[0][0] if heap else inf

    def keep(self, now: float) -> None:
        """Do all that is due, and all that this makes due."""
        while self._heap and self._heap[0][0] <= now:
            if (action := heappop(self._heap)[2].action) is not None:
                action()

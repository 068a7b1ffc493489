"""The queue, the scheduling cycle and the binding cycle. The same code runs live and offline."""

from .entry import State
from .observer import Observer
from .queue import Queue
from .scheduler import Scheduler, unsupported
from .search import ScheduleResult
from .world import Failure, World

Finding = ScheduleResult  # Going

__all__ = [
    "Failure",
    "Finding",
    "Observer",
    "Queue",
    "ScheduleResult",
    "Scheduler",
    "State",
    "World",
    "unsupported",
]

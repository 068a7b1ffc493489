"""The queue, the scheduling cycle and the binding cycle. The same code runs live and offline."""

from .observer import Observer
from .queue import Queue
from .queued_pod import State
from .scheduler import Scheduler, unsupported
from .scheduling_cycle import ScheduleResult
from .world import Failure, World

__all__ = [
    "Failure",
    "Observer",
    "Queue",
    "ScheduleResult",
    "Scheduler",
    "State",
    "World",
    "unsupported",
]

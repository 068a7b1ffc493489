"""The queue, the scheduling cycle and the binding cycle. The same code runs live and offline."""

from .environment import Environment, Failure
from .observer import Observer
from .queue import Queue
from .queued_pod import State
from .scheduler import Scheduler
from .scheduling_cycle import GangOutcome, ScheduleResult, no_profile
from .timers import Timer, Timers
from .trial import Trial

"""The queue, the scheduling cycle and the binding cycle. The same code runs live and offline."""

from .observer import Observer
from .scheduler import Scheduler
from .search import Finding
from .world import Failure, World

__all__ = ["Failure", "Finding", "Observer", "Scheduler", "World"]

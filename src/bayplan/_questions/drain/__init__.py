"""Can all that runs on some nodes be placed elsewhere, together, and would it be let go?"""

from .records import Batch, Concern, Drain, Move, RollingDrain
from .verdict import check_drain

__all__ = ["Batch", "Concern", "Drain", "Move", "RollingDrain", "check_drain"]

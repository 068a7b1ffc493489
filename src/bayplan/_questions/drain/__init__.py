"""Can all that runs on some nodes be placed elsewhere, together, and would it be let go?"""

from .records import Concern, Drain, Move
from .verdict import check_drain

__all__ = ["Concern", "Drain", "Move", "check_drain"]

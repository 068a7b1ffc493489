"""Can all that runs on some nodes be placed elsewhere, together, and would it be let go?"""

from .answer import Concern, Drain, Move
from .question import drain

__all__ = ["Concern", "Drain", "Move", "drain"]

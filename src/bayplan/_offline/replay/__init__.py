"""The scheduler, kubelets and controllers together, on a clock that jumps to the next event."""

from .replay import Replay
from .results import Outcome

__all__ = ["Outcome", "Replay"]

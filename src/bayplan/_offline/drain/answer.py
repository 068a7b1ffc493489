"""Until tests/surface imports from the package."""

from .records import Drain

__all__ = ["Drain"]

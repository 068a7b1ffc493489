"""The scheduler's `World` on an API server: informers in; binds, statuses and evictions out."""

from .world import LiveWorld

__all__ = ["LiveWorld"]

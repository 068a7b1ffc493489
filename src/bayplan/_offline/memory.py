"""Going: import InMemoryApi and Key from `api`."""

from .api import InMemoryApi, Key

Memory = InMemoryApi

__all__ = ["Key", "Memory"]

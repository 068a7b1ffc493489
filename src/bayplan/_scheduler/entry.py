"""Going: import State from `bayplan._scheduler`."""

from .queued_pod import State

__all__ = ["State"]

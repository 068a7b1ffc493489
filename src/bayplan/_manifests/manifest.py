"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import error_context as blame
from bayplan._objects import Doc, dig, merged

__all__ = ["Doc", "blame", "dig", "merged"]

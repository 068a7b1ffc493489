"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import owner_reference

__all__ = ["owner_reference"]

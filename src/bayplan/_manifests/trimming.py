"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import Trimmer

__all__ = ["Trimmer"]

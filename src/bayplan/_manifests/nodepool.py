"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import POOL_LABEL

__all__ = ["POOL_LABEL"]

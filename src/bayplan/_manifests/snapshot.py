"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import NOT_SERVED, SNAPSHOT, Coverage, Snapshot, resource_of
from bayplan._manifests import coverage_warnings as gaps

__all__ = ["NOT_SERVED", "SNAPSHOT", "Coverage", "Snapshot", "gaps", "resource_of"]

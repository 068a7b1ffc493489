"""Changes in the cluster, as plugins hear of them."""

from enum import IntFlag
from typing import Any, Generic, TypeVar

import msgspec

from bayplan._objects import Kind

T = TypeVar("T")


class Change(IntFlag):
    ADDED = 1
    DELETED = 2
    LABELS = 4
    TAINTS = 8
    """A node's taints, or whether it is cordoned."""
    RESOURCES = 16
    """A node's allocatable, or what a pod requests."""
    OTHER = 32
    UPDATED = LABELS | TAINTS | RESOURCES | OTHER
    ANY = ADDED | DELETED | UPDATED


class Event(msgspec.Struct, Generic[T], frozen=True, eq=False, gc=False):
    kind: Kind[Any]
    change: Change
    old: T | None
    new: T | None

    @property
    def object(self) -> T:
        """The object as it is now, or as it was before it was deleted."""
        found = self.old if self.new is None else self.new
        assert found is not None
        return found

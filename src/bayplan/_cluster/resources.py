"""What is requested and what is free of one resource, on every node."""

from collections.abc import Sequence

import numpy as np

from bayplan._objects.demand import DEFAULTED

from .columns import Ints, Mask, read_only, resized
from .node import Node

_MOST = 2**62  # Sums of absurd requests are capped, to stay within int64.
_DRAWS_ON = {column: resource for resource, column in DEFAULTED.items()}


class ResourceColumns:
    __slots__ = ("_free", "_held", "_requested", "_resource", "floor", "free", "requested")
    floor: int
    """A lower bound on `free`, so that a small request needs no comparison with each node."""
    free: Ints
    requested: Ints

    def __init__(self, held: str, nodes: Sequence[Node]) -> None:
        """`held` is a key of `Demand.held`: a resource, or cpu or memory with defaults."""
        self._held, self._resource = held, _DRAWS_ON.get(held, held)
        requested = np.array([min(node.requested(held), _MOST) for node in nodes], np.int64)
        allocatable = np.array([node.allocatable(self._resource) for node in nodes], np.int64)
        self._keep(requested, allocatable - requested)

    def update(self, row: int, node: Node) -> None:
        if (requested := node._requested.get(self._held, 0)) > _MOST:
            requested = _MOST
        self._requested[row] = requested
        self._free[row] = free = node.object.allocatable.get(self._resource, 0) - requested
        if free < self.floor:
            self.floor = free

    def short_of(self, amount: int) -> Mask | None:
        if amount > self.floor and len(self.free):
            self.floor = self.free.item(self.free.argmin())
        return self.free < amount if amount > self.floor else None

    def resize(self, size: int) -> None:
        self._keep(resized(self.requested, size), resized(self.free, size))

    def _keep(self, requested: Ints, free: Ints) -> None:
        self.floor = -_MOST
        # A memoryview sets one entry in a third of the time that an array takes.
        self._requested, self._free = requested.data, free.data
        self.requested, self.free = read_only(requested.view()), read_only(free.view())

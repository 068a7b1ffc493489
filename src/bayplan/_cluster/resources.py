"""What is requested and what is free of one resource, on every node."""

from collections.abc import Sequence

import numpy as np

from bayplan._objects.demand import DEFAULTED

from .columns import Floats, Ints, read_only, resized
from .node import Node

_MOST = 2**62  # Sums of absurd requests are capped, to stay within int64.
_DRAWS_ON = {column: resource for resource, column in DEFAULTED.items()}


class ResourceColumns:
    floor: int
    """A lower bound on `free`, so that a small request needs no comparison with each node."""
    free: Ints
    requested: Ints
    as_floats: tuple[Floats, Floats, Floats]
    """Requested, allocatable, and allocatable with 1 for 0, to divide by. Scores are worked out in
    floats, and converting a column takes longer than any arithmetic on it."""

    def __init__(self, held: str, nodes: Sequence[Node]) -> None:
        """`held` is a key of `Demand.held`: a resource, or cpu or memory with defaults."""
        self._held, self._resource = held, _DRAWS_ON.get(held, held)
        requested = [node._requested.get(held, 0) for node in nodes]
        if requested and max(requested) > _MOST:
            requested = [min(each, _MOST) for each in requested]
        allocatable = [node.object.allocatable.get(self._resource, 0) for node in nodes]
        self._keep(np.array(requested, np.int64), np.array(allocatable, np.int64))

    def _keep(self, requested: Ints, allocatable: Ints) -> None:
        self.floor, self._fullest = -_MOST, 0
        self._free_array = free = allocatable - requested  # `argmin` copies a read-only array.
        self.requested, self.free = read_only(requested.view()), read_only(free.view())
        size = allocatable.astype(np.float64)
        self.as_floats = requested.astype(np.float64), size, np.maximum(size, 1.0)
        # A memoryview sets one entry in a third of the time that an array takes.
        self._requested, self._free, self._allocatable = requested.data, free.data, allocatable.data
        self._requested_float = self.as_floats[0].data

    def put_node(self, row: int, node: Node) -> None:
        allocatable = self._allocatable[row] = node.allocatable(self._resource)
        self.as_floats[1][row], self.as_floats[2][row] = allocatable, max(allocatable, 1)
        self.put_requested(row, node._requested.get(self._held, 0))

    def put_requested(self, row: int, requested: int) -> None:
        if requested > _MOST:
            requested = _MOST
        self._requested[row] = self._requested_float[row] = requested
        self._free[row] = free = self._allocatable[row] - requested
        if free < self.floor:
            self.floor = free

    def is_short_of(self, amount: float) -> bool:
        """Whether any node has less than this free. The node that last had least often tells."""
        if amount <= self.floor or not self._free:
            return False
        if self._free[self._fullest] >= amount:
            self._fullest = int(self._free_array.argmin())
            self.floor = self._free[self._fullest]
        return amount > self.floor

    def resize(self, size: int) -> None:
        self._keep(resized(self.requested, size), resized(self.requested + self.free, size))

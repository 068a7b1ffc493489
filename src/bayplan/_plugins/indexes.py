"""What the volume and device plugins keep between cycles: objects by key, and numbers by node."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from bayplan import Node, Nodes

from .helpers import Ints, Mask

T = TypeVar("T")


class Indexer(Generic[T]):
    """Finds objects by the keys that `keys_of` gives for each. The attribute `name` tells apart
    those that share a key."""

    def __init__(
        self, keys_of: Callable[[T], Iterable[Hashable]], name: str = "metadata.name"
    ) -> None:
        self._keys_of, self._name = keys_of, name
        self._objects: dict[Hashable, dict[str, T]] = {}

    def get(self, key: Hashable) -> Collection[T]:
        return self._objects.get(key, {}).values()

    def update(self, old: T | None, new: T | None) -> None:
        """It can be given to `Store.follow`."""
        name_of = attrgetter(self._name)
        if old is not None:
            for key in self._keys_of(old):
                del self._objects[key][name_of(old)]
                if not self._objects[key]:
                    del self._objects[key]
        if new is not None:
            for key in self._keys_of(new):
                self._objects.setdefault(key, {})[name_of(new)] = new


class NodeGenerations:
    """A counter for each node, which goes up when what a plugin knows of the node is outdated.

    Rows move as nodes come and go, so each name has a slot of its own in `counters`.
    """

    def __init__(self) -> None:
        self.counters: Ints = np.ones(64, np.int64)
        self._slots: dict[str, int] = {}
        self._resets = 0

    def advance(self, node_name: str) -> None:
        """An empty name stands for all nodes."""
        if not node_name:
            self.counters += 1
        elif (slot := self._slots.get(node_name)) is not None:
            self.counters[slot] += 1

    def slots(self, nodes: Nodes) -> Ints:
        if len(self._slots) > 2 * len(nodes.all) + 64:  # Most are of nodes that are gone.
            self._slots, self._resets = {}, self._resets + 1
            self.advance("")
        return nodes.remember(self._assign_slots, self._resets)

    def _assign_slots(self, nodes: Nodes, _resets: int) -> Ints:
        """The number of resets only makes `remember` start afresh after each."""
        slots = [self._slots.setdefault(node.name, len(self._slots)) for node in nodes]
        if len(self._slots) > len(self.counters):
            self.counters = np.append(self.counters, np.ones(len(self._slots), np.int64))
        return np.array(slots, np.int64)


class NodeColumns:
    """Some numbers for each node, which are worked out again when its generation has advanced."""

    def __init__(self, generations: NodeGenerations, count: int) -> None:
        self._generations = generations
        self._seen: Ints = np.zeros(0, np.int64)
        self._values: Ints = np.zeros((count, 0), np.int64)

    def of(
        self,
        nodes: Nodes,
        compute: Callable[[Node], Sequence[int] | None],
        where: Mask | None = None,
    ) -> Ints:
        """The columns for the nodes as they really are, or for those in `where`. If `compute`
        gives None, the node's numbers are -1, and it is asked again the next time."""
        slots, counters = self._generations.slots(nodes), self._generations.counters
        if more := len(counters) - len(self._seen):
            self._seen = np.pad(self._seen, (0, more))
            self._values = np.pad(self._values, ((0, 0), (0, more)))
        is_outdated, actual = (self._seen != counters).take(slots), nodes.actual
        for index in (is_outdated if where is None else is_outdated & where).nonzero()[0].tolist():
            slot = slots[index]
            if (values := compute(actual[index])) is None:
                self._values[:, slot] = -1
            else:
                self._values[:, slot], self._seen[slot] = values, counters[slot]
        return self._values.take(slots, axis=1)

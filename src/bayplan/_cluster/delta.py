"""Pods that a hypothesis adds to their nodes or takes away, and what that does to each row."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from bayplan._objects import AffinityTerm, Pod

from .columns import Ints
from .node import Node
from .pods import Pods


class PodDelta:
    def __init__(self, pods: Pods, signs: Ints, size: int, *, adds: bool) -> None:
        self.pods, self._size, self.adds = pods, size, adds
        self.signs = signs
        """For each pod: +1 if it is added, -1 if it is taken away, and 0 if it stays as it is."""
        self._known: dict[Hashable, Ints] = {}

    def requested(self, resource: str) -> Ints:
        if (shift := self._known.get(resource)) is None:
            shift = self._known[resource] = self._by_row(self.pods.requested(resource))
        return shift

    def most_added(self, resource: str) -> int:
        """No node has more requested than this beyond what it really has."""
        if not self.adds:
            return 0
        shift = self.requested(resource)
        return int(shift[shift.argmax()])

    def measured(self, key: Hashable, value_of: Callable[[Pod], int]) -> Ints:
        if (shift := self._known.get(key)) is None:
            shift = self._known[key] = self._by_row(self.pods._measure(key, value_of))
        return shift

    @cached_property
    def added_terms(self) -> dict[AffinityTerm, None]:
        return {term: None for pod in self.pods for term in pod.rules.terms}

    def _by_row(self, values: Ints) -> Ints:
        shift = np.zeros(self._size, np.int64)
        np.add.at(shift, self.pods._rows, values * self.signs)
        return shift


class Replicas(PodDelta):
    """Some number of copies of one pod on each node. It gives columns, but no `Node`."""

    def __init__(self, pod: Pod, copies: Ints) -> None:
        self._pod, self._copies, self.adds = pod, copies, True
        self.added_terms = dict.fromkeys(pod.rules.terms)

    def requested(self, resource: str) -> Ints:
        return self._copies * self._pod.demand.held.get(resource, 0)

    def measured(self, key: Hashable, value_of: Callable[[Pod], int]) -> Ints:
        return self._copies * value_of(self._pod)


def changed_nodes(
    nodes: Sequence[Node], rows: Sequence[int], deltas: Sequence[PodDelta]
) -> Iterator[Node]:
    """The nodes in these rows, with the pods that they would have after the deltas."""
    changed: dict[int, dict[str, Pod]] = {}
    for delta in deltas:
        here = np.isin(delta.pods._rows, rows) & (delta.signs != 0)
        some = delta.pods.take(here)
        for pod, row, sign in zip(some, some._rows.tolist(), delta.signs[here], strict=True):
            if row not in changed:
                changed[row] = dict(nodes[row]._pods)
            if sign > 0:
                changed[row][pod.uid] = pod
            else:
                del changed[row][pod.uid]
    for row in rows:
        yield Node(nodes[row].object, changed[row].values()) if row in changed else nodes[row]

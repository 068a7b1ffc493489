"""Nodes as they would be with pods taken away or added. Each node is a case of its own: a change
on one node shows in that node's answers only, domain counts included."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator

import numpy as np

from bayplan._objects import AffinityTerm, Labels, Pod, PodSelector
from bayplan._objects.demand import DEFAULTED

from .columns import A, Ints, Mask, Rows, read_only
from .delta import PodDelta
from .indexes import KeysOf, affinity_terms
from .node import Node
from .nodes import K, Nodes
from .state import Cluster


class Hypothesis(Nodes):
    __slots__ = ("_deltas",)
    hypothetical = True

    def __init__(self, cluster: Cluster, rows: Rows | None, deltas: tuple[PodDelta, ...]) -> None:
        self._cluster, self._rows, self._deltas = cluster, rows, deltas

    def __iter__(self) -> Iterator[Node]:
        changed: dict[int, dict[str, Pod]] = {}
        nodes = self._cluster.nodes
        rows = list(range(len(nodes))) if self._rows is None else self._rows.tolist()
        for delta in self._deltas:
            pods, signs = delta.pods, delta.signs
            here = np.isin(pods._rows, rows) & (signs != 0)
            some = pods.take(here)
            for pod, row, sign in zip(some, some._rows.tolist(), signs[here], strict=True):
                if row not in changed:
                    changed[row] = dict(nodes[row]._pods)
                if sign > 0:
                    changed[row][pod.uid] = pod
                else:
                    del changed[row][pod.uid]
        for row in rows:
            yield Node(nodes[row].object, changed[row].values()) if row in changed else nodes[row]

    def __getitem__(self, index: int) -> Node:
        return next(iter(self.take(np.array([range(len(self))[index]]))))

    @property
    def actual(self) -> Nodes:
        return Nodes(self._cluster, self._rows)

    def take(self, which: Mask | Rows) -> Nodes:
        return Hypothesis(self._cluster, self._narrowed(which), self._deltas)

    def requested(self, resource: str, *, defaults: bool = False) -> Ints:
        name = DEFAULTED.get(resource, resource) if defaults else resource
        requested = self._cluster.resource(name).requested
        for delta in self._deltas:
            requested = requested + delta.requested(name)
        return self.pick(read_only(requested))

    def free(self, resource: str, *, defaults: bool = False) -> Ints:
        name = DEFAULTED.get(resource, resource) if defaults else resource
        free = self._cluster.resource(name).free
        for delta in self._deltas:
            free = free - delta.requested(name)
        return self.pick(read_only(free))

    def short_of(self, resource: str, amount: int) -> Mask | None:
        only_removes = not any(delta.adds for delta in self._deltas)
        if only_removes and amount <= self._cluster.resource(resource).floor:
            return None
        return super().short_of(resource, amount)

    def count(self, selector: PodSelector, *, per: str | None = None) -> Ints:
        return self._shift(super().count(selector, per=per), selector, selector.matches, per)

    def holding(self, keys_of: KeysOf, key: Hashable, *, per: str | None = None) -> Ints:
        def times_held(pod: Pod) -> int:
            return sum(held == key for held in keys_of(pod))

        return self._shift(super().holding(keys_of, key, per=per), (keys_of, key), times_held, per)

    def held(self, keys_of: Callable[[Pod], Iterable[K]]) -> Collection[K]:
        return set(super().held(keys_of)).union(*(d.added_keys(keys_of) for d in self._deltas))

    def terms_selecting(self, pod: Pod, namespace_labels: Labels) -> list[AffinityTerm]:
        terms = dict.fromkeys(super().terms_selecting(pod, namespace_labels))
        for delta in self._deltas:
            for term in delta.added_keys(affinity_terms):
                if term.selects(pod.labels, pod.namespace, namespace_labels):
                    terms[term] = None
        return list(terms)

    def reuse(self, rule: Callable[..., A], for_one: Callable[..., float], *args: Hashable) -> A:
        return rule(self, *args)

    def _with_delta(self, delta: PodDelta) -> Nodes:
        return Hypothesis(self._cluster, self._rows, (*self._deltas, delta))

    def _shift(
        self, actual: Ints, key: Hashable, value_of: Callable[[Pod], int], per: str | None
    ) -> Ints:
        for delta in self._deltas:
            shift = self.pick(delta.measured(key, value_of))
            actual = actual + (shift if per is None else shift * self.has_label(per))
        return read_only(actual)

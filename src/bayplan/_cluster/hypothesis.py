"""Nodes as they would be with pods taken away or added. Each node is a case of its own: a change
on one node shows in that node's answers only, domain counts included."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator

import numpy as np

from bayplan._objects import AffinityTerm, Labels, Pod, PodSelector
from bayplan._objects.demand import DEFAULTED

from .columns import A, Ints, Mask, Rows, read_only
from .indexes import KeysOf, affinity_terms
from .node import Node
from .nodes import K, Nodes
from .state import Cluster
from .supposition import Supposition


class Hypothesis(Nodes):
    __slots__ = ("_changes",)
    hypothetical = True

    def __init__(
        self, cluster: Cluster, rows: Rows | None, changes: tuple[Supposition, ...]
    ) -> None:
        self._cluster, self._rows, self._changes = cluster, rows, changes

    def __iter__(self) -> Iterator[Node]:
        changed: dict[int, dict[str, Pod]] = {}
        nodes = self._cluster.nodes
        rows = list(range(len(nodes))) if self._rows is None else self._rows.tolist()
        for change in self._changes:
            pods, signs = change.pods, change.signs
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
        return Hypothesis(self._cluster, self._narrowed(which), self._changes)

    def requested(self, resource: str, *, defaults: bool = False) -> Ints:
        name = DEFAULTED.get(resource, resource) if defaults else resource
        requested = self._cluster.ledger(name).requested
        for change in self._changes:
            requested = requested + change.requested(name)
        return self.pick(read_only(requested))

    def free(self, resource: str, *, defaults: bool = False) -> Ints:
        name = DEFAULTED.get(resource, resource) if defaults else resource
        free = self._cluster.ledger(name).free
        for change in self._changes:
            free = free - change.requested(name)
        return self.pick(read_only(free))

    def short_of(self, resource: str, amount: int) -> Mask | None:
        roomier = not any(change.adds for change in self._changes)
        if roomier and amount <= self._cluster.ledger(resource).floor:
            return None
        return super().short_of(resource, amount)

    def count(self, selector: PodSelector, *, per: str | None = None) -> Ints:
        return self._shift(super().count(selector, per=per), selector, selector.matches, per)

    def holding(self, keys_of: KeysOf, key: Hashable, *, per: str | None = None) -> Ints:
        def times_held(pod: Pod) -> int:
            return sum(held == key for held in keys_of(pod))

        return self._shift(super().holding(keys_of, key, per=per), (keys_of, key), times_held, per)

    def held(self, keys_of: Callable[[Pod], Iterable[K]]) -> Collection[K]:
        return set(super().held(keys_of)).union(*(c.added_keys(keys_of) for c in self._changes))

    def terms_selecting(self, pod: Pod, namespace_labels: Labels) -> list[AffinityTerm]:
        terms = dict.fromkeys(super().terms_selecting(pod, namespace_labels))
        for change in self._changes:
            for term in change.added_keys(affinity_terms):
                if term.selects(pod.labels, pod.namespace, namespace_labels):
                    terms[term] = None
        return list(terms)

    def reuse(self, rule: Callable[..., A], for_one: Callable[..., float], *args: Hashable) -> A:
        return rule(self, *args)

    def _suppose(self, change: Supposition) -> Nodes:
        return Hypothesis(self._cluster, self._rows, (*self._changes, change))

    def _shift(
        self, actual: Ints, key: Hashable, value_of: Callable[[Pod], int], per: str | None
    ) -> Ints:
        for change in self._changes:
            shift = self.pick(change.measured(key, value_of))
            actual = actual + (shift if per is None else shift * self.has_label(per))
        return read_only(actual)

"""Nodes as they would be with pods taken away or added. Each node is a case of its own: a change
on one node shows in that node's answers only, domain counts included."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import cast

import numpy as np

from bayplan.objects import AffinityTerm, Labels, Pod, PodSelector
from bayplan.objects.demand import DEFAULTED

from .columns import A, Ints, Mask, Rows, read_only
from .indexes import KeysOf
from .node import Node
from .nodes import K, Nodes
from .pods import Pods
from .state import Cluster

Changes = tuple[tuple[Pods, Ints], ...]
"""Pods, each with +1 if it is added, -1 if it is taken away, or 0."""


class Hypothesis(Nodes):
    __slots__ = ("_changes",)
    hypothetical = True

    def __init__(self, cluster: Cluster, rows: Rows | None, changes: Changes) -> None:
        self._cluster, self._rows, self._changes = cluster, rows, changes

    def __iter__(self) -> Iterator[Node]:
        changed: dict[int, dict[str, Pod]] = {}
        nodes = self._cluster.nodes
        rows = list(range(len(nodes))) if self._rows is None else self._rows.tolist()
        for pods, signs in self._changes:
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
        return self._shift(super().requested(name), lambda pods: pods.requested(name))

    def free(self, resource: str, *, defaults: bool = False) -> Ints:
        return self.allocatable(resource) - self.requested(resource, defaults=defaults)

    def count(self, selector: PodSelector, *, per: str | None = None) -> Ints:
        counts = super().count(selector, per=per)
        return self._shift(counts, lambda pods: pods._measure(selector, selector.matches), per)

    def holding(self, keys_of: KeysOf, key: Hashable, *, per: str | None = None) -> Ints:
        def times_held(pod: Pod) -> int:
            return sum(held == key for held in keys_of(pod))

        counts = super().holding(keys_of, key, per=per)
        return self._shift(counts, lambda pods: pods._measure((keys_of, key), times_held), per)

    def held(self, keys_of: Callable[[Pod], Iterable[K]]) -> Collection[K]:
        return {*super().held(keys_of), *(key for pod in self._added() for key in keys_of(pod))}

    def terms_selecting(self, pod: Pod, namespace_labels: Labels) -> list[AffinityTerm]:
        terms = dict.fromkeys(super().terms_selecting(pod, namespace_labels))
        for term in {term: None for added in self._added() for term in added.rules.terms}:
            if term.selects(pod.labels, pod.namespace, namespace_labels):
                terms[term] = None
        return list(terms)

    def reuse(self, rule: Callable[..., A], for_one: Callable[..., float], *args: Hashable) -> A:
        return rule(self, *args)

    def _suppose(self, pods: Pods, signs: Ints) -> Nodes:
        return Hypothesis(self._cluster, self._rows, (*self._changes, (pods, signs)))

    def _added(self) -> Iterator[Pod]:
        for pods, signs in self._changes:
            yield from pods.take(signs > 0)

    def _shift(self, actual: Ints, size: Callable[[Pods], Ints], per: str | None = None) -> Ints:
        change = np.zeros(len(self._cluster.nodes), np.int64)
        for pods, signs in self._changes:
            np.add.at(change, pods._rows, size(pods) * signs)
        change = self.pick(change)
        return cast(
            Ints, read_only(actual + (change if per is None else change * self.has_label(per)))
        )

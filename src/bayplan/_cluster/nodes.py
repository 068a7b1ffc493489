"""`Nodes`: what plugins see of the cluster. Every method answers with one entry per node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import countOf
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from bayplan._objects import (
    AffinityTerm,
    Labels,
    NodeSelector,
    Pod,
    PodSelector,
    Requirement,
    Taint,
)
from bayplan._objects.demand import DEFAULTED

from . import derived
from .columns import A, Floats, Ints, Mask, Rows, Tally, read_only
from .delta import PodDelta, changed_nodes
from .domains import Domains
from .indexes import KeysOf, affinity_terms
from .node import Node
from .pods import Pods
from .state import Cluster

CLUSTER: Final = "*"
"""As `per`, in place of a label key: all nodes form one domain."""

_NOWHERE = Tally()
_DOMAINS_KEPT = 256
_NOT_POSITIONS = (str, slice)
# `remember` runs a new rule on a view of under 1/16 of the cluster directly, and keeps nothing.
_SMALL_VIEW = 16


class Nodes:
    """All nodes, some of them, or some as they would be with pods taken away or added.

    In the last case each node is a hypothesis of its own: a change on one node shows only in that
    node's answers, even in the counts of its domain. So a filter must judge every node alone.
    """

    __slots__ = ("_cluster", "_deltas", "_rows")

    def __init__(
        self, cluster: Cluster, rows: Rows | None = None, deltas: tuple[PodDelta, ...] = ()
    ) -> None:
        self._cluster, self._rows, self._deltas = cluster, rows, deltas

    def __len__(self) -> int:
        return len(self._cluster.nodes if self._rows is None else self._rows)

    def __iter__(self) -> Iterator[Node]:
        nodes = self._cluster.nodes
        if self._deltas:
            rows = range(len(nodes)) if self._rows is None else self._rows.tolist()
            return changed_nodes(nodes, rows, self._deltas)
        return iter(nodes) if self._rows is None else map(nodes.__getitem__, self._rows.tolist())

    def __getitem__(self, index: int) -> Node:
        if isinstance(index, _NOT_POSITIONS):
            raise TypeError("nodes[...] takes a position; see nodes.only(names) and nodes.take")
        if self._deltas:
            return next(iter(self.take(np.array([range(len(self))[index]]))))
        return self._cluster.nodes[index if self._rows is None else self._rows[index]]

    def __repr__(self) -> str:
        return f"<Nodes: {len(self)}{', hypothetical' * self.hypothetical}>"

    # Other views

    @property
    def hypothetical(self) -> bool:
        return bool(self._deltas)

    @property
    def all(self) -> Nodes:
        """Every node of the cluster, as it really is."""
        return self if self._rows is None and not self._deltas else Nodes(self._cluster)

    @property
    def actual(self) -> Nodes:
        """These nodes as they really are."""
        return Nodes(self._cluster, self._rows) if self._deltas else self

    def take(self, which: Mask | Rows) -> Nodes:
        """The nodes that a mask, or an array of distinct indexes, picks."""
        indexes: Any = which.nonzero()[0] if which.dtype.kind == "b" else which
        rows = indexes if self._rows is None else self._rows[indexes]
        return Nodes(self._cluster, rows, self._deltas)

    def only(self, names: Iterable[str]) -> Nodes:
        """Those of these nodes that have one of the names."""
        if self._rows is not None or self._deltas:
            return self.take(self.named(names))
        row_of = self._cluster.row_of
        return self.take(np.array(sorted({row_of[n] for n in names if n in row_of}), np.intp))

    def without(self, pods: Pods, where: Mask | None = None) -> Nodes:
        """These nodes as they would be without those pods, or those of them in `where`."""
        signs = np.full(len(pods), -1) if where is None else where * -1
        return self._with_delta(PodDelta(pods, signs, len(self._cluster.nodes), adds=False))

    def pick(self, column: A) -> A:
        """These nodes' entries of a column that was worked out on `all`."""
        if self._rows is None:
            return column
        picked: Any = column.take(self._rows, 0)
        picked.setflags(False)
        return picked  # type: ignore[no-any-return]

    # Resources, in millicores for cpu and otherwise in bytes or as a count

    def allocatable(self, resource: str) -> Ints:
        return self.pick(derived.node_column(self._cluster, Nodes, _allocatable, (resource,)))

    def requested(self, resource: str, *, defaults: bool = False) -> Ints:
        """With `defaults`, a container that names no cpu or memory counts as 100m or 200Mi."""
        name = DEFAULTED.get(resource, resource) if defaults else resource
        requested = self._cluster.resource(name).requested
        for delta in self._deltas:
            requested = read_only(requested + delta.requested(name))
        return requested if self._rows is None else self.pick(requested)

    def free(self, resource: str, *, defaults: bool = False) -> Ints:
        """Allocatable less requested, so below zero on a node that is overbooked."""
        name = DEFAULTED.get(resource, resource) if defaults else resource
        free = self._cluster.resource(name).free
        for delta in self._deltas:
            free = free - delta.requested(name)
        return read_only(free) if self._rows is None else self.pick(free)

    def insufficient(self, resource: str, amount: int) -> Mask | None:
        """`free(resource) < amount`, or None if that holds for no node, which is quick to tell."""
        columns = self._cluster.resource(resource)
        needed = amount
        for delta in self._deltas:
            needed += delta.most_added(resource)
        if not columns.is_short_of(needed):
            return None
        if self._rows is None and not self._deltas:
            return columns.free < amount
        short = self.free(resource) < amount
        return short if np.count_nonzero(short) else None

    def utilization(
        self, resource: str, more: float = 0, *, defaults: bool = False, scale: float = 1
    ) -> Floats:
        """The part of allocatable that would be requested with `more`, from 0 to `scale`. It is 0
        on a node that has none. The array is new, so the caller may overwrite it."""
        name = DEFAULTED.get(resource, resource) if defaults else resource
        columns = self._cluster.resource(name)
        requested, allocatable, divisor = columns.as_floats
        for delta in self._deltas:
            requested = requested + delta.requested(name)
        if (rows := self._rows) is not None:
            requested, divisor = requested.take(rows), divisor.take(rows)
        used = requested + more
        if self._deltas or columns.is_short_of(more):
            np.minimum(used, self.pick(allocatable), out=used)
        if scale != 1:
            used *= scale
        used /= divisor
        return used

    # The node objects

    @property
    def names(self) -> NDArray[np.str_]:
        return self.pick(derived.node_column(self._cluster, Nodes, _names, ()))

    def named(self, names: Iterable[str]) -> Mask:
        row_of = self._cluster.row_of
        mask = np.zeros(len(row_of), np.bool_)
        mask[[row_of[name] for name in names if name in row_of]] = True
        return self.pick(mask)

    def has_label(self, key: str, *values: str) -> Mask:
        """Whether the node has the label, with one of `values` if any are given."""
        requirement = Requirement(key, "In" if values else "Exists", frozenset(values))
        return self.remember(Nodes._meets, requirement)

    def matches(self, selector: NodeSelector | None) -> Mask:
        """For `pod.rules.required_nodes`, which is None if the pod may go anywhere."""
        if selector is None:
            return read_only(np.ones(len(self), np.bool_))
        return self.remember(Nodes._matches, selector)

    def map_label(self, key: str, rule: Callable[[str | None], Any]) -> NDArray[Any]:
        """`rule` of each node's value for a label, or of None; called once per distinct value."""
        return self._map(key, rule)

    def map_taints(self, rule: Callable[[tuple[Taint, ...]], Any]) -> NDArray[Any]:
        """`rule` of each node's taints, called once per distinct set."""
        return self._map(None, rule)

    def image(self, name: str) -> tuple[int, int] | None:
        """An image's size, and how many nodes of the cluster have it. None if no node does."""
        entry = self._cluster.images.get(name)
        return entry and (entry[0], entry[1].total)

    def has_image(self, name: str) -> Mask:
        entry = self._cluster.images.get(name)
        return self._tally(entry[1] if entry else _NOWHERE) > 0

    def domains(self, key: str, *, among: Mask | None = None, unlabelled: bool = False) -> Domains:
        """The nodes, or those in `among`, grouped by their value for a label.

        With `unlabelled`, nodes without the label count as having the empty value.
        """
        # Domains are kept for a mask only if it cannot change, as those of `remember` cannot.
        lasting = among is None or (among.base is None and not among.flags.writeable)
        kept = self._cluster.topology if self._rows is None and lasting else {}
        domains: Domains | None = kept.get(name := (key, unlabelled, id(among)))
        if domains is None or domains._among is not among:  # In a copy, the ids are stale.
            codes = self._cluster.codes(key)
            column = self.pick(codes.column)
            if unlabelled and (empty := codes.code_of.get("")):
                column = np.where(column == empty, 0, column)
            if len(kept) >= _DOMAINS_KEPT:
                kept.clear()
            domains = kept[name] = Domains(
                self._cluster, self._rows, column, len(codes.code_of), among, unlabelled
            )
        return domains

    # The pods on the nodes

    def count(self, selector: PodSelector, *, per: str | None = None) -> Ints:
        """The pods that match on each node or, with a label key as `per`, in each node's domain."""
        counts = self._tally(self._cluster.indexes.matching(selector), per)
        return self._shifted(counts, selector, selector.matches, per) if self._deltas else counts

    def requested_by(self, selector: PodSelector, resource: str, *, per: str | None = None) -> Ints:
        """As `count`, but the sum of what those pods request."""

        def request(pod: Pod) -> int:
            return pod.demand.held.get(resource, 0) if selector.matches(pod) else 0

        sums = self._tally(self._cluster.indexes.requested_by(selector, resource), per)
        return self._shifted(sums, (selector, resource), request, per)

    def count_by(self, keys_of: KeysOf, key: Hashable, *, per: str | None = None) -> Ints:
        """As `count`, for the pods that have `key` among `keys_of(pod)`.

        `keys_of` names an index that is kept from then on, so pass the same function each time.
        It may read the pod's spec, labels and annotations, and nothing else.
        """
        counts = self._tally(self._cluster.indexes.by_key(keys_of).get(key, _NOWHERE), per)
        if not self._deltas:
            return counts
        return self._shifted(counts, (keys_of, key), lambda pod: countOf(keys_of(pod), key), per)

    holding = count_by  # Its name in the first release

    def count_with_term(self, term: AffinityTerm, *, per: str | None = None) -> Ints:
        """As `count`, for the pods that have this affinity or anti-affinity term."""
        return self.count_by(affinity_terms, term, per=per)

    def terms_selecting(self, pod: Pod, namespace_labels: Labels) -> list[AffinityTerm]:
        """The affinity and anti-affinity terms of the cluster's placed pods that select `pod`."""
        terms = self._cluster.indexes.terms.matching(pod.namespace, pod.labels)
        for delta in self._deltas:
            terms = list(dict.fromkeys(terms) | delta.added_terms) if delta.adds else terms
        return terms and [
            t for t in terms if t.selects(pod.labels, pod.namespace, namespace_labels)
        ]

    def pods(self, *, below_priority: int) -> Pods:
        """The pods that really are on these nodes and have a lower priority."""
        table = self._cluster.table()
        if below_priority <= table.lowest_priority:  # As in any cluster that uses no priorities
            return Pods(table, np.zeros(0, np.intp), np.zeros(0, np.intp))
        index = np.full(len(self._cluster.nodes) + 1, -1)  # The spare entry answers for row -1.
        index[slice(-1) if self._rows is None else self._rows] = np.arange(len(self))
        node = index.take(table.rows)
        slots = ((node >= 0) & (table.priority < below_priority)).nonzero()[0]
        return Pods(table, slots, node[slots])

    # Work that need not be repeated

    def remember(self, rule: Callable[..., A], *args: Hashable) -> A:
        """`rule(nodes, *args)`, redone only for nodes whose object changed since the last call.

        The rule must judge each node alone, from its object and `args` and nothing else.
        """
        cluster = self._cluster
        kept = cluster.derived.get((rule, args))
        if kept is not None and kept[0] == cluster.node_changes.version:
            return kept[1] if self._rows is None else self.pick(kept[1])  # type: ignore[return-value]
        if not cluster.reuse or (kept is None and _SMALL_VIEW * len(self) < len(cluster.nodes)):
            return rule(self.actual, *args)
        return self.pick(derived.node_column(cluster, Nodes, rule, args))

    def follow(self, follower: Callable[[Pod], None]) -> None:
        """From now on, `follower(pod)` is called for each pod that takes or gives up room on any
        node. The columns are then being changed, so it must not read them."""
        self._cluster.indexes.followers.append(follower)

    def _with_delta(self, delta: PodDelta) -> Nodes:
        return Nodes(self._cluster, self._rows, (*self._deltas, delta))

    def _shifted(
        self, actual: Ints, key: Hashable, value_of: Callable[[Pod], int], per: str | None
    ) -> Ints:
        """A sum over the real pods, corrected for the pods that the view adds or takes away."""
        for delta in self._deltas:
            shift = self.pick(delta.measured(key, value_of))
            actual = actual + (shift * self.has_label(per) if per and per != CLUSTER else shift)
        return read_only(actual)

    def _tally(self, tally: Tally, per: str | None = None) -> Ints:
        if per == CLUSTER:
            return read_only(np.full(len(self), tally.total))
        size = len(self._cluster.nodes)
        # Where each node is a domain of its own, its count is the domain's.
        if per is not None and tally.total and len(domains := self.all.domains(per)) < size:
            return self.pick(read_only(domains.per_node(domains._tally(tally))))
        return self.pick(tally.column(size))

    def _map(self, label: str | None, rule: Callable[[Any], Any]) -> NDArray[Any]:
        codes = self._cluster.codes(label)
        values, column = list(codes.code_of), self.pick(codes.column)
        used = np.zeros(len(values), np.bool_)
        used[column] = True
        answers = np.array([rule(values[code]) for code in used.nonzero()[0].tolist()])
        per_node: NDArray[Any] = answers.take((used.cumsum() - 1).take(column), 0)
        return per_node

    def _meets(self, requirement: Requirement) -> Mask:
        if requirement.operator in ("Gt", "Lt"):
            return self.map_label(requirement.key, requirement.accepts).astype(np.bool_)
        codes = self._cluster.codes(requirement.key)
        accepted = np.full(len(codes.code_of), requirement.operator in ("NotIn", "Exists"))
        for value in (None, *requirement.values):
            if value in codes.code_of:
                accepted[codes.code_of[value]] = requirement.accepts(value)
        return accepted.take(self.pick(codes.column))

    def _matches(self, selector: NodeSelector) -> Mask:
        matched = np.zeros(len(self), np.bool_)
        for term in selector.terms:
            meets = np.ones(len(self), np.bool_)
            for requirement in term.labels.requirements:
                meets &= self._meets(requirement)
            for requirement in term.name.requirements:
                meets &= self.named(requirement.values) == (requirement.operator == "In")
            matched |= meets
        return matched


def _allocatable(nodes: Nodes, resource: str) -> Ints:
    return np.array([node.allocatable(resource) for node in nodes], np.int64)


def _names(nodes: Nodes) -> NDArray[np.str_]:
    return np.array([node.name for node in nodes], np.str_)

"""`Nodes`: what plugins see of the cluster. Every method answers with one entry per node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any, TypeVar, cast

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
from .columns import A, Ints, Mask, Rows, Tally, read_only
from .delta import PodDelta
from .domains import Domains
from .indexes import KeysOf, affinity_terms
from .node import Node
from .pods import Pods
from .state import Cluster

K = TypeVar("K", bound=Hashable)
_NOWHERE = Tally()
_DOMAINS_KEPT = 256
_NOT_POSITIONS = (str, slice)


class Nodes:
    """All nodes, some of them, or some as they would be with pods taken away or added.

    In the last case each node is a hypothesis of its own, so a filter must judge every node
    alone, never by comparing it with the other nodes of the view.
    """

    __slots__ = ("_cluster", "_rows")
    hypothetical = False

    def __init__(self, cluster: Cluster, rows: Rows | None = None) -> None:
        self._cluster, self._rows = cluster, rows

    def __len__(self) -> int:
        return len(self._cluster.nodes if self._rows is None else self._rows)

    def __iter__(self) -> Iterator[Node]:
        nodes = self._cluster.nodes
        return iter(nodes) if self._rows is None else map(nodes.__getitem__, self._rows.tolist())

    def __getitem__(self, index: int) -> Node:
        if isinstance(index, _NOT_POSITIONS):
            raise TypeError("nodes[...] takes a position; see nodes.only(names) and nodes.take")
        return self._cluster.nodes[index if self._rows is None else self._rows[index]]

    def __repr__(self) -> str:
        return f"<Nodes: {len(self)}{', hypothetical' * self.hypothetical}>"

    # Other views

    @property
    def all(self) -> Nodes:
        """Every node of the cluster, as it really is."""
        return self if self._rows is None and not self.hypothetical else Nodes(self._cluster)

    @property
    def actual(self) -> Nodes:
        """These nodes as they really are."""
        return self

    def take(self, which: Mask | Rows) -> Nodes:
        """The nodes that a mask, or an array of distinct indexes, picks."""
        return Nodes(self._cluster, self._narrowed(which))

    def only(self, names: Iterable[str]) -> Nodes:
        """Those of these nodes that have one of the names."""
        if self._rows is not None or self.hypothetical:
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
        return self.pick(derived.column(self, _allocatable, (resource,)))

    def requested(self, resource: str, *, defaults: bool = False) -> Ints:
        """With `defaults`, a container that names no cpu or memory counts as 100m or 200Mi."""
        name = DEFAULTED.get(resource, resource) if defaults else resource
        requested = self._cluster.resource(name).requested
        return requested if self._rows is None else self.pick(requested)

    def free(self, resource: str, *, defaults: bool = False) -> Ints:
        """Allocatable less requested, so below zero on a node that is overbooked."""
        name = DEFAULTED.get(resource, resource) if defaults else resource
        free = self._cluster.resource(name).free
        return free if self._rows is None else self.pick(free)

    # The node objects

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

    def domains(self, key: str, *, among: Mask | None = None, unlabelled: bool = False) -> Domains:
        """The nodes, or those in `among`, grouped by their value for a label.

        With `unlabelled`, nodes without the label count as having the empty value.
        """
        # Domains are cached under the identity of `among`. That is safe only for a mask that
        # cannot change, which is to say one that `remember` gave.
        lasting = among is None or (among.base is None and not among.flags.writeable)
        kept = self._cluster.topology if self._rows is None and lasting else {}
        domains: Domains | None = kept.get(name := (key, unlabelled, id(among)))
        if domains is None:
            codes = self._cluster.codes(key)
            column = self.pick(codes.column)
            if unlabelled and (empty := codes.code_of.get("")):
                column = np.where(column == empty, 0, column)
            if len(kept) >= _DOMAINS_KEPT:
                kept.clear()
            domains = kept[name] = Domains(
                self.actual, column, len(codes.code_of), among, unlabelled
            )
        return domains

    # The pods on the nodes

    def count(self, selector: PodSelector, *, per: str | None = None) -> Ints:
        """The pods that match on each node or, with a label key as `per`, in each node's domain."""
        return self._tally(self._cluster.indexes.matching(selector), per)

    def holding(self, keys_of: KeysOf, key: Hashable, *, per: str | None = None) -> Ints:
        """As `count`, for the pods that have `key` among `keys_of(pod)`.

        `keys_of` names an index that is kept from then on, so pass the same function each time.
        It may read the pod's spec, labels and annotations, and nothing else.
        """
        return self._tally(self._cluster.indexes.holding(keys_of).get(key, _NOWHERE), per)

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
        return derived.remember(self, rule, args)

    # Not public: for the built-in plugins, and free to change

    def short_of(self, resource: str, amount: int) -> Mask | None:
        """Not public. `free(resource) < amount`, or None if that holds for no node."""
        if self._rows is None and not self.hypothetical:
            return self._cluster.resource(resource).short_of(amount)
        short = self.free(resource) < amount
        return short if np.count_nonzero(short) else None

    def image(self, name: str) -> tuple[int, int, Ints] | None:
        """Not public. An image's size, how many nodes of the cluster have it, and 1 for each of
        these that does. None if no node has it."""
        if (entry := self._cluster.images.get(name)) is None:
            return None
        return entry[0], entry[1].total, self._tally(entry[1])

    def held(self, keys_of: Callable[[Pod], Iterable[K]]) -> Collection[K]:
        """Not public. Every key for which `holding` may be above zero on some node."""
        return cast(Collection[K], self._cluster.indexes.holding(keys_of).keys())

    def terms_selecting(self, pod: Pod, namespace_labels: Labels) -> list[AffinityTerm]:
        """Not public. The affinity terms of placed pods that select `pod`."""
        terms = self._cluster.indexes.terms.matching(pod.namespace, pod.labels)
        return terms and [
            t for t in terms if t.selects(pod.labels, pod.namespace, namespace_labels)
        ]

    def carrying(self, term: AffinityTerm) -> Ints:
        """Not public. The pods with this affinity term in each node's topology domain."""
        return self.holding(affinity_terms, term, per=term.topology_key)

    def reuse(self, rule: Callable[..., A], for_one: Callable[..., float], *args: Hashable) -> A:
        """Not public. As `remember`, for a rule that also reads the node's own pods.

        `for_one(node, *args)` must give the rule's answer for one node. It patches the few nodes
        that changed since the last pod with equal `args`.
        """
        return derived.reuse(self, rule, for_one, args)

    def follow(self, follower: Callable[[Pod], None]) -> None:
        """Not public. To keep an index that `holding` cannot: from now on, `follower` hears of
        every pod that takes or gives up room. It should only take note: columns are changing."""
        self._cluster.indexes.followers.append(follower)

    def _with_delta(self, delta: PodDelta) -> Nodes:
        from .hypothesis import Hypothesis

        return Hypothesis(self._cluster, self._rows, (delta,))

    def _narrowed(self, which: Mask | Rows) -> Rows:
        indexes = cast(Rows, which.nonzero()[0] if which.dtype.kind == "b" else which)
        return indexes if self._rows is None else self._rows[indexes]

    def _tally(self, tally: Tally, per: str | None = None) -> Ints:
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

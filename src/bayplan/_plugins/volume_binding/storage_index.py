"""For each storage class, as columns: its available volumes, and its CSIStorageCapacities."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

import bayplan.objects as k8s
from bayplan import Nodes, Store, amount

from ..helpers import Ints, Mask
from ..indexes import Indexer

T = TypeVar("T")

PROVISION = np.iinfo(np.int64).max
"""In a column of slots: no available volume will do. It sorts after every real slot."""
_REMEMBERED_CLAIMS = 64


class NodeGroups(NamedTuple):
    group_of_node: Ints
    size: int
    link_group: Ints
    link_topology: Ints
    """With `link_group`: one entry for each topology that each group lies in."""


class TopologyIndex:
    """Finds which of thousands of node selectors match each node, without a column for each.

    Local disks and storage capacities come with a selector per node. Each distinct selector is a
    *topology*, and nodes that lie in the same topologies form a *group*. A result is worked out
    for each topology, carried along the links to the groups, and read off by each node's group.
    """

    def __init__(self) -> None:
        self._numbers: dict[k8s.NodeSelector, int] = {}
        self._terms = k8s.SelectorIndex[tuple[int, int]]()
        self._groups: dict[frozenset[int], int] = {}
        self._links: Ints = np.zeros((2, 0), np.int64)
        self._linked = 0

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, selector: k8s.NodeSelector) -> int:
        """The topology's number. Only the selector's labels count, not its matchFields."""
        if (topology := self._numbers.get(selector)) is None:
            topology = self._numbers[selector] = len(self._numbers)
            for index, term in enumerate(selector.terms):
                self._terms.add((topology, index), term.labels, None)
            self._groups, self._linked = {}, -1
        return topology

    def groups_of(self, nodes: Nodes) -> NodeGroups:
        group_of_node = nodes.remember(self._group, len(self))
        if self._linked < len(self._groups):
            links = [(group, each) for inside, group in self._groups.items() for each in inside]
            self._links = np.array(links, np.int64).reshape(-1, 2).T.copy()
            self._linked = len(self._groups)
        return NodeGroups(group_of_node, len(self._groups), self._links[0], self._links[1])

    def _group(self, nodes: Nodes, _topologies: int) -> Ints:
        """The number of topologies only makes `remember` start afresh when one is added."""
        groups, column = self._groups, []
        for node in nodes:
            topologies = frozenset(number for number, _ in self._terms.matching("", node.labels))
            column.append(groups.setdefault(topologies, len(groups)))
        return np.array(column, np.int64)


class _SizedObjects(Generic[T]):
    """Objects that have a size and a node selector, each in a slot of the columns.

    New objects are appended only when the columns are next read. A removed one leaves a dead slot,
    and the columns are rebuilt once most slots are dead.
    """

    def __init__(self) -> None:
        self._pending: dict[Hashable, T] = {}
        self._slot_of: dict[Hashable, int] = {}
        self._topologies = TopologyIndex()
        self._clear()

    def __len__(self) -> int:
        return len(self._pending) + len(self._slot_of)

    def add(self, key: Hashable, obj: T) -> None:
        self._pending[key] = obj

    def discard(self, key: Hashable) -> None:
        self._pending.pop(key, None)
        if (slot := self._slot_of.pop(key, None)) is not None:
            self._live[slot] = False

    def _measure(self, obj: T) -> tuple[int, k8s.NodeSelector]:
        raise NotImplementedError

    def _clear(self) -> None:
        self.slots: list[T] = []
        self._live: Mask = np.zeros(0, np.bool_)
        self.sizes: Ints = np.zeros(0, np.int64)
        self._topology: Ints = np.zeros(0, np.int64)

    def _apply_changes(self) -> None:
        if len(self.slots) > 2 * len(self) + 64:
            alive = {key: self.slots[slot] for key, slot in self._slot_of.items()}
            self._pending = alive | self._pending
            self._slot_of = {}
            self._clear()
            if len(self._topologies) > 2 * len(self) + 64:
                self._topologies = TopologyIndex()
        if not self._pending:
            return
        sizes, selectors = zip(*map(self._measure, self._pending.values()), strict=True)
        self._slot_of.update((key, slot) for slot, key in enumerate(self._pending, len(self.slots)))
        self.slots += self._pending.values()
        self._live = np.append(self._live, np.ones(len(sizes), np.bool_))
        self.sizes = np.append(self.sizes, sizes)
        self._topology = np.append(self._topology, list(map(self._topologies.number, selectors)))
        self._pending = {}


class AvailableVolumes(_SizedObjects[k8s.PersistentVolume]):
    def _measure(self, obj: k8s.PersistentVolume) -> tuple[int, k8s.NodeSelector]:
        return obj.size, k8s.volume_node_affinity(obj)

    def _clear(self) -> None:
        super()._clear()
        self._by_size: Ints = np.zeros(0, np.int64)
        self._suitable: dict[Hashable, Mask] = {}

    def smallest(self, claims: Sequence[k8s.PersistentVolumeClaim], nodes: Nodes) -> list[Ints]:
        """For each claim in turn, the slot of the smallest volume that suits it on each node and
        that no earlier claim took there."""
        self._apply_changes()
        if len(self._by_size) < len(self.slots):
            self._by_size = self.sizes.argsort(kind="stable")
        groups = self._topologies.groups_of(nodes)
        taken: list[Ints] = []  # A rank in `_by_size` for each group
        for claim in claims:
            ranks = (self._live & self._suits(claim))[self._by_size].nonzero()[0]
            choice = np.full(groups.size, PROVISION)
            # After n claims, only a topology's n + 1 smallest volumes can be the best one left.
            for _ in range(len(taken) + 1):
                topologies = self._topology[self._by_size[ranks]]
                best = np.full(len(self._topologies), PROVISION)
                np.minimum.at(best, topologies, ranks)
                offered = best[groups.link_topology]
                for earlier in taken:
                    offered[offered == earlier[groups.link_group]] = PROVISION
                np.minimum.at(choice, groups.link_group, offered)
                ranks = ranks[ranks != best[topologies]]
            taken.append(choice)
        slot_of_rank = np.append(self._by_size, PROVISION)
        return [slot_of_rank.take(choice, mode="clip")[groups.group_of_node] for choice in taken]

    def _suits(self, claim: k8s.PersistentVolumeClaim) -> Mask:
        """Whether each slot's volume suits the claim. The answers for recent claims are kept."""
        spec = claim.spec
        criteria = (
            claim.size,
            spec.access_modes,
            spec.volume_mode,
            spec.volume_attributes_class_name,
            spec.selector and k8s.compile_selector(spec.selector),
        )
        known = self._suitable.pop(criteria, np.zeros(0, np.bool_))
        if len(known) < len(self.slots):
            known = np.append(known, [volume.suits(claim) for volume in self.slots[len(known) :]])
        if len(self._suitable) >= _REMEMBERED_CLAIMS:
            del self._suitable[next(iter(self._suitable))]
        self._suitable[criteria] = known
        return known


class StorageCapacities(_SizedObjects[k8s.StorageCapacity]):
    def _measure(self, obj: k8s.StorageCapacity) -> tuple[int, k8s.NodeSelector]:
        term = k8s.NodeTerm(k8s.compile_selector(obj.node_topology))
        return obj.largest_volume, k8s.NodeSelector((term,))

    def _clear(self) -> None:
        super()._clear()
        self._capacity: Ints = np.zeros(0, np.int64)

    def largest_volume(self, nodes: Nodes) -> Ints:
        """The bytes of the largest volume that can be made for each node, or -1."""
        self._apply_changes()
        return self._largest(self.sizes, self._live, nodes)

    def capacity_for(self, size: int, nodes: Nodes) -> Ints:
        """The bytes left in the largest pool that can make such a volume for each node, or -1."""
        self._apply_changes()
        if unread := self.slots[len(self._capacity) :]:
            more = [amount("storage", each.capacity or 0) for each in unread]
            self._capacity = np.append(self._capacity, more)
        return self._largest(self._capacity, self._live & (self.sizes >= size), nodes)

    def _largest(self, values: Ints, among: Mask, nodes: Nodes) -> Ints:
        groups = self._topologies.groups_of(nodes)
        by_topology, by_group = np.full(len(self._topologies), -1), np.full(groups.size, -1)
        np.maximum.at(by_topology, self._topology[among], values[among])
        np.maximum.at(by_group, groups.link_group, by_topology[groups.link_topology])
        return by_group[groups.group_of_node]


def _claim_ref(volume: k8s.PersistentVolume) -> list[tuple[str, str]]:
    return [(ref.namespace, ref.name)] if (ref := volume.spec.claim_ref) else []


class StorageIndex:
    """Follows the stores, so that a volume is gone as soon as any profile has assumed it."""

    def __init__(
        self, volumes: Store[k8s.PersistentVolume], capacities: Store[k8s.StorageCapacity]
    ) -> None:
        self.available: dict[str, AvailableVolumes] = defaultdict(AvailableVolumes)
        self.capacities: dict[str, StorageCapacities] = defaultdict(StorageCapacities)
        self._by_claim = Indexer(_claim_ref)
        volumes.follow(self._volume_changed)
        capacities.follow(self._capacity_changed)

    def prebound(self, claim: k8s.PersistentVolumeClaim) -> list[k8s.PersistentVolume]:
        """The volumes whose claimRef names the claim and that could serve it, smallest first."""
        named = self._by_claim.get((claim.metadata.namespace, claim.metadata.name))
        of_class = (volume for volume in named if volume.class_name == claim.class_name)
        suitable = (volume for volume in of_class if volume.names(claim) and volume.can_hold(claim))
        return sorted(suitable, key=lambda volume: volume.size)

    def _volume_changed(
        self, old: k8s.PersistentVolume | None, new: k8s.PersistentVolume | None
    ) -> None:
        self._by_claim.update(old, new)
        if old is not None and old.free:
            self.available[old.class_name].discard(old.metadata.name)
        if new is not None and new.free:
            self.available[new.class_name].add(new.metadata.name, new)

    def _capacity_changed(
        self, old: k8s.StorageCapacity | None, new: k8s.StorageCapacity | None
    ) -> None:
        if old is not None:
            key = old.metadata.namespace, old.metadata.name
            self.capacities[old.storage_class_name].discard(key)
        if new is not None:
            key = new.metadata.namespace, new.metadata.name
            self.capacities[new.storage_class_name].add(key, new)

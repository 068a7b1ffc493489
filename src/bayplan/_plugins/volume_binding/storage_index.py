"""For each storage class, as columns: its available volumes, and its CSIStorageCapacities."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np

from bayplan._cluster import Ints, Mask, Nodes, Store
from bayplan._objects import NodeSelector, volume_node_affinity
from bayplan._objects.selectors import NodeTerm, compile_selector
from bayplan._objects.storage import PersistentVolume, PersistentVolumeClaim, StorageCapacity

from .topology_index import TopologyIndex

T = TypeVar("T")

PROVISION = np.iinfo(np.int64).max
"""In a column of slots: no available volume will do. It sorts after every real slot."""
_REMEMBERED_CLAIMS = 64


class _SizedObjects(Generic[T]):
    """Objects that have a size and a node selector, each in a slot of the columns.

    New objects are appended only when the columns are next read. A removed one leaves a dead slot,
    and the columns are rebuilt once most slots are dead.
    """

    def __init__(self, measure: Callable[[T], tuple[int, NodeSelector]]) -> None:
        self._measure = measure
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

    def _clear(self) -> None:
        self.slots: list[T] = []
        self._live: Mask = np.zeros(0, np.bool_)
        self._size: Ints = np.zeros(0, np.int64)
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
        self._size = np.append(self._size, sizes)
        self._topology = np.append(self._topology, list(map(self._topologies.number, selectors)))
        self._pending = {}


class AvailableVolumes(_SizedObjects[PersistentVolume]):
    def __init__(self) -> None:
        super().__init__(_measure_volume)

    def _clear(self) -> None:
        super()._clear()
        self._by_size: Ints = np.zeros(0, np.int64)
        self._suitable: dict[Hashable, Mask] = {}

    def smallest(self, claims: Sequence[PersistentVolumeClaim], nodes: Nodes) -> list[Ints]:
        """For each claim in turn, the slot of the smallest volume that suits it on each node and
        that no earlier claim took there."""
        self._apply_changes()
        if len(self._by_size) < len(self.slots):
            self._by_size = self._size.argsort(kind="stable")
        layout = self._topologies.layout(nodes)
        taken: list[Ints] = []  # A rank in `_by_size` for each group
        for claim in claims:
            ranks = (self._live & self._suits(claim))[self._by_size].nonzero()[0]
            choice = np.full(layout.groups, PROVISION)
            # After n claims, only a topology's n + 1 smallest volumes can be the best one left.
            for _ in range(len(taken) + 1):
                topologies = self._topology[self._by_size[ranks]]
                best = np.full(len(self._topologies), PROVISION)
                np.minimum.at(best, topologies, ranks)
                offered = best[layout.link_topology]
                for earlier in taken:
                    offered[offered == earlier[layout.link_group]] = PROVISION
                np.minimum.at(choice, layout.link_group, offered)
                ranks = ranks[ranks != best[topologies]]
            taken.append(choice)
        slot_of_rank = np.append(self._by_size, PROVISION)
        return [slot_of_rank.take(choice, mode="clip")[layout.group_of_node] for choice in taken]

    def _suits(self, claim: PersistentVolumeClaim) -> Mask:
        """For each slot. Kept for the latest kinds of claim, and extended as slots are added."""
        spec = claim.spec
        criteria = (
            claim.size,
            spec.access_modes,
            spec.volume_mode,
            spec.volume_attributes_class_name,
            spec.selector and compile_selector(spec.selector),
        )
        known = self._suitable.pop(criteria, np.zeros(0, np.bool_))
        if len(known) < len(self.slots):
            known = np.append(known, [volume.suits(claim) for volume in self.slots[len(known) :]])
        if len(self._suitable) >= _REMEMBERED_CLAIMS:
            del self._suitable[next(iter(self._suitable))]
        self._suitable[criteria] = known
        return known


class StorageCapacities(_SizedObjects[StorageCapacity]):
    def __init__(self) -> None:
        super().__init__(_measure_capacity)

    def largest_volume(self, nodes: Nodes) -> Ints:
        """The bytes of the largest volume that can be made for each node, or -1."""
        self._apply_changes()
        layout = self._topologies.layout(nodes)
        by_topology, by_group = np.full(len(self._topologies), -1), np.full(layout.groups, -1)
        np.maximum.at(by_topology, self._topology[self._live], self._size[self._live])
        np.maximum.at(by_group, layout.link_group, by_topology[layout.link_topology])
        return by_group[layout.group_of_node]


def _measure_volume(volume: PersistentVolume) -> tuple[int, NodeSelector]:
    return volume.size, volume_node_affinity(volume)


def _measure_capacity(capacity: StorageCapacity) -> tuple[int, NodeSelector]:
    term = NodeTerm(compile_selector(capacity.node_topology))
    return capacity.largest_volume, NodeSelector((term,))


class StorageIndex:
    """Follows the stores, so that a volume is gone as soon as any profile has assumed it."""

    def __init__(
        self, volumes: Store[PersistentVolume], capacities: Store[StorageCapacity]
    ) -> None:
        self.available: dict[str, AvailableVolumes] = defaultdict(AvailableVolumes)
        self.capacities: dict[str, StorageCapacities] = defaultdict(StorageCapacities)
        self._claimed: dict[tuple[str, str], dict[str, PersistentVolume]] = {}
        volumes.follow(self._volume_changed)
        capacities.follow(self._capacity_changed)

    def prebound(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """The volumes whose claimRef names the claim and that could serve it, smallest first."""
        named = self._claimed.get((claim.metadata.namespace, claim.metadata.name), {}).values()
        return sorted(
            (
                volume
                for volume in named
                if volume.class_name == claim.class_name
                and volume.names(claim)
                and volume.can_hold(claim)
            ),
            key=lambda volume: volume.size,
        )

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None and old.free:
            self.available[old.class_name].discard(old.metadata.name)
        elif old is not None and (ref := old.spec.claim_ref) is not None:
            del self._claimed[ref.namespace, ref.name][old.metadata.name]
            if not self._claimed[ref.namespace, ref.name]:
                del self._claimed[ref.namespace, ref.name]
        if new is not None and new.free:
            self.available[new.class_name].add(new.metadata.name, new)
        elif new is not None and (ref := new.spec.claim_ref) is not None:
            self._claimed.setdefault((ref.namespace, ref.name), {})[new.metadata.name] = new

    def _capacity_changed(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if old is not None:
            key = old.metadata.namespace, old.metadata.name
            self.capacities[old.storage_class_name].discard(key)
        if new is not None:
            key = new.metadata.namespace, new.metadata.name
            self.capacities[new.storage_class_name].add(key, new)

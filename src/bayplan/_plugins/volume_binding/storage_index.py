"""What each storage class has to offer, as columns: free volumes, and room for new ones."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np

from bayplan._cluster import Ints, Mask, Nodes, Store
from bayplan._objects import NodeSelector
from bayplan._objects.selectors import NodeTerm, compile_selector
from bayplan._objects.storage import PersistentVolume, PersistentVolumeClaim, StorageCapacity

from .node_affinity import volume_node_affinity
from .topology_index import Places

T = TypeVar("T")

NONE = np.iinfo(np.int64).max
"""In a column of slots: no volume."""
_REMEMBERED_CLAIMS = 64


class _Offers(Generic[T]):
    """Objects with a size and a place, a slot each. Changes wait until the columns are read."""

    def __init__(self, measure: Callable[[T], tuple[int, NodeSelector]]) -> None:
        self._measure = measure
        self._arrived: dict[Hashable, T] = {}
        self._slot_of: dict[Hashable, int] = {}
        self._places = Places()
        self._clear()

    def __len__(self) -> int:
        return len(self._arrived) + len(self._slot_of)

    def add(self, key: Hashable, offer: T) -> None:
        self._arrived[key] = offer

    def discard(self, key: Hashable) -> None:
        self._arrived.pop(key, None)
        if (slot := self._slot_of.pop(key, None)) is not None:
            self._live[slot] = False

    def _clear(self) -> None:
        self.slots: list[T] = []
        self._live: Mask = np.zeros(0, np.bool_)
        self._size: Ints = np.zeros(0, np.int64)
        self._place: Ints = np.zeros(0, np.int64)

    def _settle(self) -> None:
        if len(self.slots) > 2 * len(self) + 64:
            self._arrived = {
                k: self.slots[slot] for k, slot in self._slot_of.items()
            } | self._arrived
            self._slot_of = {}
            self._clear()
            if len(self._places) > 2 * len(self) + 64:
                self._places = Places()
        if not self._arrived:
            return
        sizes, selectors = zip(*map(self._measure, self._arrived.values()), strict=True)
        self._slot_of.update((key, slot) for slot, key in enumerate(self._arrived, len(self.slots)))
        self.slots += self._arrived.values()
        self._live = np.append(self._live, np.ones(len(sizes), np.bool_))
        self._size = np.append(self._size, sizes)
        self._place = np.append(self._place, [self._places.number(each) for each in selectors])
        self._arrived = {}


class FreeVolumes(_Offers[PersistentVolume]):
    def __init__(self) -> None:
        super().__init__(lambda volume: (volume.size, volume_node_affinity(volume)))

    def _clear(self) -> None:
        super()._clear()
        self._by_size: Ints = np.zeros(0, np.int64)
        self._suitable: dict[Hashable, Mask] = {}

    def smallest(self, claims: Sequence[PersistentVolumeClaim], nodes: Nodes) -> list[Ints]:
        """For each claim in turn, the slot of the smallest volume that suits it on each node and
        that no earlier claim took there."""
        self._settle()
        if len(self._by_size) < len(self.slots):
            self._by_size = self._size.argsort(kind="stable")
        layout = self._places.layout(nodes)
        taken: list[Ints] = []  # A rank in `_by_size` for each group
        for claim in claims:
            ranks = (self._live & self._suits(claim))[self._by_size].nonzero()[0]
            choice = np.full(layout.groups, NONE)
            # After n claims, only a place's n + 1 smallest volumes can be the best one left.
            for _ in range(len(taken) + 1):
                places = self._place[self._by_size[ranks]]
                best = np.full(len(self._places), NONE)
                np.minimum.at(best, places, ranks)
                offered = best[layout.link_place]
                for earlier in taken:
                    offered[offered == earlier[layout.link_group]] = NONE
                np.minimum.at(choice, layout.link_group, offered)
                ranks = ranks[ranks != best[places]]
            taken.append(choice)
        slot_of_rank = np.append(self._by_size, NONE)
        return [slot_of_rank.take(choice, mode="clip")[layout.group_of_node] for choice in taken]

    def _suits(self, claim: PersistentVolumeClaim) -> Mask:
        spec = claim.spec
        wish = (
            claim.size,
            spec.access_modes,
            spec.volume_mode,
            spec.volume_attributes_class_name,
            spec.selector and compile_selector(spec.selector),
        )
        known = self._suitable.pop(wish, np.zeros(0, np.bool_))
        if len(known) < len(self.slots):
            known = np.append(known, [volume.suits(claim) for volume in self.slots[len(known) :]])
        if len(self._suitable) >= _REMEMBERED_CLAIMS:
            del self._suitable[next(iter(self._suitable))]
        self._suitable[wish] = known
        return known


class Room(_Offers[StorageCapacity]):
    def __init__(self) -> None:
        super().__init__(_measure_room)

    def largest_volume(self, nodes: Nodes) -> Ints:
        """The bytes of the largest volume that can be made for each node, or -1."""
        self._settle()
        layout = self._places.layout(nodes)
        by_place, by_group = np.full(len(self._places), -1), np.full(layout.groups, -1)
        np.maximum.at(by_place, self._place[self._live], self._size[self._live])
        np.maximum.at(by_group, layout.link_group, by_place[layout.link_place])
        return by_group[layout.group_of_node]


def _measure_room(capacity: StorageCapacity) -> tuple[int, NodeSelector]:
    term = NodeTerm(compile_selector(capacity.node_topology))
    return capacity.largest_volume, NodeSelector((term,))


class Supply:
    """Follows the stores, so that a volume is gone as soon as any profile has assumed it."""

    def __init__(
        self, volumes: Store[PersistentVolume], capacities: Store[StorageCapacity]
    ) -> None:
        self.free: dict[str, FreeVolumes] = {}
        self.room: dict[str, Room] = {}
        self._claimed: dict[tuple[str, str], dict[str, PersistentVolume]] = {}
        volumes.follow(self._volume_changed)
        capacities.follow(self._capacity_changed)

    def set_aside(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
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
            self.free[old.class_name].discard(old.metadata.name)
        elif old is not None and (ref := old.spec.claim_ref) is not None:
            del self._claimed[ref.namespace, ref.name][old.metadata.name]
            if not self._claimed[ref.namespace, ref.name]:
                del self._claimed[ref.namespace, ref.name]
        if new is not None and new.free:
            if new.class_name not in self.free:
                self.free[new.class_name] = FreeVolumes()
            self.free[new.class_name].add(new.metadata.name, new)
        elif new is not None and (ref := new.spec.claim_ref) is not None:
            self._claimed.setdefault((ref.namespace, ref.name), {})[new.metadata.name] = new

    def _capacity_changed(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if old is not None:
            self.room[old.storage_class_name].discard((old.metadata.namespace, old.metadata.name))
        if new is not None:
            if new.storage_class_name not in self.room:
                self.room[new.storage_class_name] = Room()
            self.room[new.storage_class_name].add((new.metadata.namespace, new.metadata.name), new)

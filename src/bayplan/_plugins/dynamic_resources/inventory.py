"""Which devices there are, which nodes reach them, and which are taken.

Each node has a slot in `stamps`: a counter that goes up whenever the devices that the node could
use may have changed. What was worked out for a node holds for as long as its stamp does.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from bayplan._cluster import Ints, Node, Nodes
from bayplan._framework import Event
from bayplan._objects import NodeObject
from bayplan._objects.devices import ResourceSlice

from .slices import NodeSlices, PoolId, Slice

DeviceId = tuple[PoolId, str]


class Inventory:
    def __init__(self) -> None:
        self.stamps: Ints = np.ones(64, np.int64)
        self._slots: dict[str, int] = {}
        self._spare_slots: list[int] = []
        self._node_slices: dict[str, NodeSlices] = {}
        self.slices: dict[str, Slice] = {}
        self._by_node: dict[str, list[Slice]] = {}
        """Slices that are not local to one node are under ""."""
        self._by_pool: dict[PoolId, list[Slice]] = {}
        self._holders = Counter[DeviceId]()

    def slots(self, nodes: Nodes) -> Ints:
        return nodes.remember(self._assign_slots)

    def node_slices(self, node: Node) -> NodeSlices:
        if (node_slices := self._node_slices.get(node.name)) is None:
            shared = [
                slice_
                for slice_ in self._by_node.get("", ())
                if slice_.node_selector is None
                or slice_.node_selector.matches(node.name, node.labels)
            ]
            node_slices = NodeSlices.of([*self._by_node.get(node.name, ()), *shared])
            self._node_slices[node.name] = node_slices
        return node_slices

    def count(self, devices: Iterable[DeviceId], sign: int) -> None:
        """Each device gains (1) or loses (-1) a claim. It stays taken while no slice lists it."""
        for device in devices:
            self._holders[device] += sign
            if not (held := self._holders[device]):
                del self._holders[device]
            pool, name = device
            for slice_ in self._by_pool.get(pool, ()):
                if bit := slice_.bits.get(name):
                    slice_.taken = slice_.taken | bit if held else slice_.taken & ~bit
                    self._stamp(slice_.spec.node_name)

    def _put_slice(self, source: ResourceSlice) -> None:
        self._drop_slice(source.metadata.name)
        slice_ = self.slices[source.metadata.name] = Slice(source)
        slice_.taken = sum(
            b for name, b in slice_.bits.items() if (slice_.pool, name) in self._holders
        )
        self._by_pool.setdefault(slice_.pool, []).append(slice_)
        self._by_node.setdefault(slice_.spec.node_name, []).append(slice_)
        self._slices_changed(slice_.spec.node_name)

    def slice_changed(self, event: Event[ResourceSlice]) -> None:
        if event.new is None:
            self._drop_slice(event.object.metadata.name)
        elif event.old is None or event.old.spec != event.new.spec:
            self._put_slice(event.new)

    def node_changed(self, event: Event[NodeObject]) -> None:
        if event.old is None or event.new is None or event.old.labels != event.new.labels:
            self._slices_changed(event.object.name)
        if event.new is None and event.object.name in self._slots:
            self._spare_slots.append(self._slots.pop(event.object.name))

    def _drop_slice(self, name: str) -> None:
        if (slice_ := self.slices.pop(name, None)) is None:
            return
        self._by_pool[slice_.pool].remove(slice_)
        if not self._by_pool[slice_.pool]:
            del self._by_pool[slice_.pool]
        self._by_node[slice_.spec.node_name].remove(slice_)
        if not self._by_node[slice_.spec.node_name]:
            del self._by_node[slice_.spec.node_name]
        self._slices_changed(slice_.spec.node_name)

    def _slices_changed(self, node_name: str) -> None:
        if node_name:
            self._node_slices.pop(node_name, None)
        else:
            self._node_slices.clear()
        self._stamp(node_name)

    def _stamp(self, node_name: str) -> None:
        if not node_name:
            self.stamps += 1
        elif (slot := self._slots.get(node_name)) is not None:
            self.stamps[slot] += 1

    def _assign_slots(self, nodes: Nodes) -> Ints:
        slots = self._slots
        for node in nodes:
            if node.name not in slots:
                slots[node.name] = self._spare_slots.pop() if self._spare_slots else len(slots)
        if len(slots) > len(self.stamps):
            self.stamps = np.concatenate((self.stamps, np.ones(len(slots), np.int64)))
        return np.array([slots[node.name] for node in nodes], np.int64)

"""Which devices there are, which nodes reach them, and which are taken.

Each node has a slot, and each slot a stamp that changes whenever the node's choice of devices may
have. What was worked out for a node holds for as long as its stamp does.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from bayplan._cluster import Ints, Node, Nodes
from bayplan._framework import Event
from bayplan._objects import NodeObject
from bayplan._objects.devices import ResourceSlice

from .slices import PoolId, Shelf, Stock

DeviceId = tuple[PoolId, str]


class Inventory:
    def __init__(self) -> None:
        self.stamps: Ints = np.ones(64, np.int64)
        self._slots: dict[str, int] = {}
        self._spare_slots: list[int] = []
        self._shelves: dict[str, Shelf] = {}
        self._stocks: dict[str, Stock] = {}
        self._by_node: dict[str, list[Stock]] = {}
        """Slices that are not local to one node are under ""."""
        self._by_pool: dict[PoolId, list[Stock]] = {}
        self._holders = Counter[DeviceId]()

    def slots(self, nodes: Nodes) -> Ints:
        return nodes.remember(self._assign_slots)

    def shelf(self, node: Node) -> Shelf:
        if (shelf := self._shelves.get(node.name)) is None:
            shared = [
                stock
                for stock in self._by_node.get("", ())
                if stock.reach is None or stock.reach.matches(node.name, node.labels)
            ]
            shelf = Shelf.of([*self._by_node.get(node.name, ()), *shared])
            self._shelves[node.name] = shelf
        return shelf

    def count(self, devices: Iterable[DeviceId], sign: int) -> None:
        """One holder more or fewer. A device stays taken even while no slice lists it."""
        for device in devices:
            self._holders[device] += sign
            if not (held := self._holders[device]):
                del self._holders[device]
            pool, name = device
            for stock in self._by_pool.get(pool, ()):
                if bit := stock.bits.get(name):
                    stock.taken = stock.taken | bit if held else stock.taken & ~bit
                    self._stamp(stock.spec.node_name)

    def put_slice(self, source: ResourceSlice) -> None:
        self._drop_slice(source.metadata.name)
        stock = self._stocks[source.metadata.name] = Stock(source)
        stock.taken = sum(
            b for name, b in stock.bits.items() if (stock.pool, name) in self._holders
        )
        self._by_pool.setdefault(stock.pool, []).append(stock)
        self._by_node.setdefault(stock.spec.node_name, []).append(stock)
        self._reshelve(stock.spec.node_name)

    def slice_changed(self, event: Event[ResourceSlice]) -> None:
        if event.new is None:
            self._drop_slice(event.object.metadata.name)
        elif event.old is None or event.old.spec != event.new.spec:
            self.put_slice(event.new)

    def node_changed(self, event: Event[NodeObject]) -> None:
        if event.old is None or event.new is None or event.old.labels != event.new.labels:
            self._reshelve(event.object.name)
        if event.new is None and event.object.name in self._slots:
            self._spare_slots.append(self._slots.pop(event.object.name))

    def _drop_slice(self, name: str) -> None:
        if (stock := self._stocks.pop(name, None)) is None:
            return
        self._by_pool[stock.pool].remove(stock)
        if not self._by_pool[stock.pool]:
            del self._by_pool[stock.pool]
        self._by_node[stock.spec.node_name].remove(stock)
        if not self._by_node[stock.spec.node_name]:
            del self._by_node[stock.spec.node_name]
        self._reshelve(stock.spec.node_name)

    def _reshelve(self, node_name: str) -> None:
        if node_name:
            self._shelves.pop(node_name, None)
        else:
            self._shelves.clear()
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

"""Which devices there are, which nodes reach them, and which are taken.

Each node has a slot in `stamps`: a counter that goes up whenever the devices that the node could
use may have changed. What was worked out for a node holds for as long as its stamp does.
"""

from collections import Counter
from typing import Any

import numpy as np

import bayplan.objects as k8s
from bayplan import Event, Node, NodeObject, Nodes

from ..helpers import Ints
from .features import Features
from .pools import Budget, Draws, NodePools, Pool, PoolId, Slice

DeviceId = tuple[PoolId, str]

# A change to a pool of more slices stamps all nodes in one step, rather than each slice's node.
_SMALL_POOL = 16


class DeviceInventory:
    def __init__(self, features: Features) -> None:
        self.features = features
        self.stamps: Ints = np.ones(64, np.int64)
        self._slots: dict[str, int] = {}
        self._spare_slots: list[int] = []
        self._node_pools: dict[str, NodePools] = {}
        self.slices: dict[str, Slice] = {}
        self._by_node: dict[str, list[Slice]] = {}
        """Slices that are not local to one node are under ""."""
        self._by_pool: dict[PoolId, list[Slice]] = {}
        self._pools: dict[PoolId, dict[int, Pool]] = {}
        """By generation, as far as they have been asked for."""
        self._rules: dict[str, k8s.DeviceTaintRule] = {}
        self._holders = Counter[DeviceId]()
        self._sharers = Counter[DeviceId]()
        self._consumed = Counter[tuple[DeviceId, str]]()
        """Of each capacity of a shared device, in billionths."""

    def slots(self, nodes: Nodes) -> Ints:
        return nodes.remember(self._assign_slots)

    def reached(self, node: Node) -> list[tuple[Slice, int]]:
        """The slices that a node reaches, each with a bit for each device that it reaches."""
        slices = *self._by_node.get(node.name, ()), *self._by_node.get("", ())
        return [(slice_, bits) for slice_ in slices if (bits := slice_.reach(node))]

    def node_pools(self, node: Node) -> NodePools:
        if (pools := self._node_pools.get(node.name)) is None:
            pools = NodePools.of(self.reached(node), self._pool, self.features)
            self._node_pools[node.name] = pools
        return pools

    def room(self, pool: Pool) -> Draws:
        """What is left of the pool's counters and of the capacity of its shared devices."""
        if pool.room is None:
            left = dict(pool.counters)
            for slice_ in pool.slices:
                in_use = slice_.taken | slice_.shared
                for index, item in enumerate(slice_.items):
                    for budget, amount in item.counters if in_use >> index & 1 else ():
                        left[budget] -= amount
                    name = item.device.name
                    for each, size in item.device.capacity.items() if item.shareable else ():
                        consumed = self._consumed[(slice_.pool, name), each]
                        left[Budget(False, name, each)] = k8s.nanos(size.value) - consumed
            pool.room = tuple(left.items())
        return pool.room

    def count(self, allocation: k8s.Allocation | None, sign: int) -> None:
        """Its devices gain (1) or lose (-1) a claim. They stay taken while no slice lists them."""
        for result in allocation.devices.results if allocation else ():
            if result.admin_access:  # That takes a device from nobody.
                continue
            pool = result.driver, result.pool
            device = pool, result.device
            _add(self._sharers if result.share_id else self._holders, device, sign)
            for name, size in result.consumed_capacity.items() if result.share_id else ():
                _add(self._consumed, (device, name), sign * k8s.nanos(size))
            for slice_ in self._by_pool.get(pool, ()):
                if (index := slice_.positions.get(result.device)) is not None:
                    self._mark(slice_, index)
                    item = slice_.items[index]
                    if item.counters or item.shareable:
                        for each in self._pools.get(pool, {}).values():
                            each.room = None
                    for node_name in self._nodes_of(pool) if item.counters else ():
                        self._stamp(node_name)
                    self._stamp(slice_.spec.node_name)

    def _mark(self, slice_: Slice, index: int) -> None:
        item, bit = slice_.items[index], 1 << index
        device = slice_.pool, item.device.name
        shared = device in self._sharers
        taken = device in self._holders or (shared and not item.shareable)
        slice_.taken = slice_.taken & ~bit | bit * taken
        slice_.shared = slice_.shared & ~bit | bit * shared

    def _pool(self, pool: PoolId, generation: int) -> Pool:
        known = self._pools.setdefault(pool, {})
        if generation not in known:
            known[generation] = Pool(self._by_pool[pool], generation, self.features)
        return known[generation]

    def _put_slice(self, source: k8s.ResourceSlice) -> None:
        self._drop_slice(source.metadata.name)
        slice_ = Slice(source, self._rules.values(), self.features)
        self.slices[slice_.name] = slice_
        for index in range(len(slice_.items)):
            self._mark(slice_, index)
        self._by_pool.setdefault(slice_.pool, []).append(slice_)
        self._by_node.setdefault(slice_.spec.node_name, []).append(slice_)
        self._pool_changed(slice_.pool)

    def rule_changed(self, event: Event[k8s.DeviceTaintRule]) -> None:
        old, new = event.old, event.new
        if old and new and old.spec == new.spec:
            return
        self._rules.pop(event.object.metadata.name, None)
        if new:
            self._rules[new.metadata.name] = new
        for slice_ in list(self.slices.values()):
            if any(rule and slice_.is_named_by(rule) for rule in (old, new)):
                self._put_slice(slice_.source)

    def slice_changed(self, event: Event[k8s.ResourceSlice]) -> None:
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
        self._pool_changed(slice_.pool)
        self._by_pool[slice_.pool].remove(slice_)
        if not self._by_pool[slice_.pool]:
            del self._by_pool[slice_.pool]
        self._by_node[slice_.spec.node_name].remove(slice_)
        if not self._by_node[slice_.spec.node_name]:
            del self._by_node[slice_.spec.node_name]

    def _nodes_of(self, pool: PoolId) -> set[str]:
        """The nodes that a change to the pool may concern. "" stands for all."""
        slices = self._by_pool[pool]
        return {""} if len(slices) > _SMALL_POOL else {each.spec.node_name for each in slices}

    def _pool_changed(self, pool: PoolId) -> None:
        self._pools.pop(pool, None)
        for node_name in self._nodes_of(pool):
            self._slices_changed(node_name)

    def _slices_changed(self, node_name: str) -> None:
        if node_name:
            self._node_pools.pop(node_name, None)
        else:
            self._node_pools.clear()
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


def _add(counts: Counter[Any], key: object, amount: int) -> None:
    counts[key] += amount
    if not counts[key]:
        del counts[key]

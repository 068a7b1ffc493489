"""Which devices there are, which nodes reach them, and which are taken.

A node's generation advances whenever the devices that it could use may have changed.
"""

from collections import Counter
from typing import Any

import bayplan.objects as k8s
from bayplan import NODE, Event, Handle, Node, NodeObject

from ..indexes import Indexer, NodeGenerations
from .features import Features
from .pools import Budget, Draws, NodePools, PoolGeneration, PoolId, Slice

DeviceId = tuple[PoolId, str]

# A change to a pool of more slices outdates all nodes in one step, not each slice's node.
_SMALL_POOL = 16


class DeviceInventory:
    """One for all profiles, by `handle.shared`, since they hand out the same devices."""

    def __init__(self, handle: Handle) -> None:
        self.features, self.generations = Features(handle.release), NodeGenerations()
        self._node_pools: dict[str, NodePools] = {}
        self.slices: dict[str, Slice] = {}
        self._by_node = Indexer[Slice](lambda each: [each.spec.node_name], "name")
        """Slices that are not local to one node are under ""."""
        self._by_pool = Indexer[Slice](lambda each: [each.pool], "name")
        self._pools: dict[PoolId, dict[int, PoolGeneration]] = {}
        """By generation, as far as they have been asked for."""
        self._rules: dict[str, k8s.DeviceTaintRule] = {}
        self._holders = Counter[DeviceId]()
        self._sharers = Counter[DeviceId]()
        self._consumed = Counter[tuple[DeviceId, str]]()
        """Of each capacity of a shared device, in billionths."""
        handle.watch(NODE, self._node_changed)
        handle.watch(k8s.RESOURCE_SLICE, self._slice_changed)
        handle.watch(k8s.RESOURCE_CLAIM, self._claim_changed)
        if self.features.taint_rules:
            handle.watch(k8s.DEVICE_TAINT_RULE, self._rule_changed)

    def reached(self, node: Node) -> list[tuple[Slice, int]]:
        """The slices that a node reaches, each with a bit for each device that it reaches."""
        slices = *self._by_node.get(node.name), *self._by_node.get("")
        return [(slice_, bits) for slice_ in slices if (bits := slice_.reach(node))]

    def node_pools(self, node: Node) -> NodePools:
        if (pools := self._node_pools.get(node.name)) is None:
            pools = NodePools.of(self.reached(node), self._pool, self.features)
            self._node_pools[node.name] = pools
        return pools

    def room(self, pool: PoolGeneration) -> Draws:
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
            for slice_ in self._by_pool.get(pool):
                if (index := slice_.positions.get(result.device)) is not None:
                    self._mark(slice_, index)
                    item = slice_.items[index]
                    if item.counters or item.shareable:
                        for each in self._pools.get(pool, {}).values():
                            each.room = None
                    for name in self._nodes_of(pool) if item.counters else [slice_.spec.node_name]:
                        self.generations.advance(name)

    def _mark(self, slice_: Slice, index: int) -> None:
        item, bit = slice_.items[index], 1 << index
        device = slice_.pool, item.device.name
        shared = device in self._sharers
        taken = device in self._holders or (shared and not item.shareable)
        slice_.taken = slice_.taken & ~bit | bit * taken
        slice_.shared = slice_.shared & ~bit | bit * shared

    def _pool(self, pool: PoolId, generation: int) -> PoolGeneration:
        known = self._pools.setdefault(pool, {})
        if generation not in known:
            known[generation] = PoolGeneration(self._by_pool.get(pool), generation, self.features)
        return known[generation]

    def _put_slice(self, name: str, source: k8s.ResourceSlice | None) -> None:
        if old := self.slices.pop(name, None):
            self._pool_changed(old.pool)
        new = Slice(source, self._rules.values(), self.features) if source else None
        self._by_pool.update(old, new)
        self._by_node.update(old, new)
        if new:
            self.slices[name] = new
            for index in range(len(new.items)):
                self._mark(new, index)
            self._pool_changed(new.pool)

    def _rule_changed(self, event: Event[k8s.DeviceTaintRule]) -> None:
        old, new = event.old, event.new
        if old and new and old.spec == new.spec:
            return
        self._rules.pop(event.object.metadata.name, None)
        if new:
            self._rules[new.metadata.name] = new
        for slice_ in list(self.slices.values()):
            if any(rule and slice_.is_named_by(rule) for rule in (old, new)):
                self._put_slice(slice_.name, slice_.source)

    def _slice_changed(self, event: Event[k8s.ResourceSlice]) -> None:
        if not (event.old and event.new and event.old.spec == event.new.spec):
            self._put_slice(event.object.metadata.name, event.new)

    def _claim_changed(self, event: Event[k8s.ResourceClaim]) -> None:
        old, new = (each.status.allocation if each else None for each in (event.old, event.new))
        if old != new:
            self.count(new, 1)
            self.count(old, -1)

    def _node_changed(self, event: Event[NodeObject]) -> None:
        if event.old is None or event.new is None or event.old.labels != event.new.labels:
            self._slices_changed(event.object.name)

    def _nodes_of(self, pool: PoolId) -> set[str]:
        """The nodes that a change to the pool may concern. "" stands for all."""
        slices = self._by_pool.get(pool)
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
        self.generations.advance(node_name)


def _add(counts: Counter[Any], key: object, amount: int) -> None:
    counts[key] += amount
    if not counts[key]:
        del counts[key]

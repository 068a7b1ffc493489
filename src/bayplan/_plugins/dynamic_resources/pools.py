"""Slices, the pools that they make up, and the pools that one node can draw on."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import groupby
from typing import NamedTuple

import msgspec

import bayplan.objects as k8s
from bayplan import Node

from .features import Features, missing_gate_of_device

PoolId = tuple[str, str]
"""Driver and pool."""

_EVERY_DEVICE = -1
_REPELLING = ("NoSchedule", "NoExecute")

_fingerprint = msgspec.msgpack.Encoder(order="deterministic").encode


class Budget(NamedTuple):
    """Something in a pool that allocations use up: a counter, or a shared device's capacity."""

    is_counter: bool
    owner: str
    """The counter set or the device."""
    name: str


Draws = tuple[tuple[Budget, int], ...]
"""Amounts are in billionths."""


class SliceDevice(msgspec.Struct, frozen=True, eq=False, gc=False):
    driver: str
    device: k8s.Device
    fingerprint: bytes
    """Equal for devices that no selector can tell apart."""
    missing_gate: str
    """The feature gate that is off, and that the device relies on."""
    shareable: bool | None
    """None if the release does not know of sharing."""
    taints: tuple[k8s.DeviceTaint, ...]
    """Those that keep claims off: its own, and those of DeviceTaintRules."""
    counters: Draws

    def attribute(self, qualified: str) -> k8s.Attribute | None:
        """A driver may leave its own domain out of a name."""
        attributes, short = self.device.attributes, qualified.removeprefix(f"{self.driver}/")
        return attributes.get(qualified) or attributes.get(short)


class Slice:
    """One version of one slice. Its masks have a bit for each device."""

    def __init__(
        self, source: k8s.ResourceSlice, rules: Iterable[k8s.DeviceTaintRule], features: Features
    ) -> None:
        self.source, self.name = source, source.metadata.name
        self.spec = spec = source.spec
        self.pool: PoolId = spec.driver, spec.pool.name
        own_rules = [rule for rule in rules if self.is_named_by(rule)]
        self.items = tuple(_item(spec, device, own_rules, features) for device in spec.devices)
        self.positions = {device.name: index for index, device in enumerate(spec.devices)}
        self.has_binding_conditions = features.binding_conditions and any(
            device.binding_conditions for device in spec.devices
        )
        self.taken = 0
        """The devices that a claim has to itself."""
        self.shared = 0
        """The devices of which claims have shares."""
        self._by_name: dict[str, int] = {}
        self._by_selector: dict[k8s.NodeSelector | None, int] = {}
        if spec.per_device_node_selection and features.partitionable:
            for index, device in enumerate(spec.devices):
                if device.node_name or device.node_selector or device.all_nodes:
                    self._offer(device, 1 << index)
        else:
            self._offer(spec, _EVERY_DEVICE)

    def is_named_by(self, rule: k8s.DeviceTaintRule) -> bool:
        named = rule.spec.device_selector
        return named.driver in (None, self.pool[0]) and named.pool in (None, self.pool[1])

    def reach(self, node: Node) -> int:
        """The devices that the node can use."""
        bits = self._by_name.get(node.name, 0)
        for selector, more in self._by_selector.items():
            if selector is None or selector.matches(node.name, node.labels):
                bits |= more
        return bits

    def _offer(self, where: k8s.SliceSpec | k8s.Device, bits: int) -> None:
        if where.node_name:
            self._by_name[where.node_name] = self._by_name.get(where.node_name, 0) | bits
        else:
            selector = where.node_selector.compile() if where.node_selector else None
            self._by_selector[selector] = self._by_selector.get(selector, 0) | bits


def _item(
    spec: k8s.SliceSpec,
    device: k8s.Device,
    rules: Iterable[k8s.DeviceTaintRule],
    features: Features,
) -> SliceDevice:
    shareable = device.allow_multiple_allocations if features.consumable_capacity else None
    ruled = [r.spec.taint for r in rules if r.spec.device_selector.device in (None, device.name)]
    counters: dict[Budget, int] = {}
    for consumption in device.consumes_counters if features.partitionable else ():
        for name, counter in consumption.counters.items():
            budget = Budget(True, consumption.counter_set, name)
            counters[budget] = counters.get(budget, 0) + k8s.nanos(counter.value)
    return SliceDevice(
        spec.driver,
        device,
        _fingerprint((spec.driver, device.attributes, device.capacity, shareable)),
        missing_gate_of_device(spec, device, features),
        shareable,
        tuple(taint for taint in (*device.taints, *ruled) if taint.effect in _REPELLING),
        tuple(counters.items()),
    )


class PoolGeneration:
    """One generation of a pool, with the slices of every node."""

    def __init__(self, every: Collection[Slice], generation: int, features: Features) -> None:
        self.slices = [each for each in every if each.spec.pool.generation == generation]
        self.is_outdated = any(each.spec.pool.generation > generation for each in every)
        self.counters: dict[Budget, int] = {}
        self.flaw = self._read_counters() if features.partitionable else ""
        """Why the pool is invalid on every node."""
        self.room: Draws | None = None
        """The inventory keeps its answer here."""

    def _read_counters(self) -> str:
        sets = set()
        for counter_set in (c for slice_ in self.slices for c in slice_.spec.shared_counters):
            if counter_set.name in sets:
                return f"duplicate counter set name {counter_set.name}"
            sets.add(counter_set.name)
            for name, counter in counter_set.counters.items():
                self.counters[Budget(True, counter_set.name, name)] = k8s.nanos(counter.value)
        for item in (item for slice_ in self.slices for item in slice_.items):
            for budget, _ in item.counters:
                if budget.owner not in sets:
                    return f"counter set {budget.owner} not found"
                if budget not in self.counters:
                    return f"counter {budget.name} not found in counter set {budget.owner}"
        return ""


class NodePools(NamedTuple):
    """What a node can draw on."""

    pools: tuple[PoolGeneration, ...]
    slices: tuple[tuple[Slice, int, int], ...]
    """In the order in which devices are handed out. Each comes with its pool's position in
    `pools`, and the mask of its devices that the node reaches."""
    incomplete: PoolId | None
    """A pool of which slices are missing, so that nobody knows what "all devices" are."""
    invalid: tuple[PoolId, str] | None
    """A pool that is left out because it contradicts itself, and how."""

    @staticmethod
    def of(
        reached: Iterable[tuple[Slice, int]],
        pool_of: Callable[[PoolId, int], PoolGeneration],
        features: Features,
    ) -> "NodePools":
        pools: list[PoolGeneration] = []
        slices: list[tuple[Slice, int, int]] = []
        incomplete = invalid = None
        reach = dict(reached)
        ordered = sorted(reach, key=lambda slice_: (slice_.pool, slice_.name))
        for name, group in groupby(ordered, lambda slice_: slice_.pool):
            every = list(group)
            newest = max(slice_.spec.pool.generation for slice_ in every)
            current = [slice_ for slice_ in every if slice_.spec.pool.generation == newest]
            pool, expected = pool_of(name, newest), current[0].spec.pool.resource_slice_count
            if len(current) != expected:
                if not features.skips_unsound_pools:
                    incomplete = name
                elif pool.is_outdated:
                    continue
                elif len(pool.slices) != expected:
                    incomplete = name
                    continue
            names = Counter(item.device.name for slice_ in current for item in slice_.items)
            twice = [f"duplicate device name {each}" for each, n in names.items() if n > 1]
            if twice or pool.flaw:
                invalid = name, twice[0] if twice else pool.flaw
            else:
                slices += ((slice_, len(pools), reach[slice_]) for slice_ in current)
                pools.append(pool)
        if not features.pools_in_name_order:
            # Upstream's order is then random. Own devices first leaves shared ones for other nodes.
            slices.sort(key=lambda entry: not entry[0].spec.node_name)
        slow = {at for slice_, at, _ in slices if slice_.has_binding_conditions}
        slices.sort(key=lambda entry: entry[1] in slow)
        return NodePools(tuple(pools), tuple(slices), incomplete, invalid)

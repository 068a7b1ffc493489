"""Which devices there are, which nodes reach them, and which are taken.

Each node has a slot in `stamps`: a counter that goes up whenever the devices that the node could
use may have changed. What was worked out for a node holds for as long as its stamp does.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import msgspec
import numpy as np

from bayplan import Event, Node, NodeObject, Nodes
from bayplan.objects import Attribute, Device, DeviceClass, ResourceClaim, ResourceSlice, SliceSpec

from ..helpers import Ints

log = logging.getLogger("bayplan")

# Kubernetes 1.34 leaves these features off. To ignore one would hand out devices wrongly.
BINDING_CONDITIONS = "DRADeviceBindingConditions"
CONSUMABLE_CAPACITY = "DRAConsumableCapacity"
EXTENDED_RESOURCE = "DRAExtendedResource"
PARTITIONABLE = "DRAPartitionableDevices"
TAINTS = "DRADeviceTaints"

PoolId = tuple[str, str]
"""Driver and pool."""

_fingerprint = msgspec.msgpack.Encoder(order="deterministic").encode

DeviceId = tuple[PoolId, str]


def unsupported(subject: str, feature: str) -> str:
    return f"{subject} relies on the feature {feature}, which is not supported"


def alpha_feature_of_device(spec: SliceSpec, device: Device) -> str:
    if spec.per_device_node_selection or device.consumes_counters:
        return PARTITIONABLE
    if device.taints:
        return TAINTS
    if device.binding_conditions:
        return BINDING_CONDITIONS
    return CONSUMABLE_CAPACITY if device.allow_multiple_allocations else ""


def alpha_feature_of_claim(claim: ResourceClaim) -> str:
    if allocation := claim.status.allocation:
        waits = any(result.binding_conditions for result in allocation.devices.results)
        return BINDING_CONDITIONS if waits else ""
    wanted = claim.spec.devices
    for request in wanted.requests:
        if any(ask and ask.capacity for ask in (request.exactly, *request.first_available)):
            return CONSUMABLE_CAPACITY
    return CONSUMABLE_CAPACITY if any(c.distinct_attribute for c in wanted.constraints) else ""


def warn_of_class(event: Event[DeviceClass]) -> None:
    """Pods that count on it have no claim, so only NodeResourcesFit ever sees them."""
    if event.new and (resource := event.new.spec.extended_resource_name):
        what = unsupported(f"device class {event.new.metadata.name}", EXTENDED_RESOURCE)
        log.warning("%s: pods that request %s get none of its devices", what, resource)


class SliceDevice(msgspec.Struct, frozen=True, eq=False, gc=False):
    driver: str
    device: Device
    fingerprint: bytes
    """Equal for devices that no selector can tell apart."""
    alpha_feature: str
    """The unsupported feature that the device relies on, if any."""

    def attribute(self, qualified: str) -> Attribute | None:
        """A driver may leave its own domain out of a name."""
        attributes, short = self.device.attributes, qualified.removeprefix(f"{self.driver}/")
        return attributes.get(qualified) or attributes.get(short)


class Slice:
    """One version of one slice."""

    __slots__ = ("bits", "items", "name", "node_selector", "pool", "spec", "taken")

    def __init__(self, source: ResourceSlice) -> None:
        self.name, self.spec = source.metadata.name, source.spec
        spec = source.spec
        self.pool: PoolId = spec.driver, spec.pool.name
        self.node_selector = spec.node_selector.compile() if spec.node_selector else None
        self.items = tuple(
            SliceDevice(
                spec.driver,
                device,
                _fingerprint((spec.driver, device.attributes, device.capacity)),
                alpha_feature_of_device(spec, device),
            )
            for device in spec.devices
        )
        self.bits = {device.name: 1 << index for index, device in enumerate(spec.devices)}
        self.taken = 0
        """A bit for each device that a claim holds."""


class NodeSlices(NamedTuple):
    """The slices that a node can draw on, in the order in which devices are handed out."""

    slices: tuple[Slice, ...]
    incomplete: PoolId | None
    """A pool of which slices are missing, so that nobody knows what "all devices" are."""
    invalid: tuple[PoolId, str] | None
    """A pool that is left out because it lists a device twice, and that device."""

    @staticmethod
    def of(reachable: Iterable[Slice]) -> "NodeSlices":
        """A node's own devices come first, which leaves shared ones for nodes that have none."""
        slices: list[Slice] = []
        incomplete = invalid = None
        ordered = sorted(reachable, key=lambda slice_: (slice_.pool, slice_.name))
        for pool, group in groupby(ordered, lambda slice_: slice_.pool):
            every = list(group)
            newest = max(slice_.spec.pool.generation for slice_ in every)
            current = [slice_ for slice_ in every if slice_.spec.pool.generation == newest]
            if len(current) != current[0].spec.pool.resource_slice_count:
                incomplete = pool
            names = Counter(item.device.name for slice_ in current for item in slice_.items)
            if twice := [name for name, count in names.items() if count > 1]:
                invalid = pool, twice[0]
            else:
                slices += current
        slices.sort(key=lambda slice_: not slice_.spec.node_name)
        return NodeSlices(tuple(slices), incomplete, invalid)


class DeviceInventory:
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
            if not (in_use := self._holders[device]):
                del self._holders[device]
            pool, name = device
            for slice_ in self._by_pool.get(pool, ()):
                if bit := slice_.bits.get(name):
                    slice_.taken = slice_.taken | bit if in_use else slice_.taken & ~bit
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

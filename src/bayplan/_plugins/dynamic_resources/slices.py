"""The devices of one ResourceSlice, and those that one node can reach."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import msgspec

from bayplan._objects.devices import Attribute, Device, ResourceSlice

from . import alpha_features

PoolId = tuple[str, str]
"""Driver and pool."""

_fingerprint = msgspec.msgpack.Encoder(order="deterministic").encode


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
                alpha_features.in_device(spec, device),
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

"""Dynamic resource allocation (`resource.k8s.io/v1`): devices, their classes and claims on them.

Fields typed `Any` belong to features that 1.34 leaves off. They are read only to refuse them.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from msgspec import field

from .meta import Fields, ObjectMeta
from .quantity import Quantity, nanos
from .selectors import NodeSelectorTerms

CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"


class Attribute(Fields, frozen=True):
    """Two attributes match when they are equal: in type, and versions letter for letter."""

    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        if (self.number, self.flag, self.string, self.version).count(None) < 3:
            raise ValueError("must have only one of int, bool, string and version")


class Capacity(Fields, frozen=True):
    value: Quantity

    def __post_init__(self) -> None:
        nanos(self.value)


class Device(Fields, frozen=True):
    name: str
    attributes: Mapping[str, Attribute] = {}
    capacity: Mapping[str, Capacity] = {}
    allow_multiple_allocations: Any = None
    binding_conditions: Any = None
    consumes_counters: Any = None
    taints: Any = None


class Pool(Fields, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Fields, frozen=True):
    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelectorTerms | None = None
    all_nodes: bool = False
    devices: tuple[Device, ...] = ()
    per_device_node_selection: Any = None

    def __post_init__(self) -> None:
        ways = self.node_name, self.node_selector, self.all_nodes, self.per_device_node_selection
        if sum(map(bool, ways)) != 1:
            raise ValueError("must have exactly one of nodeName, nodeSelector and allNodes")
        if self.node_selector and len(self.node_selector.node_selector_terms) != 1:
            raise ValueError("nodeSelector must have exactly one term")


class ResourceSlice(Fields, frozen=True):
    metadata: ObjectMeta
    spec: SliceSpec


class Cel(Fields, frozen=True):
    expression: str


class DeviceSelector(Fields, frozen=True):
    cel: Cel | None = None


class Configuration(Fields, frozen=True):
    """Settings for a driver, which the scheduler only passes on."""

    opaque: Any = None
    requests: tuple[str, ...] = ()
    source: str = ""


class ClassSpec(Fields, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Configuration, ...] = ()
    extended_resource_name: Any = None


class DeviceClass(Fields, frozen=True):
    metadata: ObjectMeta
    spec: ClassSpec = ClassSpec()


class Ask(Fields, frozen=True):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 0
    """0 stands for the default, which is 1."""
    admin_access: bool = False
    capacity: Any = None

    def __post_init__(self) -> None:
        if self.count < 0:
            raise ValueError("count must be greater than zero")


class Request(Fields, frozen=True):
    name: str
    exactly: Ask | None = None
    first_available: tuple[Ask, ...] = ()


class Constraint(Fields, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: Any = None

    def __post_init__(self) -> None:
        if self.match_attribute and "/" not in self.match_attribute:
            raise ValueError("matchAttribute must include its domain, as in gpu.example.com/numa")


class DeviceClaim(Fields, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Configuration, ...] = ()

    def __post_init__(self) -> None:
        known = {request.name for request in self.requests}
        if len(known) < len(self.requests):
            raise ValueError("two requests have the same name")
        known.update(f"{r.name}/{ask.name}" for r in self.requests for ask in r.first_available)
        named = [part.requests for part in self.constraints] + [c.requests for c in self.config]
        for name in chain(*named):
            if name not in known:
                raise ValueError(f"a constraint or config names {name!r}, which is not a request")


class ClaimSpec(Fields, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Fields, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    binding_conditions: Any = None


class AllocatedDevices(Fields, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()
    config: tuple[Configuration, ...] = ()


class Allocation(Fields, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelectorTerms | None = None


class Consumer(Fields, frozen=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class ClaimStatus(Fields, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Fields, frozen=True):
    metadata: ObjectMeta
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    def is_reserved_for(self, uid: str) -> bool:
        return any(consumer.uid == uid for consumer in self.status.reserved_for)

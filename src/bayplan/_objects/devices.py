"""Dynamic resource allocation (`resource.k8s.io/v1`): devices, their classes and claims on them."""

from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from typing import Any, Literal

from msgspec import field

from .meta import Fields, Int64, ObjectMeta
from .quantity import Quantity, ResourceList, in_nanos, nanos
from .selectors import NodeSelectorTerms

CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"


class Attribute(Fields, frozen=True):
    """Two attributes match when they are equal: in type, and versions letter for letter."""

    number: Int64 | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        if (self.number, self.flag, self.string, self.version).count(None) < 3:
            raise ValueError("must have only one of int, bool, string and version")


class ValidRange(Fields, frozen=True):
    min: Quantity
    max: Quantity | None = None
    step: Quantity | None = None

    def __post_init__(self) -> None:
        _check_sizes(min=self.min, max=self.max, step=self.step)
        if self.step is not None and not nanos(self.step):
            raise ValueError("step must be greater than zero")


class RequestPolicy(Fields, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None

    def __post_init__(self) -> None:
        for value in self.valid_values:
            _check_sizes(validValues=value)
        _check_sizes(default=self.default)


class Capacity(Fields, frozen=True):
    value: Quantity
    request_policy: RequestPolicy | None = None

    def __post_init__(self) -> None:
        nanos(self.value)


class DeviceCounter(Fields, frozen=True):
    value: Quantity

    def __post_init__(self) -> None:
        _check_sizes(value=self.value)


class CounterSet(Fields, frozen=True):
    name: str
    counters: Mapping[str, DeviceCounter] = {}


class CounterConsumption(Fields, frozen=True):
    counter_set: str
    counters: Mapping[str, DeviceCounter] = {}


class DeviceTaint(Fields, frozen=True):
    key: str
    effect: str
    """Any but NoSchedule and NoExecute only informs, so that Kubernetes can add more."""
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' * bool(self.value)}{self.value}:{self.effect}"


class DeviceToleration(Fields, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: Int64 | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or self.value == taint.value


class Device(Fields, frozen=True):
    name: str
    attributes: Mapping[str, Attribute] = {}
    capacity: Mapping[str, Capacity] = {}
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()
    consumes_counters: tuple[CounterConsumption, ...] = ()
    taints: tuple[DeviceTaint, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    # These three are for a slice with perDeviceNodeSelection.
    node_name: str = ""
    node_selector: NodeSelectorTerms | None = None
    all_nodes: bool = False

    def __post_init__(self) -> None:
        _check_one_term(self.node_selector)


class ResourcePool(Fields, frozen=True):
    name: str
    generation: Int64 = 0
    resource_slice_count: Int64 = 1


class SliceSpec(Fields, frozen=True):
    driver: str
    pool: ResourcePool
    node_name: str = ""
    node_selector: NodeSelectorTerms | None = None
    all_nodes: bool = False
    devices: tuple[Device, ...] = ()
    per_device_node_selection: bool = False
    shared_counters: tuple[CounterSet, ...] = ()

    def __post_init__(self) -> None:
        ways = self.node_name, self.node_selector, self.all_nodes, self.per_device_node_selection
        if sum(map(bool, ways)) != 1:
            raise ValueError(
                "must have exactly one of nodeName, nodeSelector, allNodes and "
                "perDeviceNodeSelection"
            )
        _check_one_term(self.node_selector)


class ResourceSlice(Fields, frozen=True):
    metadata: ObjectMeta
    spec: SliceSpec


class DeviceTaintSelector(Fields, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class DeviceTaintRuleSpec(Fields, frozen=True):
    taint: DeviceTaint
    device_selector: DeviceTaintSelector = DeviceTaintSelector()


class DeviceTaintRule(Fields, frozen=True):
    metadata: ObjectMeta
    spec: DeviceTaintRuleSpec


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
    extended_resource_name: str = ""


class DeviceClass(Fields, frozen=True):
    metadata: ObjectMeta
    spec: ClassSpec = ClassSpec()


class CapacityRequirements(Fields, frozen=True):
    requests: ResourceList = {}

    def __post_init__(self) -> None:
        in_nanos(self.requests, "requests")


class Ask(Fields, frozen=True):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Int64 = 0
    """0 stands for the default, which is 1."""
    admin_access: bool = False
    capacity: CapacityRequirements | None = None
    tolerations: tuple[DeviceToleration, ...] = ()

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
    distinct_attribute: str = ""

    def __post_init__(self) -> None:
        if self.match_attribute and self.distinct_attribute:
            raise ValueError("must have only one of matchAttribute and distinctAttribute")
        if (name := self.match_attribute or self.distinct_attribute) and "/" not in name:
            which = "matchAttribute" if self.match_attribute else "distinctAttribute"
            raise ValueError(f"{which} must include its domain, as in gpu.example.com/numa")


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
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    tolerations: tuple[DeviceToleration, ...] = ()
    share_id: str = field(default="", name="shareID")
    """Set if the claim has a share of the device rather than all of it."""
    consumed_capacity: ResourceList = {}

    def __post_init__(self) -> None:
        in_nanos(self.consumed_capacity, "consumedCapacity")


class AllocatedDevices(Fields, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()
    config: tuple[Configuration, ...] = ()


class Allocation(Fields, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelectorTerms | None = None
    allocation_timestamp: datetime | None = None


class Consumer(Fields, frozen=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class DeviceCondition(Fields, frozen=True):
    type: str
    status: str = ""
    reason: str = ""


class DeviceStatus(Fields, frozen=True):
    """What a driver reports of an allocated device."""

    driver: str
    pool: str
    device: str
    share_id: str = field(default="", name="shareID")
    conditions: tuple[DeviceCondition, ...] = ()


class ClaimStatus(Fields, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Fields, frozen=True):
    metadata: ObjectMeta
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    def is_reserved_for(self, uid: str) -> bool:
        return any(consumer.uid == uid for consumer in self.status.reserved_for)


def _check_sizes(**sizes: Quantity | None) -> None:
    for name, size in sizes.items():
        if size is not None and nanos(size) < 0:
            raise ValueError(f"{name} must not be negative")


def _check_one_term(selector: NodeSelectorTerms | None) -> None:
    if selector and len(selector.node_selector_terms) != 1:
        raise ValueError("nodeSelector must have exactly one term")

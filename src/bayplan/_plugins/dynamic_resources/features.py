"""What the release does with devices, and which objects rely on a feature gate that is off.

Such an object is never handed out or allocated. The API server keeps the fields of a feature only
while its gate is on, so the cluster's own scheduler probably heeds them.
"""

import bayplan.objects as k8s
from bayplan import Release

BINDING_CONDITIONS = "DRADeviceBindingConditions"
CONSUMABLE_CAPACITY = "DRAConsumableCapacity"
EXTENDED_RESOURCE = "DRAExtendedResource"
PARTITIONABLE = "DRAPartitionableDevices"
TAINTS = "DRADeviceTaints"


class Features:
    def __init__(self, release: Release) -> None:
        self.binding_conditions = release.has(BINDING_CONDITIONS)
        self.consumable_capacity = release.has(CONSUMABLE_CAPACITY)
        self.errors_name_device = release.has("SelectorErrorsNameDevice")
        self.extended_resources = release.has(EXTENDED_RESOURCE)
        self.fractional_ranges = release.has("DRAFractionalCapacityRange")
        self.partitionable = release.has(PARTITIONABLE)
        self.pools_in_name_order = release.has("PoolsInNameOrder")
        self.says_nothing_was_freed = release.has("DeallocationInMessage")
        self.scores = release.has("FirstAvailableScores")
        self.skips_unsound_pools = release.has("IncompletePoolsGiveNothing")
        self.taints = release.has(TAINTS)
        self.taint_rules = self.taints and release.has("DRADeviceTaintRules")
        self.timeout_is_error = release.has("AllocationTimeoutIsError")


def unsupported(subject: str, gate: str) -> str:
    return f"{subject} relies on the feature {gate}, which is off"


def missing_gate_of_device(spec: k8s.SliceSpec, device: k8s.Device, features: Features) -> str:
    if (spec.per_device_node_selection or device.consumes_counters) and not features.partitionable:
        return PARTITIONABLE
    if device.taints and not features.taints:
        return TAINTS
    if device.binding_conditions and not features.binding_conditions:
        return BINDING_CONDITIONS
    if device.allow_multiple_allocations and not features.consumable_capacity:
        return CONSUMABLE_CAPACITY
    return ""


def missing_gate_of_claim(claim: k8s.ResourceClaim, features: Features) -> str:
    if allocation := claim.status.allocation:
        waits = any(result.binding_conditions for result in allocation.devices.results)
        return BINDING_CONDITIONS if waits and not features.binding_conditions else ""
    if features.consumable_capacity:
        return ""
    wanted = claim.spec.devices
    for request in wanted.requests:
        for ask in (request.exactly, *request.first_available):
            if ask and ask.capacity and ask.capacity.requests:
                return CONSUMABLE_CAPACITY
    return CONSUMABLE_CAPACITY if any(c.distinct_attribute for c in wanted.constraints) else ""

"""Features that Kubernetes 1.34 leaves off. To ignore one would hand out devices wrongly."""

import logging

from bayplan._framework import Event
from bayplan._objects.devices import Device, DeviceClass, ResourceClaim, SliceSpec

log = logging.getLogger("bayplan")

BINDING_CONDITIONS = "DRADeviceBindingConditions"
CONSUMABLE_CAPACITY = "DRAConsumableCapacity"
EXTENDED_RESOURCE = "DRAExtendedResource"
PARTITIONABLE = "DRAPartitionableDevices"
TAINTS = "DRADeviceTaints"


def reason(subject: str, feature: str) -> str:
    return f"{subject} relies on the feature {feature}, which is not supported"


def in_device(spec: SliceSpec, device: Device) -> str:
    if spec.per_device_node_selection or device.consumes_counters:
        return PARTITIONABLE
    if device.taints:
        return TAINTS
    if device.binding_conditions:
        return BINDING_CONDITIONS
    return CONSUMABLE_CAPACITY if device.allow_multiple_allocations else ""


def in_claim(claim: ResourceClaim) -> str:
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
        what = reason(f"device class {event.new.metadata.name}", EXTENDED_RESOURCE)
        log.warning("%s: pods that request %s get none of its devices", what, resource)

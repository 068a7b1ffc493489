"""The state that all profiles share, kept current by the watches."""

from typing import NamedTuple

import bayplan as bp
import bayplan.objects as k8s

from .extended import ExtendedResources
from .features import EXTENDED_RESOURCE, Features
from .inventory import DeviceInventory
from .reservation import ClaimTracker


class Tracking(NamedTuple):
    inventory: DeviceInventory
    claims: ClaimTracker
    extended: ExtendedResources


def extended_resources(handle: bp.Handle) -> ExtendedResources | None:
    """For the plugins that count resources. None unless a DeviceClass can meet any."""
    return handle.shared(start_tracking).extended if handle.release.has(EXTENDED_RESOURCE) else None


def start_tracking(handle: bp.Handle) -> Tracking:
    """For `handle.shared`."""
    inventory = DeviceInventory(Features.of(handle.release))
    tracker, extended = ClaimTracker(inventory), ExtendedResources(inventory)
    handle.watch(bp.NODE, inventory.node_changed)
    handle.watch(k8s.RESOURCE_SLICE, inventory.slice_changed)
    handle.watch(k8s.RESOURCE_CLAIM, tracker.claim_changed)
    handle.watch(k8s.RESOURCE_CLAIM, extended.claim_changed)
    handle.watch(k8s.DEVICE_CLASS, extended.class_changed)
    if inventory.features.taint_rules:
        handle.watch(k8s.DEVICE_TAINT_RULE, inventory.rule_changed)
    return Tracking(inventory, tracker, extended)

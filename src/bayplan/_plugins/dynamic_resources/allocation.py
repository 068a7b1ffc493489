"""From the devices that were picked to what is written into a claim's `status.allocation`."""

from collections.abc import Iterable, Sequence
from uuid import NAMESPACE_URL, uuid5

from msgspec.structs import replace

import bayplan.objects as k8s
from bayplan import Pod, Store

from .allocator import PickedDevice
from .capacity import exact_quantity, share_of
from .features import Features


def allocation_for(
    claim: k8s.ResourceClaim,
    picks: Sequence[PickedDevice],
    pod: Pod,
    node_name: str,
    classes: Store[k8s.DeviceClass],
    features: Features,
) -> k8s.Allocation:
    results = []
    for index, (subrequest, slice_, item) in enumerate(picks):
        device = item.device
        result = k8s.AllocatedDevice(
            subrequest.name,
            *slice_.pool,
            device.name,
            subrequest.admin,
            device.binding_conditions,
            device.binding_failure_conditions if device.binding_conditions else (),
            subrequest.tolerations if features.taints else (),
        )
        if item.shareable:
            share = share_of(device, subrequest.capacity, features) or ()
            # Not random, so that a simulation gives the same answer each time.
            share_id = uuid5(NAMESPACE_URL, f"{pod.uid}/{claim.key}/{claim.metadata.uid}/{index}")
            consumed = {budget.name: exact_quantity(size) for budget, size in share}
            result = replace(result, share_id=str(share_id), consumed_capacity=consumed)
        results.append(result)
    devices = k8s.AllocatedDevices(tuple(results), _configuration(claim, picks, classes))
    return k8s.Allocation(devices, _node_selector(picks, node_name, features))


def _configuration(
    claim: k8s.ResourceClaim, picks: Sequence[PickedDevice], classes: Store[k8s.DeviceClass]
) -> tuple[k8s.Configuration, ...]:
    """Classes' settings come first, because a driver lets later ones win."""
    chosen = {each.subrequest.name: each.subrequest.class_name for each in picks}
    settings = []
    for class_name in dict.fromkeys(chosen.values()):
        own = tuple(name for name, of in chosen.items() if of == class_name)
        requests = own if len(own) < len(chosen) else ()  # None stands for all.
        entries = found.spec.config if (found := classes.get(class_name)) else ()
        settings += [k8s.Configuration(entry.opaque, requests, "FromClass") for entry in entries]
    names = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for entry in claim.spec.devices.config:
        if not entry.requests or not names.isdisjoint(entry.requests):
            settings.append(replace(entry, source="FromClaim"))
    return tuple(settings)


def _node_selector(
    picks: Sequence[PickedDevice], node_name: str, features: Features
) -> k8s.NodeSelectorTerms | None:
    """The nodes that can use every one of the devices; None for all nodes."""
    terms = []
    for _, slice_, item in picks:
        where = item.device if slice_.spec.per_device_node_selection else slice_.spec
        if where.node_name or (item.device.binds_to_node and features.binding_conditions):
            named = k8s.Expression("metadata.name", "In", (node_name,))
            return k8s.NodeSelectorTerms((k8s.NodeSelectorTerm(match_fields=(named,)),))
        if where.node_selector:
            terms.append(where.node_selector.node_selector_terms[0])
    labels = _distinct(term.match_expressions for term in terms)
    fields = _distinct(term.match_fields for term in terms)
    return (
        k8s.NodeSelectorTerms((k8s.NodeSelectorTerm(labels, fields),)) if labels or fields else None
    )


def _distinct(groups: Iterable[Iterable[k8s.Expression]]) -> tuple[k8s.Expression, ...]:
    return tuple(dict.fromkeys(expression for group in groups for expression in group))

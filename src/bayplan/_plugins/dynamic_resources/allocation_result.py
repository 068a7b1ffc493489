"""The devices picked for a claim, as its `status.allocation`."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bayplan._cluster import Store
from bayplan._objects.devices import (
    AllocatedDevice,
    AllocatedDevices,
    Allocation,
    Configuration,
    DeviceClass,
    ResourceClaim,
    SliceSpec,
)
from bayplan._objects.selectors import Expression, NodeSelectorTerm, NodeSelectorTerms

from .allocator import PickedDevice


def allocation_for(
    claim: ResourceClaim, picks: Sequence[PickedDevice], classes: Store[DeviceClass]
) -> Allocation:
    results = tuple(
        AllocatedDevice(subrequest.name, *slice_.pool, item.device.name, subrequest.admin)
        for subrequest, slice_, item in picks
    )
    devices = AllocatedDevices(results, _configuration(claim, picks, classes))
    return Allocation(devices, _node_selector([picked.source.spec for picked in picks]))


def _configuration(
    claim: ResourceClaim, picks: Sequence[PickedDevice], classes: Store[DeviceClass]
) -> tuple[Configuration, ...]:
    """Classes' settings come first, because a driver lets later ones win."""
    chosen = {each.subrequest.name: classes.get(each.subrequest.class_name) for each in picks}
    settings = [
        Configuration(entry.opaque, (), "FromClass")
        for found in chosen.values()
        if found
        for entry in found.spec.config
    ]
    names = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for entry in claim.spec.devices.config:
        if not entry.requests or not names.isdisjoint(entry.requests):
            settings.append(replace(entry, source="FromClaim"))
    return tuple(settings)


def _node_selector(slices: Sequence[SliceSpec]) -> NodeSelectorTerms | None:
    """The nodes that reach every one of the slices; None for all nodes."""
    for spec in slices:
        if spec.node_name:
            named = Expression("metadata.name", "In", (spec.node_name,))
            return NodeSelectorTerms((NodeSelectorTerm(match_fields=(named,)),))
    terms = [spec.node_selector.node_selector_terms[0] for spec in slices if spec.node_selector]
    labels = _distinct(term.match_expressions for term in terms)
    fields = _distinct(term.match_fields for term in terms)
    return NodeSelectorTerms((NodeSelectorTerm(labels, fields),)) if labels or fields else None


def _distinct(groups: Iterable[Iterable[Expression]]) -> tuple[Expression, ...]:
    return tuple(dict.fromkeys(expression for group in groups for expression in group))

"""A volume that is labelled with zones or regions can be used only there."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

import bayplan.objects as k8s
from bayplan import NODE, SKIP, Change, Cycle, Event, Node, Nodes, Plugin, Pod, Reject, Skip

from .helpers import Mask
from .volume_helpers import BETA_REGION, BETA_ZONE, ZONE_SEPARATOR, claim_not_found, mounts

# Each label, and the one to read on a node that lacks it.
_FALLBACK = {
    BETA_ZONE: k8s.ZONE,
    BETA_REGION: k8s.REGION,
    k8s.ZONE: k8s.ZONE,
    k8s.REGION: k8s.REGION,
}


class _Topology(NamedTuple):
    volume: str
    key: str
    values: frozenset[str]


class _Topologies(list[_Topology]):
    """The cycle's state: each zone or region label of the pod's bound volumes."""


class VolumeZone(Plugin):
    wakes_on = {
        NODE: Change.ADDED | Change.LABELS,
        k8s.VOLUME_CLAIM: Change.ADDED | Change.UPDATED,
        k8s.VOLUME: Change.ADDED | Change.UPDATED,
        k8s.STORAGE_CLASS: Change.ADDED | Change.UPDATED,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._claims = self.handle.watch(k8s.VOLUME_CLAIM)
        self._volumes = self.handle.watch(k8s.VOLUME)
        self._classes = self.handle.watch(k8s.STORAGE_CLASS)

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind is NODE:
            return True
        if event.kind is k8s.VOLUME_CLAIM:
            return mounts(pod, event.object)
        name = event.object.metadata.name
        claims = filter(None, (self._claims.get(c, pod.namespace) for c in k8s.named_claims(pod)))
        if event.kind is k8s.STORAGE_CLASS:
            return event.object.waits and any(claim.class_name == name for claim in claims)
        moved = event.old is None or list(_topologies(event.old)) != list(_topologies(event.object))
        return moved and any(claim.spec.volume_name == name for claim in claims)

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.namespace, *k8s.named_claims(pod)

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Skip | None:
        if not k8s.named_claims(cycle.pod):
            return SKIP
        if isinstance(found := self._look_up(cycle.pod), Reject):
            return found
        return None if cycle.save(found) else SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject:
        if isinstance(found := self._topologies_of(cycle), Reject):
            return found
        outside = np.zeros(len(nodes), np.bool_)
        for topology in found:
            outside |= nodes.remember(_outside, topology.key, topology.values)
        reason = "node(s) had no available volume zone"
        return Reject(reason, where=outside, resolvable=False, code="VolumeZoneMismatch")

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        if not isinstance(found := self._topologies_of(cycle), Reject):
            for volume, key, values in found:
                if (here := node.labels.get(key, node.labels.get(_FALLBACK[key]))) not in values:
                    there = " or ".join(sorted(values))
                    return f"volume {volume} has {key} {there}; the node has {here or 'none'}"
        return None

    def _topologies_of(self, cycle: Cycle) -> _Topologies | Reject:
        """A profile may enable the filter without the pre-filter."""
        return cycle.find(_Topologies) or self._look_up(cycle.pod)

    def _look_up(self, pod: Pod) -> _Topologies | Reject:
        topologies = _Topologies()
        for name in k8s.named_claims(pod):
            if (claim := self._claims.get(name, pod.namespace)) is None:
                fault = claim_not_found(name)
            elif volume_name := claim.spec.volume_name:
                if (volume := self._volumes.get(volume_name)) is not None:
                    topologies.extend(_topologies(volume))
                    continue
                fault = f'persistentvolume "{volume_name}" not found'
            elif not claim.class_name:
                fault = "PersistentVolumeClaim had no pv name and storageClass name"
            elif (storage_class := self._classes.get(claim.class_name)) is None:
                fault = f'storageclass.storage.k8s.io "{claim.class_name}" not found'
            elif storage_class.waits:
                continue
            else:
                fault = "PersistentVolume had no name"
            return Reject(fault, resolvable=False, code="VolumeLookupFailed")
        return topologies


def _topologies(volume: k8s.PersistentVolume) -> Iterator[_Topology]:
    for key in _FALLBACK:
        values = frozenset(volume.metadata.labels.get(key, "").split(ZONE_SEPARATOR))
        if "" not in values:  # Otherwise the label is missing or malformed, and is ignored.
            yield _Topology(volume.metadata.name, key, values)


def _outside(nodes: Nodes, key: str, values: frozenset[str]) -> Mask:
    """A node with none of the labels passes: its cluster is taken to have a single zone."""
    has_topology = np.logical_or.reduce([nodes.has_label(each) for each in _FALLBACK])
    own, fallback = nodes.has_label(key, *values), nodes.has_label(_FALLBACK[key], *values)
    outside: Mask = has_topology & ~np.where(nodes.has_label(key), own, fallback)
    return outside

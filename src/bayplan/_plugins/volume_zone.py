"""A volume that is labelled with zones or regions can be used only there."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayplan._cluster import Mask, Node, Nodes
from bayplan._framework import SKIP, Change, Cycle, Event, Plugin, Reject, Skip
from bayplan._objects import NODE, REGION, STORAGE_CLASS, VOLUME, VOLUME_CLAIM, ZONE, Pod
from bayplan._objects.storage import PersistentVolume

from .helpers.csi_translation import BETA_REGION, BETA_ZONE, ZONE_SEPARATOR
from .helpers.volume_claims import mounts, named_claims, no_such_claim

# Each label, and the one to read on a node that lacks it.
_FALLBACK = {BETA_ZONE: ZONE, BETA_REGION: REGION, ZONE: ZONE, REGION: REGION}


class _Bound(NamedTuple):
    volume: str
    key: str
    values: frozenset[str]


class _Bounds(list[_Bound]):
    pass


class VolumeZone(Plugin):
    wakes_on = {
        NODE: Change.ADDED | Change.LABELS,
        VOLUME_CLAIM: Change.ADDED | Change.UPDATED,
        VOLUME: Change.ADDED | Change.UPDATED,
        STORAGE_CLASS: Change.ADDED | Change.UPDATED,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._claims = self.handle.watch(VOLUME_CLAIM)
        self._volumes = self.handle.watch(VOLUME)
        self._classes = self.handle.watch(STORAGE_CLASS)

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind is NODE:
            return True
        if event.kind is VOLUME_CLAIM:
            return mounts(pod, event.object)
        name = event.object.metadata.name
        claims = [c for each in named_claims(pod) if (c := self._claims.get(each, pod.namespace))]
        if event.kind is STORAGE_CLASS:
            return event.object.waits and any(claim.class_name == name for claim in claims)
        moved = event.old is None or list(_bounds(event.old)) != list(_bounds(event.object))
        return moved and any(claim.spec.volume_name == name for claim in claims)

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.namespace, *named_claims(pod)

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Skip | None:
        if not (names := named_claims(cycle.pod)):
            return SKIP
        if isinstance(found := self._look_up(names, cycle.pod.namespace), Reject):
            return found
        return None if cycle.save(found) else SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject:
        if isinstance(found := self._bounds_of(cycle), Reject):
            return found
        outside = np.zeros(len(nodes), np.bool_)
        for bound in found:
            outside |= nodes.remember(_outside, bound.key, bound.values)
        return Reject("node(s) had no available volume zone", outside, resolvable=False)

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        if not isinstance(found := self._bounds_of(cycle), Reject):
            for volume, key, values in found:
                if (here := node.labels.get(key, node.labels.get(_FALLBACK[key]))) not in values:
                    there = " or ".join(sorted(values))
                    return f"volume {volume} has {key} {there}; the node has {here or 'none'}"
        return None

    def _bounds_of(self, cycle: Cycle) -> _Bounds | Reject:
        """A profile may enable the filter without the pre-filter."""
        return cycle.find(_Bounds) or self._look_up(named_claims(cycle.pod), cycle.pod.namespace)

    def _look_up(self, names: list[str], namespace: str) -> _Bounds | Reject:
        bounds = _Bounds()
        for name in names:
            if (claim := self._claims.get(name, namespace)) is None:
                fault = no_such_claim(name)
            elif volume_name := claim.spec.volume_name:
                if (volume := self._volumes.get(volume_name)) is not None:
                    bounds.extend(_bounds(volume))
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
            return Reject(fault, resolvable=False)
        return bounds


def _bounds(volume: PersistentVolume) -> Iterator[_Bound]:
    for key in _FALLBACK:
        values = frozenset(volume.metadata.labels.get(key, "").split(ZONE_SEPARATOR))
        if "" not in values:  # A malformed list is ignored, as no label is.
            yield _Bound(volume.metadata.name, key, values)


def _outside(nodes: Nodes, key: str, values: frozenset[str]) -> Mask:
    """A node with none of the labels passes: its cluster is taken to have a single zone."""
    located = np.logical_or.reduce([nodes.has_label(each) for each in _FALLBACK])
    own, fallback = nodes.has_label(key, *values), nodes.has_label(_FALLBACK[key], *values)
    outside: Mask = located & ~np.where(nodes.has_label(key), own, fallback)
    return outside

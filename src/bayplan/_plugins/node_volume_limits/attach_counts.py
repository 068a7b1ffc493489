"""How many more volumes each node can attach, per CSI driver.

What a pod has attached depends on claims, volumes and classes that change after it is placed. So
a change only marks the nodes that it touches, and those are counted again when next asked for.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

import bayplan.objects as k8s
from bayplan import NODE, Event, Handle, NodeObject, Nodes, Pod

from ..helpers import Ints, Labels, Mask
from ..volume_helpers import Untranslatable, csi_handle

PORTWORX = k8s.CSI_MIGRATIONS["kubernetes.io/portworx-volume"]

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

UNLIMITED = 2**40
_LIMIT_PREFIX = "attachable-volumes-csi-"


class VolumeId(NamedTuple):
    driver: str
    handle: str | tuple[str, str]
    """A claim's namespace and name stand in for a volume that does not exist yet."""


class AttachableVolume(NamedTuple):
    id: VolumeId
    if_migrated: bool = False
    """An in-tree Portworx disk, which counts only on nodes that say they hand those to CSI."""


def may_attach(volume: k8s.Volume) -> bool:
    return (
        volume.persistent_volume_claim is not None
        or volume.ephemeral is not None
        or k8s.migration_of(volume) is not None
    )


def installed_drivers(csi_node: k8s.CsiNode | None) -> set[str]:
    return {driver.name for driver in csi_node.spec.drivers} if csi_node else set()


class VolumeLookup:
    def __init__(self, handle: Handle) -> None:
        self.claims = handle.watch(k8s.VOLUME_CLAIM)
        self.volumes = handle.watch(k8s.VOLUME)
        self.classes = handle.watch(k8s.STORAGE_CLASS)

    def of_pod(self, pod: Pod) -> Iterator[AttachableVolume]:
        """Leaves out what cannot be looked up, such as the volume of a claim that is gone."""
        for volume in pod.spec.volumes:
            if (name := k8s.claim_name(pod, volume)) is None:
                attachable = _in_tree(volume, {})
            else:
                claim = self.claims.get(name, pod.namespace)
                attachable = None if claim is None else self._of_claim(claim)
            if attachable is not None:
                yield attachable

    def of_attachment(self, attachment: k8s.VolumeAttachment) -> VolumeId | None:
        volume = self.volumes.get(attachment.spec.source.persistent_volume_name)
        if volume is None or volume.spec.csi is None:
            return None
        return VolumeId(attachment.spec.attacher, volume.spec.csi.volume_handle)

    def _of_claim(self, claim: k8s.PersistentVolumeClaim) -> AttachableVolume | None:
        if (volume := self.volumes.get(claim.spec.volume_name)) is not None:
            if (csi := volume.spec.csi) is not None:
                return AttachableVolume(VolumeId(csi.driver, csi.volume_handle))
            return _in_tree(volume.spec, volume.metadata.labels)
        if (storage_class := self.classes.get(claim.class_name)) is None:
            return None
        stand_in = claim.metadata.namespace, claim.metadata.name
        if (migration := k8s.CSI_MIGRATIONS.get(storage_class.provisioner)) is not None:
            return _migrated(migration, stand_in)
        return AttachableVolume(VolumeId(storage_class.provisioner, stand_in))


def _in_tree(source: k8s.DiskSources, labels: Labels) -> AttachableVolume | None:
    if (migration := k8s.migration_of(source)) is None:
        return None
    try:
        return _migrated(migration, csi_handle(source, labels))
    except Untranslatable:
        return None


def _migrated(migration: k8s.Migration, handle: str | tuple[str, str]) -> AttachableVolume:
    return AttachableVolume(VolumeId(migration.driver, handle), migration is PORTWORX)


class NodeUsage(NamedTuple):
    """What is attached to one node that has limits."""

    limits: dict[str, int]
    migrated: bool
    """Whether it hands in-tree Portworx disks to CSI."""
    mounted: set[VolumeId]
    counts: Counter[str]
    """By driver: what pods mount, and what is still attached though none does."""

    def exceeded(self, attachables: Iterable[AttachableVolume]) -> dict[str, int]:
        """The drivers that these volumes would take past their limits, each with how many more
        it would have to attach."""
        new = _counted_ids(attachables, self.migrated) - self.mounted
        return {
            driver: more
            for driver, more in Counter(volume.driver for volume in new).items()
            if self.counts[driver] + more > self.limits.get(driver, UNLIMITED)
        }


class AttachCounts:
    def __init__(self, handle: Handle, lookup: VolumeLookup) -> None:
        self._handle, self._lookup = handle, lookup
        self.csi_nodes = handle.watch(k8s.CSI_NODE)
        counts_attachments = handle.release.has("AttachmentsCountToLimits")
        self._attachments = handle.watch(k8s.VOLUME_ATTACHMENT) if counts_attachments else None
        self._allocatable_limits: dict[str, dict[str, int]] = {}
        """By node and driver. A CSINode's limit goes before these."""
        if handle.release.has("AttachLimitsInAllocatable"):
            handle.watch(NODE, self._node_changed)
        self._attachments_on: dict[str, dict[str, k8s.VolumeAttachment]] = {}
        self._following = False
        self._generation = self._csi_nodes_version = 0
        self._reset()

    def usage(self, name: str, pods: Iterable[Pod]) -> NodeUsage | None:
        """Counts what a node would attach with these pods on it. None if it has no limits."""
        self._follow()
        csi_node = self.csi_nodes.get(name)
        limits = self._allocatable_limits.get(name, {}) | (csi_node.limits if csi_node else {})
        if not limits:
            return None
        migrated = csi_node is not None and PORTWORX.plugin in csi_node.migrated
        mounted = _counted_ids(chain.from_iterable(map(self._lookup.of_pod, pods)), migrated)
        attachments = self._attachments_on.get(name, {}).values()
        attached = mounted.union(filter(None, map(self._lookup.of_attachment, attachments)))
        return NodeUsage(limits, migrated, mounted, Counter(volume.driver for volume in attached))

    def recount(self) -> None:
        """Counts the marked nodes again. Call it before `limited`, `remaining` or `not_mounted`."""
        self._follow()
        if len(self._number_of) > 2 * len(self.csi_nodes) + 2 * len(self._handle.nodes) + 64:
            self._reset()  # Most numbers belong to nodes that are gone.
        for name in self._stale:
            self._recount(name)
        self._stale.clear()

    def limited(self, driver: str) -> bool:
        return driver in self._remaining

    def has_driver(self, nodes: Nodes, driver: str) -> Mask:
        return nodes.remember(self._has_driver, driver, self._csi_nodes_version)

    def _has_driver(self, nodes: Nodes, driver: str, _version: int) -> Mask:
        csi_nodes = (self.csi_nodes.get(node.name) for node in nodes)
        return np.array([driver in installed_drivers(each) for each in csi_nodes], np.bool_)

    def remaining(self, nodes: Nodes, driver: str) -> Ints:
        """How many more the nodes can attach, ignoring any hypothesis. It may be below zero."""
        numbers = self._numbers(nodes)
        return self._remaining[driver].take(numbers)

    def not_mounted(self, nodes: Nodes, attachable: AttachableVolume) -> Mask:
        """Where the volume would need one more attachment, ignoring any hypothesis."""
        numbers = self._numbers(nodes)
        mask = self._migrated.copy() if attachable.if_migrated else np.ones_like(self._migrated)
        mask[list(self._mounted_on.get(attachable.id, ()))] = False
        return mask.take(numbers)

    def _reset(self) -> None:
        self._generation += 1
        self._stale = {csi_node.metadata.name for csi_node in self.csi_nodes}
        self._stale.update(self._allocatable_limits)
        # Rows move as nodes come and go, so these columns are indexed by a number for each name.
        self._number_of: dict[str, int] = {}
        self._remaining: dict[str, Ints] = {}
        self._migrated: Mask = np.zeros(0, np.bool_)
        self._mounted_on: dict[VolumeId, set[int]] = {}
        self._readers: dict[tuple[str, str], set[str]] = {}
        """By namespace and name of a claim, or "" and name of a volume: the nodes to count again
        when it changes."""
        self._counted: dict[str, tuple[set[VolumeId], set[tuple[str, str]]]] = {}
        """Each node's entries in `_mounted_on` and `_readers`, which a recount must remove."""

    def _follow(self) -> None:
        """Starts following changes when a pod first needs it, so other clusters pay nothing."""
        if self._following:
            return
        self._following = True
        self._handle.nodes.follow(self._pod_moved)
        self.csi_nodes.follow(self._csi_node_changed)
        if self._attachments is not None:
            self._attachments.follow(self._attachment_changed)
        self._lookup.claims.follow(self._read_object_changed)
        self._lookup.volumes.follow(self._read_object_changed)
        self._lookup.classes.follow(self._class_changed)

    def _class_changed(self, old: Any, new: Any) -> None:
        self._stale.update(self._counted)

    def _pod_moved(self, pod: Pod) -> None:
        for volume in pod.spec.volumes:
            if may_attach(volume):
                self._mark(pod.node_name)
                return

    def _node_changed(self, event: Event[NodeObject]) -> None:
        name, offered = event.object.name, event.new.allocatable if event.new else {}
        limits = {
            resource.removeprefix(_LIMIT_PREFIX): count
            for resource, count in offered.items()
            if resource.startswith(_LIMIT_PREFIX)
        }
        if limits != self._allocatable_limits.pop(name, {}):
            self._stale.add(name)
        if limits:
            self._allocatable_limits[name] = limits

    def _csi_node_changed(self, old: k8s.CsiNode | None, new: k8s.CsiNode | None) -> None:
        self._stale.update(each.metadata.name for each in (old, new) if each)
        self._csi_nodes_version += 1  # A new argument makes `remember` work the column out again.

    def _attachment_changed(
        self, old: k8s.VolumeAttachment | None, new: k8s.VolumeAttachment | None
    ) -> None:
        if old is not None:
            del self._attachments_on[old.spec.node_name][old.metadata.name]
            if not self._attachments_on[old.spec.node_name]:
                del self._attachments_on[old.spec.node_name]
            self._mark(old.spec.node_name)
        if new is not None:
            self._attachments_on.setdefault(new.spec.node_name, {})[new.metadata.name] = new
            self._mark(new.spec.node_name)

    def _read_object_changed(self, old: Any, new: Any) -> None:
        meta = (new or old).metadata
        self._stale.update(self._readers.get((meta.namespace, meta.name), ()))

    def _mark(self, name: str) -> None:
        if name in self._counted:
            self._stale.add(name)

    def _recount(self, name: str) -> None:
        number = self._number(name)
        mounted, read = self._counted.pop(name, ((), ()))
        _remove_from(self._mounted_on, mounted, number)
        _remove_from(self._readers, read, name)
        for remaining in self._remaining.values():
            remaining[number] = UNLIMITED
        pods = node.pods if (node := self._handle.node(name)) else ()  # It may yet register.
        if (usage := self.usage(name, pods)) is None:
            return
        self._migrated[number] = usage.migrated
        for driver, limit in usage.limits.items():
            if driver not in self._remaining:
                self._remaining[driver] = np.full(len(self._migrated), UNLIMITED)
            self._remaining[driver][number] = limit - usage.counts[driver]
        read = self._objects_read(name, pods)
        self._counted[name] = usage.mounted, read
        for volume in usage.mounted:
            self._mounted_on.setdefault(volume, set()).add(number)
        for key in read:
            self._readers.setdefault(key, set()).add(name)

    def _objects_read(self, node_name: str, pods: Iterable[Pod]) -> set[tuple[str, str]]:
        claims = {(pod.namespace, name) for pod in pods for name in k8s.all_claims(pod)}
        found = (self._lookup.claims.get(name, namespace) for namespace, name in claims)
        attachments = self._attachments_on.get(node_name, {}).values()
        volumes = [claim.spec.volume_name for claim in found if claim]
        volumes += [attachment.spec.source.persistent_volume_name for attachment in attachments]
        return claims | {("", name) for name in volumes if name}

    def _numbers(self, nodes: Nodes) -> Ints:
        return nodes.remember(self._number_each, self._generation)

    def _number_each(self, nodes: Nodes, _generation: int) -> Ints:
        return np.array([self._number(node.name) for node in nodes], np.int64)

    def _number(self, name: str) -> int:
        number = self._number_of.setdefault(name, len(self._number_of))
        if number == len(self._migrated):
            more = (0, number + 16)
            self._migrated = np.pad(self._migrated, more)
            for driver, remaining in self._remaining.items():
                self._remaining[driver] = np.pad(remaining, more, constant_values=UNLIMITED)
        return number


def _counted_ids(attachables: Iterable[AttachableVolume], migrated: bool) -> set[VolumeId]:
    return {each.id for each in attachables if migrated or not each.if_migrated}


def _remove_from(index: dict[K, set[V]], keys: Iterable[K], value: V) -> None:
    for key in keys:
        index[key].remove(value)
        if not index[key]:
            del index[key]

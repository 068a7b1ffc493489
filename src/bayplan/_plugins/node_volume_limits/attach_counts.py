"""How many more volumes each node can attach, per CSI driver.

What a pod has attached depends on claims, volumes and classes that change after it is placed. So
a change only marks the nodes that it touches, and those are counted again when next asked for.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import bayplan.objects as k8s
from bayplan import NODE, Event, Handle, Node, NodeObject, Nodes, Pod

from ..helpers import Ints, Labels, Mask
from ..indexes import Indexer, NodeColumns, NodeGenerations
from ..volume_helpers import Untranslatable, csi_handle

PORTWORX = k8s.CSI_MIGRATIONS["kubernetes.io/portworx-volume"]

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


class _CountedNode(NamedTuple):
    node_name: str
    usage: NodeUsage
    sources: set[tuple[str, str]]
    """What it was counted from: claims by namespace and name, and volumes by "" and name."""


class AttachCounts:
    def __init__(self, handle: Handle, lookup: VolumeLookup) -> None:
        self._handle, self._lookup = handle, lookup
        self.csi_nodes = handle.watch(k8s.CSI_NODE)
        counts_attachments = handle.release.has("AttachmentsCountToLimits")
        self._attachments = handle.watch(k8s.VOLUME_ATTACHMENT) if counts_attachments else None
        self._attachments_on = Indexer[k8s.VolumeAttachment](lambda each: [each.spec.node_name])
        self._allocatable_limits: dict[str, dict[str, int]] = {}
        """By node and driver. A CSINode's limit goes before these."""
        if handle.release.has("AttachLimitsInAllocatable"):
            handle.watch(NODE, self._node_changed)
        self._limited: set[str] = set()
        self._is_following = False
        self._generations = NodeGenerations()
        self._columns: dict[tuple[str, str], NodeColumns] = {}
        self._counted: dict[str, _CountedNode] = {}
        self._by_volume = Indexer[_CountedNode](lambda each: each.usage.mounted, "node_name")
        self._by_source = Indexer[_CountedNode](lambda each: each.sources, "node_name")

    def usage(self, node: Node) -> NodeUsage | None:
        """Counts afresh, so the node may be hypothetical. None if it has no limits."""
        self._follow()
        csi_node, lookup, pods = self.csi_nodes.get(node.name), self._lookup, node.pods
        limits = self._allocatable_limits.get(node.name, {}) | (csi_node.limits if csi_node else {})
        if not limits:
            return None
        migrated = self._is_migrated(node, PORTWORX.plugin)
        mounted = _counted_ids(chain.from_iterable(map(lookup.of_pod, pods)), migrated)
        attachments = self._attachments_on.get(node.name)
        attached = mounted.union(filter(None, map(lookup.of_attachment, attachments)))
        return NodeUsage(limits, migrated, mounted, Counter(volume.driver for volume in attached))

    def is_limited(self, driver: str) -> bool:
        """Whether any node has had a limit for it."""
        self._follow()
        return driver in self._limited

    def has_driver(self, nodes: Nodes, driver: str) -> Mask:
        return self._column(nodes, self._has_driver, driver) > 0

    def remaining(self, nodes: Nodes, driver: str) -> Ints:
        """How many more the nodes can attach, ignoring any hypothesis. It may be below zero."""
        return self._column(nodes, self._remaining, driver)

    def not_mounted(self, nodes: Nodes, volume: VolumeId, if_migrated: bool) -> Mask:
        """Where the volume would need one more attachment. Call `remaining` first."""
        mask = ~nodes.named(each.node_name for each in self._by_volume.get(volume))
        if if_migrated:
            mask &= self._column(nodes, self._is_migrated, PORTWORX.plugin) > 0
        return mask

    def _column(self, nodes: Nodes, compute: Callable[[Node, str], int], argument: str) -> Ints:
        self._follow()
        if (key := (compute.__name__, argument)) not in self._columns:
            self._columns[key] = NodeColumns(self._generations, 1)
        column: Ints = self._columns[key].of(nodes, lambda node: [compute(node, argument)])[0]
        return column

    def _has_driver(self, node: Node, driver: str) -> bool:
        return driver in installed_drivers(self.csi_nodes.get(node.name))

    def _is_migrated(self, node: Node, plugin: str) -> bool:
        return bool((csi_node := self.csi_nodes.get(node.name)) and plugin in csi_node.migrated)

    def _remaining(self, node: Node, driver: str) -> int:
        if node.name not in self._counted:
            if (usage := self.usage(node)) is None:
                return UNLIMITED
            self._replace(node.name, _CountedNode(node.name, usage, self._sources(node)))
        usage = self._counted[node.name].usage
        return usage.limits.get(driver, UNLIMITED) - usage.counts[driver]

    def _sources(self, node: Node) -> set[tuple[str, str]]:
        claims = {(pod.namespace, name) for pod in node.pods for name in k8s.all_claims(pod)}
        found = (self._lookup.claims.get(name, namespace) for namespace, name in claims)
        attachments = self._attachments_on.get(node.name)
        volumes = [claim.spec.volume_name for claim in found if claim]
        volumes += [attachment.spec.source.persistent_volume_name for attachment in attachments]
        return claims | {("", name) for name in volumes if name}

    def _follow(self) -> None:
        """Starts following changes when a pod first needs it, so other clusters pay nothing."""
        if self._is_following:
            return
        self._is_following = True
        self._handle.nodes.follow(self._pod_moved)
        self.csi_nodes.follow(self._csi_node_changed)
        if self._attachments is not None:
            self._attachments.follow(self._attachment_changed)
        self._lookup.claims.follow(self._source_changed)
        self._lookup.volumes.follow(self._source_changed)
        self._lookup.classes.follow(lambda *_: self._forget(*self._counted))

    def _forget(self, *node_names: str) -> None:
        for name in node_names:
            self._generations.advance(name)
            self._replace(name, None)

    def _replace(self, node_name: str, new: _CountedNode | None) -> None:
        old = self._counted.pop(node_name, None)
        self._by_volume.update(old, new)
        self._by_source.update(old, new)
        if new:
            self._counted[node_name] = new

    def _pod_moved(self, pod: Pod) -> None:
        if pod.node_name in self._counted and any(map(may_attach, pod.spec.volumes)):
            self._forget(pod.node_name)

    def _node_changed(self, event: Event[NodeObject]) -> None:
        name, offered = event.object.name, event.new.allocatable if event.new else {}
        limits = {
            resource.removeprefix(_LIMIT_PREFIX): count
            for resource, count in offered.items()
            if resource.startswith(_LIMIT_PREFIX)
        }
        if limits != self._allocatable_limits.pop(name, {}):
            self._forget(name)
        if limits:
            self._allocatable_limits[name] = limits
            self._limited.update(limits)

    def _csi_node_changed(self, old: k8s.CsiNode | None, new: k8s.CsiNode | None) -> None:
        self._forget(*(each.metadata.name for each in (old, new) if each))
        self._limited.update(new.limits if new else ())

    def _attachment_changed(
        self, old: k8s.VolumeAttachment | None, new: k8s.VolumeAttachment | None
    ) -> None:
        self._attachments_on.update(old, new)
        self._forget(*(each.spec.node_name for each in (old, new) if each))

    def _source_changed(self, old: Any, new: Any) -> None:
        meta = (new or old).metadata
        self._forget(*(each.node_name for each in self._by_source.get((meta.namespace, meta.name))))


def _counted_ids(attachables: Iterable[AttachableVolume], migrated: bool) -> set[VolumeId]:
    return {each.id for each in attachables if migrated or not each.if_migrated}

"""The nodes from which a volume can be used, or where a class can make one."""

import numpy as np

from bayplan._cluster import Mask, Node, Nodes, Store
from bayplan._objects import NodeSelector, Requirement, Selector
from bayplan._objects.disks import Migration, migration_of
from bayplan._objects.selectors import NodeTerm
from bayplan._objects.storage import (
    ANY_NODE,
    CsiNode,
    PersistentVolume,
    StorageClass,
    label_affinity,
    volume_node_affinity,
)

from ..helpers.csi_translation import Untranslatable, csi_affinity


def class_topology(storage_class: StorageClass) -> NodeSelector:
    if not storage_class.allowed_topologies:
        return ANY_NODE
    terms = (
        frozenset(Requirement(e.key, "In", frozenset(e.values)) for e in t.match_label_expressions)
        for t in storage_class.allowed_topologies
    )
    return NodeSelector(tuple(NodeTerm(Selector(term)) for term in terms if term))


class BoundVolumeAffinity:
    """As `volume_node_affinity`, but translated for nodes that hand in-tree disks to CSI."""

    def __init__(self, csi_nodes: Store[CsiNode]) -> None:
        self._csi_nodes, self._version = csi_nodes, 0
        csi_nodes.follow(self._csi_node_changed)

    def nodes(self, volume: PersistentVolume, nodes: Nodes) -> Mask:
        matched = nodes.matches(volume_node_affinity(volume))
        if (migration := migration_of(volume.spec)) is None:
            return matched
        migrated = nodes.remember(self._migrated, migration, self._version)
        if not migrated.any():
            return matched
        return np.where(migrated, nodes.matches(_translated(volume, migration)), matched)

    def selector(self, volume: PersistentVolume, node: Node) -> NodeSelector:
        """What this one node must match."""
        migration = migration_of(volume.spec)
        if migration is not None and self._is_migrated_on(node, migration):
            return _translated(volume, migration)
        return volume_node_affinity(volume)

    def _csi_node_changed(self, old: CsiNode | None, new: CsiNode | None) -> None:
        self._version += 1  # A new argument makes `remember` work the column out again.

    def _migrated(self, nodes: Nodes, migration: Migration, _version: int) -> Mask:
        return np.array([self._is_migrated_on(node, migration) for node in nodes], np.bool_)

    def _is_migrated_on(self, node: Node, migration: Migration) -> bool:
        csi_node = self._csi_nodes.get(node.name)
        return csi_node is not None and migration.plugin in csi_node.migrated


def _translated(volume: PersistentVolume, migration: Migration) -> NodeSelector:
    try:
        return label_affinity(csi_affinity(volume, migration))
    except Untranslatable as error:
        raise Untranslatable(f"could not translate pv {volume.metadata.name}: {error}") from None

"""Finds a volume, or a way to provision one, for each of a pod's claims on every node.

The answer does not depend on which pods are on a node. So it is worked out once in a cycle, and
holds for preemption's hypothetical nodes too.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import bayplan.objects as k8s
from bayplan import Handle, Node, Nodes, Store

from ..helpers import Ints, Mask
from ..volume_helpers import Claim, Untranslatable, csi_affinity
from .storage_index import PROVISION, StorageIndex

NODE_CONFLICT = "node(s) didn't match PersistentVolume's node affinity"
_OLDER_NODE_CONFLICT = "node(s) had volume node affinity conflict"
BIND_CONFLICT = "node(s) didn't find available persistent volumes to bind"
NOT_ENOUGH_SPACE = "node(s) did not have enough free storage"
PV_NOT_EXIST = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
CODES = {
    NODE_CONFLICT: "VolumeNodeAffinityMismatch",
    _OLDER_NODE_CONFLICT: "VolumeNodeAffinityMismatch",
    BIND_CONFLICT: "NoVolumeToBind",
    NOT_ENOUGH_SPACE: "InsufficientStorage",
    PV_NOT_EXIST: "VolumeNotFound",
}


def class_topology(storage_class: k8s.StorageClass) -> k8s.NodeSelector:
    if not storage_class.allowed_topologies:
        return k8s.NodeSelector.of({})
    terms = (
        frozenset(
            k8s.Requirement(e.key, "In", frozenset(e.values)) for e in t.match_label_expressions
        )
        for t in storage_class.allowed_topologies
    )
    return k8s.NodeSelector(tuple(k8s.NodeTerm(k8s.Selector(term)) for term in terms if term))


class BoundVolumeAffinity:
    """As `volume_node_affinity`, but translated for nodes that hand in-tree disks to CSI."""

    def __init__(self, csi_nodes: Store[k8s.CsiNode]) -> None:
        self._csi_nodes, self._version = csi_nodes, 0
        csi_nodes.follow(self._csi_node_changed)

    def nodes(self, volume: k8s.PersistentVolume, nodes: Nodes) -> Mask:
        matched = nodes.matches(k8s.volume_node_affinity(volume))
        if (migration := k8s.migration_of(volume.spec)) is None:
            return matched
        migrated = nodes.remember(self._migrated, migration, self._version)
        if not migrated.any():
            return matched
        return np.where(migrated, nodes.matches(_translated(volume, migration)), matched)

    def selector(self, volume: k8s.PersistentVolume, node: Node) -> k8s.NodeSelector:
        """What this one node must match."""
        migration = k8s.migration_of(volume.spec)
        if migration is not None and self._is_migrated_on(node, migration):
            return _translated(volume, migration)
        return k8s.volume_node_affinity(volume)

    def _csi_node_changed(self, old: k8s.CsiNode | None, new: k8s.CsiNode | None) -> None:
        self._version += 1  # A new argument makes `remember` work the column out again.

    def _migrated(self, nodes: Nodes, migration: k8s.Migration, _version: int) -> Mask:
        return np.array([self._is_migrated_on(node, migration) for node in nodes], np.bool_)

    def _is_migrated_on(self, node: Node, migration: k8s.Migration) -> bool:
        csi_node = self._csi_nodes.get(node.name)
        return csi_node is not None and migration.plugin in csi_node.migrated


def _translated(volume: k8s.PersistentVolume, migration: k8s.Migration) -> k8s.NodeSelector:
    try:
        return k8s.label_affinity(csi_affinity(volume, migration))
    except Untranslatable as error:
        raise Untranslatable(f"could not translate pv {volume.metadata.name}: {error}") from None


class Conflict(NamedTuple):
    reason: str
    where: Mask
    claim: Claim


class ClaimBinding(NamedTuple):
    """An unbound claim's volume on each node: an index into `volumes`, or PROVISION."""

    claim: Claim
    volumes: Sequence[k8s.PersistentVolume]
    choice: Ints
    sizes: Ints = np.zeros(0, np.int64)
    """Those of `volumes`."""


class PodVolumes(NamedTuple):
    """Every mask and column here has an entry for each node of the cluster."""

    conflicts: list[Conflict]
    bindings: list[ClaimBinding]

    def at(self, index: int) -> Iterator[tuple[Claim, k8s.PersistentVolume | None]]:
        """Each unbound claim once, though a pod may mount it twice."""
        seen = set()
        for claim, volumes, choice, _ in self.bindings:
            if claim.metadata.name not in seen:
                seen.add(claim.metadata.name)
                yield claim, None if choice[index] == PROVISION else volumes[choice[index]]


class VolumeFinder:
    def __init__(self, handle: Handle) -> None:
        self.volumes = handle.watch(k8s.VOLUME)
        is_newer = handle.release.has("VolumeAffinityMessage")
        self._node_conflict = NODE_CONFLICT if is_newer else _OLDER_NODE_CONFLICT
        self.classes = handle.watch(k8s.STORAGE_CLASS)
        self.affinity = BoundVolumeAffinity(handle.watch(k8s.CSI_NODE))
        self._drivers = handle.watch(k8s.CSI_DRIVER)
        self.storage = StorageIndex(self.volumes, handle.watch(k8s.STORAGE_CAPACITY))

    def find(self, claims: Sequence[Claim], nodes: Nodes) -> PodVolumes:
        """Each claim must be bound, or of a WaitForFirstConsumer class. As in kube-scheduler, a
        node gets at most two reasons: its first conflict among the bound claims, and its first
        among the unbound ones."""
        bound = [claim for claim in claims if claim.bound]
        unbound = [claim for claim in claims if not claim.bound]
        bindings = self._match(unbound, nodes) if unbound else []
        conflicts = _first_on_each_node(self._bound_conflicts(bound, nodes))
        conflicts += _first_on_each_node(self._unbound_conflicts(bindings, nodes))
        return PodVolumes(conflicts, bindings)

    def class_of(self, claim: Claim) -> k8s.StorageClass:
        storage_class = self.classes.get(claim.class_name)
        assert storage_class is not None
        return storage_class

    def largest_volume(self, claim: Claim, nodes: Nodes) -> Ints | None:
        """The largest volume that CSIStorageCapacity allows on each node. None if the driver
        publishes no capacities, or the claim has no size."""
        driver = self._drivers.get(self.class_of(claim).provisioner)
        if not (driver and driver.spec.storage_capacity):
            return None
        if "storage" not in claim.spec.resources.requests:
            return None
        capacities = self.storage.capacities.get(claim.class_name)
        return capacities.largest_volume(nodes) if capacities else np.full(len(nodes), -1)

    def _bound_conflicts(self, claims: Sequence[Claim], nodes: Nodes) -> Iterator[Conflict]:
        for claim in claims:
            if (volume := self.volumes.get(claim.spec.volume_name)) is None:
                yield Conflict(PV_NOT_EXIST, np.ones(len(nodes), np.bool_), claim)
            else:
                yield Conflict(self._node_conflict, ~self.affinity.nodes(volume, nodes), claim)

    def _unbound_conflicts(self, bindings: list[ClaimBinding], nodes: Nodes) -> Iterator[Conflict]:
        """Where a claim has no existing volume, its class must be able to provision one."""
        for claim, *_ in bindings:
            if claim.selected_node is not None:
                yield Conflict(BIND_CONFLICT, ~nodes.named([claim.selected_node]), claim)
        for claim, _, choice, _ in bindings:
            unmatched, storage_class = choice == PROVISION, self.class_of(claim)
            if not storage_class.provisions:
                yield Conflict(BIND_CONFLICT, unmatched, claim)
                continue
            outside = ~nodes.matches(class_topology(storage_class))
            yield Conflict(BIND_CONFLICT, unmatched & outside, claim)
            if (largest := self.largest_volume(claim, nodes)) is not None:
                yield Conflict(NOT_ENOUGH_SPACE, unmatched & (largest < claim.size), claim)

    def _match(self, claims: Sequence[Claim], nodes: Nodes) -> list[ClaimBinding]:
        """Claims that are already being provisioned come first, and get no existing volume. The
        others follow by size. A volume whose claimRef names a claim is that claim's only choice."""
        claims = sorted(claims, key=lambda each: each.size if each.selected_node is None else -1)
        bindings = [ClaimBinding(claim, (), np.full(len(nodes), PROVISION)) for claim in claims]
        by_class: dict[str, list[int]] = {}
        used: set[str] = set()
        for at, claim in enumerate(claims):
            if claim.selected_node is not None:
                continue
            if prebound := [v for v in self.storage.prebound(claim) if v.metadata.name not in used]:
                used.add((volume := prebound[0]).metadata.name)
                choice = np.where(nodes.matches(k8s.volume_node_affinity(volume)), 0, PROVISION)
                bindings[at] = ClaimBinding(claim, [volume], choice, np.array([volume.size]))
            else:
                by_class.setdefault(claim.class_name, []).append(at)
        for class_name, positions in by_class.items():
            if available := self.storage.available.get(class_name):
                choices = available.smallest([claims[at] for at in positions], nodes)
                for at, slots in zip(positions, choices, strict=True):
                    bindings[at] = ClaimBinding(claims[at], available.slots, slots, available.sizes)
        return bindings


def _first_on_each_node(conflicts: Iterable[Conflict]) -> list[Conflict]:
    kept, failed = [], None
    for reason, where, claim in conflicts:
        if (first := where if failed is None else where & ~failed).any():
            kept.append(Conflict(reason, first, claim))
            failed = where if failed is None else failed | where
    return kept

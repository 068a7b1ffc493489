"""Some disks cannot be mounted twice on a node, and a ReadWriteOncePod claim not twice at all."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

import bayplan as bp
from bayplan.objects import VOLUME_CLAIM, named_claims

from .volume_helpers import claim_not_found, mounts

DISK_CONFLICT = "node(s) had no available disk"
READ_WRITE_ONCE_POD_CONFLICT = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)
_OLDER_WORDING = (
    "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
)


class _DiskUse(NamedTuple):
    disk: str
    writes: bool
    """A pod that writes is indexed under both values, so False matches every user of the disk."""


class _State(NamedTuple):
    disks: frozenset[_DiskUse]
    """The uses that would conflict with the pod's."""
    claims: frozenset[str]
    """The pod's ReadWriteOncePod claims."""


class VolumeRestrictions(bp.Plugin):
    wakes_on = {
        bp.POD: bp.Change.DELETED,
        bp.NODE: bp.Change.ADDED,
        VOLUME_CLAIM: bp.Change.ADDED | bp.Change.UPDATED,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._claims = self.handle.watch(VOLUME_CLAIM)
        is_newer = self.handle.release.has("ReadWriteOncePodMessage")
        self._claim_conflict = READ_WRITE_ONCE_POD_CONFLICT if is_newer else _OLDER_WORDING

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        if event.kind is VOLUME_CLAIM:
            return mounts(pod, event.object)
        if event.kind is bp.POD:
            wanted = {*_conflicting_uses(pod), *_claim_keys(pod)}
            return not wanted.isdisjoint([*_disk_uses(event.object), *_claim_keys(event.object)])
        return True

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return *_conflicting_uses(pod), *_claim_keys(pod)

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | bp.Skip | None:
        pod = cycle.pod
        for volume in pod.spec.volumes:
            if (
                volume.persistent_volume_claim
                or volume.aws_elastic_block_store
                or volume.gce_persistent_disk
                or volume.iscsi
                or volume.rbd
            ):
                break
        else:
            return bp.SKIP
        exclusive = set()
        for name in named_claims(pod):
            if (claim := self._claims.get(name, pod.namespace)) is None:
                reason = claim_not_found(name)
                return bp.Reject(reason, resolvable=False, code="VolumeClaimUnusable")
            if "ReadWriteOncePod" in claim.spec.access_modes:
                exclusive.add(f"{pod.namespace}/{name}")
        state = cycle.save(_State(frozenset(_conflicting_uses(pod)), frozenset(exclusive)))
        in_use = any(nodes.count_by(_claim_keys, key).any() for key in exclusive)
        return None if state.disks or in_use else bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        state = cycle.load(_State)
        disk_taken, claim_taken = np.zeros((2, len(nodes)), np.bool_)
        for use in state.disks:
            disk_taken |= nodes.count_by(_disk_uses, use) > 0
        for key in state.claims:
            claim_taken |= nodes.count_by(_claim_keys, key, per=bp.CLUSTER) > 0
        claim_taken &= ~disk_taken
        return [
            bp.Reject(DISK_CONFLICT, where=disk_taken, code="DiskInUse"),
            bp.Reject(self._claim_conflict, where=claim_taken, code="VolumeClaimInUse"),
        ]

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        if reason == DISK_CONFLICT:
            for other in node.pods:
                for use in sorted(cycle.load(_State).disks.intersection(_disk_uses(other))):
                    return f"{use.disk} is mounted by {other.key}"
        elif reason == self._claim_conflict:
            nodes = self.handle.nodes
            for key in sorted(cycle.load(_State).claims):
                for holder in nodes.take(nodes.count_by(_claim_keys, key) > 0):
                    user = next(other for other in holder.pods if key in _claim_keys(other))
                    return f"claim {key} is mounted by {user.key} on {holder.name}"
        return None


def _claim_keys(pod: bp.Pod) -> list[str]:
    return [f"{pod.namespace}/{name}" for name in named_claims(pod)]


def _disks(pod: bp.Pod) -> Iterator[tuple[str, bool]]:
    """Each disk written into the pod's spec, and whether the pod needs it to itself."""
    for volume in pod.spec.volumes:
        if ebs := volume.aws_elastic_block_store:
            yield f"EBS volume {ebs.volume_id}", True
        elif gce := volume.gce_persistent_disk:
            yield f"GCE disk {gce.pd_name}", not gce.read_only
        elif iscsi := volume.iscsi:
            yield f"iSCSI target {iscsi.iqn}", not iscsi.read_only
        elif rbd := volume.rbd:
            image = f"RBD image {rbd.image!r} in pool {rbd.pool!r}"
            yield from ((f"{image} at {monitor}", not rbd.read_only) for monitor in rbd.monitors)


def _disk_uses(pod: bp.Pod) -> Iterator[_DiskUse]:
    for disk, writes in _disks(pod):
        yield _DiskUse(disk, False)
        if writes:
            yield _DiskUse(disk, True)


def _conflicting_uses(pod: bp.Pod) -> Iterator[_DiskUse]:
    """A writer clashes with any use, and a reader with writers."""
    return (_DiskUse(disk, not writes) for disk, writes in _disks(pod))

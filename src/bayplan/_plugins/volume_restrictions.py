"""Some disks cannot be mounted twice on a node, and a ReadWriteOncePod claim not twice at all."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayplan._cluster import Node, Nodes
from bayplan._framework import SKIP, Change, Cycle, Event, Plugin, Reject, Skip
from bayplan._objects import NODE, POD, VOLUME_CLAIM, Pod

from .helpers.volume_claims import mounts, named_claims, no_such_claim

DISK_TAKEN = "node(s) had no available disk"
CLAIM_TAKEN = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


class _Use(NamedTuple):
    disk: str
    writes: bool
    """False stands for any use at all."""


class _Contested(NamedTuple):
    disks: frozenset[_Use]
    claims: frozenset[str]


class VolumeRestrictions(Plugin):
    wakes_on = {
        POD: Change.DELETED,
        NODE: Change.ADDED,
        VOLUME_CLAIM: Change.ADDED | Change.UPDATED,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._claims = self.handle.watch(VOLUME_CLAIM)

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind is VOLUME_CLAIM:
            return mounts(pod, event.object)
        if event.kind is POD:
            wanted = {*_clashes(pod), *_claim_keys(pod)}
            return not wanted.isdisjoint([*_uses(event.object), *_claim_keys(event.object)])
        return True

    def wake_key(self, pod: Pod) -> Hashable:
        return *_clashes(pod), *_claim_keys(pod)

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Skip | None:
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
            return SKIP
        exclusive = set()
        for name in named_claims(pod):
            if (claim := self._claims.get(name, pod.namespace)) is None:
                return Reject(no_such_claim(name), resolvable=False)
            if "ReadWriteOncePod" in claim.spec.access_modes:
                exclusive.add(f"{pod.namespace}/{name}")
        contested = cycle.save(_Contested(frozenset(_clashes(pod)), frozenset(exclusive)))
        in_use = any(key in nodes.held(_claim_keys) for key in exclusive)
        return None if contested.disks or in_use else SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        contested = cycle.load(_Contested)
        disk_taken, claim_taken = np.zeros((2, len(nodes)), np.bool_)
        for use in contested.disks:
            disk_taken |= nodes.holding(_uses, use) > 0
        for key in contested.claims:
            elsewhere = nodes.all.holding(_claim_keys, key).sum() - nodes.actual.holding(
                _claim_keys, key
            )
            claim_taken |= elsewhere + nodes.holding(_claim_keys, key) > 0
        return [Reject(DISK_TAKEN, disk_taken), Reject(CLAIM_TAKEN, claim_taken & ~disk_taken)]

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        if reason == DISK_TAKEN:
            for other in node.pods:
                for use in sorted(cycle.load(_Contested).disks.intersection(_uses(other))):
                    return f"{use.disk} is mounted by {other.key}"
        elif reason == CLAIM_TAKEN:
            nodes = self.handle.nodes
            for key in sorted(cycle.load(_Contested).claims):
                for holder in nodes.take(nodes.holding(_claim_keys, key) > 0):
                    user = next(other for other in holder.pods if key in _claim_keys(other))
                    return f"claim {key} is mounted by {user.key} on {holder.name}"
        return None


def _claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{name}" for name in named_claims(pod)]


def _disks(pod: Pod) -> Iterator[tuple[str, bool]]:
    """Each disk written into the pod's spec, and whether the pod needs it to itself."""
    for volume in pod.spec.volumes:
        if ebs := volume.aws_elastic_block_store:
            yield f"EBS volume {ebs.volume_id}", True
        elif gce := volume.gce_persistent_disk:
            yield f"GCE disk {gce.pd_name}", not gce.read_only
        elif iscsi := volume.iscsi:
            yield f"iSCSI target {iscsi.iqn}", not iscsi.read_only
        elif rbd := volume.rbd:
            for monitor in rbd.monitors:
                yield (
                    f"RBD image {rbd.image!r} in pool {rbd.pool!r} at {monitor}",
                    not rbd.read_only,
                )


def _uses(pod: Pod) -> Iterator[_Use]:
    for disk, writes in _disks(pod):
        yield _Use(disk, False)
        if writes:
            yield _Use(disk, True)


def _clashes(pod: Pod) -> Iterator[_Use]:
    """A writer clashes with any use, and a reader with writers."""
    return (_Use(disk, not writes) for disk, writes in _disks(pod))

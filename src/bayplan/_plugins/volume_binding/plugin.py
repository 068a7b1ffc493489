"""VolumeBinding at each extension point."""

from collections.abc import Hashable
from typing import Any

import msgspec

from bayplan._cluster import Mask, Node, Nodes
from bayplan._framework import SKIP, Change, Cycle, Event, Plugin, Reject, SchedulingError, Skip
from bayplan._objects import (
    CSI_DRIVER,
    CSI_NODE,
    NODE,
    POD,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Pod,
    all_claims,
    has_claims,
)
from bayplan._objects.pod_claims import claim_name
from bayplan._objects.podspec import Volume
from bayplan._objects.storage import PersistentVolume, PersistentVolumeClaim, StorageCapacity

from ..helpers.volume_claims import claim_not_found, mounts, ownership_fault
from .describe import describe_conflict, describe_unbound_immediate
from .pod_volumes import CODES, PodVolumes, VolumeFinder
from .reservation import Reservation

UNBOUND_IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"

_WRITTEN = Change.ADDED | Change.UPDATED


class VolumeBindingArgs(msgspec.Struct, frozen=True, rename="camel"):
    bind_timeout_seconds: int = 600
    shape: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        if self.bind_timeout_seconds < 0:
            raise ValueError("bindTimeoutSeconds: must not be negative")
        if self.shape is not None:
            raise ValueError("shape: needs StorageCapacityScoring, an alpha feature that is off")


class _Reservations(list[Reservation]):
    """The cycle's state from Reserve on: one for each unbound claim."""


class VolumeBinding(Plugin):
    Args = VolumeBindingArgs
    wakes_on = {
        NODE: Change.ADDED | Change.LABELS,
        POD: Change.DELETED,
        VOLUME_CLAIM: _WRITTEN,
        VOLUME: Change.ANY,
        STORAGE_CLASS: _WRITTEN,
        STORAGE_CAPACITY: _WRITTEN,
        CSI_NODE: Change.ANY,
        CSI_DRIVER: Change.UPDATED | Change.DELETED,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._claims = self.handle.watch(VOLUME_CLAIM)
        self._finder = VolumeFinder(self.handle)

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        old: Any = event.old
        new: Any = event.new
        if event.kind is POD:  # It may have had a volume reserved.
            return any(not claim.bound for claim in self._claims_of(event.object))
        if event.kind is VOLUME_CLAIM:
            return mounts(pod, new)
        if event.kind is VOLUME:
            return any(_could_serve(event, claim) for claim in self._claims_of(pod))
        if event.kind is STORAGE_CLASS:
            return any(claim.class_name == new.metadata.name for claim in self._claims_of(pod))
        if event.kind is STORAGE_CAPACITY:
            return any(_capacity_grew(old, new, claim) for claim in self._claims_of(pod))
        if event.kind is CSI_NODE:
            return bool((old and old.migrated) != (new and new.migrated))
        if event.kind is CSI_DRIVER:
            return bool(old.spec.storage_capacity and not (new and new.spec.storage_capacity))
        return True

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.namespace, *all_claims(pod)

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Skip | None:
        pod = cycle.pod
        if not has_claims(pod):
            return SKIP
        for volume in pod.spec.volumes:
            if fault := self._fault(pod, volume):
                return Reject(fault, resolvable=False, code="VolumeClaimUnusable")
        claims = self._claims_of(pod)
        if any(self._awaits_controller(claim) for claim in claims):
            return Reject(UNBOUND_IMMEDIATE, resolvable=False, code="VolumeClaimUnbound")
        cycle.save(self._finder.find(claims, nodes.all))
        return None

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        blocked: dict[str, Mask] = {}
        for reason, where, _ in cycle.load(PodVolumes).conflicts:
            blocked[reason] = blocked[reason] | where if reason in blocked else where
        return [
            Reject(reason, where=nodes.pick(where), resolvable=False, code=CODES[reason])
            for reason, where in blocked.items()
        ]

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        if reason == UNBOUND_IMMEDIATE:
            stuck = filter(self._awaits_controller, self._claims_of(cycle.pod))
            return "; ".join(describe_unbound_immediate(self._finder, claim) for claim in stuck)
        index = self._index(node)
        for conflict in (cycle.find(PodVolumes) or PodVolumes()).conflicts:
            if conflict.reason == reason and conflict.where[index]:
                return describe_conflict(self._finder, conflict, self.handle.nodes, index)
        return None

    def reserve(self, cycle: Cycle, node: Node) -> Skip | None:
        if (pod_volumes := cycle.find(PodVolumes)) is None or not pod_volumes.bindings:
            return SKIP
        made, volumes = cycle.save(_Reservations()), self._finder.volumes
        for claim, volume in pod_volumes.at(self._index(node)):
            made.append(Reservation(claim, volume, node.name, self._claims, volumes))
        return None

    def unreserve(self, cycle: Cycle, node_name: str) -> None:
        for reservation in cycle.find(_Reservations) or ():
            reservation.revert()

    async def pre_bind(self, cycle: Cycle, node_name: str) -> None:
        reservations = cycle.find(_Reservations) or ()
        for reservation in reservations:
            await reservation.write(self.handle.api)

        def unbound() -> list[str]:
            if (node := self.handle.node(node_name)) is None:
                raise SchedulingError(f'node "{node_name}" was deleted')
            affinity = self._finder.affinity
            return [r.claim.metadata.name for r in reservations if not r.is_bound(node, affinity)]

        seconds = self.args.bind_timeout_seconds
        try:
            if not await self.handle.until(lambda: not unbound(), seconds) and (late := unbound()):
                raise SchedulingError(
                    f"context deadline exceeded: no volume for {', '.join(late)} after {seconds}s"
                )
        except SchedulingError as error:
            raise SchedulingError(f"binding volumes: {error}") from None

    def _claims_of(self, pod: Pod) -> list[PersistentVolumeClaim]:
        return [c for name in all_claims(pod) if (c := self._claims.get(name, pod.namespace))]

    def _fault(self, pod: Pod, volume: Volume) -> str:
        """Why no node could mount this volume."""
        if (name := claim_name(pod, volume)) is None:
            return ""
        claim, what = self._claims.get(name, pod.namespace), f'persistentvolumeclaim "{name}"'
        if claim is None:
            if volume.ephemeral is not None:
                return f"waiting for ephemeral volume controller to create the {what}"
            return claim_not_found(name)
        if claim.status.phase == "Lost":
            return f'{what} bound to non-existent persistentvolume "{claim.spec.volume_name}"'
        if claim.metadata.deletion_timestamp is not None:
            return f"{what} is being deleted"
        return "" if volume.ephemeral is None else ownership_fault(pod, claim)

    def _awaits_controller(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the claim is unbound, and binding it is not up to the scheduler."""
        if claim.spec.volume_name:
            return not claim.bound
        storage_class = self._finder.classes.get(claim.class_name)
        return storage_class is None or not storage_class.waits

    def _index(self, node: Node) -> int:
        """The node's entry in the columns of `PodVolumes`."""
        return int(self.handle.nodes.named([node.name]).argmax())


def _could_serve(event: Event[PersistentVolume], claim: PersistentVolumeClaim) -> bool:
    if claim.spec.volume_name:
        return claim.spec.volume_name == event.object.metadata.name
    if any(volume and volume.names(claim) for volume in (event.old, event.new)):
        return True
    new = event.new
    return new is not None and new.free and new.class_name == claim.class_name and new.suits(claim)


def _capacity_grew(
    old: StorageCapacity | None, new: StorageCapacity, claim: PersistentVolumeClaim
) -> bool:
    if claim.bound or new.storage_class_name != claim.class_name:
        return False
    return (-1 if old is None else old.largest_volume) < claim.size <= new.largest_volume

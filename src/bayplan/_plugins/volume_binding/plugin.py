"""A pod goes where its bound volumes are, and where its other claims can be given one."""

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
)
from bayplan._objects.podspec import Volume
from bayplan._objects.storage import PersistentVolume, PersistentVolumeClaim, StorageCapacity

from ..helpers.volume_claims import (
    all_claims,
    claim_name,
    has_claims,
    mounts,
    no_such_claim,
    not_made_for,
)
from .pod_volumes import Matcher, Plan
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
    pass


class VolumeBinding(Plugin):
    Args = VolumeBindingArgs
    args: VolumeBindingArgs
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
        self._matcher = Matcher(self.handle)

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
            return any(_makes_room(old, new, claim) for claim in self._claims_of(pod))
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
                return Reject(fault, resolvable=False)
        claims = self._claims_of(pod)
        if any(self._awaits_controller(claim) for claim in claims):
            return Reject(UNBOUND_IMMEDIATE, resolvable=False)
        cycle.save(self._matcher.plan(claims, nodes.all))
        return None

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        blocked: dict[str, Mask] = {}
        for reason, where, _ in cycle.load(Plan).obstacles:
            blocked[reason] = blocked[reason] | where if reason in blocked else where
        return [Reject(reason, nodes.pick(where), False) for reason, where in blocked.items()]

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        if reason == UNBOUND_IMMEDIATE:
            stuck = filter(self._awaits_controller, self._claims_of(cycle.pod))
            return "; ".join(map(self._why_unbound, stuck))
        index = self._index(node)
        for obstacle in (cycle.find(Plan) or Plan()).obstacles:
            if obstacle.reason == reason and obstacle.where[index]:
                return self._matcher.describe(obstacle, node, self.handle.nodes, index)
        return None

    def reserve(self, cycle: Cycle, node: Node) -> Skip | None:
        if (plan := cycle.find(Plan)) is None or not plan.matches:
            return SKIP
        made, volumes = cycle.save(_Reservations()), self._matcher.volumes
        for claim, volume in plan.at(self._index(node)):
            made.append(Reservation(claim, volume, node.name, self._claims, volumes))
        return None

    def unreserve(self, cycle: Cycle, node_name: str) -> None:
        for reservation in cycle.find(_Reservations) or ():
            reservation.withdraw()

    async def pre_bind(self, cycle: Cycle, node_name: str) -> None:
        reservations = cycle.find(_Reservations) or ()
        for reservation in reservations:
            await reservation.write(self.handle.api)

        def unbound() -> list[str]:
            if (node := self.handle.node(node_name)) is None:
                raise SchedulingError(f'node "{node_name}" was deleted')
            reach = self._matcher.reach
            return [r.claim.metadata.name for r in reservations if not r.fulfilled(node, reach)]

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
            return no_such_claim(name)
        if claim.status.phase == "Lost":
            return f'{what} bound to non-existent persistentvolume "{claim.spec.volume_name}"'
        if claim.metadata.deletion_timestamp is not None:
            return f"{what} is being deleted"
        return "" if volume.ephemeral is None else not_made_for(pod, claim)

    def _awaits_controller(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the claim is unbound, and binding it is not up to the scheduler."""
        if claim.spec.volume_name:
            return not claim.bound
        storage_class = self._matcher.classes.get(claim.class_name)
        return storage_class is None or not storage_class.waits

    def _why_unbound(self, claim: PersistentVolumeClaim) -> str:
        who = f"claim {claim.metadata.name}"
        if claim.spec.volume_name:
            return f"{who} asks for volume {claim.spec.volume_name}, but is not bound to it"
        if not claim.class_name:
            return f"{who} has no volume and no storage class"
        if self._matcher.classes.get(claim.class_name) is None:
            return f"{who} names class {claim.class_name}, which does not exist"
        return f"{who} has no volume yet, and class {claim.class_name} does not wait for a pod"

    def _index(self, node: Node) -> int:
        return int(self.handle.nodes.named([node.name]).argmax())


def _could_serve(event: Event[PersistentVolume], claim: PersistentVolumeClaim) -> bool:
    if claim.spec.volume_name:
        return claim.spec.volume_name == event.object.metadata.name
    if any(volume and volume.names(claim) for volume in (event.old, event.new)):
        return True
    new = event.new
    return new is not None and new.free and new.class_name == claim.class_name and new.suits(claim)


def _makes_room(
    old: StorageCapacity | None, new: StorageCapacity, claim: PersistentVolumeClaim
) -> bool:
    if claim.bound or new.storage_class_name != claim.class_name:
        return False
    return (-1 if old is None else old.largest_volume) < claim.size <= new.largest_volume

"""VolumeBinding at each extension point."""

import re
from collections.abc import Hashable
from typing import Any

import msgspec

import bayplan as bp
import bayplan.objects as k8s

from ..helpers import Mask
from ..node_resources.scoring import RequestedToCapacityRatio, UtilizationShapePoint
from ..volume_helpers import Claim, claim_not_found, mounts, ownership_fault
from .pod_volumes import CODES, NOT_ENOUGH_SPACE, Conflict, PodVolumes, VolumeFinder, class_topology
from .reservation import VolumeReservation
from .scoring import StorageScorer

UNBOUND_IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"

_WRITTEN = bp.Change.ADDED | bp.Change.UPDATED


class VolumeBindingArgs(msgspec.Struct, frozen=True, rename="camel"):
    bind_timeout_seconds: int = 600
    shape: tuple[UtilizationShapePoint, ...] | None = None

    def __post_init__(self) -> None:
        if self.bind_timeout_seconds < 0:
            raise ValueError("bindTimeoutSeconds: must not be negative")
        if self.shape:
            RequestedToCapacityRatio(self.shape)  # It checks the points.


class _Reservations(list[VolumeReservation]):
    """The cycle's state from Reserve on: one for each unbound claim."""


class VolumeBinding(bp.Plugin):
    Args = VolumeBindingArgs
    wakes_on = {
        bp.NODE: bp.Change.ADDED | bp.Change.LABELS,
        bp.POD: bp.Change.DELETED,
        k8s.VOLUME_CLAIM: _WRITTEN,
        k8s.VOLUME: bp.Change.ANY,
        k8s.STORAGE_CLASS: _WRITTEN,
        k8s.STORAGE_CAPACITY: _WRITTEN,
        k8s.CSI_NODE: bp.Change.ANY,
        k8s.CSI_DRIVER: bp.Change.UPDATED | bp.Change.DELETED,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._claims = self.handle.watch(k8s.VOLUME_CLAIM)
        self._finder = VolumeFinder(self.handle)
        self._scores = self.handle.release.has("StorageCapacityScoring")
        self._scorer = StorageScorer(self._finder, self.args.shape or ())

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        old: Any = event.old
        new: Any = event.new
        if event.kind is bp.POD:  # It may have had a volume reserved.
            return any(not claim.bound for claim in self._claims_of(event.object))
        if event.kind is k8s.VOLUME_CLAIM:
            return mounts(pod, new)
        if event.kind is k8s.VOLUME:
            return any(_could_serve(event, claim) for claim in self._claims_of(pod))
        if event.kind is k8s.STORAGE_CLASS:
            return any(claim.class_name == new.metadata.name for claim in self._claims_of(pod))
        if event.kind is k8s.STORAGE_CAPACITY:
            return any(_capacity_grew(old, new, claim) for claim in self._claims_of(pod))
        if event.kind is k8s.CSI_NODE:
            return bool((old and old.migrated) != (new and new.migrated))
        if event.kind is k8s.CSI_DRIVER:
            return bool(old.spec.storage_capacity and not (new and new.spec.storage_capacity))
        return True

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return pod.namespace, *k8s.all_claims(pod)

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | bp.Skip | None:
        pod = cycle.pod
        if not k8s.has_claims(pod):
            return bp.SKIP
        for volume in pod.spec.volumes:
            if fault := self._fault(pod, volume):
                return bp.Reject(fault, resolvable=False, code="VolumeClaimUnusable")
        claims = self._claims_of(pod)
        if any(self._awaits_controller(claim) for claim in claims):
            return bp.Reject(UNBOUND_IMMEDIATE, resolvable=False, code="VolumeClaimUnbound")
        cycle.save(self._finder.find(claims, nodes.all))
        return None

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        blocked: dict[str, Mask] = {}
        for reason, where, _ in cycle.load(PodVolumes).conflicts:
            blocked[reason] = blocked[reason] | where if reason in blocked else where
        return [
            bp.Reject(reason, where=nodes.pick(where), resolvable=False, code=CODES[reason])
            for reason, where in blocked.items()
        ]

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        if reason == UNBOUND_IMMEDIATE:
            stuck = filter(self._awaits_controller, self._claims_of(cycle.pod))
            return "; ".join(_describe_unbound_immediate(self._finder, claim) for claim in stuck)
        index = self._index(node)
        for conflict in (cycle.find(PodVolumes) or PodVolumes([], [])).conflicts:
            if conflict.reason == reason and conflict.where[index]:
                return _describe_conflict(self._finder, conflict, self.handle.nodes, index)
        return None

    def pre_score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Skip | None:
        return None if self._scores and cycle.find(PodVolumes) is not None else bp.SKIP

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        if not (self._scores and (found := cycle.find(PodVolumes)) and found.bindings):
            return 0
        return nodes.pick(self._scorer.score(found.bindings, nodes.all))

    def describe_score(self, cycle: bp.Cycle, node: bp.Node) -> str:
        return "goes by how full the pod's claims would leave the node's storage"

    def reserve(self, cycle: bp.Cycle, node: bp.Node) -> bp.Skip | None:
        if (pod_volumes := cycle.find(PodVolumes)) is None or not pod_volumes.bindings:
            return bp.SKIP
        made, volumes = cycle.save(_Reservations()), self._finder.volumes
        for claim, volume in pod_volumes.at(self._index(node)):
            made.append(VolumeReservation(claim, volume, node.name, self._claims, volumes))
        return None

    def unreserve(self, cycle: bp.Cycle, node_name: str) -> None:
        for reservation in cycle.find(_Reservations) or ():
            reservation.revert()

    async def pre_bind(self, cycle: bp.Cycle, node_name: str) -> None:
        reservations = cycle.find(_Reservations) or ()
        for reservation in reservations:
            await reservation.write(self.handle.api)

        def unbound() -> list[str]:
            if (node := self.handle.node(node_name)) is None:
                raise bp.SchedulingError(f'node "{node_name}" was deleted')
            affinity = self._finder.affinity
            return [r.claim.metadata.name for r in reservations if not r.is_bound(node, affinity)]

        seconds = self.args.bind_timeout_seconds
        try:
            if not await self.handle.until(lambda: not unbound(), seconds) and (late := unbound()):
                raise bp.SchedulingError(
                    f"context deadline exceeded: no volume for {', '.join(late)} after {seconds}s"
                )
        except bp.SchedulingError as error:
            raise bp.SchedulingError(f"binding volumes: {error}") from None

    def _claims_of(self, pod: bp.Pod) -> list[Claim]:
        return [c for name in k8s.all_claims(pod) if (c := self._claims.get(name, pod.namespace))]

    def _fault(self, pod: bp.Pod, volume: k8s.Volume) -> str:
        """Why no node could mount this volume."""
        if (name := k8s.claim_name(pod, volume)) is None:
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

    def _awaits_controller(self, claim: Claim) -> bool:
        """Whether the claim is unbound, and binding it is not up to the scheduler."""
        if claim.spec.volume_name:
            return not claim.bound
        storage_class = self._finder.classes.get(claim.class_name)
        return storage_class is None or not storage_class.waits

    def _index(self, node: bp.Node) -> int:
        """The node's entry in the columns of `PodVolumes`."""
        return int(self.handle.nodes.named([node.name]).argmax())


def _could_serve(event: bp.Event[k8s.PersistentVolume], claim: Claim) -> bool:
    if claim.spec.volume_name:
        return claim.spec.volume_name == event.object.metadata.name
    if any(volume and volume.names(claim) for volume in (event.old, event.new)):
        return True
    new = event.new
    return new is not None and new.free and new.class_name == claim.class_name and new.suits(claim)


def _capacity_grew(old: k8s.StorageCapacity | None, new: k8s.StorageCapacity, claim: Claim) -> bool:
    if claim.bound or new.storage_class_name != claim.class_name:
        return False
    return (-1 if old is None else old.largest_volume) < claim.size <= new.largest_volume


def _describe_unbound_immediate(finder: VolumeFinder, claim: Claim) -> str:
    who = f"claim {claim.metadata.name}"
    if claim.spec.volume_name:
        return f"{who} asks for volume {claim.spec.volume_name}, but is not bound to it"
    if not claim.class_name:
        return f"{who} has no volume and no storage class"
    if finder.classes.get(claim.class_name) is None:
        return f"{who} names class {claim.class_name}, which does not exist"
    return f"{who} has no volume yet, and class {claim.class_name} does not wait for a pod"


def _describe_conflict(
    finder: VolumeFinder, conflict: Conflict, nodes: bp.Nodes, index: int
) -> str:
    """On the node `nodes[index]`."""
    claim, node = conflict.claim, nodes[index]
    if claim.bound:
        return _describe_bound(finder, claim, node)
    who, size = f"claim {claim.metadata.name}", k8s.spelt("storage", claim.size)
    storage_class, of_class = finder.class_of(claim), f"class {claim.class_name}"
    if conflict.reason == NOT_ENOUGH_SPACE:
        largest = finder.largest_volume(claim, nodes)
        assert largest is not None
        room = "none" if largest[index] < 0 else k8s.spelt("storage", int(largest[index]))
        return f"{who} needs {size}, and {of_class} has room for {room} here"
    if claim.selected_node not in (None, node.name):
        return f"{who} is already being provisioned for node {claim.selected_node}"
    for volume in finder.storage.prebound(claim):
        if not (affinity := k8s.volume_node_affinity(volume)).matches(node.name, node.labels):
            return f"volume {volume.metadata.name} is set aside for {who}, and needs {affinity}"
    no_match = f"no free volume of {of_class} here suits {who} ({size})"
    if storage_class.provisions:
        return f"{no_match}, and the class provisions only where {class_topology(storage_class)}"
    return f"{no_match}, and the class provisions none"


def _describe_bound(finder: VolumeFinder, claim: Claim, node: bp.Node) -> str:
    bound = f"claim {claim.metadata.name} is bound to volume {claim.spec.volume_name}"
    if (volume := finder.volumes.get(claim.spec.volume_name)) is None:
        return f"{bound}, which does not exist"
    needs = str(finder.affinity.selector(volume, node))
    if place := re.fullmatch(r"[\w.-]+/(zone|hostname)=([\w.-]+)", needs):
        where = "in zone" if place[1] == "zone" else "on node"
        return f"claim {claim.metadata.name} is {where} {place[2]}"
    return f"{bound}, which needs {needs}"

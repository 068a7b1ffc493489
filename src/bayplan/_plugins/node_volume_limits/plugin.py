"""NodeVolumeLimits at each extension point."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

import bayplan as bp
import bayplan.objects as k8s

from ..helpers import Mask
from ..volume_helpers import Untranslatable, claim_not_found, csi_handle, mounts, ownership_fault
from .attach_counts import (
    AttachableVolume,
    AttachCounts,
    VolumeLookup,
    installed_drivers,
    may_attach,
)

MAX_VOLUME_COUNT_EXCEEDED = "node(s) exceed max volume count"


class NodeVolumeLimits(bp.Plugin):
    wakes_on = {
        bp.POD: bp.Change.DELETED,
        k8s.CSI_NODE: bp.Change.ANY,
        k8s.VOLUME_CLAIM: bp.Change.ADDED | bp.Change.UPDATED,
    }

    def __init__(self) -> None:
        self._lookup = VolumeLookup(self.handle)
        self._counts = AttachCounts(self.handle, self._lookup)
        release, more = self.handle.release, dict[bp.Kind[Any], bp.Change]()
        if release.has("AttachmentsCountToLimits"):
            more[k8s.VOLUME_ATTACHMENT] = bp.Change.DELETED
        if release.has("AttachLimitsInAllocatable"):
            more[bp.NODE] = bp.Change.ADDED | bp.Change.RESOURCES
        self._drivers = None
        if release.has("VolumeLimitScaling"):
            self._drivers = self.handle.watch(k8s.CSI_DRIVER)
            more[k8s.CSI_DRIVER] = bp.Change.UPDATED | bp.Change.DELETED
        self.wakes_on = {**self.wakes_on, **more}

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        if event.kind is k8s.VOLUME_CLAIM:
            return mounts(pod, event.object)
        if event.kind is bp.POD:
            return any(map(may_attach, event.object.spec.volumes))
        if event.kind is bp.NODE or event.kind is k8s.CSI_DRIVER:
            return True
        drivers = {attachable.id.driver for attachable in self._lookup.of_pod(pod)}
        if event.kind is k8s.VOLUME_ATTACHMENT:
            return event.object.spec.attacher in drivers
        if event.old is None or event.new is None or event.old.migrated != event.new.migrated:
            return True
        old, new = event.old.limits, event.new.limits
        installed = installed_drivers(event.new) - installed_drivers(event.old)
        return any(old.get(name) != new.get(name) or name in installed for name in drivers)

    def wake_key(self, pod: bp.Pod) -> Hashable:
        names = (k8s.claim_name(pod, each) or k8s.migration_of(each) for each in pod.spec.volumes)
        return pod.namespace, *names

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Skip | None:
        for volume in cycle.pod.spec.volumes:
            if may_attach(volume):
                return None
        return bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        if missing := self._check_own_volumes(cycle.pod, nodes):
            return [missing]
        rejects, rejected = [], np.zeros(len(nodes), np.bool_)
        for driver in self._required_drivers(cycle.pod):
            where = ~(self._counts.has_driver(nodes, driver) | rejected)
            reason = f"{driver} CSI driver is not installed on the node"
            rejects.append(bp.Reject(reason, where=where, code="VolumeDriverMissing"))
            rejected |= where
        own = self._lookup.of_pod(cycle.pod)
        attachables = {each for each in own if self._counts.is_limited(each.id.driver)}
        if not attachables:
            return rejects
        exceeded = self._exceeded_hypothetically if nodes.hypothetical else self._exceeded
        where = exceeded(attachables, nodes) & ~rejected
        return [*rejects, bp.Reject(MAX_VOLUME_COUNT_EXCEEDED, where=where, code="TooManyVolumes")]

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        usage = self._counts.usage(node)
        if reason != MAX_VOLUME_COUNT_EXCEEDED or usage is None:
            return None
        sentences = [
            f"{driver} has {usage.counts[driver]} of {usage.limits[driver]} volumes attached, "
            f"and the pod needs {more} more"
            for driver, more in sorted(usage.exceeded(self._lookup.of_pod(cycle.pod)).items())
        ]
        return "; ".join(sentences) or None

    def _required_drivers(self, pod: bp.Pod) -> list[str]:
        """The pod's drivers that keep pods off the nodes where they are not installed."""
        if self._drivers is None:
            return []
        names = sorted({each.id.driver for each in self._lookup.of_pod(pod)})
        drivers = filter(None, map(self._drivers.get, names))
        return [d.metadata.name for d in drivers if d.spec.prevent_pod_scheduling_if_missing]

    def _exceeded(self, attachables: set[AttachableVolume], nodes: bp.Nodes) -> Mask:
        exceeded = np.zeros(len(nodes), np.bool_)
        for driver in {each.id.driver for each in attachables}:
            volumes = {each.id for each in attachables if each.id.driver == driver}
            remaining = self._counts.remaining(nodes, driver)
            if (remaining < len(volumes)).any():
                more = sum(
                    self._counts.not_mounted(nodes, each, AttachableVolume(each) not in attachables)
                    for each in volumes
                )
                exceeded |= (more > 0) & (more > remaining)
        return exceeded

    def _exceeded_hypothetically(self, attachables: set[AttachableVolume], nodes: bp.Nodes) -> Mask:
        """Pods may share a volume, so a pod's volumes cannot simply be added to a count or taken
        off it. The nodes that may be near a limit are counted afresh."""
        drivers = {each.id.driver for each in attachables}
        remaining = np.min([self._counts.remaining(nodes, each) for each in drivers], 0)
        # A hypothesis attaches at most what is attached now, and all that its pods mount.
        unsure = nodes.count_by(_attachable_mounts, ()) + len(attachables) > remaining
        usages = map(self._counts.usage, nodes.take(unsure))
        exceeded = np.zeros(len(nodes), np.bool_)
        exceeded[unsure] = [bool(usage and usage.exceeded(attachables)) for usage in usages]
        return exceeded

    def _check_own_volumes(self, pod: bp.Pod, nodes: bp.Nodes) -> bp.Reject | None:
        """A volume that cannot be looked up fails its own pod. For placed pods it is left out."""
        for volume in pod.spec.volumes:
            if (name := k8s.claim_name(pod, volume)) is not None:
                if (claim := self._lookup.claims.get(name, pod.namespace)) is None:
                    reason = f"looking up PVC {pod.namespace}/{name}: {claim_not_found(name)}"
                    return bp.Reject(reason, resolvable=False, code="VolumeLookupFailed")
                if volume.ephemeral is not None and (fault := ownership_fault(pod, claim)):
                    raise bp.SchedulingError(fault)
            elif k8s.migration_of(volume) is not None:
                try:
                    csi_handle(volume, {})
                except Untranslatable as error:
                    if any(self._counts.csi_nodes.get(node.name) for node in nodes):
                        fault = f"converting volume({volume.name}) from inline to csi: {error}"
                        raise bp.SchedulingError(fault) from None
        return None


def _attachable_mounts(pod: bp.Pod) -> Iterator[tuple[()]]:
    """The same key for each volume, so that `count_by` counts them."""
    return (() for volume in pod.spec.volumes if may_attach(volume))

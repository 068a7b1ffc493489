"""A node attaches no more volumes of a CSI driver than its CSINode allows."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from bayplan._cluster import Mask, Node, Nodes
from bayplan._framework import SKIP, Change, Cycle, Event, Plugin, Reject, SchedulingError, Skip
from bayplan._objects import CSI_NODE, POD, VOLUME_ATTACHMENT, VOLUME_CLAIM, Pod

from ..helpers.csi_translation import Untranslatable, csi_handle, migration_of
from ..helpers.volume_claims import claim_name, mounts, no_such_claim, not_made_for
from .attach_counts import Attached
from .attachable_volumes import Attachable, Attachables, Need, may_attach

TOO_MANY = "node(s) exceed max volume count"


class NodeVolumeLimits(Plugin):
    wakes_on = {
        POD: Change.DELETED,
        CSI_NODE: Change.ANY,
        VOLUME_ATTACHMENT: Change.DELETED,
        VOLUME_CLAIM: Change.ADDED | Change.UPDATED,
    }

    def __init__(self) -> None:
        self._attachables = Attachables(self.handle)
        self._attached = Attached(self.handle, self._attachables)

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind is VOLUME_CLAIM:
            return mounts(pod, event.object)
        if event.kind is POD:
            return any(map(may_attach, event.object.spec.volumes))
        drivers = {need.volume.driver for need in self._attachables.of_pod(pod)}
        if event.kind is VOLUME_ATTACHMENT:
            return event.object.spec.attacher in drivers
        if event.old is None or event.new is None or event.old.migrated != event.new.migrated:
            return True
        old, new = event.old.limits, event.new.limits
        return any(old.get(driver) != new.get(driver) for driver in drivers)

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.namespace, *(claim_name(pod, v) or migration_of(v) for v in pod.spec.volumes)

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Skip | None:
        for volume in cycle.pod.spec.volumes:
            if may_attach(volume):
                return None
        return SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject | None:
        if missing := self._check(cycle.pod, nodes):
            return missing
        self._attached.recount()
        every = self._attachables.of_pod(cycle.pod)
        if not (needs := {need for need in every if self._attached.limited(need.volume.driver)}):
            return None
        full = self._would_be_full(needs, nodes) if nodes.hypothetical else self._full(needs, nodes)
        return Reject(TOO_MANY, full)

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        if reason != TOO_MANY or (usage := self._attached.usage(node.name, node.pods)) is None:
            return None
        return (
            "; ".join(
                f"{driver} has {usage.counts[driver]} of {usage.limits[driver]} volumes attached, "
                f"and the pod needs {more} more"
                for driver, more in sorted(
                    usage.exceeded(self._attachables.of_pod(cycle.pod)).items()
                )
            )
            or None
        )

    def _full(self, needs: set[Need], nodes: Nodes) -> Mask:
        lacks: dict[Attachable, Mask] = {}
        for need in needs:
            lacks[need.volume] = self._attached.lacks(nodes, need) | lacks.get(need.volume, False)
        full = np.zeros(len(nodes), np.bool_)
        for driver in {volume.driver for volume in lacks}:
            more = np.sum([mask for volume, mask in lacks.items() if volume.driver == driver], 0)
            full |= (more > 0) & (more > self._attached.room(nodes, driver))
        return full

    def _would_be_full(self, needs: set[Need], nodes: Nodes) -> Mask:
        """Distinct volumes do not add up, so nodes that may be near a limit are counted afresh."""
        room = np.min([self._attached.room(nodes, need.volume.driver) for need in needs], 0)
        # A hypothesis attaches at most what is attached now, and all that its pods mount.
        unsure = (nodes.holding(_attachable_mounts, ()) + len(needs) > room).nonzero()[0]
        usages = (self._attached.usage(node.name, node.pods) for node in nodes.take(unsure))
        full = np.zeros(len(nodes), np.bool_)
        full[unsure] = [usage is not None and bool(usage.exceeded(needs)) for usage in usages]
        return full

    def _check(self, pod: Pod, nodes: Nodes) -> Reject | None:
        """Whether the pod's own volumes can all be told. Placed pods' are counted as they can."""
        for volume in pod.spec.volumes:
            if (name := claim_name(pod, volume)) is not None:
                if (claim := self._attachables.claims.get(name, pod.namespace)) is None:
                    reason = f"looking up PVC {pod.namespace}/{name}: {no_such_claim(name)}"
                    return Reject(reason, resolvable=False)
                if volume.ephemeral is not None and (fault := not_made_for(pod, claim)):
                    raise SchedulingError(fault)
            elif migration_of(volume) is not None:
                try:
                    csi_handle(volume, {})
                except Untranslatable as error:
                    if any(self._attached.csi_nodes.get(node.name) for node in nodes):
                        fault = f"converting volume({volume.name}) from inline to csi: {error}"
                        raise SchedulingError(fault) from None
        return None


def _attachable_mounts(pod: Pod) -> Iterator[tuple[()]]:
    return (() for volume in pod.spec.volumes if may_attach(volume))

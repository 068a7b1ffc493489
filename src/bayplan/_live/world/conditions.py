"""A pod's conditions, as patches to its status."""

import time
from typing import Any, NamedTuple

from bayplan._live.client.listing import path_of
from bayplan._live.client.rest import STRATEGIC_PATCH, Client
from bayplan._live.client.timestamps import second_time
from bayplan._objects import POD, Pod


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str

    def holds_for(self, pod: Pod) -> bool:
        old = pod.status.condition(self.type)
        return (
            old is not None
            and (old.status, old.reason, old.message) == (self.status, self.reason, self.message)
            and old.observed_generation in (0, pod.metadata.generation)  # older servers drop it
        )

    def document(self, pod: Pod) -> dict[str, Any]:
        document = self._asdict() | {"observedGeneration": pod.metadata.generation}
        old = pod.status.condition(self.type)
        if old is None or old.status != self.status:
            document["lastTransitionTime"] = second_time(time.time())
        return document


def not_scheduled(message: str, fault: bool) -> Condition:
    """Autoscalers add nodes for Unschedulable, so a fault must never be called that."""
    reason = "SchedulerError" if fault else "Unschedulable"
    return Condition("PodScheduled", "False", reason, message)


def disruption_target(profile: str) -> Condition:
    message = f"{profile}: preempting to accommodate a higher priority pod"
    return Condition("DisruptionTarget", "True", "PreemptionByScheduler", message)


async def patch_status(
    client: Client, pod: Pod, status: dict[str, Any], *, if_unchanged: bool
) -> bytes:
    """A namesake is refused with 422 or 409. With `if_unchanged`, so is a newer version."""
    metadata = {"uid": pod.uid}
    if if_unchanged:
        metadata["resourceVersion"] = pod.metadata.resource_version
    path = path_of(POD, pod.namespace, pod.name, "status")
    patch = {"metadata": metadata, "status": status}
    return await client.request("PATCH", path, patch, content_type=STRATEGIC_PATCH)

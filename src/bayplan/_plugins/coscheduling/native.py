"""Kubernetes' own PodGroup, which pods join by `spec.schedulingGroup`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import bayplan as bp
from bayplan.objects import Fields, FinishedPod

from .roster import PodGroupPlugin, Roster
from .topology import topology_of

SCHEDULED = "PodGroupInitiallyScheduled"
_PERMIT_SECONDS = 300


class GangPolicy(Fields, frozen=True):
    min_count: int


class SchedulingPolicy(Fields, frozen=True):
    gang: GangPolicy | None = None


class TopologyConstraint(Fields, frozen=True):
    key: str


class SchedulingConstraints(Fields, frozen=True):
    topology: tuple[TopologyConstraint, ...] = ()


class NativePodGroupSpec(Fields, frozen=True):
    scheduling_policy: SchedulingPolicy
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    disruption_mode: Mapping[str, Any] = {}
    priority: int | None = None
    parent_composite_pod_group_name: str = ""
    resource_claims: tuple[Any, ...] = ()


class NativePodGroupStatus(Fields, frozen=True):
    conditions: tuple[dict[str, Any], ...] = ()


class NativePodGroup(Fields, frozen=True):
    metadata: bp.ObjectMeta
    spec: NativePodGroupSpec
    status: NativePodGroupStatus = NativePodGroupStatus()


class GangScheduling(PodGroupPlugin):
    _kind = bp.Kind("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups", NativePodGroup)

    def __init__(self) -> None:
        super().__init__()
        self._reads_topology = self.handle.release.has("TopologyAwareWorkloadScheduling")

    def declare_gang(self, pod: bp.Pod) -> bp.Gang | None:
        """Under the basic policy, one member is enough."""
        if (found := self._find(pod)) is None:
            return None
        group, roster = found
        keys = tuple(each.key for each in group.spec.scheduling_constraints.topology)
        required, preferred = topology_of(pod, required=keys)
        return bp.Gang(
            f"PodGroup.scheduling.k8s.io {pod.namespace}/{group.metadata.name}",
            roster.members.values(),
            roster.least(_min_count(group)),
            required_topology=required,
            preferred_topology=preferred,
            disruption="all" if "all" in group.spec.disruption_mode else "single",
            timeout=_PERMIT_SECONDS,
        )

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        if (found := self._find(cycle.pod)) and (why := self._objection(found[0].spec, cycle.pod)):
            return bp.Reject(why, resolvable=False, code="PodGroupBlocked")
        return super().pre_filter(cycle, nodes)

    def _objection(self, spec: NativePodGroupSpec, pod: bp.Pod) -> str:
        if spec.parent_composite_pod_group_name or spec.resource_claims:
            return "bayplan reads neither a PodGroup's parent nor its resourceClaims"
        if spec.scheduling_constraints.topology and not self._reads_topology:
            return "its PodGroup's topology needs the feature gate TopologyAwareWorkloadScheduling"
        if spec.priority not in (None, pod.priority):
            return f"{pod.name} has priority {pod.priority}, and its PodGroup {spec.priority}"
        return ""

    def _group_name(self, pod: bp.Pod | FinishedPod) -> str:
        return pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else ""

    def _status(self, group: NativePodGroup, roster: Roster) -> Mapping[str, Any]:
        """The condition stays True once it is. Until then it has a waiting member's reason."""
        conditions = {each.get("type"): each for each in group.status.conditions}
        old, members = conditions.get(SCHEDULED, {}), roster.members.values()
        said = (pod.status.condition("PodScheduled") for pod in members if not pod.node_name)
        if sum(bool(pod.node_name) for pod in members) >= _min_count(group):
            new = {"status": "True", "reason": "Scheduled", "message": ""}
        elif failure := next((each for each in said if each and each.reason), None):
            new = {"status": "False", "reason": failure.reason, "message": failure.message}
        else:
            return {}
        if old.get("status") == "True" or new.items() <= old.items():
            return {}
        now = datetime.fromtimestamp(self.handle.now(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        since = old.get("lastTransitionTime", now) if old.get("status") == new["status"] else now
        conditions[SCHEDULED] = {"type": SCHEDULED, "lastTransitionTime": since, **new}
        return {"conditions": [*conditions.values()]}


def _min_count(group: NativePodGroup) -> int:
    policy = group.spec.scheduling_policy.gang
    return policy.min_count if policy else 1

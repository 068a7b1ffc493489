"""The fields of a pod's spec and status that scheduling reads, as the API spells them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec

from .disks import DiskSources
from .meta import Fields, Int32, Int64, Labels
from .quantity import Quantity, ResourceList
from .selectors import LabelSelector, NodeSelectorTerm, NodeSelectorTerms
from .taints import Toleration

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Resources(Fields, frozen=True):
    requests: ResourceList = {}
    limits: ResourceList = {}


class Port(Fields, frozen=True):
    host_port: Int32 = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Fields, frozen=True):
    action: str = ""


class Container(Fields, frozen=True):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()


class PreferredNodeTerm(Fields, frozen=True):
    weight: Int32
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Fields, frozen=True):
    required: NodeSelectorTerms | None = msgspec.field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = msgspec.field(default=(), name=PREFERRED)


class PodAffinityTerm(Fields, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WeightedPodAffinityTerm(Fields, frozen=True):
    weight: Int32
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Fields, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = msgspec.field(default=(), name=PREFERRED)


class Affinity(Fields, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(Fields, frozen=True):
    max_skew: Int32
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Int32 = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class SchedulingGate(Fields, frozen=True):
    name: str


class ClaimSource(Fields, frozen=True):
    claim_name: str


class Ephemeral(Fields, frozen=True):
    """A generic ephemeral volume. Its claim is named `POD-VOLUME`."""

    volume_claim_template: Any = None


class EmptyDir(Fields, frozen=True):
    medium: str = ""
    size_limit: Quantity = 0


class HostPath(Fields, frozen=True):
    """A drain warns of such a volume, because its data stays on the node."""


class ImageSource(Fields, frozen=True):
    reference: str = ""


class Volume(DiskSources, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Ephemeral | None = None
    empty_dir: EmptyDir | None = None
    host_path: HostPath | None = None
    image: ImageSource | None = None


class PodResourceClaim(Fields, frozen=True):
    name: str
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodOS(Fields, frozen=True):
    name: str = ""


class SchedulingGroup(Fields, frozen=True):
    pod_group_name: str = ""


class PodSpec(Fields, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: ResourceList = {}
    node_name: str = ""
    node_selector: Labels = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    priority: Int32 = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    runtime_class_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: Int64 | None = None
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    host_network: bool = False
    host_users: bool = True
    os: PodOS | None = None
    termination_grace_period_seconds: Int64 = 30
    workload_ref: Any = None
    """The pod groups of 1.35. It is read only to refuse it."""
    scheduling_group: SchedulingGroup | None = None


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: Int64 = 0


class _Waiting(Fields, frozen=True):
    reason: str = ""
    """Its message is not read: it may quote a command, and snapshots keep what is read."""


class _ContainerState(Fields, frozen=True):
    waiting: _Waiting | None = None


class ContainerStatus(Fields, frozen=True):
    name: str = ""
    state: _ContainerState = _ContainerState()
    resources: Resources | None = None
    allocated_resources: ResourceList = {}


class PodResourceClaimStatus(Fields, frozen=True):
    name: str
    resource_claim_name: str | None = None


class ExtendedResourceMapping(Fields, frozen=True):
    container_name: str
    resource_name: str
    request_name: str


class ExtendedResourceClaimStatus(Fields, frozen=True):
    """The claim that the scheduler made to meet the pod's extended resources with devices."""

    resource_claim_name: str
    request_mappings: tuple[ExtendedResourceMapping, ...] = ()


class PodStatus(Fields, frozen=True):
    phase: str = "Pending"
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None
    resources: Resources | None = None
    allocated_resources: ResourceList = {}

    def condition(self, name: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == name:
                return condition
        return None


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def running_containers(spec: PodSpec) -> tuple[Container, ...]:
    """The containers that run once the pod has started: its sidecars and the ordinary ones."""
    return (*filter(is_sidecar, spec.init_containers), *spec.containers)


def pod_affinity_terms(spec: PodSpec) -> Iterator[PodAffinityTerm]:
    """All terms of affinity and anti-affinity, required and preferred."""
    if spec.affinity:
        for side in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
            yield from side.required
            yield from (weighted.pod_affinity_term for weighted in side.preferred)

"""Volumes, claims, storage classes and what CSI drivers publish."""

from __future__ import annotations

from typing import Literal

from .disks import DiskSources
from .meta import Fields, Int32, ObjectMeta
from .quantity import BEYOND_MAX, Quantity, ResourceList, amount, from_nanos, in_nanos, nanos
from .selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerms,
    NodeTerm,
    Selector,
    compile_selector,
)

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"

ANY_NODE = NodeSelector((NodeTerm(Selector()),))

AccessMode = Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]
VolumeMode = Literal["Filesystem", "Block"]


class Status(Fields, frozen=True):
    phase: str = ""


class ClaimResources(Fields, frozen=True):
    requests: ResourceList = {}

    def __post_init__(self) -> None:
        in_nanos(self.requests, "requests")


class VolumeClaimSpec(Fields, frozen=True):
    access_modes: tuple[AccessMode, ...] = ()
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: VolumeMode = "Filesystem"
    volume_name: str = ""


class PersistentVolumeClaim(Fields, frozen=True):
    metadata: ObjectMeta
    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: Status = Status()

    @property
    def size(self) -> int:
        """The bytes requested."""
        requested = nanos(self.spec.resources.requests.get("storage", 0))
        return from_nanos("storage", requested, BEYOND_MAX)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def bound(self) -> bool:
        """Naming a volume is not enough: the volume controller must have agreed."""
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations

    @property
    def selected_node(self) -> str | None:
        """The node that a volume is being provisioned for."""
        return self.metadata.annotations.get(SELECTED_NODE)


class ClaimRef(Fields, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(Fields, frozen=True):
    driver: str
    volume_handle: str


class VolumeAffinity(Fields, frozen=True):
    required: NodeSelectorTerms | None = None


class VolumeSpec(DiskSources, frozen=True):
    access_modes: tuple[AccessMode, ...] = ()
    capacity: ResourceList = {}
    claim_ref: ClaimRef | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: VolumeMode = "Filesystem"

    def __post_init__(self) -> None:
        in_nanos(self.capacity, "capacity")


class PersistentVolume(Fields, frozen=True):
    metadata: ObjectMeta
    spec: VolumeSpec = VolumeSpec()
    status: Status = Status()

    @property
    def size(self) -> int:
        return amount("storage", self.spec.capacity.get("storage", 0))

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def free(self) -> bool:
        return (
            self.spec.claim_ref is None
            and self.status.phase == "Available"
            and self.metadata.deletion_timestamp is None
        )

    def names(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the volume is set aside for the claim, or bound to it."""
        ref, meta = self.spec.claim_ref, claim.metadata
        return (
            ref is not None
            and (ref.namespace, ref.name) == (meta.namespace, meta.name)
            and ref.uid in ("", meta.uid)
        )

    def can_hold(self, claim: PersistentVolumeClaim) -> bool:
        """The checks that apply even to a volume that is set aside for the claim."""
        return (
            self.size >= claim.size
            and self.spec.volume_mode == claim.spec.volume_mode
            and self.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
            and self.metadata.deletion_timestamp is None
        )

    def suits(self, claim: PersistentVolumeClaim) -> bool:
        """Whether a free volume of the claim's class may be bound to the claim."""
        selector = claim.spec.selector
        return (
            self.can_hold(claim)
            and set(claim.spec.access_modes).issubset(self.spec.access_modes)
            and (selector is None or compile_selector(selector).matches(self.metadata.labels))
        )


def volume_node_affinity(volume: PersistentVolume) -> NodeSelector:
    """The nodes from which the volume can be used."""
    return label_affinity(volume.spec.node_affinity.required)


def label_affinity(required: NodeSelectorTerms | None) -> NodeSelector:
    """Kubernetes holds a volume's affinity against labels alone, so matchFields always pass."""
    if required is None:
        return ANY_NODE
    return NodeSelector(tuple(NodeTerm(term.labels) for term in required.compile().terms))


class TopologyRequirement(Fields, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Fields, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Fields, frozen=True):
    metadata: ObjectMeta
    provisioner: str = ""
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()
    allow_volume_expansion: bool | None = None

    @property
    def waits(self) -> bool:
        """Whether the scheduler, not the volume controller, decides where volumes go."""
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", "kubernetes.io/no-provisioner")


class DriverAllocatable(Fields, frozen=True):
    count: Int32 | None = None


class NodeDriver(Fields, frozen=True):
    name: str
    allocatable: DriverAllocatable = DriverAllocatable()
    topology_keys: tuple[str, ...] = ()


class CsiNodeSpec(Fields, frozen=True):
    drivers: tuple[NodeDriver, ...] = ()


class CsiNode(Fields, frozen=True):
    metadata: ObjectMeta
    spec: CsiNodeSpec = CsiNodeSpec()

    @property
    def limits(self) -> dict[str, int]:
        """How many volumes the node can attach, for each driver that says."""
        counts = ((driver.name, driver.allocatable.count) for driver in self.spec.drivers)
        return {name: count for name, count in counts if count is not None}

    @property
    def migrated(self) -> frozenset[str]:
        """The in-tree plugins whose volumes this node's kubelet hands to a CSI driver."""
        return frozenset(self.metadata.annotations.get(_MIGRATED_PLUGINS, "").split(","))


class CsiDriverSpec(Fields, frozen=True):
    storage_capacity: bool = False
    attach_required: bool = True
    prevent_pod_scheduling_if_missing: bool = False


class CsiDriver(Fields, frozen=True):
    metadata: ObjectMeta
    spec: CsiDriverSpec = CsiDriverSpec()


class StorageCapacity(Fields, frozen=True):
    metadata: ObjectMeta
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def __post_init__(self) -> None:
        sizes = {"capacity": self.capacity, "maximumVolumeSize": self.maximum_volume_size}
        in_nanos({name: size or 0 for name, size in sizes.items()}, "CSIStorageCapacity")

    @property
    def largest_volume(self) -> int:
        """In bytes; -1 if the driver gives no figure."""
        size = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return -1 if size is None else amount("storage", size)


class AttachmentSource(Fields, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Fields, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Fields, frozen=True):
    metadata: ObjectMeta
    spec: AttachmentSpec = AttachmentSpec()

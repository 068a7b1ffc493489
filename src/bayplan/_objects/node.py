"""A Node object, without the pods on it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import MappingProxyType

import msgspec

from .meta import ZONE, Fields, Int64, Labels, ObjectMeta
from .quantity import ResourceList, from_nanos, in_nanos
from .taints import Taint

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
POOL_LABELS = (
    "bayplan/pool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    INSTANCE_TYPE,
)


class NodeSpec(Fields, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Image(Fields, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: Int64 = 0


class NodeInfo(Fields, frozen=True):
    kubelet_version: str = ""


class NodeStatus(Fields, frozen=True):
    capacity: ResourceList = {}
    allocatable: ResourceList | None = None
    images: tuple[Image, ...] = ()
    declared_features: frozenset[str] = frozenset()
    node_info: NodeInfo = NodeInfo()


class NodeFields(Fields, frozen=True):
    metadata: ObjectMeta
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class NodeObject(msgspec.Struct, frozen=True, eq=False, gc=False, kw_only=True):
    """A node, read-only. The scheduler makes these: the constructor and `raw` are internal."""

    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    unschedulable: bool
    allocatable: Mapping[str, int]
    images: Mapping[str, int]
    """Size in bytes, by image name."""
    metadata: ObjectMeta
    declared_features: frozenset[str] = frozenset()
    kubelet_version: str = ""
    raw: bytes | None = None
    """Internal: its JSON, if whole nodes are kept. Plugins call `Node.whole`."""

    def schedules_like(self, other: NodeObject) -> bool:
        """Whether the two differ only in what scheduling never reads, such as a heartbeat."""
        return (
            self.labels == other.labels
            and self.taints == other.taints
            and self.unschedulable == other.unschedulable
            and self.allocatable == other.allocatable
            and self.images == other.images
            and self.declared_features == other.declared_features
            and self.metadata.annotations == other.metadata.annotations
            and self.raw == other.raw
        )

    def __repr__(self) -> str:
        return f"<NodeObject {self.name}>"


def build_node(fields: NodeFields, raw: bytes | None) -> NodeObject:
    meta, status = fields.metadata, fields.status
    if status.allocatable is None:
        sizes = in_nanos(status.capacity, "status.capacity")
    else:
        sizes = in_nanos(status.allocatable, "status.allocatable")
    # Thousands of nodes list the same long names.
    images = {sys.intern(name): i.size_bytes for i in status.images for name in i.names}
    return NodeObject(
        name=meta.name,
        labels=MappingProxyType(meta.labels),
        taints=fields.spec.taints,
        unschedulable=fields.spec.unschedulable,
        allocatable=MappingProxyType(
            {name: from_nanos(name, size) for name, size in sizes.items()}
        ),
        images=MappingProxyType(images),
        metadata=meta,
        declared_features=status.declared_features,
        kubelet_version=status.node_info.kubelet_version,
        raw=raw,
    )


def pool_label(labels: Labels) -> str:
    """The key of the label that names the node's pool, if it has one."""
    return next((key for key in POOL_LABELS if labels.get(key)), "")


def pool_of(labels: Labels) -> str:
    if key := pool_label(labels):
        return labels[key]
    return "control-plane" if "node-role.kubernetes.io/control-plane" in labels else ""


def instance_type_of(labels: Labels) -> str:
    return labels.get(INSTANCE_TYPE) or labels.get("beta.kubernetes.io/instance-type", "")


def zone_of(labels: Labels) -> str:
    return labels.get(ZONE) or labels.get("failure-domain.beta.kubernetes.io/zone", "")

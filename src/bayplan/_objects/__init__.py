"""Kubernetes objects, with only the fields that scheduling reads."""

from .disks import CSI_MIGRATIONS
from .documents import document_of
from .kind import Kind
from .kinds import (
    CSI_DRIVER,
    CSI_NODE,
    DEVICE_CLASS,
    DISRUPTION_BUDGET,
    KINDS,
    NAMESPACE,
    NODE,
    POD,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    RESOURCE_CLAIM,
    RESOURCE_SLICE,
    SERVICE,
    STATEFUL_SET,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_ATTACHMENT,
    VOLUME_CLAIM,
)
from .meta import HOSTNAME, REGION, ZONE, Fields, Labels, Object, ObjectMeta
from .node import NodeObject
from .pod import Pod
from .pod_claims import all_claims, has_claims, named_claims, resource_claim_names
from .podspec import PREFERRED, REQUIRED
from .quantity import Quantity, amount, nanos
from .rules import AffinityTerm, Spread
from .selectors import NodeSelector, PodSelector, Requirement, Selector
from .storage import volume_node_affinity
from .taints import UNSCHEDULABLE_TAINT, Taint, Toleration
from .unstructured import Doc, as_struct, copied, dig, merge_patch, null_labels, without_nulls

__all__ = [
    "CSI_DRIVER",
    "CSI_MIGRATIONS",
    "CSI_NODE",
    "DEVICE_CLASS",
    "DISRUPTION_BUDGET",
    "HOSTNAME",
    "KINDS",
    "NAMESPACE",
    "NODE",
    "POD",
    "PREFERRED",
    "REGION",
    "REPLICATION_CONTROLLER",
    "REPLICA_SET",
    "REQUIRED",
    "RESOURCE_CLAIM",
    "RESOURCE_SLICE",
    "SERVICE",
    "STATEFUL_SET",
    "STORAGE_CAPACITY",
    "STORAGE_CLASS",
    "UNSCHEDULABLE_TAINT",
    "VOLUME",
    "VOLUME_ATTACHMENT",
    "VOLUME_CLAIM",
    "ZONE",
    "AffinityTerm",
    "Doc",
    "Fields",
    "Kind",
    "Labels",
    "NodeObject",
    "NodeSelector",
    "Object",
    "ObjectMeta",
    "Pod",
    "PodSelector",
    "Quantity",
    "Requirement",
    "Selector",
    "Spread",
    "Taint",
    "Toleration",
    "all_claims",
    "amount",
    "as_struct",
    "copied",
    "dig",
    "document_of",
    "has_claims",
    "merge_patch",
    "named_claims",
    "nanos",
    "null_labels",
    "resource_claim_names",
    "volume_node_affinity",
    "without_nulls",
]

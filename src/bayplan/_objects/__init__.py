"""Kubernetes objects, with only the fields that scheduling reads."""

from .disks import CSI_MIGRATIONS
from .kinds import (
    CSI_DRIVER,
    CSI_NODE,
    DEVICE_CLASS,
    DEVICE_TAINT_RULE,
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
    Kind,
    document_of,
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
from .unstructured import (
    Doc,
    as_struct,
    copied,
    decode_struct,
    dig,
    merge_patch,
    null_labels,
    without_nulls,
)

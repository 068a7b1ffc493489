"""Reading and checking files: from documents to an `Inventory` of objects, and warnings."""

from bayplan._manifests.catalog import (
    AUTOSCALER,
    CLAIM_TEMPLATE,
    CLUSTER_KINDS,
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    LIMIT_RANGE,
    NODE_POOL,
    NOT_SERVED,
    PRIORITY_CLASS,
    RESOURCE_QUOTA,
    RUNTIME_CLASS,
    SNAPSHOT,
    WORKLOADS,
    Catalog,
    Coverage,
    Snapshot,
    resource_of,
)
from bayplan._manifests.controllers.pod_factory import owner_reference
from bayplan._manifests.controllers.pod_facts import daemon_node, is_ready
from bayplan._manifests.controllers.replacement import MIRROR
from bayplan._manifests.controllers.rollouts import Rollout
from bayplan._manifests.controllers.volume_claims import provisioned_name
from bayplan._manifests.controllers.workload import DEFAULT_BACKOFF_LIMIT, Workload
from bayplan._manifests.field_checks import check_manifests, field_warnings
from bayplan._manifests.input import Input
from bayplan._manifests.inventory import Inventory, decode
from bayplan._manifests.loading import load
from bayplan._manifests.manifest import (
    MAX_MADE_PODS,
    MAX_POOL_NODES,
    Key,
    Made,
    Manifest,
    Objects,
    Warnings,
    as_stored,
    error_context,
    missing_namespaces,
    pods_in,
)
from bayplan._manifests.missing_objects import coverage_warnings, missing_object_warnings
from bayplan._manifests.nodepool import POOL_LABEL, NodeFactory, NodePool
from bayplan._manifests.snapshot import Trimmer

__all__ = [
    "AUTOSCALER",
    "CLAIM_TEMPLATE",
    "CLUSTER_KINDS",
    "CRON_JOB",
    "DAEMON_SET",
    "DEFAULT_BACKOFF_LIMIT",
    "DEPLOYMENT",
    "JOB",
    "LIMIT_RANGE",
    "MAX_MADE_PODS",
    "MAX_POOL_NODES",
    "MIRROR",
    "NODE_POOL",
    "NOT_SERVED",
    "POOL_LABEL",
    "PRIORITY_CLASS",
    "RESOURCE_QUOTA",
    "RUNTIME_CLASS",
    "SNAPSHOT",
    "WORKLOADS",
    "Catalog",
    "Coverage",
    "Input",
    "Inventory",
    "Key",
    "Made",
    "Manifest",
    "NodeFactory",
    "NodePool",
    "Objects",
    "Rollout",
    "Snapshot",
    "Trimmer",
    "Warnings",
    "Workload",
    "as_stored",
    "check_manifests",
    "coverage_warnings",
    "daemon_node",
    "decode",
    "error_context",
    "field_warnings",
    "is_ready",
    "load",
    "missing_namespaces",
    "missing_object_warnings",
    "owner_reference",
    "pods_in",
    "provisioned_name",
    "resource_of",
]

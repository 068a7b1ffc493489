"""From documents to the engine's objects, with what the API server and controllers would add.

`load` reads the sources into an `Inventory`, `Assembly.build` turns that into objects step by step,
and the `Input` that comes back holds them. Each part imports only those above it:

    reading/       every object by kind and name, with manifests applied over dumps
    nodepools/     the NodePool format, and its nodes
    admission/     the API server's defaults, admission plugins and validation
    checks/        warnings about misspelt fields and missing objects
    controllers/   workloads to pods; their claims; the status of disruption budgets
    assembly.py    the steps, in order
    input.py       the result, and more pods and nodes on demand
    loading.py     `load`

`snapshot_trimming.py` goes the other way: it cuts objects down to what the above read.
"""

from bayplan._manifests.controllers.pod_factory import owner_reference
from bayplan._manifests.controllers.pod_facts import daemon_node, is_ready
from bayplan._manifests.controllers.replacement import MIRROR
from bayplan._manifests.controllers.rollouts import Rollout
from bayplan._manifests.controllers.volume_claims import provisioned_name
from bayplan._manifests.controllers.workload import DEFAULT_BACKOFF_LIMIT, Workload
from bayplan._manifests.input import Input
from bayplan._manifests.limits import MAX_MADE_PODS, MAX_POOL_NODES
from bayplan._manifests.loading import load
from bayplan._manifests.nodepools.nodepool import POOL_LABEL, NodePool
from bayplan._manifests.reading.catalog import (
    CLUSTER_KINDS,
    CRON_JOB,
    DAEMON_SET,
    JOB,
    NODE_POOL,
    SNAPSHOT,
    WORKLOADS,
    Catalog,
)
from bayplan._manifests.reading.manifest import Made, error_context
from bayplan._manifests.reading.snapshot_coverage import (
    NOT_SERVED,
    Coverage,
    Snapshot,
    coverage_warnings,
    resource_of,
)
from bayplan._manifests.snapshot_trimming import Trimmer

__all__ = [
    "CLUSTER_KINDS",
    "CRON_JOB",
    "DAEMON_SET",
    "DEFAULT_BACKOFF_LIMIT",
    "JOB",
    "MAX_MADE_PODS",
    "MAX_POOL_NODES",
    "MIRROR",
    "NODE_POOL",
    "NOT_SERVED",
    "POOL_LABEL",
    "SNAPSHOT",
    "WORKLOADS",
    "Catalog",
    "Coverage",
    "Input",
    "Made",
    "NodePool",
    "Rollout",
    "Snapshot",
    "Trimmer",
    "Workload",
    "coverage_warnings",
    "daemon_node",
    "error_context",
    "is_ready",
    "load",
    "owner_reference",
    "provisioned_name",
    "resource_of",
]

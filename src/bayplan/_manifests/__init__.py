"""From documents to the engine's objects, with what the API server and controllers would add."""

from bayplan._manifests.catalog import CLUSTER_KINDS
from bayplan._manifests.input import Input
from bayplan._manifests.loading import Source, load
from bayplan._manifests.nodepool import NodePool
from bayplan._manifests.pods import Made
from bayplan._manifests.workload import Workload

__all__ = ["CLUSTER_KINDS", "Input", "Made", "NodePool", "Source", "Workload", "load"]

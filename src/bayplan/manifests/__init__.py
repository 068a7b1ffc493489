"""From documents to the engine's objects, with what the API server and controllers would add."""

from bayplan.manifests.catalog import CLUSTER_KINDS
from bayplan.manifests.input import Input
from bayplan.manifests.loading import Source, load
from bayplan.manifests.nodepool import NodePool
from bayplan.manifests.pods import Made
from bayplan.manifests.workload import Workload

__all__ = ["CLUSTER_KINDS", "Input", "Made", "NodePool", "Source", "Workload", "load"]

"""The two plugins that weigh a pod's requests against a node's allocatable resources."""

from .balanced_allocation import NodeResourcesBalancedAllocation
from .fit import NodeResourcesFit

__all__ = ["NodeResourcesBalancedAllocation", "NodeResourcesFit"]

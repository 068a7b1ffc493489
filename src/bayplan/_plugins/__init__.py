"""The built-in plugins, a module or package each, under kube-scheduler's names.

Other layers import only from here.
"""

from collections.abc import Mapping

from bayplan import Plugin

from .backfill import Backfill
from .capacity_scheduling import CapacityScheduling
from .coscheduling.native import GangScheduling
from .coscheduling.plugin import Coscheduling
from .default_binder import DefaultBinder
from .default_preemption import DefaultPreemption
from .default_preemption import DisruptionBudgets as DisruptionBudgets
from .default_preemption import not_reprieved as not_reprieved
from .dynamic_resources.plugin import DynamicResources
from .image_locality import ImageLocality
from .inter_pod_affinity import InterPodAffinity
from .node_affinity import NodeAffinity
from .node_declared_features import NodeDeclaredFeatures
from .node_name import NodeName
from .node_ports import NodePorts
from .node_prefer_avoid_pods import NodePreferAvoidPods
from .node_resources.balanced_allocation import NodeResourcesBalancedAllocation
from .node_resources.fit import NodeResourcesFit
from .node_unschedulable import NodeUnschedulable
from .node_volume_limits.plugin import NodeVolumeLimits
from .pod_topology_spread.plugin import PodTopologySpread
from .priority_sort import PrioritySort
from .resource_strategy import ResourceStrategy
from .scheduling_gates import SchedulingGates
from .taint_toleration import TaintToleration
from .volume_binding.plugin import VolumeBinding
from .volume_restrictions import VolumeRestrictions
from .volume_zone import VolumeZone

BUILT_IN: Mapping[str, type[Plugin]] = {
    plugin.name: plugin
    for plugin in (
        SchedulingGates,
        PrioritySort,
        NodeUnschedulable,
        NodeName,
        TaintToleration,
        NodeAffinity,
        NodePorts,
        NodeResourcesFit,
        VolumeRestrictions,
        NodeVolumeLimits,
        VolumeBinding,
        VolumeZone,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
        DefaultPreemption,
        NodeResourcesBalancedAllocation,
        ImageLocality,
        DefaultBinder,
        NodeDeclaredFeatures,
        GangScheduling,
        # Off unless a profile enables them:
        Backfill,
        CapacityScheduling,
        Coscheduling,
        NodePreferAvoidPods,
        ResourceStrategy,
    )
}

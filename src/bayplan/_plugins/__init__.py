"""The built-in plugins. They use nothing that users' plugins cannot."""

from collections.abc import Mapping

from bayplan._framework import Plugin

from .affinity import InterPodAffinity
from .avoid_pods import NodePreferAvoidPods
from .balance import NodeResourcesBalancedAllocation
from .binder import DefaultBinder
from .coscheduling import Coscheduling
from .devices import DynamicResources
from .fit import NodeResourcesFit
from .gates import SchedulingGates
from .images import ImageLocality
from .node_affinity import NodeAffinity
from .node_name import NodeName
from .ports import NodePorts
from .preemption import DefaultPreemption
from .priority_sort import PrioritySort
from .resource_strategy import ResourceStrategy
from .spread import PodTopologySpread
from .taints import TaintToleration
from .unschedulable import NodeUnschedulable
from .volumes import NodeVolumeLimits, VolumeBinding, VolumeRestrictions, VolumeZone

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
        # Off unless a profile enables them:
        Coscheduling,
        NodePreferAvoidPods,
        ResourceStrategy,
    )
}

"""kube-scheduler's own plugins, as a configuration file sees them.

A file is read and printed by this table rather than by the hooks of our built-ins, which may need
fewer, so that one file means the same to both schedulers.
"""

from typing import NamedTuple

from bayplan._release import Release


class DefaultPlugin(NamedTuple):
    points: frozenset[str]
    weight: int


def _extends(points: str, weight: int = 1) -> DefaultPlugin:
    return DefaultPlugin(frozenset(points.split()), weight)


# In their order. `default_plugins` says which of them a release has.
DEFAULT_PLUGINS = {
    "SchedulingGates": _extends("preEnqueue"),
    "PrioritySort": _extends("queueSort"),
    "NodeUnschedulable": _extends("filter"),
    "NodeName": _extends("filter"),
    "TaintToleration": _extends("filter preScore score", weight=3),
    "NodeAffinity": _extends("preFilter filter preScore score", weight=2),
    "NodePorts": _extends("preFilter filter"),
    "NodeResourcesFit": _extends("preFilter filter preScore score"),
    "VolumeRestrictions": _extends("preFilter filter"),
    "NodeVolumeLimits": _extends("preFilter filter"),
    "VolumeBinding": _extends("preFilter filter preScore score reserve preBind"),
    "VolumeZone": _extends("preFilter filter"),
    "PodTopologySpread": _extends("preFilter filter preScore score", weight=2),
    "InterPodAffinity": _extends("preFilter filter preScore score", weight=2),
    "DynamicResources": _extends("preEnqueue preFilter filter postFilter reserve preBind"),
    "DefaultPreemption": _extends("preEnqueue postFilter"),
    "NodeResourcesBalancedAllocation": _extends("preScore score"),
    "ImageLocality": _extends("score"),
    "DefaultBinder": _extends("bind"),
    "NodeDeclaredFeatures": _extends("preFilter filter"),
}

# Where scheduler-plugins' own plugins extend the framework, and so where a profile may name ours.
UPSTREAM_POINTS = {
    "Coscheduling": frozenset({"preFilter", "postFilter", "reserve", "permit"}),
    "CapacityScheduling": frozenset({"reserve"}),
}


def default_plugins(release: Release) -> dict[str, DefaultPlugin]:
    """The plugins that are enabled by default, in order."""
    plugins = dict(DEFAULT_PLUGINS)
    if release.has("NodeNameFiltersFirst"):
        order = list(plugins)
        order.insert(order.index("NodeUnschedulable"), order.pop(order.index("NodeName")))
        plugins = {name: plugins[name] for name in order}
    if not release.has("NodeDeclaredFeatures"):
        del plugins["NodeDeclaredFeatures"]
    if release.has("GenericWorkload"):
        plugins["GangScheduling"] = _extends("preEnqueue preFilter permit")
    if not release.has("DynamicResourceAllocation"):
        del plugins["DynamicResources"]
    elif release.has("FirstAvailableScores"):
        points = plugins["DynamicResources"].points | {"score"}
        plugins["DynamicResources"] = DefaultPlugin(points, weight=2)
    return plugins


def idle_plugins(release: Release) -> dict[str, str]:
    """Those that a profile may name in this release but that do not run, each with the reason."""
    idle = {}
    if not release.has(gate := "DynamicResourceAllocation"):
        idle["DynamicResources"] = f"Kubernetes {release.version} has {gate} off"
    if release.has("DeclaredFeaturesPlugin") and not release.has(gate := "NodeDeclaredFeatures"):
        idle[gate] = f"Kubernetes {release.version} has its feature gate off"
    if release.has("InTreeVolumeLimitPlugins"):
        why = "bayplan counts in-tree disks only as NodeVolumeLimits does, under their CSI drivers"
        idle |= dict.fromkeys(IN_TREE_LIMITS, why)
    return idle


FIT = "NodeResourcesFit"
AVOID_PODS = "NodePreferAvoidPods"

IN_TREE_LIMITS = ("AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits")

# Plugins that upstream has removed, and the one that took over each job.
SUCCESSORS = {
    **dict.fromkeys(IN_TREE_LIMITS, "NodeVolumeLimits"),
    "DefaultPodTopologySpread": "PodTopologySpread",
    "SelectorSpread": "PodTopologySpread",
    "NodeLabel": "NodeAffinity",
    "NodeResourcesLeastAllocated": FIT,
    "NodeResourcesMostAllocated": FIT,
    "RequestedToCapacityRatio": FIT,
}
NO_SUCCESSOR = {
    "ServiceAffinity": "give the pods podAffinity or topologySpreadConstraints instead",
    "NodeResourceLimits": "write it as a score plugin",
}

"""The Policy file that kube-scheduler read until 1.22, and its translation into a v1 profile."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from bayplan._errors import InputError
from bayplan._objects import PREFERRED, REQUIRED, Fields
from bayplan._objects.times import Duration

from .codec import decode, suggestion
from .defaults import AVOID_PODS, DEFAULT_PLUGINS, FIT, NO_SUCCESSOR
from .schema import (
    API_VERSION,
    ConfigFile,
    ExtenderSpec,
    ExtenderTls,
    ManagedResource,
    Percentage,
    PluginConfig,
    PluginEntry,
    Plugins,
    PluginSet,
    Positive,
    ProfileConfig,
)

# In the order they ran, whatever the order in the file.
PREDICATES = {
    "CheckNodeUnschedulable": ["NodeUnschedulable"],
    "GeneralPredicates": [FIT, "NodeName", "NodePorts", "NodeAffinity"],
    "HostName": ["NodeName"],
    "PodFitsHostPorts": ["NodePorts"],
    "PodFitsPorts": ["NodePorts"],
    "MatchNodeSelector": ["NodeAffinity"],
    "PodFitsResources": [FIT],
    "NoDiskConflict": ["VolumeRestrictions"],
    "PodToleratesNodeTaints": ["TaintToleration"],
    "PodToleratesNodeNoExecuteTaints": ["TaintToleration"],
    # Node conditions have become taints.
    "CheckNodeCondition": ["TaintToleration"],
    "CheckNodeMemoryPressure": ["TaintToleration"],
    "CheckNodeDiskPressure": ["TaintToleration"],
    "CheckNodePIDPressure": ["TaintToleration"],
    "CheckNodeLabelPresence": ["NodeAffinity"],
    # In-tree volumes now count against their CSI driver's limit.
    "MaxEBSVolumeCount": ["NodeVolumeLimits"],
    "MaxGCEPDVolumeCount": ["NodeVolumeLimits"],
    "MaxCSIVolumeCountPred": ["NodeVolumeLimits"],
    "MaxAzureDiskVolumeCount": ["NodeVolumeLimits"],
    "MaxCinderVolumeCount": ["NodeVolumeLimits"],
    "CheckVolumeBinding": ["VolumeBinding"],
    "NoVolumeZoneConflict": ["VolumeZone"],
    "EvenPodsSpread": ["PodTopologySpread"],
    "MatchInterPodAffinity": ["InterPodAffinity"],
}
MANDATORY_PREDICATES = ("CheckNodeUnschedulable", "PodToleratesNodeTaints")
DEFAULT_PREDICATES = (
    "GeneralPredicates",
    "NoDiskConflict",
    "MaxCSIVolumeCountPred",
    "CheckVolumeBinding",
    "NoVolumeZoneConflict",
    "EvenPodsSpread",
    "MatchInterPodAffinity",
)

# Where several map to one plugin, the weight of the first counts.
PRIORITIES = {
    "BalancedResourceAllocation": "NodeResourcesBalancedAllocation",
    "EvenPodsSpreadPriority": "PodTopologySpread",
    "ImageLocalityPriority": "ImageLocality",
    "InterPodAffinityPriority": "InterPodAffinity",
    "LeastRequestedPriority": FIT,
    "MostRequestedPriority": FIT,
    "NodeAffinityPriority": "NodeAffinity",
    "NodePreferAvoidPodsPriority": AVOID_PODS,
    "RequestedToCapacityRatioPriority": FIT,
    "SelectorSpreadPriority": "PodTopologySpread",
    "ServiceSpreadingPriority": "PodTopologySpread",
    "TaintTolerationPriority": "TaintToleration",
}
DEFAULT_PRIORITIES = {
    "BalancedResourceAllocation": 1,
    "EvenPodsSpreadPriority": 2,
    "ImageLocalityPriority": 1,
    "InterPodAffinityPriority": 1,
    "LeastRequestedPriority": 1,
    "NodeAffinityPriority": 1,
    "SelectorSpreadPriority": 1,
    "TaintTolerationPriority": 1,
}
STRATEGIES = {
    "LeastRequestedPriority": "LeastAllocated",
    "MostRequestedPriority": "MostAllocated",
    "RequestedToCapacityRatioPriority": "RequestedToCapacityRatio",
}

# A Policy cannot name these, and pods are placed wrongly or not at all without them.
ALWAYS = (
    "SchedulingGates",
    "PrioritySort",
    "DynamicResources",
    "DefaultPreemption",
    "DefaultBinder",
)
SCORING_POINTS = ("preScore", "score")

_EXTENDER_KEYS = {
    key.lower(): key
    for section in (ExtenderSpec, ExtenderTls, ManagedResource)
    for key in section.__struct_encode_fields__
}

INEXACT = (
    "label preferences became NodeAffinity's addedAffinity, which is scored together with each "
    "pod's own preferences: check NodeAffinity's weight"
)


class LabelsPresence(Fields, frozen=True):
    labels: tuple[str, ...] = ()
    presence: bool = False


class LabelPreference(Fields, frozen=True):
    label: str
    presence: bool = False


class RatioArguments(Fields, frozen=True):
    shape: tuple[Any, ...] = ()
    resources: tuple[Any, ...] = ()


class _OneOf(Fields, frozen=True):
    def __post_init__(self) -> None:
        if sum(value is not None for value in structs.astuple(self)) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.__struct_encode_fields__)}")


class PredicateArgument(_OneOf, frozen=True):
    service_affinity: LabelsPresence | None = None
    labels_presence: LabelsPresence | None = None


class PriorityArgument(_OneOf, frozen=True):
    service_anti_affinity: LabelPreference | None = None
    label_preference: LabelPreference | None = None
    requested_to_capacity_ratio_arguments: RatioArguments | None = None


class Predicate(Fields, frozen=True):
    name: str = ""
    argument: PredicateArgument | None = None


class Priority(Fields, frozen=True):
    weight: Positive
    name: str = ""
    argument: PriorityArgument | None = None


class Policy(Fields, frozen=True):
    """An absent list of predicates or priorities means the defaults; an empty one means none."""

    api_version: str = "v1"
    kind: str = "Policy"
    predicates: tuple[Predicate, ...] | None = None
    priorities: tuple[Priority, ...] | None = None
    extenders: tuple[dict[str, Any], ...] = ()
    hard_pod_affinity_symmetric_weight: Percentage = 0
    always_check_all_predicates: bool = False

    def __post_init__(self) -> None:
        if self.api_version not in ("v1", API_VERSION):
            raise ValueError(f"apiVersion: a Policy is v1, not {self.api_version!r}")

    def v1_extenders(self) -> tuple[ExtenderSpec, ...]:
        """A Policy's extenders had keys in any case, and a timeout in nanoseconds."""
        extenders = [_respell(extender) for extender in self.extenders]
        for extender in extenders:
            extender.pop("apiVersion", None)  # unused since 1.3, but copied from old examples
            if type(timeout := extender.get("httpTimeout")) is int:
                extender["httpTimeout"] = Duration(timeout / 10**9).text()
        return decode(extenders, tuple[ExtenderSpec, ...], "extenders")


def _respell(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_EXTENDER_KEYS.get(str(k).lower(), k): _respell(v) for k, v in value.items()}
    return [_respell(item) for item in value] if isinstance(value, list) else value


class LabelRules(Fields, frozen=True):
    """NodeLabel's args."""

    present_labels: tuple[str, ...] = ()
    absent_labels: tuple[str, ...] = ()
    present_labels_preference: tuple[str, ...] = ()
    absent_labels_preference: tuple[str, ...] = ()

    def added_affinity(self) -> dict[str, Any]:
        affinity: dict[str, Any] = {}
        if required := _expressions(self.present_labels, self.absent_labels):
            affinity[REQUIRED] = {"nodeSelectorTerms": [{"matchExpressions": required}]}
        if preferred := _expressions(self.present_labels_preference, self.absent_labels_preference):
            affinity[PREFERRED] = [
                {"weight": 1, "preference": {"matchExpressions": [each]}} for each in preferred
            ]
        return affinity


def _expressions(present: tuple[str, ...], absent: tuple[str, ...]) -> list[dict[str, str]]:
    if both := sorted(set(present) & set(absent)):
        raise InputError(f"the node label {both[0]!r} is wanted both present and absent")
    return [
        *({"key": key, "operator": "Exists"} for key in present),
        *({"key": key, "operator": "DoesNotExist"} for key in absent),
    ]


def apply_policy(file: ConfigFile, policy: Policy, warnings: list[str]) -> ConfigFile:
    """Give each of the file's profiles the Policy's plugins."""
    translation = _Translation(policy, warnings)
    plugins, plugin_config = translation.plugins(), translation.plugin_config()
    profiles = []
    for index, profile in enumerate(file.profiles or (ProfileConfig(),)):
        if profile.plugins != Plugins() or profile.plugin_config:
            raise InputError(
                f"profiles[{index}] of the configuration has plugins or pluginConfig, which a "
                "Policy would replace: convert the Policy with `bayplan config`, and merge the two"
            )
        profiles.append(structs.replace(profile, plugins=plugins, plugin_config=plugin_config))
    extenders = file.extenders + policy.v1_extenders()
    try:
        return structs.replace(file, profiles=tuple(profiles), extenders=extenders)
    except ValueError as error:
        raise InputError(str(error)) from None


class _Translation:
    def __init__(self, policy: Policy, warnings: list[str]) -> None:
        self.policy = policy
        self.warn = warnings.append
        self.predicates = set(MANDATORY_PREDICATES)
        self.priorities: dict[str, int] = {}
        self.ratio = RatioArguments()
        self.required: dict[bool, list[str]] = {True: [], False: []}  # labels, by presence
        self.preferred: dict[bool, list[str]] = {True: [], False: []}
        self.label_weights: list[int] = []

        if policy.predicates is None:
            self.predicates.update(DEFAULT_PREDICATES)
        for index, predicate in enumerate(policy.predicates or ()):
            self._add_predicate(predicate, f"predicates[{index}]")
        if policy.priorities is None:
            self.priorities = DEFAULT_PRIORITIES
            self.warn("NodePreferAvoidPodsPriority, once a default, is off unless it is listed")
        for index, priority in enumerate(policy.priorities or ()):
            self._add_priority(priority, f"priorities[{index}]")
        if policy.always_check_all_predicates:
            self.warn("alwaysCheckAllPredicates: no effect: a node reports its first failure only")

    def plugins(self) -> Plugins:
        by_point: dict[str, list[PluginEntry]] = {}
        filters = [name for key in PREDICATES if key in self.predicates for name in PREDICATES[key]]
        for name in dict.fromkeys([*filters, *ALWAYS]):
            for point in DEFAULT_PLUGINS[name].points.difference(SCORING_POINTS):
                by_point.setdefault(point, []).append(PluginEntry(name))
        for name, weight in self._weights().items():
            if name in DEFAULT_PLUGINS and "preScore" in DEFAULT_PLUGINS[name].points:
                by_point.setdefault("preScore", []).append(PluginEntry(name))
            by_point.setdefault("score", []).append(PluginEntry(name, weight))
        sets = {point: PluginSet(tuple(entries)) for point, entries in by_point.items()}
        return Plugins.of(sets | {"multiPoint": PluginSet(disabled=(PluginEntry("*"),))})

    def plugin_config(self) -> tuple[PluginConfig, ...]:
        args: dict[str, Any] = {}
        if strategy := self._strategy():
            args[FIT] = {"scoringStrategy": strategy}
        if weight := self.policy.hard_pod_affinity_symmetric_weight:
            args["InterPodAffinity"] = {"hardPodAffinityWeight": weight}
        spreading = {key for key in self.priorities if PRIORITIES[key] == "PodTopologySpread"}
        if spreading == {"EvenPodsSpreadPriority"}:
            # It scored the pods' own constraints only. Default spreading was the other two's job.
            args["PodTopologySpread"] = {"defaultingType": "List"}
        rules = (self.required[True], self.required[False])
        wishes = (self.preferred[True], self.preferred[False])
        if affinity := LabelRules(*map(tuple, rules + wishes)).added_affinity():
            args["NodeAffinity"] = {"addedAffinity": affinity}
        return tuple(PluginConfig(name, value) for name, value in args.items())

    def _add_predicate(self, predicate: Predicate, path: str) -> None:
        name, argument = predicate.name, predicate.argument
        if argument and argument.labels_presence:
            self.predicates.add("CheckNodeLabelPresence")
            self.required[argument.labels_presence.presence] += argument.labels_presence.labels
        elif argument or name == "CheckServiceAffinity":
            raise _no_counterpart(path, f"{name} (serviceAffinity)", "ServiceAffinity")
        elif name in PREDICATES:
            self.predicates.add(name)
        else:
            raise InputError(
                f"{path}: there is no predicate {name!r}{suggestion(name, PREDICATES)}"
            )

    def _add_priority(self, priority: Priority, path: str) -> None:
        name, argument = priority.name, priority.argument
        if argument and argument.label_preference:
            wish = argument.label_preference
            self.preferred[wish.presence].append(wish.label)
            self.label_weights.append(priority.weight)
            if len(set(self.label_weights)) > 1:
                raise InputError(f"{path}.weight: every labelPreference must have the same weight")
            self.warn(INEXACT)
        elif argument and argument.requested_to_capacity_ratio_arguments:
            if "RequestedToCapacityRatioPriority" in self.priorities:
                raise InputError(f"{path}: only one requestedToCapacityRatioArguments is allowed")
            self.ratio = argument.requested_to_capacity_ratio_arguments
            self.priorities["RequestedToCapacityRatioPriority"] = priority.weight
        elif argument:
            raise _no_counterpart(path, f"{name} (serviceAntiAffinity)", "ServiceAffinity")
        elif name == "ResourceLimitsPriority":
            raise _no_counterpart(path, name, "NodeResourceLimits")
        elif name == "RequestedToCapacityRatioPriority":
            raise InputError(f"{path}: {name} needs argument.requestedToCapacityRatioArguments")
        elif name in PRIORITIES:
            self.priorities[name] = priority.weight
        elif name != "EqualPriority":  # which gave every node the same score
            raise InputError(f"{path}: there is no priority {name!r}{suggestion(name, PRIORITIES)}")

    def _weights(self) -> dict[str, int]:
        weights: dict[str, int] = {}
        for key, name in PRIORITIES.items():
            if key in self.priorities:
                weights.setdefault(name, self.priorities[key])
        if self.label_weights:
            weights["NodeAffinity"] = max(weights.get("NodeAffinity", 0), sum(self.label_weights))
        return weights

    def _strategy(self) -> dict[str, Any] | None:
        chosen = [key for key in STRATEGIES if key in self.priorities]
        if len(chosen) > 1:
            raise InputError(
                f"priorities: {' and '.join(chosen)} have no counterpart together, "
                f"because {FIT} scores by one strategy: keep one"
            )
        if not chosen:
            return None
        strategy: dict[str, Any] = {"type": STRATEGIES[chosen[0]]}
        if chosen == ["RequestedToCapacityRatioPriority"]:
            strategy["resources"] = self.ratio.resources
            strategy["requestedToCapacityRatio"] = {"shape": self.ratio.shape}
        return strategy


def _no_counterpart(path: str, what: str, plugin: str) -> InputError:
    return InputError(f"{path}: {what} has no counterpart today; {NO_SUCCESSOR[plugin]}")

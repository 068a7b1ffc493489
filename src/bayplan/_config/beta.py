"""KubeSchedulerConfiguration v1beta1 to v1beta3, converted to v1."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from bayplan._errors import InputError
from bayplan._objects import PREFERRED, REQUIRED

from .codec import decode
from .defaults import AVOID_PODS, DEFAULT_PLUGINS, FIT, SUCCESSORS
from .enabled_plugins import merge
from .policy import INEXACT, LabelRules
from .schema import (
    API_VERSION,
    GROUP,
    ConfigFile,
    PluginConfig,
    PluginEntry,
    Plugins,
    PluginSet,
    ProfileConfig,
)

V1BETA1, _, V1BETA3 = VERSIONS = tuple(f"{GROUP}/v1beta{n}" for n in (1, 2, 3))

_LEAST = "NodeResourcesLeastAllocated"
_STRATEGIES = {
    _LEAST: "LeastAllocated",
    "NodeResourcesMostAllocated": "MostAllocated",
    "RequestedToCapacityRatio": "RequestedToCapacityRatio",
}
# v1beta3 raised the weights of the pods' own preferences to today's.
_EARLY_WEIGHTS = {
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
    "InterPodAffinity": 1,
    "NodeAffinity": 1,
    "PodTopologySpread": 2,
    "TaintToleration": 1,
}


def convert(document: Mapping[str, Any], warnings: list[str]) -> ConfigFile:
    version = document["apiVersion"]
    fields = {**document, "apiVersion": API_VERSION}
    for key in ("healthzBindAddress", "metricsBindAddress"):
        if version != V1BETA3 and fields.pop(key, None):
            warnings.append(f"{key}: dropped: health and metrics are served on --secure-port")
    election = fields.get("leaderElection")
    if isinstance(election, Mapping) and (lock := election.get("resourceLock")) in (
        *("endpoints", "endpointsleases"),
        *("configmaps", "configmapsleases"),
    ):
        fields["leaderElection"] = {**election, "resourceLock": "leases"}
        warnings.append(f"leaderElection.resourceLock: {lock} became leases, the only lock left")
    if version != V1BETA3:
        warnings.append(
            "kept this version's default weight of 1 for TaintToleration, NodeAffinity and "
            "InterPodAffinity; v1's are 3, 2 and 2"
        )
    file = decode(fields, ConfigFile)
    profiles = tuple(
        _Conversion(profile, version, f"profiles[{index}]", warnings).result()
        for index, profile in enumerate(file.profiles or (ProfileConfig(),))
    )
    return structs.replace(file, profiles=profiles)


class _Conversion:
    def __init__(
        self, profile: ProfileConfig, version: str, path: str, warnings: list[str]
    ) -> None:
        self.profile, self.version, self.path, self.warn = profile, version, path, warnings.append
        self.sets = profile.plugins.by_point()
        self.args: dict[str, dict[str, Any]] = {}
        for index, entry in enumerate(profile.plugin_config):
            where = f"{path}.pluginConfig[{index}]"
            if entry.name in self.args:
                raise InputError(f"{where}: {entry.name} is configured twice")
            args = decode(entry.args or {}, dict[str, Any], f"{where}.args")
            args.pop("apiVersion", None)
            self.args[entry.name] = args

    def result(self) -> ProfileConfig:
        if self.version != V1BETA3:
            self._keep_default_order()
            self._keep_default_weights()
        spread = self.args.get("PodTopologySpread", {})
        if self.version == V1BETA1 and spread.get("defaultConstraints"):
            spread["defaultingType"] = spread.get("defaultingType") or "List"
        self._move_label_rules()
        plugins = Plugins.of({point: self._with_successors(point) for point in self.sets})
        kept = (PluginConfig(n, args) for n, args in self.args.items() if n not in SUCCESSORS)
        return structs.replace(self.profile, plugins=plugins, plugin_config=tuple(kept))

    def _keep_default_order(self) -> None:
        """In these versions, naming a default plugin did not move it, so drop such mentions."""
        for point, written in self.sets.items():
            if point == "multiPoint":
                self.sets[point] = PluginSet(
                    tuple(e for e in written.enabled if e.name not in DEFAULT_PLUGINS)
                )
            elif point != "score":
                added = (e for e in written.enabled if not self._is_default(e.name, point))
                self.sets[point] = structs.replace(written, enabled=tuple(added))

    def _keep_default_weights(self) -> None:
        written = self.sets["score"]
        weights = _EARLY_WEIGHTS | {_LEAST if self.version == V1BETA1 else FIT: 1}
        scorers = merge(tuple(PluginEntry(*item) for item in weights.items()), written)
        if self.version == V1BETA1:
            scorers = self._merge_resource_scorers(scorers)
            if not written.enables(AVOID_PODS) and not written.disables(AVOID_PODS):
                self.warn(f"{AVOID_PODS}, once a default, is off unless it is enabled")
        # List or disable every default scorer, so that v1's default weights do not apply.
        names = {entry.name for entry in scorers}
        gone = [PluginEntry(name) for name in (*_EARLY_WEIGHTS, FIT) if name not in names]
        disabled = dict.fromkeys([*written.disabled, *gone])
        self.sets["score"] = PluginSet(tuple(scorers), tuple(disabled))

    def _merge_resource_scorers(self, scorers: list[PluginEntry]) -> list[PluginEntry]:
        """Three score plugins became strategies of NodeResourcesFit."""
        chosen = [entry.name for entry in scorers if entry.name in (*_STRATEGIES, FIT)]
        if len(chosen) > 1:
            raise InputError(
                f"{self.path}.plugins.score: {' and '.join(chosen)} have no counterpart together, "
                f"because {FIT} scores by one strategy: disable all but one"
            )
        for name in _STRATEGIES.keys() & chosen:
            strategy = self.args.get(name, {}) | {"type": _STRATEGIES[name]}
            strategy.pop("kind", None)
            if "shape" in strategy:
                strategy["requestedToCapacityRatio"] = {"shape": strategy.pop("shape")}
            self.args.setdefault(FIT, {})["scoringStrategy"] = strategy
        return [
            PluginEntry(FIT, entry.weight) if entry.name in chosen else entry for entry in scorers
        ]

    def _move_label_rules(self) -> None:
        args = {k: v for k, v in self.args.get("NodeLabel", {}).items() if k != "kind"}
        rules = decode(args, LabelRules, f"{self.path}.pluginConfig[NodeLabel].args")
        used = {"filter": REQUIRED, "score": PREFERRED}
        affinity = rules.added_affinity()
        for point, key in used.items():
            if key not in affinity or not self.sets[point].enables("NodeLabel"):
                continue
            own = self.args.setdefault("NodeAffinity", {})
            added = decode(own.get("addedAffinity") or {}, dict[str, Any], self.path)
            if added.get(key):
                raise InputError(f"{self.path}: merge NodeLabel's args into NodeAffinity's {key}")
            own["addedAffinity"] = added | {key: affinity[key]}
            if point == "score":
                self.warn(INEXACT)

    def _with_successors(self, point: str) -> PluginSet:
        """Retired plugins give way to their successors, which keep their own place and weight."""
        written = self.sets[point]
        enabled: list[PluginEntry] = []
        for entry in written.enabled:
            if entry.name in _STRATEGIES or entry.name not in SUCCESSORS:
                enabled.append(entry)
                continue
            successor = SUCCESSORS[entry.name]
            self.warn(f"{self.path}: {entry.name} was removed; {successor} does its job")
            listed = successor in [each.name for each in (*written.enabled, *enabled)]
            if not listed and not self._is_default(successor, point):
                enabled.append(PluginEntry(successor, entry.weight))
        disabled = (entry for entry in written.disabled if entry.name not in SUCCESSORS)
        return PluginSet(tuple(enabled), tuple(disabled))

    def _is_default(self, name: str, point: str) -> bool:
        """Whether `name` runs at `point` with no need to be named there."""
        extends = name in DEFAULT_PLUGINS and (
            point == "multiPoint" or point in DEFAULT_PLUGINS[name].points
        )
        off = self.sets[point].disables(name) or self.sets["multiPoint"].disables(name)
        return extends and not off

"""The effective configuration: each profile with its plugins' args, checked against the others."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

from msgspec import Struct, structs

from bayplan._errors import InputError
from bayplan._framework import POINTS, ProfileSpec
from bayplan._release import Release

from .codec import decode, encode, suggestion
from .defaults import DEFAULT_PLUGINS, FIT, IN_TREE_LIMITS, idle_plugins
from .enabled_plugins import enabled_plugins, useless_disables
from .registry import PluginRegistry
from .schema import (
    API_VERSION,
    DEFAULT_SCHEDULER,
    ClientConnection,
    ConfigFile,
    ExtenderSpec,
    LeaderElection,
    PluginConfig,
    PluginSet,
    ProfileConfig,
)

_TYPE_FIELDS = ("apiVersion", "kind")


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """What the scheduler runs with. Apply flags with `dataclasses.replace`."""

    release: Release
    profiles: tuple[ProfileSpec, ...]
    extenders: tuple[ExtenderSpec, ...]
    """In the order in which they are called, with the ignorable ones last."""
    client_connection: ClientConnection
    leader_election: LeaderElection
    warnings: tuple[str, ...]
    """What was accepted but has no effect, or was translated inexactly."""
    file: ConfigFile
    """The file as it was written. It has the settings that no flag changes."""

    def document(self) -> dict[str, Any]:
        """A v1 file that means the same, with the plugins at each point spelt out."""
        settings = structs.replace(
            self.file,
            client_connection=self.client_connection,
            leader_election=self.leader_election,
            profiles=(),
        )
        pairs = zip(self.profiles, self.file.profiles, strict=True)
        document: dict[str, Any] = encode(settings)
        return document | {"profiles": [self._print(spec, written) for spec, written in pairs]}

    def _print(self, spec: ProfileSpec, written: ProfileConfig) -> dict[str, Any]:
        plugins: dict[str, Any] = {"multiPoint": {"disabled": [{"name": "*"}]}}
        for point in POINTS:
            if entries := [
                {"name": name, "weight": spec.weights[name]} if point == "score" else {"name": name}
                for name in spec.points[point]
            ]:
                plugins[point] = {"enabled": entries}
        profile: dict[str, Any] = {"schedulerName": spec.name}
        if spec.percentage_of_nodes_to_score != self.file.percentage_of_nodes_to_score:
            profile["percentageOfNodesToScore"] = spec.percentage_of_nodes_to_score
        args = _print_args(spec.args, written.plugin_config)
        return profile | {"plugins": plugins, "pluginConfig": encode(args)}


def resolve(file: ConfigFile, registry: PluginRegistry, warnings: list[str]) -> Configuration:
    running = (
        _without_idle(profile, registry, f"profiles[{index}]", warnings)
        for index, profile in enumerate(_named(file.profiles or (ProfileConfig(),)))
    )
    file = structs.replace(file, profiles=tuple(running))
    profiles = tuple(
        _resolve_profile(profile, file, registry, f"profiles[{index}]", warnings)
        for index, profile in enumerate(file.profiles)
    )
    _check_one_queue(file.profiles, profiles)
    return Configuration(
        release=registry.release,
        profiles=profiles,
        extenders=tuple(sorted(file.extenders, key=lambda extender: extender.ignorable)),
        client_connection=file.client_connection,
        leader_election=file.leader_election,
        warnings=tuple(dict.fromkeys(warnings)),
        file=file,
    )


def _named(profiles: tuple[ProfileConfig, ...]) -> tuple[ProfileConfig, ...]:
    if len(profiles) == 1 and profiles[0].scheduler_name is None:
        return (structs.replace(profiles[0], scheduler_name=DEFAULT_SCHEDULER),)
    names = [profile.scheduler_name for profile in profiles]
    for index, name in enumerate(names):
        if not name:
            raise InputError(f"profiles[{index}].schedulerName: a name is required")
        if name in names[:index]:
            raise InputError(f"profiles[{index}].schedulerName: {name!r} is already taken")
    return profiles


def _without_idle(
    profile: ProfileConfig, registry: PluginRegistry, path: str, warnings: list[str]
) -> ProfileConfig:
    idle = idle_plugins(registry.release)
    for name in registry.requested:
        if name in DEFAULT_PLUGINS and name not in registry.defaults:
            raise InputError(f"--plugin {name}: {idle.get(name) or registry.why_unknown(name)}")

    def kept(entries: tuple[Any, ...], *, warn: bool) -> tuple[Any, ...]:
        found = (each.name for each in entries if each.name in idle and warn)
        warnings.extend(f"{path}: no effect: {name} does not run: {idle[name]}" for name in found)
        return tuple(each for each in entries if each.name not in idle)

    sets = {
        point: PluginSet(
            enabled=kept(written.enabled, warn=True), disabled=kept(written.disabled, warn=False)
        )
        for point, written in structs.asdict(profile.plugins).items()
    }
    plugins = structs.replace(profile.plugins, **sets)
    return structs.replace(
        profile, plugins=plugins, plugin_config=kept(profile.plugin_config, warn=True)
    )


def _resolve_profile(
    profile: ProfileConfig,
    file: ConfigFile,
    registry: PluginRegistry,
    path: str,
    warnings: list[str],
) -> ProfileSpec:
    points, weights = enabled_plugins(profile.plugins, registry, f"{path}.plugins")
    warnings.extend(useless_disables(profile.plugins, registry, f"{path}.plugins"))
    running = {name: registry[name] for names in points.values() for name in names}
    args = _read_args(profile.plugin_config, running, registry, f"{path}.pluginConfig", warnings)
    has_shape = "VolumeBinding" in args and args["VolumeBinding"].shape is not None
    if has_shape and not registry.release.has(gate := "StorageCapacityScoring"):
        raise InputError(
            f"{path}.pluginConfig: VolumeBinding's shape: needs {gate}, "
            f"which is off in Kubernetes {registry.release.version}"
        )
    managed = [resource for extender in file.extenders for resource in extender.managed_resources]
    if ignored := [resource.name for resource in managed if resource.ignored_by_scheduler]:
        _ignore_resources(args, ignored, path)
    percentage = profile.percentage_of_nodes_to_score
    return ProfileSpec(
        name=profile.scheduler_name or DEFAULT_SCHEDULER,
        percentage_of_nodes_to_score=(
            file.percentage_of_nodes_to_score if percentage is None else percentage
        ),
        points={point: tuple(names) for point, names in points.items()},
        weights=weights,
        plugins=running,
        args=args,
    )


def _check_one_queue(written: tuple[ProfileConfig, ...], resolved: tuple[ProfileSpec, ...]) -> None:
    """Profiles share a queue. kube-scheduler also wants its order spelt alike in each."""

    def sorting(index: int) -> object:
        (sorter,) = resolved[index].points["queueSort"]
        spelling = written[index].plugins.queue_sort
        disabled = [entry.name for entry in spelling.disabled]
        return sorter, resolved[index].args.get(sorter), spelling.enabled, disabled

    for index in range(1, len(resolved)):
        if sorting(index) != sorting(0):
            raise InputError(
                f"profiles[{index}].plugins.queueSort: must be the same as in profiles[0], "
                "with the same args, because all profiles share one queue"
            )


def _read_args(
    entries: tuple[PluginConfig, ...],
    running: Collection[str],
    registry: PluginRegistry,
    path: str,
    warnings: list[str],
) -> dict[str, Any]:
    """Args for each plugin that takes them and is running, or is a configured default."""
    args: dict[str, Any] = {}
    for index, entry in enumerate(entries):
        where, name = f"{path}[{index}]", entry.name
        if any(earlier.name == name for earlier in entries[:index]):
            raise InputError(f"{where}: {name} is configured twice")
        if name in IN_TREE_LIMITS:
            raise InputError(f"{where}: {registry.why_unknown(name)}")
        if name not in running:
            # kube-scheduler lets this pass, but the user's plugin would run on its default args.
            own = {*running} - {*DEFAULT_PLUGINS} - {each.name for each in entries}
            if (slip := suggestion(name, own)) and not registry.knows(name):
                raise InputError(f"{where}: there is no plugin {name!r}{slip}")
            hint = "" if name in DEFAULT_PLUGINS else suggestion(name, running)
            warnings.append(f"{where}: no effect: {name!r} is not enabled{hint}")
            if name not in DEFAULT_PLUGINS:
                continue
        if registry[name].Args is not None:
            args[name] = _convert(name, entry.args, registry, f"{where}.args")
        elif entry.args and name in DEFAULT_PLUGINS:
            warnings.append(f"{where}: no effect: {name} takes no args")
        elif entry.args and _without_type(entry.args) != {}:
            raise InputError(f"{where}: {name} takes no args: remove them, or give it `Args`")
    for name in running:
        if name not in args and registry[name].Args is not None:
            args[name] = _convert(name, {}, registry, f"{path}[{name}].args")
    return args


def _ignore_resources(args: dict[str, Any], resources: list[str], path: str) -> None:
    """Resources left to extenders replace NodeResourcesFit's ignoredResources, as upstream."""
    if FIT not in args:
        raise InputError(f"{path}: an extender sets ignoredByScheduler, which needs {FIT} enabled")
    args[FIT] = decode(encode(args[FIT]) | {"ignoredResources": resources}, type(args[FIT]))


def _print_args(args: Mapping[str, Any], written: tuple[PluginConfig, ...]) -> list[PluginConfig]:
    """Default plugins' args are printed in full, and users' plugins' args as they were written."""
    defaults = [
        PluginConfig(name, _type_fields(name) | encode(args[name]))
        for name in args
        if name in DEFAULT_PLUGINS
    ]
    others = [
        entry for entry in written if entry.name in args and entry.name not in DEFAULT_PLUGINS
    ]
    return sorted(defaults + others, key=lambda entry: entry.name)


def _convert(name: str, data: object, registry: PluginRegistry, path: str) -> Any:
    if name in DEFAULT_PLUGINS and isinstance(data, Mapping):
        for key, expected in _type_fields(name).items():
            if data.get(key) not in (None, "", expected):
                raise InputError(f"{path}.{key}: must be {expected}, not {data[key]!r}")
    kind = registry[name].Args
    if not (isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, Struct))):
        raise InputError(f"{name}.Args must be a dataclass or a msgspec.Struct")
    try:
        return decode(_without_type(data), kind, path)
    except InputError as error:
        raise InputError(f"{error} (plugin {name})") from None
    except Exception as error:  # the Args class is the user's code
        raise InputError(
            f"{path}: {name}.Args is broken: {type(error).__name__}: {error}"
        ) from error


def _type_fields(name: str) -> dict[str, str]:
    return {"apiVersion": API_VERSION, "kind": f"{name}Args"}


def _without_type(data: object) -> object:
    if isinstance(data, Mapping):
        return {key: value for key, value in data.items() if key not in _TYPE_FIELDS}
    return data

"""The effective configuration: every profile resolved and checked against the others."""

from dataclasses import dataclass
from typing import Any

from msgspec import structs

from bayplan._config.arguments import ignore_resources, print_args, read_args
from bayplan._config.codec import encode
from bayplan._config.enabled_plugins import enabled_plugins, useless_disables
from bayplan._config.registry import Registry
from bayplan._config.schema import (
    DEFAULT_SCHEDULER,
    ClientConnection,
    ExtenderSpec,
    File,
    LeaderElection,
    Profile,
)
from bayplan._errors import InputError
from bayplan._framework import POINTS, ProfileSpec


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """What the scheduler runs with. Apply flags with `dataclasses.replace`."""

    profiles: tuple[ProfileSpec, ...]
    extenders: tuple[ExtenderSpec, ...]
    """In calling order: the ignorable ones last."""
    pod_initial_backoff_seconds: int
    pod_max_backoff_seconds: int
    client_connection: ClientConnection
    leader_election: LeaderElection
    warnings: tuple[str, ...]
    """What was accepted but has no effect, or was translated inexactly."""
    file: File
    """As written, with the settings that only kube-scheduler uses."""

    def document(self) -> dict[str, Any]:
        """A v1 file that means the same, with the plugins at each point spelt out."""
        settings = structs.replace(
            self.file,
            pod_initial_backoff_seconds=self.pod_initial_backoff_seconds,
            pod_max_backoff_seconds=self.pod_max_backoff_seconds,
            client_connection=self.client_connection,
            leader_election=self.leader_election,
            profiles=(),
        )
        pairs = zip(self.profiles, self.file.profiles, strict=True)
        document: dict[str, Any] = encode(settings)
        return document | {"profiles": [self._print(spec, written) for spec, written in pairs]}

    def _print(self, spec: ProfileSpec, written: Profile) -> dict[str, Any]:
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
        args = print_args(spec.args, written.plugin_config)
        return profile | {"plugins": plugins, "pluginConfig": encode(args)}


def resolve(file: File, registry: Registry, warnings: list[str]) -> Configuration:
    file = structs.replace(file, profiles=_named(file.profiles or (Profile(),)))
    profiles = tuple(
        _resolve_profile(profile, file, registry, f"profiles[{index}]", warnings)
        for index, profile in enumerate(file.profiles)
    )
    _check_one_queue(file.profiles, profiles)
    return Configuration(
        profiles=profiles,
        extenders=tuple(sorted(file.extenders, key=lambda extender: extender.ignorable)),
        pod_initial_backoff_seconds=file.pod_initial_backoff_seconds,
        pod_max_backoff_seconds=file.pod_max_backoff_seconds,
        client_connection=file.client_connection,
        leader_election=file.leader_election,
        warnings=tuple(dict.fromkeys(warnings)),
        file=file,
    )


def _named(profiles: tuple[Profile, ...]) -> tuple[Profile, ...]:
    if len(profiles) == 1 and profiles[0].scheduler_name is None:
        return (structs.replace(profiles[0], scheduler_name=DEFAULT_SCHEDULER),)
    names = [profile.scheduler_name for profile in profiles]
    for index, name in enumerate(names):
        if not name:
            raise InputError(f"profiles[{index}].schedulerName: a name is required")
        if name in names[:index]:
            raise InputError(f"profiles[{index}].schedulerName: {name!r} is already taken")
    return profiles


def _resolve_profile(
    profile: Profile, file: File, registry: Registry, path: str, warnings: list[str]
) -> ProfileSpec:
    points, weights = enabled_plugins(profile.plugins, registry, f"{path}.plugins")
    warnings.extend(useless_disables(profile.plugins, registry, f"{path}.plugins"))
    running = {name: registry[name] for names in points.values() for name in names}
    args = read_args(profile.plugin_config, running, registry, f"{path}.pluginConfig", warnings)
    managed = [resource for extender in file.extenders for resource in extender.managed_resources]
    if ignored := [resource.name for resource in managed if resource.ignored_by_scheduler]:
        ignore_resources(args, ignored, path)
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


def _check_one_queue(written: tuple[Profile, ...], resolved: tuple[ProfileSpec, ...]) -> None:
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

"""What changes from one release of Kubernetes to another, for one cluster and configuration."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from bayplan._config import Configuration, Configure
from bayplan._errors import InputError
from bayplan._framework import POINTS, ProfileSpec
from bayplan._release import FEATURES, Release
from bayplan._world.journal import Record
from bayplan._world.world import World

from .compare import Variant, play_variants
from .packing import Packing


class WorkloadChange(Record, frozen=True):
    """A workload or pod that has more or fewer pods without a node."""

    name: str
    unplaced_before: int
    unplaced_after: int
    message: str
    """Why, in the release that leaves more without."""


class PluginChange(Record, frozen=True):
    profile: str
    plugin: str
    change: Literal["added", "removed", "changed"]
    detail: str


class BehaviourChange(Record, frozen=True):
    name: str
    on: bool
    """Whether the second release has it."""
    effect: str


class Refusal(Record, frozen=True):
    version: str
    message: str


class Step(Record, frozen=True):
    """Workloads and plugins are compared only if both releases accept the configuration."""

    before: str
    after: str
    workloads: tuple[WorkloadChange, ...]
    plugins: tuple[PluginChange, ...]
    behaviours: tuple[BehaviourChange, ...]


class Upgrade(Record, frozen=True):
    variants: tuple[Variant[Packing], ...]
    refusals: tuple[Refusal, ...]
    steps: tuple[Step, ...]
    warnings: tuple[str, ...]

    @property
    def fits(self) -> bool:
        return not self.refusals and all(each.result.fits for each in self.variants)


class _Unplaced(NamedTuple):
    counts: Counter[str]
    messages: dict[str, str]


def compare_releases(
    releases: Sequence[Release],
    configure: Configure,
    load: Callable[[Iterable[Configuration]], Iterable[World]],
    pack: Callable[[str, World], Packing],
) -> Upgrade:
    accepted, refusals, unplaced = dict[str, Configuration](), [], {}
    for release in releases:
        try:
            accepted[release.version] = configure(release)
        except InputError as error:
            refusals.append(Refusal(release.version, str(error)))
    if not accepted:
        raise InputError(refusals[0].message)

    def play(version: str, world: World) -> Packing:
        packing = pack(version, world)
        unplaced[version] = _unplaced(world)
        return packing

    played = play_variants(zip(accepted, load(accepted.values()), strict=True), play)
    steps = []
    for before, after in pairwise(releases):
        old, new = before.version, after.version
        both = old in accepted and new in accepted
        workloads = tuple(_workload_changes(unplaced[old], unplaced[new])) if both else ()
        plugins = tuple(_plugin_changes(accepted[old], accepted[new])) if both else ()
        behaviours = (
            BehaviourChange(name, after.has(name), feature.effect)
            for name, feature in FEATURES.items()
            if before.has(name) != after.has(name)
        )
        steps.append(Step(old, new, workloads, plugins, tuple(behaviours)))
    return Upgrade(played.variants, tuple(refusals), tuple(steps), played.warnings)


def _unplaced(world: World) -> _Unplaced:
    """Pending pods, and those that could not be created."""
    found = _Unplaced(Counter(), {})
    for pod in world.pending_pods():
        found.counts[name := world.workloads.name_of(pod)] += 1
        found.messages.setdefault(name, world.why_pending(pod))
    for finding in world.findings():
        if finding.severity == "error":
            found.counts[finding.object] += finding.pod_count
            found.messages.setdefault(finding.object, finding.message)
    return found


def _workload_changes(before: _Unplaced, after: _Unplaced) -> list[WorkloadChange]:
    """The worst first."""
    changes = (
        WorkloadChange(name, old, new, (after if new > old else before).messages[name])
        for name in before.counts | after.counts
        if (old := before.counts[name]) != (new := after.counts[name])
    )
    return sorted(changes, key=lambda each: (each.unplaced_before - each.unplaced_after, each.name))


def _plugin_changes(before: Configuration, after: Configuration) -> Iterator[PluginChange]:
    for old, new in zip(before.profiles, after.profiles, strict=True):
        for name in {**old.plugins, **new.plugins}:
            was, now = _points(old, name), _points(new, name)
            if not (was and now):
                yield PluginChange(new.name, name, "added" if now else "removed", was or now)
            elif was != now:
                yield PluginChange(new.name, name, "changed", f"{now}; was {was}")
            for point, overtaken in _overtaken(old, new, name):
                detail = f"now runs before {overtaken} at {point}"
                yield PluginChange(new.name, name, "changed", detail)


def _points(profile: ProfileSpec, name: str) -> str:
    return ", ".join(
        f"score (weight {profile.weights[name]})" if point == "score" else point
        for point in POINTS
        if name in profile.points[point]
    )


def _overtaken(old: ProfileSpec, new: ProfileSpec, name: str) -> Iterator[tuple[str, str]]:
    for point in POINTS:
        was, now = old.points[point], new.points[point]
        if name in was and name in now:
            later = now[now.index(name) :]
            yield from ((point, other) for other in was[: was.index(name)] if other in later)

"""The annotations that say what a pod or node does over time. They are a public format."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from math import inf
from typing import Literal, TypeVar

import msgspec

from bayplan._config.codec import suggestion
from bayplan._objects import Labels, Pod
from bayplan._objects.quantity import amount, in_nanos
from bayplan._objects.times import parse_seconds

_POINTS = re.compile(r"[,\s]+")
_EQUALS = re.compile(r"\s*=\s*")

T = TypeVar("T")

PREFIX = "bayplan/"
ARRIVAL = "bayplan/arrival"
DURATION = "bayplan/duration"
CHECKPOINT_INTERVAL = "bayplan/checkpoint-interval"
FAILURE = "bayplan/failure"
RECOVERY = "bayplan/recovery"
USAGE = "bayplan/usage."
MEMORY_USAGE = USAGE + "memory"
_DISK_USAGE = USAGE + "ephemeral-storage"
_VOLUME_USAGE = USAGE + "volume."
_TIME_KEYS = (ARRIVAL, DURATION, CHECKPOINT_INTERVAL)
_POD_KEYS = (*_TIME_KEYS, MEMORY_USAGE, _DISK_USAGE, USAGE + "inodes", USAGE + "pids")
_NODE_KEYS = (ARRIVAL, FAILURE, RECOVERY)

Meter = Literal["memory", "layers", "volumes", "disk", "inodes", "pids"]
"""`disk` is containers' writable `layers` and emptyDir `volumes` together."""


class Curve(msgspec.Struct, frozen=True, gc=False):
    """Straight between its points, and level before the first and after the last."""

    ages: tuple[float, ...]
    sizes: tuple[float, ...]

    @staticmethod
    def constant(size: float) -> Curve:
        return Curve((0,), (size,))

    def at(self, age: float) -> float:
        ages, sizes = self.ages, self.sizes
        after = bisect_right(ages, age)
        if after in (0, len(ages)):
            return sizes[max(after - 1, 0)]
        before = after - 1
        part = (age - ages[before]) / (ages[after] - ages[before])
        return sizes[before] + (sizes[after] - sizes[before]) * part

    def next_point(self, age: float) -> float:
        after = bisect_right(self.ages, age)
        return self.ages[after] if after < len(self.ages) else inf

    def first_above(self, limit: float, age: float = 0) -> float:
        """The age, from `age` on, at which it passes `limit`."""
        size = self.at(age)
        if size > limit:
            return age
        for index in range(bisect_right(self.ages, age), len(self.ages)):
            later, then = self.ages[index], self.sizes[index]
            if then > limit:
                return age + (later - age) * (limit - size) / (then - size)
            age, size = later, then
        return inf

    def __add__(self, other: Curve) -> Curve:
        if other is ZERO or self is ZERO:
            return self if other is ZERO else other
        ages = tuple(sorted({*self.ages, *other.ages}))
        return Curve(ages, tuple(self.at(age) + other.at(age) for age in ages))


ZERO = Curve.constant(0)


@lru_cache(maxsize=4096)
def parse_curve(text: str) -> Curve:
    """From one quantity, or from points: `0s=200Mi, 10m=1Gi`."""
    if "=" not in text:
        return Curve.constant(_size(text))
    ages: list[float] = []
    sizes: list[float] = []
    for point in filter(None, _POINTS.split(_EQUALS.sub("=", text))):
        age, equals, size = point.partition("=")
        if not equals:
            raise ValueError(f"{point!r:.60} is not a point such as 10m=1Gi")
        if ages and parse_seconds(age) <= ages[-1]:
            raise ValueError(f"{point!r:.60} must be later than the point before it")
        ages.append(parse_seconds(age))
        sizes.append(_size(size))
    return Curve(tuple(ages), tuple(sizes))


def parse_interval(text: str) -> float:
    if text.strip().lower() == "never":
        return inf
    if (seconds := parse_seconds(text)) < 0.001:
        raise ValueError(f'{text!r:.60} could mean all the time or never: give a time, or "never"')
    return seconds


def _size(text: str) -> int:
    if (size := amount("", text)) < 0:
        raise ValueError(f"{text!r:.60} must not be negative")
    if text.strip().endswith("m"):
        raise ValueError(f"{text!r:.60} means thousandths: write Mi or M")
    return size


class PodScript(msgspec.Struct, frozen=True, eq=False, gc=False):
    """When a pod arrives, how long it runs, and what it uses meanwhile."""

    arrival: float
    duration: float
    usage: Mapping[Meter, Curve]
    containers: Mapping[str, Curve] = {}
    volumes: Mapping[str, Curve] = {}
    """Disk use by name, where it is given."""
    gives_memory: bool = False
    """If it does not, each container uses the memory that it requests."""

    @staticmethod
    def of(pod: Pod) -> PodScript:
        """A pod uses what it requests unless it says otherwise. Raises ValueError."""
        given = {k: v for k, v in pod.metadata.annotations.items() if k.startswith(PREFIX)}
        arrival, duration = (
            _read(given, ARRIVAL, parse_seconds, 0.0),
            _read(given, DURATION, parse_seconds, inf),
        )
        _read(given, CHECKPOINT_INTERVAL, parse_interval, inf)  # The Job's controller uses it.
        if not given.keys() - _TIME_KEYS:
            return PodScript(arrival, duration, requested_usage(pod))
        return _with_usage(pod, given, arrival, duration)

    @property
    def span(self) -> float:
        """The age after which nothing about the pod changes."""
        if self.duration < inf:
            return self.duration
        return max(curve.ages[-1] for curve in self.usage.values())


def requested_usage(pod: Pod) -> dict[Meter, Curve]:
    usage: dict[Meter, Curve] = {"memory": Curve.constant(pod.request("memory"))}
    if disk := pod.request("ephemeral-storage"):
        usage["layers"] = usage["disk"] = Curve.constant(disk)
    return usage


def _with_usage(pod: Pod, given: Labels, arrival: float, duration: float) -> PodScript:
    names = [each.name for each in (*pod.spec.containers, *pod.spec.init_containers)]
    by_container = {f"{_DISK_USAGE}.{name}": name for name in names[1:]}
    by_container[_DISK_USAGE] = names[0] if names else ""
    by_volume = {_VOLUME_USAGE + v.name: v for v in pod.spec.volumes if v.empty_dir is not None}
    _refuse_unknown(given, [*_POD_KEYS, *by_container, *by_volume], "this pod")
    curves = {key: _read(given, key, parse_curve, ZERO) for key in given if USAGE in key}

    containers = {name: curves[key] for key, name in by_container.items() if key in curves}
    usage = requested_usage(pod)
    usage["memory"] = curves.get(MEMORY_USAGE, usage["memory"])
    volumes = {}
    for key, volume in by_volume.items():
        if key in curves and volume.empty_dir is not None:
            in_nanos({"sizeLimit": volume.empty_dir.size_limit}, f"volume {volume.name}: emptyDir")
            volumes[volume.name] = curves[key]
            meter: Meter = "memory" if volume.empty_dir.medium == "Memory" else "volumes"
            usage[meter] = usage.get(meter, ZERO) + curves[key]
    if containers or "volumes" in usage:
        usage["layers"] = sum(containers.values(), ZERO)
        usage["disk"] = usage["layers"] + usage.get("volumes", ZERO)
    for counted in ("inodes", "pids"):
        if USAGE + counted in curves:
            usage[counted] = curves[USAGE + counted]
    return PodScript(arrival, duration, usage, containers, volumes, MEMORY_USAGE in curves)


class NodeScript(msgspec.Struct, frozen=True):
    """When a node arrives, fails and recovers, in seconds since the start."""

    arrival: float = 0
    failure: float = inf
    recovery: float = inf

    @staticmethod
    def of(annotations: Labels) -> NodeScript:
        _refuse_unknown(annotations, _NODE_KEYS, "a node")
        arrival = _read(annotations, ARRIVAL, parse_seconds, 0.0)
        failure = _read(annotations, FAILURE, parse_seconds, inf)
        recovery = _read(annotations, RECOVERY, parse_seconds, inf)
        if failure <= arrival:
            raise ValueError(f"annotation {FAILURE}: must be later than the node's arrival")
        if recovery < inf and recovery <= failure:
            raise ValueError(f"annotation {RECOVERY}: needs an earlier {FAILURE}")
        return NodeScript(arrival, failure, recovery)


def is_scripted(key: str) -> bool:
    return key in _POD_KEYS or key in _NODE_KEYS or key.startswith(USAGE)


def _refuse_unknown(annotations: Labels, known: Collection[str], subject: str) -> None:
    """Plugins may have annotations of their own here, so only ours and near misses are refused."""
    short = [key.removeprefix(PREFIX) for key in known]
    for key in annotations:
        if key.startswith(PREFIX) and key not in known:
            name = key.removeprefix(PREFIX)
            if is_scripted(key) or name.startswith("usage") or suggestion(name, short):
                raise ValueError(f"annotation {key}: {subject} takes only {', '.join(known)}")


def _read(annotations: Labels, key: str, parse: Callable[[str], T], default: T) -> T:
    try:
        return parse(annotations[key]) if key in annotations else default
    except ValueError as error:
        raise ValueError(f"annotation {key}: {error}") from None

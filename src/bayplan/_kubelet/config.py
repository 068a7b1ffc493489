"""The fields of a KubeletConfiguration that decide allocatable and eviction."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from bayplan._config.codec import decode, suggestion
from bayplan._objects.quantity import Quantity, amount, from_nanos, in_nanos
from bayplan._objects.times import Duration

Pressure = Literal["MemoryPressure", "DiskPressure", "PIDPressure"]

SIGNALS: dict[str, tuple[str, Pressure]] = {
    "memory.available": ("memory", "MemoryPressure"),
    "allocatableMemory.available": ("memory", "MemoryPressure"),
    "nodefs.available": ("ephemeral-storage", "DiskPressure"),
    "imagefs.available": ("ephemeral-storage", "DiskPressure"),
    "nodefs.inodesFree": ("inodes", "DiskPressure"),
    "imagefs.inodesFree": ("inodes", "DiskPressure"),
    "pid.available": ("pids", "PIDPressure"),
}
"""The resource that each is short of and the condition that it sets."""

_PERCENTAGE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)%")

T = TypeVar("T")

KIND = "KubeletConfiguration"
_API_VERSION = "kubelet.config.k8s.io/v1beta1"
_DEFAULT_HARD = {
    "memory.available": "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}
_SWITCHED_OFF = ("0%", "100%")
# The kubelet accepts these, and then overwrites them with the nodefs or imagefs ones.
_OVERWRITTEN = ("containerfs.available", "containerfs.inodesFree")
_RESERVABLE = ("cpu", "memory", "ephemeral-storage", "pid")
_CPU_RANGE = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Level(msgspec.Struct, frozen=True):
    """A quantity, or a share of whatever capacity the signal has."""

    size: int = 0
    share: float = 0
    written_like: Quantity = "Ki"
    """Messages keep the style of its unit."""

    @staticmethod
    def parse(given: Quantity) -> Level:
        if not str(given).endswith("%"):
            if (size := amount("", given)) < 0:
                raise ValueError(f"{given!r} must not be negative")
            return Level(size, written_like=given)
        if not (match := _PERCENTAGE.fullmatch(str(given))) or float(match[1]) > 100:
            raise ValueError(f"{given!r} is not a percentage from 0% to 100%, such as 7.5%")
        # The kubelet's share is a float32, which shows in the last digits of allocatable.
        return Level(share=float(np.float32(match[1]) / np.float32(100)))

    def of(self, capacity: int) -> int:
        return self.size or int(capacity * self.share)


class Threshold(msgspec.Struct, frozen=True):
    """An eviction threshold. It is met while less than `level` is available."""

    signal: str
    level: Level
    hard: bool = True
    grace: float = 0
    reclaim: Level = Level()
    """Once pods are being evicted, this much more than `level` must come free."""


class _Fields(msgspec.Struct, frozen=True, rename="camel"):
    max_pods: _Count = 0
    """0 if it was not set."""
    pods_per_core: _Count = 0
    kube_reserved: dict[str, Quantity] = {}
    system_reserved: dict[str, Quantity] = {}
    reserved_system_cpus: str | int = msgspec.field(default="", name="reservedSystemCPUs")
    eviction_hard: dict[str, Quantity] | None = None
    eviction_soft: dict[str, Quantity] = {}
    eviction_soft_grace_period: dict[str, str] = {}
    eviction_minimum_reclaim: dict[str, Quantity] = {}
    eviction_pressure_transition_period: Duration = Duration(300)
    merge_default_eviction_settings: bool = False
    local_storage_capacity_isolation: bool = True
    node_status_max_images: Annotated[int, msgspec.Meta(ge=-1)] = 50
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 10250
    eviction_max_pod_grace_period: Annotated[int, msgspec.Meta(lt=2**31)] = 0
    image_gc_high: int = msgspec.field(default=85, name="imageGCHighThresholdPercent")
    image_gc_low: int = msgspec.field(default=80, name="imageGCLowThresholdPercent")
    image_gc_min_age: Duration = msgspec.field(default=Duration(120), name="imageMinimumGCAge")


_NAMES = [field.encode_name for field in msgspec.structs.fields(_Fields)]
_LENIENT = [name for name in _NAMES if name.startswith(("image", "evictionMaxPod"))]
"""A configuration that has one of these wrong still loads, with a warning."""
_STRICT = [name for name in _NAMES if name not in _LENIENT]
_ZERO_IS_DEFAULT = ("eviction_pressure_transition_period", "port", "image_gc_min_age")


class KubeletConfig(_Fields, frozen=True):
    """The fields as a kubelet defaults them, and what follows from them."""

    reserved: Mapping[str, int] = {}
    """kubeReserved and systemReserved, added up."""
    reserved_cpus: frozenset[int] = frozenset()
    thresholds: tuple[Threshold, ...] = ()
    startup_faults: tuple[str, ...] = ()
    """Why a kubelet would refuse it, on any machine."""
    misspelt: tuple[str, ...] = ()
    is_known: bool = True

    @staticmethod
    def of(given: Mapping[str, Any]) -> KubeletConfig:
        """From some fields, or from a whole configuration. A ValueError leads with the field."""
        _check_names(given)
        try:
            fields = _decoded(given, _STRICT)
        except ValueError as error:  # Not an InputError yet: the caller knows which file it is.
            raise ValueError(str(error)) from None
        reserved, cpus = _reserved(fields), _cpu_set(str(fields.reserved_system_cpus))
        if cpus:
            reserved["cpu"] = 1000 * len(cpus)
        faults = list(_conflicts(given, fields, reserved))
        try:
            fields = _decoded(given, _NAMES)
        except ValueError as error:
            faults.append(str(error))
        if fields.eviction_pressure_transition_period < 0:
            raise ValueError("evictionPressureTransitionPeriod: must not be negative")
        values = msgspec.structs.asdict(fields)
        return KubeletConfig(
            **{name: v for name, v in values.items() if v or name not in _ZERO_IS_DEFAULT},
            reserved=reserved,
            reserved_cpus=cpus,
            thresholds=_thresholds(fields),
            startup_faults=tuple(faults),
            misspelt=tuple(_near_misses(given, _LENIENT)),
        )


UNKNOWN = KubeletConfig(
    thresholds=(Threshold("memory.available", Level()), Threshold("nodefs.available", Level())),
    is_known=False,
)
"""For a node of which only the size is known. Pods are evicted if they use more than all of it."""


def _check_names(given: Mapping[str, Any]) -> None:
    """A whole configuration has a hundred other fields. Only near misses of ours are refused."""
    if "kind" not in given:
        if unknown := next((name for name in given if name not in _NAMES), None):
            raise ValueError(
                f"{unknown}: is not a field that is modelled{suggestion(unknown, _NAMES)}"
                f"; a whole configuration, with `kind: {KIND}`, may have others"
            )
    elif (given["kind"], given.get("apiVersion", _API_VERSION)) != (KIND, _API_VERSION):
        raise ValueError(f"kind: must be {KIND}, with apiVersion {_API_VERSION}")
    if mistake := next(_near_misses(given, _STRICT), None):
        raise ValueError(mistake)


def _near_misses(given: Mapping[str, Any], names: list[str]) -> Iterator[str]:
    lower = {name.lower(): name for name in names}
    for name in given:
        if name not in names and (close := get_close_matches(name.lower(), lower, 1, cutoff=0.9)):
            yield f"{name}: is not a field (did you mean {lower[close[0]]}?)"


def _decoded(given: Mapping[str, Any], names: list[str]) -> _Fields:
    fields = decode({name: value for name, value in given.items() if name in names}, _Fields)
    if not 0 <= (low := fields.image_gc_low) < (high := fields.image_gc_high) <= 100:
        raise ValueError(
            f"imageGCLowThresholdPercent, {low}, must be below "
            f"imageGCHighThresholdPercent, {high}, and both must be from 0 to 100"
        )
    if fields.image_gc_min_age < 0:
        raise ValueError("imageMinimumGCAge must not be negative")
    return fields


def _conflicts(
    given: Mapping[str, Any], fields: _Fields, reserved: dict[str, int]
) -> Iterator[str]:
    for name in ("kubeReservedCgroup", "systemReservedCgroup"):
        if given.get(name) and fields.reserved_system_cpus != "":
            yield f"reservedSystemCPUs cannot be set together with {name}"
    if given.get("cpuManagerPolicy") == "static" and not reserved.get("cpu"):
        yield "the static cpuManagerPolicy needs some CPU to be reserved"
    for signal, size in fields.eviction_minimum_reclaim.items():
        if size == "0%":
            yield f"evictionMinimumReclaim.{signal} may be 0, but not 0%"


def _reserved(fields: _Fields) -> dict[str, int]:
    """The sum is exact, and allocatable is rounded up. So a reservation is rounded down."""
    total = Counter[str]()
    for field, given in (
        ("kubeReserved", fields.kube_reserved),
        ("systemReserved", fields.system_reserved),
    ):
        if unknown := sorted(given.keys() - _RESERVABLE):
            raise ValueError(f"{field}.{unknown[0]}: only {', '.join(_RESERVABLE)} can be reserved")
        total.update(in_nanos(given, field))
    return {name: -from_nanos(name, -size) for name, size in total.items()}


def _cpu_set(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    for part in text.split(",") if text else ():
        match = _CPU_RANGE.fullmatch(part)
        if not (span := match and range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(f"reservedSystemCPUs: {text!r} is not a list of CPUs, such as 0-1,4")
        cpus.update(span)
    return frozenset(cpus)


def _thresholds(fields: _Fields) -> tuple[Threshold, ...]:
    given: dict[str, Quantity] = dict(fields.eviction_hard or {})
    if fields.eviction_hard is None or fields.merge_default_eviction_settings:
        given = _DEFAULT_HARD | given
    hard = _by_signal(given, "evictionHard", _level)
    soft = _by_signal(fields.eviction_soft, "evictionSoft", _level)
    graces = _by_signal(fields.eviction_soft_grace_period, "evictionSoftGracePeriod", _grace)
    reclaims = _by_signal(fields.eviction_minimum_reclaim, "evictionMinimumReclaim", Level.parse)
    thresholds = []
    for signal in SIGNALS:
        reclaim = reclaims.get(signal, Level())
        if level := hard.get(signal):
            thresholds.append(Threshold(signal, level, reclaim=reclaim))
        if level := soft.get(signal):
            if signal not in graces:
                raise ValueError(f"evictionSoftGracePeriod.{signal}: a soft threshold needs one")
            thresholds.append(Threshold(signal, level, False, graces[signal], reclaim))
    # Of several that are met, a kubelet acts on one by the order of a Go map. This is the likeliest
    # order: memory, with its soft thresholds first, and then the rest, with the hard ones first.
    memory = [each for each in thresholds if SIGNALS[each.signal][0] == "memory"]
    others = [each for each in thresholds if each not in memory]
    return (*sorted(memory, key=lambda t: t.hard), *sorted(others, key=lambda t: not t.hard))


def _by_signal(given: Mapping[str, Any], field: str, parse: Callable[[Any], T]) -> dict[str, T]:
    parsed = {}
    for signal, value in given.items():
        try:
            if signal not in SIGNALS and signal not in _OVERWRITTEN:
                raise ValueError(f"is not an eviction signal{suggestion(signal, SIGNALS)}")
            parsed[signal] = parse(value)
        except ValueError as error:
            raise ValueError(f"{field}.{signal}: {error}") from None
    return parsed


def _level(given: Quantity) -> Level | None:
    if given in _SWITCHED_OFF:
        return None
    level = Level.parse(given)
    if not level.size and not str(given).endswith("%"):
        raise ValueError("must be more than 0; write 0% to switch it off")
    return level


def _grace(text: str) -> float:
    if (seconds := Duration.parse(text)) < 0:
        raise ValueError("must not be negative")
    return seconds

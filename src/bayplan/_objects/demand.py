"""What a pod's containers take from a node. Replicas share one `Demand`."""

from collections.abc import Iterable, Mapping
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

import msgspec

from bayplan._release import Release

from .podspec import Container, PodSpec, PodStatus, Resources, is_sidecar, running_containers
from .quantity import BEYOND_MAX, NANO, from_nanos, in_nanos, is_scalar

Sizes = dict[str, int]

ANY_ADDRESS = "0.0.0.0"
# What scoring assumes of a container that does not say, so that such pods still spread out.
_DEFAULTS = {"cpu": NANO // 10, "memory": 200 * 2**20 * NANO}
DEFAULTED = {"cpu": "cpu with defaults", "memory": "memory with defaults"}


class Demand(msgspec.Struct, frozen=True, eq=False):
    asked: Mapping[str, int]
    """What the spec asks for, without zeros. A node must have this much free."""
    held: Mapping[str, int]
    """What the pod takes of its node once it is placed. During a resize that can be more than it
    asks for. It also has 1 for `pods`, and the `DEFAULTED` amounts that scoring reads."""
    scored: Mapping[str, int]
    """What NodeResourcesFit scores the pod by while placing it: with defaults and, as upstream,
    blind to pod-level requests."""
    host_ports: tuple[tuple[str, int, str], ...]
    """Protocol, port and address."""
    images: tuple[str, ...]


class Accounting(NamedTuple):
    """How a release counts what a pod takes."""

    container_resize: bool
    pod_level: bool
    pod_level_resize: bool
    by_totals: bool
    sidecars_add_up: bool
    sidecar_ports: bool

    @staticmethod
    def of(release: Release) -> "Accounting":
        return Accounting(
            release.has("InPlacePodVerticalScaling"),
            release.has("PodLevelResources"),
            release.has("InPlacePodLevelResourcesVerticalScaling"),
            release.has("ResizeByPodTotals"),
            release.has("SidecarsAddUpInScores"),
            release.has("SidecarHostPorts"),
        )


def measure(spec: PodSpec, status: PodStatus, accounting: Accounting) -> Demand:
    written = _Requests(
        _requests(spec.containers, "spec.containers"),
        _requests(spec.init_containers, "spec.initContainers"),
    )
    pod_level = _pod_level(spec.resources) if accounting.pod_level else {}
    containers, defaulted_containers = _peak(spec, written, {}), _peak(spec, written, _DEFAULTS)
    asked = held = _total(spec, containers | pod_level)
    scored = placed = _total(spec, defaulted_containers)
    # Read in every release, so that a bad quantity is an error when the pod is decoded.
    reported = _pod_status(status) if status.resources else {}
    if status.container_statuses or status.init_container_statuses or pod_level or status.resources:
        views, floor = _while_resizing(spec, status, written, accounting)
        if pod_level and accounting.pod_level_resize and status.resources is not None:
            resized = _larger({} if _is_infeasible(status) else pod_level, reported)
            names = filter(_is_pod_level, resized) if accounting.by_totals else pod_level
            pod_level = {name: resized.get(name, 0) for name in names}

        def total(defaults: Sizes) -> Sizes:
            peaks = (_peak(spec, view, defaults) for view in views)
            return _total(spec, reduce(_larger, peaks, floor) | pod_level)

        held = total({})
        placed = total({k: v for k, v in _DEFAULTS.items() if not (pod_level and k in held)})
    if not accounting.sidecars_add_up:
        placed = _placed_without_sidecars(spec, written)
    defaulted = {column: placed.get(name, 0) for name, column in DEFAULTED.items()}
    return Demand(
        asked=MappingProxyType({name: size for name, size in asked.items() if size}),
        held=MappingProxyType({k: v for k, v in held.items() if v} | defaulted | {"pods": 1}),
        scored=MappingProxyType(scored),
        host_ports=tuple(
            (port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)
            for container in (
                running_containers(spec) if accounting.sidecar_ports else spec.containers
            )
            for port in container.ports
            if port.host_port > 0
        ),
        images=tuple(tagged(c.image) for c in (*spec.init_containers, *spec.containers)),
    )


def _requests(containers: tuple[Container, ...], field: str) -> list[Sizes]:
    return [
        in_nanos(container.resources.requests, f"{field}[{index}].resources.requests")
        for index, container in enumerate(containers)
    ]


class _Requests(NamedTuple):
    main: list[Sizes]
    init: list[Sizes]


def _while_resizing(
    spec: PodSpec, status: PodStatus, written: _Requests, accounting: Accounting
) -> tuple[list[_Requests], Sizes]:
    """Until a resize is through, the node must cover both the old and the new size. Gives each
    view of the containers that it must cover, and what the pod's own status adds."""
    if not accounting.container_resize:
        return [written], {}
    infeasible = _is_infeasible(status)
    wanted = [] if infeasible else [written]
    if accounting.by_totals and accounting.pod_level_resize and _has_pod_status(status):
        return wanted, _pod_status(status)
    states = {each.name: each for each in status.container_statuses}
    states |= {each.name: each for each in status.init_container_statuses}
    allocated, actual = _Requests([], []), _Requests([], [])
    for part, containers in enumerate((spec.containers, spec.init_containers)):
        for container, asked in zip(containers, written[part], strict=True):
            given: Sizes = {}
            in_use: Sizes = {}
            if state := states.get(container.name):
                path = "status.containerStatuses"
                given = in_nanos(state.allocated_resources, f"{path}.allocatedResources")
                if state.resources is not None:
                    in_use = in_nanos(state.resources.requests, f"{path}.resources.requests")
            unless_infeasible = {} if infeasible else asked
            if accounting.by_totals:
                allocated[part].append(given or unless_infeasible)
                actual[part].append(in_use or given or unless_infeasible)
            elif state and state.resources is not None and (not part or is_sidecar(container)):
                actual[part].append(_larger(unless_infeasible, _larger(in_use, given)))
            else:
                actual[part].append(asked)
    return [*wanted, allocated, actual] if accounting.by_totals else [actual], {}


def _is_infeasible(status: PodStatus) -> bool:
    pending = status.condition("PodResizePending")
    return pending is not None and pending.reason == "Infeasible"


def _has_pod_status(status: PodStatus) -> bool:
    return bool(status.allocated_resources and status.resources and status.resources.requests)


def _pod_status(status: PodStatus) -> Sizes:
    return _larger(
        in_nanos((status.resources or Resources()).requests, "status.resources.requests"),
        in_nanos(status.allocated_resources, "status.allocatedResources"),
    )


def peak(init: Iterable[tuple[Sizes, bool]], main: Iterable[Sizes]) -> Sizes:
    """The most that containers need at any one time. Each of `init` comes with whether it is a
    sidecar, which runs beside all that start later."""
    running: Sizes = {}
    most: Sizes = {}
    for sizes, keeps_running in init:
        together = _sum(running, sizes)
        most = _larger(most, together)
        if keeps_running:
            running = together
    return _larger(most, reduce(_sum, main, running))


def _peak(spec: PodSpec, requests: _Requests, defaults: Sizes) -> Sizes:
    init = zip(requests.init, spec.init_containers, strict=True)
    return peak(
        [(defaults | sizes, is_sidecar(container)) for sizes, container in init],
        [defaults | sizes for sizes in requests.main],
    )


def _placed_without_sidecars(spec: PodSpec, requests: _Requests) -> Sizes:
    """For scoring: the ordinary containers or the largest step of initialization, whichever is
    more. Each is rounded, and given its defaults, by itself."""

    def rounded(sizes: Sizes) -> Sizes:
        return {name: from_nanos(name, sizes.get(name, size)) for name, size in _DEFAULTS.items()}

    placed = reduce(_sum, map(rounded, requests.main), Sizes())
    running: Sizes = {}
    for container, sizes in zip(spec.init_containers, requests.init, strict=True):
        placed = _larger(placed, rounded(together := _sum(running, sizes)))
        if is_sidecar(container):
            running = together
    return _sum(placed, _total(spec, {}))


def _total(spec: PodSpec, sizes: Sizes) -> Sizes:
    """With the pod's overhead, and in the units of a node's columns."""
    if spec.overhead:
        sizes = _sum(sizes, in_nanos(spec.overhead, "spec.overhead"))
    return {
        name: from_nanos(name, size, BEYOND_MAX)
        for name, size in sizes.items()
        if name in ("cpu", "memory", "ephemeral-storage") or is_scalar(name)
    }


def _pod_level(resources: Resources | None) -> Sizes:
    if resources is None:
        return {}
    requests = in_nanos(resources.requests, "spec.resources.requests")
    return {name: size for name, size in requests.items() if _is_pod_level(name)}


def _is_pod_level(resource: str) -> bool:
    return resource in _DEFAULTS or resource.startswith("hugepages-")


def _sum(a: Sizes, b: Sizes) -> Sizes:
    return a | {name: size + a.get(name, 0) for name, size in b.items()}


def _larger(a: Sizes, b: Sizes) -> Sizes:
    return a | {name: max(size, a.get(name, 0)) for name, size in b.items()}


def tagged(image: str) -> str:
    """An image's name as a node lists it."""
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"

"""What a pod's containers take from a node. Replicas share one `Demand`."""

from collections.abc import Mapping
from types import MappingProxyType

import msgspec

from .podspec import Container, PodSpec, PodStatus, is_sidecar, running_containers
from .quantity import NANO, from_nanos, in_nanos, is_scalar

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


def measure(spec: PodSpec, status: PodStatus) -> Demand:
    main = _requests(spec.containers, "spec.containers")
    init = _requests(spec.init_containers, "spec.initContainers")
    pod_level = _pod_level(spec)
    asked = held = _total(spec, main, init, pod_level, {})
    scored = placed = _total(spec, main, init, {}, _DEFAULTS)
    if status.container_statuses or status.init_container_statuses:
        main = [_resized(c, r, status) for c, r in zip(spec.containers, main, strict=True)]
        init = [
            _resized(c, r, status) if is_sidecar(c) else r
            for c, r in zip(spec.init_containers, init, strict=True)
        ]
        held = _total(spec, main, init, pod_level, {})
        placed = _total(spec, main, init, {}, _DEFAULTS)
    if pod_level:
        defaults = {name: size for name, size in _DEFAULTS.items() if name not in held}
        placed = _total(spec, main, init, pod_level, defaults)
    defaulted = {column: placed.get(name, 0) for name, column in DEFAULTED.items()}
    return Demand(
        asked=MappingProxyType({name: size for name, size in asked.items() if size}),
        held=MappingProxyType({k: v for k, v in held.items() if v} | defaulted | {"pods": 1}),
        scored=MappingProxyType(scored),
        host_ports=tuple(
            (port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)
            for container in running_containers(spec)
            for port in container.ports
            if port.host_port > 0
        ),
        images=tuple(_tagged(c.image) for c in (*spec.init_containers, *spec.containers)),
    )


def _requests(containers: tuple[Container, ...], field: str) -> list[Sizes]:
    return [
        in_nanos(container.resources.requests, f"{field}[{index}].resources.requests")
        for index, container in enumerate(containers)
    ]


def _resized(container: Container, wanted: Sizes, status: PodStatus) -> Sizes:
    """Until a resize is through, the node must cover both the old and the new size."""
    for state in (*status.init_container_statuses, *status.container_statuses):
        if state.name == container.name and state.resources is not None:
            actual = _larger(
                in_nanos(state.resources.requests, "status.containerStatuses.resources.requests"),
                in_nanos(state.allocated_resources, "status.containerStatuses.allocatedResources"),
            )
            pending = status.condition("PodResizePending")
            return actual if pending and pending.reason == "Infeasible" else _larger(wanted, actual)
    return wanted


def _total(
    spec: PodSpec, main: list[Sizes], init: list[Sizes], pod_level: Sizes, defaults: Sizes
) -> Sizes:
    """The most that the pod needs at any one time. Sidecars run beside all that start later."""
    running: Sizes = {}
    peak: Sizes = {}
    for container, requests in zip(spec.init_containers, init, strict=True):
        together = _sum(running, defaults | requests)
        peak = _larger(peak, together)
        if is_sidecar(container):
            running = together
    for requests in main:
        running = _sum(running, defaults | requests)
    total = _larger(peak, running) | pod_level
    if spec.overhead:
        total = _sum(total, in_nanos(spec.overhead, "spec.overhead"))
    return {
        name: from_nanos(name, size)
        for name, size in total.items()
        if name in ("cpu", "memory", "ephemeral-storage") or is_scalar(name)
    }


def _pod_level(spec: PodSpec) -> Sizes:
    if spec.resources is None:
        return {}
    requests = in_nanos(spec.resources.requests, "spec.resources.requests")
    return {k: v for k, v in requests.items() if k in _DEFAULTS or k.startswith("hugepages-")}


def _sum(a: Sizes, b: Sizes) -> Sizes:
    return a | {name: size + a.get(name, 0) for name, size in b.items()}


def _larger(a: Sizes, b: Sizes) -> Sizes:
    return a | {name: max(size, a.get(name, 0)) for name, size in b.items()}


def _tagged(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"

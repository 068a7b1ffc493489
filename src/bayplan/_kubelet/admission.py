"""A kubelet's own check of a pod that is bound to its node, and preemption for a critical one."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from bayplan._objects import NodeObject, Pod, Taint
from bayplan._objects.demand import ANY_ADDRESS
from bayplan._objects.pod_facts import is_mirror
from bayplan._objects.quantity import is_extended
from bayplan._objects.taints import untolerated

from .config import Pressure
from .qos import QoS, is_critical, qos_class, ranked_request

PRESSURE_TAINTS: dict[str, Taint] = {
    "MemoryPressure": Taint("node.kubernetes.io/memory-pressure", "NoSchedule"),
    "DiskPressure": Taint("node.kubernetes.io/disk-pressure", "NoSchedule"),
    "PIDPressure": Taint("node.kubernetes.io/pid-pressure", "NoSchedule"),
}
"""What the node lifecycle controller makes of each condition."""

PREEMPTED = "Preempted in order to admit critical pod"

OS_LABEL = "kubernetes.io/os"
_CHECKED_FIRST = dict.fromkeys(("pods", "cpu", "memory", "ephemeral-storage"), 0) | {"pods": 1}

HostPort = tuple[str, int, str]
"""Protocol, port and address."""
_Shortfall = dict[str, int]


class Rejection(NamedTuple):
    reason: str
    cause: str

    @property
    def message(self) -> str:
        return f"Pod was rejected: {self.cause}"


class AdmitResult(NamedTuple):
    rejection: Rejection | None = None
    victims: tuple[Pod, ...] = ()
    """The pods that have to stop before this one starts."""


def under_pressure(pod: Pod, conditions: Collection[Pressure]) -> Rejection | None:
    if not conditions or is_critical(pod):
        return None
    if list(conditions) == ["MemoryPressure"]:
        tolerates = not untolerated([PRESSURE_TAINTS["MemoryPressure"]], pod.spec.tolerations)
        if tolerates or qos_class(pod) is not QoS.BEST_EFFORT:
            return None
    return Rejection("Evicted", f"The node had condition: [{' '.join(conditions)}]. ")


def names_os(pod: Pod) -> bool:
    return pod.spec.os is not None or OS_LABEL in pod.labels


def wrong_os(pod: Pod, node: NodeObject) -> Rejection | None:
    """The scheduler does not check this, so it can befall a pod that was scheduled."""
    if (running := node.labels.get(OS_LABEL)) is None:
        return None
    if pod.labels.get(OS_LABEL, running) != running:
        cause = f"Failed to admit pod as the `{OS_LABEL}` label doesn't match node label"
        return Rejection("PodOSSelectorNodeLabelDoesNotMatch", cause)
    if pod.spec.os is not None and pod.spec.os.name != running:
        cause = "Failed to admit pod as the OS field doesn't match node OS"
        return Rejection("PodOSNotSupported", cause)
    return None


def admit(
    pod: Pod, node: NodeObject, held: Mapping[str, int], others: Iterable[Pod]
) -> AdmitResult:
    """`held` is what the node's `others` have requested."""
    if rejection := wrong_os(pod, node):
        return AdmitResult(rejection)
    shortfall = _shortfall(pod, node, held)
    if shortfall and not is_critical(pod):
        name = next(iter(shortfall))
        asked = 1 if name == "pods" else pod.request(name)
        cause = (
            f"Node didn't have enough resource: {name}, requested: {asked}, "
            f"used: {held.get(name, 0)}, capacity: {node.allocatable.get(name, 0)}"
        )
        return AdmitResult(Rejection(f"OutOf{name}", cause))
    neighbours = list(others) if shortfall or pod.demand.host_ports else []
    if (rejection := _failed_predicate(pod, node, neighbours)) or not shortfall:
        return AdmitResult(rejection)
    return _preempt(pod, shortfall, neighbours)


def _shortfall(pod: Pod, node: NodeObject, held: Mapping[str, int]) -> _Shortfall:
    claimed, missing = pod.status.extended_resource_claim_status, {}
    for resource, size in {**_CHECKED_FIRST, **pod.requests}.items():
        if claimed and any(each.resource_name == resource for each in claimed.request_mappings):
            continue  # A claim's devices meet it.
        if is_extended(resource) and resource not in node.allocatable:
            continue  # It belongs to the cluster, and some extender or plugin accounts for it.
        if size and (over := held.get(resource, 0) + size - node.allocatable.get(resource, 0)) > 0:
            missing[resource] = over
    return missing


def _failed_predicate(pod: Pod, node: NodeObject, neighbours: list[Pod]) -> Rejection | None:
    required = pod.rules.required_nodes
    if required is not None and not required.matches(node.name, node.labels):
        return _failed("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
    taken = [port for other in neighbours for port in other.demand.host_ports]
    if clashing_port(pod.demand.host_ports, taken):
        return _failed("NodePorts", "node(s) didn't have free ports for the requested pod ports")
    evicting = (taint for taint in node.taints if taint.effect == "NoExecute")
    if untolerated(evicting, pod.spec.tolerations) and not is_mirror(pod):
        return _failed("TaintToleration", "node(s) had taints that the pod didn't tolerate")
    return None


def _failed(predicate: str, cause: str) -> Rejection:
    return Rejection(predicate, f"Predicate {predicate} failed: {cause}")


def clashing_port(wanted: Iterable[HostPort], taken: Collection[HostPort]) -> int | None:
    for protocol, port, address in wanted:
        for other in taken:
            is_same_address = address == other[2] or ANY_ADDRESS in (address, other[2])
            if is_same_address and other[:2] == (protocol, port):
                return port
    return None


def _preempt(pod: Pod, shortfall: _Shortfall, neighbours: list[Pod]) -> AdmitResult:
    """A class of QoS gives up only what the classes below it could not. Priority does not rank."""
    undecided = [
        each for each in neighbours if not is_critical(each) or each.priority < pod.priority
    ]
    if unmet := _without(shortfall, undecided):
        listed = "".join(f"(res: {name}, q: {size}), " for name, size in unmet.items())
        cause = (
            "Unexpected error while attempting to recover from admission failure: preemption: "
            "error finding a set of pods to preempt: "
            f"no set of running pods found to reclaim resources: [{listed}]"
        )
        return AdmitResult(Rejection("UnexpectedAdmissionError", cause))
    victims: list[Pod] = []
    for qos in reversed(QoS):
        candidates = [each for each in undecided if qos_class(each) is qos]
        undecided = [each for each in undecided if qos_class(each) < qos]
        while left := _without(shortfall, [*victims, *undecided]):
            victims.append(min(candidates, key=lambda each: _misfit(each, left)))
            candidates.remove(victims[-1])
    return AdmitResult(victims=tuple(sorted(victims, key=qos_class)))


def _without(shortfall: _Shortfall, gone: list[Pod]) -> _Shortfall:
    left = (
        (name, size - sum(ranked_request(p, name) for p in gone))
        for name, size in shortfall.items()
    )
    return {name: size for name, size in left if size > 0}


def _misfit(pod: Pod, shortfall: _Shortfall) -> tuple[float, int, int]:
    """The best victim leaves the least of the shortfall, and then is the smallest."""
    shares = (size / shortfall[name] for name, size in _without(shortfall, [pod]).items())
    distance = sum(share * share for share in shares)
    return distance, ranked_request(pod, "memory"), ranked_request(pod, "cpu")

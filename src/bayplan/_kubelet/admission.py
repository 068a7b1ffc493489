"""The kubelet's own check of a pod that has been bound to its node."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from bayplan._objects import NodeObject, Pod, Taint
from bayplan._objects.demand import ANY_ADDRESS
from bayplan._objects.quantity import is_extended
from bayplan._objects.taints import untolerated

from .limits import is_best_effort, is_critical
from .signals import Condition

PRESSURE_TAINTS: dict[str, Taint] = {
    "MemoryPressure": Taint("node.kubernetes.io/memory-pressure", "NoSchedule"),
    "DiskPressure": Taint("node.kubernetes.io/disk-pressure", "NoSchedule"),
    "PIDPressure": Taint("node.kubernetes.io/pid-pressure", "NoSchedule"),
}
"""What the node lifecycle controller makes of each condition."""


class Rejection(NamedTuple):
    reason: str
    cause: str

    @property
    def message(self) -> str:
        return f"Pod was rejected: {self.cause}"


def under_pressure(pod: Pod, conditions: Collection[Condition]) -> Rejection | None:
    if not conditions or is_critical(pod):
        return None
    if list(conditions) == ["MemoryPressure"]:
        tolerates = not untolerated([PRESSURE_TAINTS["MemoryPressure"]], pod.spec.tolerations)
        if tolerates or not is_best_effort(pod):
            return None
    return Rejection("Evicted", f"The node had condition: [{' '.join(conditions)}]. ")


def out_of_room(pod: Pod, node: NodeObject, held: Mapping[str, int]) -> Rejection | None:
    for resource, size in {"pods": 1, **pod.requests}.items():
        if is_extended(resource) and resource not in node.allocatable:
            continue  # It belongs to the cluster, and some extender or plugin accounts for it.
        used, capacity = held.get(resource, 0), node.allocatable.get(resource, 0)
        if used + size > capacity:
            amounts = f"requested: {size}, used: {used}, capacity: {capacity}"
            cause = f"Node didn't have enough resource: {resource}, {amounts}"
            return Rejection(f"OutOf{resource}", cause)
    return None


def failed_predicate(pod: Pod, node: NodeObject, neighbours: Iterable[Pod]) -> Rejection | None:
    required = pod.rules.required_nodes
    if required is not None and not required.matches(node.name, node.labels):
        return _failed("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
    if pod.demand.host_ports and any(_ports_clash(pod, other) for other in neighbours):
        return _failed("NodePorts", "node(s) didn't have free ports for the requested pod ports")
    if untolerated((t for t in node.taints if t.effect == "NoExecute"), pod.spec.tolerations):
        return _failed("TaintToleration", "node(s) had taints that the pod didn't tolerate")
    return None


def _failed(predicate: str, cause: str) -> Rejection:
    return Rejection(predicate, f"Predicate {predicate} failed: {cause}")


def _ports_clash(pod: Pod, other: Pod) -> bool:
    return any(
        ours[:2] == theirs[:2] and (ours[2] == theirs[2] or ANY_ADDRESS in (ours[2], theirs[2]))
        for ours in pod.demand.host_ports
        for theirs in other.demand.host_ports
    )

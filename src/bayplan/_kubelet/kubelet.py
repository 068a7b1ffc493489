"""One node's kubelet, and its own check of each pod that is bound to the node.

The caller first calls `advance` up to the present, and then starts or stops pods.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from math import inf
from operator import attrgetter
from typing import NamedTuple

from bayplan._objects import NodeObject, Pod, Taint
from bayplan._objects.demand import ANY_ADDRESS
from bayplan._objects.quantity import is_extended
from bayplan._objects.taints import untolerated

from .annotations import PodScript
from .config import Pressure
from .eviction import EvictionManager
from .machine import Machine
from .pod_run import KubeletEvent, PodRun, is_best_effort, is_critical

PRESSURE_TAINTS: dict[str, Taint] = {
    "MemoryPressure": Taint("node.kubernetes.io/memory-pressure", "NoSchedule"),
    "DiskPressure": Taint("node.kubernetes.io/disk-pressure", "NoSchedule"),
    "PIDPressure": Taint("node.kubernetes.io/pid-pressure", "NoSchedule"),
}
"""What the node lifecycle controller makes of each condition."""

_due = attrgetter("due")


class Rejection(NamedTuple):
    reason: str
    cause: str

    @property
    def message(self) -> str:
        return f"Pod was rejected: {self.cause}"


def under_pressure(pod: Pod, conditions: Collection[Pressure]) -> Rejection | None:
    if not conditions or is_critical(pod):
        return None
    if list(conditions) == ["MemoryPressure"]:
        tolerates = not untolerated([PRESSURE_TAINTS["MemoryPressure"]], pod.spec.tolerations)
        if tolerates or not is_best_effort(pod):
            return None
    return Rejection("Evicted", f"The node had condition: [{' '.join(conditions)}]. ")


def out_of_room(pod: Pod, node: NodeObject, held: Mapping[str, int]) -> Rejection | None:
    claimed = pod.status.extended_resource_claim_status
    for resource, size in {"pods": 1, **pod.requests}.items():
        if claimed and any(each.resource_name == resource for each in claimed.request_mappings):
            continue  # A claim's devices meet it.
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


class Kubelet:
    def __init__(self, machine: Machine, now: float) -> None:
        self.machine = machine
        self.runs: dict[str, PodRun] = {}
        """By the pod's uid."""
        self._now = now
        self._held = Counter[str]()
        self._eviction = EvictionManager(machine, now)
        self._next_check: float | None = None
        """The eviction manager's `due`, kept until the pods change."""

    @property
    def conditions(self) -> list[Pressure]:
        return list(self._eviction.conditions)

    @property
    def due(self) -> float:
        """When the next thing happens, unless pods come or go first. It may be infinity."""
        if self._next_check is None:
            self._next_check = self._eviction.due(self.runs.values(), self._now)
        return min(self._next_check, min(map(_due, self.runs.values()), default=inf))

    def rejection(self, pod: Pod, node: NodeObject) -> Rejection | None:
        return (
            under_pressure(pod, self._eviction.conditions)
            or out_of_room(pod, node, self._held)
            or failed_predicate(pod, node, (run.pod for run in self.runs.values()))
        )

    def start(self, pod: Pod, script: PodScript) -> PodRun:
        run = self.runs[pod.uid] = PodRun(pod, script, bool(self.machine.image_disk), self._now)
        self._held.update(pod.demand.held)
        self._next_check = None
        return run

    def stop(self, uid: str) -> PodRun | None:
        """Stop a pod. In this model its containers exit the moment they are asked to."""
        if (run := self.runs.pop(uid, None)) is not None:
            self._held.subtract(run.pod.demand.held)
            self._next_check = None
        return run

    def advance(self, now: float) -> list[KubeletEvent]:
        """Move the clock to `now`, and return what has happened on the way, in order."""
        events: list[KubeletEvent] = []
        while (due := self.due) <= now:
            is_eviction_check = due == self._next_check
            self._next_check, self._now = None, due
            if is_eviction_check:
                events += self._evict()
            else:
                events.append(self._advance_pod(min(self.runs.values(), key=_due)))
        self._now = max(self._now, now)
        return events

    def _evict(self) -> list[KubeletEvent]:
        events = self._eviction.synchronize(self.runs.values(), self._now)
        for each in events:
            if each.run is not None:
                self.stop(each.run.pod.uid)
        return events

    def _advance_pod(self, run: PodRun) -> KubeletEvent:
        if not run.running:
            run.restart(self._now)
            return KubeletEvent(self._now, "restarted", run=run)
        if run.completes:
            self.stop(run.pod.uid)
            return KubeletEvent(self._now, "finished", run=run)
        run.crash(self._now)
        if run.pod.spec.restart_policy == "Never":
            self.stop(run.pod.uid)
        return KubeletEvent(self._now, "oom-killed", run=run)

"""How well a simulation has packed and spread its pods."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from math import inf
from statistics import fmean

import numpy as np

from bayplan._cluster import Mask, Node
from bayplan._controllers.workloads import WorkloadManager
from bayplan._objects import POD, Pod
from bayplan._objects.node import zone_of
from bayplan._objects.pod_facts import stays_with_node
from bayplan._world.journal import LaunchedNode, Record
from bayplan._world.world import EndedPod, World

from .results import Result, result_of


class Packing(Record, frozen=True):
    fits: bool
    scheduled: int
    unschedulable: int
    preempted: int
    node_count: int
    nodes_used: int
    """Those with a pod that is not a daemon."""
    utilization: Mapping[str, float]
    """The requested share of the used nodes."""
    stranded: Mapping[str, int]
    """What is free on used nodes that lack the room for any of the pods that ask for it."""
    largest_node_share: float | None
    """The share of a workload's pods on its fullest node, averaged over those with two or more."""
    largest_zone_share: float | None
    launched: tuple[LaunchedNode, ...] = ()


def measure_packing(world: World, *, reschedule: bool = False) -> Packing:
    """Runs the simulation, and adds to the world's warnings."""
    if reschedule:
        _replace_running_pods(world)
    world.settle()
    result = result_of(world)
    for warning in _warnings(world, result):
        world.warnings.add(warning)
    nodes = list(world.scheduler.cluster.nodes)
    pods = [pod for pod in world.api.objects[POD].values() if not stays_with_node(pod)]
    in_use = {pod.node_name for pod in pods}
    used = [node for node in nodes if node.name in in_use]
    # Each distinct set of requests.
    shapes = {tuple(sorted(demand.asked.items())) for demand in {pod.demand for pod in pods}}
    others = sorted({name for shape in shapes for name, _ in shape} - {"cpu", "memory"})
    resources = ["cpu", "memory", *others]
    workloads: defaultdict[Hashable, list[str]] = defaultdict(list)
    for pod in pods:
        if (owner := pod.metadata.controller) and pod.node_name and not pod.terminating:
            workloads[pod.namespace, owner.kind, owner.name].append(pod.node_name)
    replicated = [placed for placed in workloads.values() if len(placed) > 1]
    zones = {node.name: zone_of(node.labels) for node in nodes}
    by_zone = [[zones.get(name, "") for name in placed] for placed in replicated]
    summary = result.summary
    return Packing(
        result.fits,
        summary.scheduled,
        summary.unschedulable,
        summary.preempted,
        summary.nodes,
        len(used),
        {name: _utilization(used, name) for name in resources},
        _stranded(used, resources, map(dict, shapes)),
        _largest_share(replicated),
        _largest_share(by_zone if any(zones.values()) else []),
        result.launched,
    )


def _warnings(world: World, result: Result) -> Iterator[str]:
    if not result.pods:
        yield "no pod needs a node, so the results cannot differ: add workloads, or --reschedule"
    asked_for = {pod.spec.scheduler_name for pod in world.pending_pods()}
    if unserved := asked_for - world.scheduler.profiles.keys():
        yield f"no profile serves schedulerName {', '.join(sorted(unserved))}"


def _replace_running_pods(world: World) -> None:
    """Every pod that a controller would replace is replaced, oldest first."""

    def age(pod: Pod) -> float:
        created = pod.metadata.creation_timestamp
        return created.timestamp() if created else inf

    manager, served = world.controller(WorkloadManager), world.scheduler.profiles
    with world.progress("Taking pods off their nodes", None):
        world.wait(world.catch_up())
        for pod in sorted(world.api.objects[POD].values(), key=age):
            movable = pod.node_name and not (pod.terminating or stays_with_node(pod))
            controller = manager.controller_of(pod) if movable else None
            if controller and pod.spec.scheduler_name in served:
                controller.replace(EndedPod(pod, "lost"), 0)  # It does not count as a failure.
                world.api.remove(POD, pod)
                world.reconcile()


def _utilization(nodes: Collection[Node], resource: str) -> float:
    size = sum(node.allocatable(resource) for node in nodes)
    return round(sum(node.requested(resource) for node in nodes) / size, 4) if size else 0.0


def _stranded(
    nodes: Collection[Node], resources: list[str], shapes: Iterable[Mapping[str, int]]
) -> dict[str, int]:
    free = {
        name: np.array([max(0, node.free(name)) for node in nodes], np.int64)
        for name in (*resources, "pods")
    }
    usable: dict[str, Mask] = {}
    for shape in shapes:
        fits = np.logical_and.reduce([free[name] >= n for name, n in {**shape, "pods": 1}.items()])
        for name in shape:
            usable[name] = usable.get(name, False) | fits
    return {
        name: sum(free[name][~usable[name]].tolist()) if name in usable else 0 for name in resources
    }


def _largest_share(groups: list[list[str]]) -> float | None:
    shares = [max(Counter(places).values()) / len(places) for places in groups]
    return round(fmean(shares), 4) if shares else None

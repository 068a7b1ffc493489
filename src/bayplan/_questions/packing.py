"""How well a simulation has packed and spread its pods."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from math import inf
from statistics import fmean

import numpy as np

from bayplan._cluster import Mask, Node
from bayplan._manifests import Made
from bayplan._objects import POD, Pod

from .engine import Engine
from .journal import pending_pods
from .layout import stays_with_node, zone_of
from .results import Record, Result
from .scene import Scene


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


def measure_packing(scene: Scene, *, reschedule: bool = False) -> Packing:
    """Runs the simulation, and adds to the scene's warnings."""
    if reschedule:
        _replace_running_pods(scene)
    result, engine = scene.run(), scene.engine
    scene.warnings += _warnings(engine, result)
    nodes = list(engine.scheduler.cluster.nodes)
    pods = [pod for pod in engine.api.objects[POD].values() if not stays_with_node(pod)]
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
    )


def _warnings(engine: Engine, result: Result) -> Iterator[str]:
    if not result.pods:
        yield "no pod needs a node, so the results cannot differ: add workloads, or --reschedule"
    asked_for = {pod.spec.scheduler_name for pod in pending_pods(engine)}
    if unserved := asked_for - engine.scheduler.profiles.keys():
        yield f"no profile serves schedulerName {', '.join(sorted(unserved))}"
    yield from engine.fault_warnings()


def _replace_running_pods(scene: Scene) -> None:
    """Every pod that a controller would replace is replaced, oldest first."""

    def age(pod: Pod) -> float:
        created = pod.metadata.creation_timestamp
        return created.timestamp() if created else inf

    api, served = scene.engine.api, scene.engine.scheduler.profiles
    made: Made = []
    with scene.progress("Taking pods off their nodes", None):
        for pod in sorted(api.objects[POD].values(), key=age):
            movable = pod.node_name and not (pod.terminating or stays_with_node(pod))
            if (
                movable
                and pod.spec.scheduler_name in served
                and (new := scene.input.replacement(pod))
            ):
                api.remove(POD, pod)
                made += new
        scene.put(made)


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

"""The bay plan: every node with its pool, its zone and its pods, for the page to draw."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import count

from bayplan._objects import Pod
from bayplan._wording import printable

from .layout import pool_of, zone_of
from .results import Record
from .scene import Scene


class PlannedPod(Record, frozen=True, array_like=True, gc=False):
    name: str
    workload: int
    size: int
    new: int
    """1 if the simulation placed it, 0 if it had its node in the input."""


class PlannedNode(Record, frozen=True):
    name: str
    pool: str
    zone: str
    allocatable: list[int]
    labels: list[int]
    taints: list[str]
    cordoned: bool
    pods: list[PlannedPod]


class BayPlan(Record, frozen=True):
    """Workloads, labels and sizes repeat, so pods and nodes refer to them by their index here."""

    resources: list[str]
    """What the amounts in a size and in a node's `allocatable` are of, in order."""
    workloads: list[str]
    labels: list[str]
    sizes: list[tuple[int, ...]]
    nodes: list[PlannedNode]


class WorkloadNames:
    """Names a pod's workload, as in `shop/deploy/web`. A bare pod stands for itself."""

    def __init__(self, scene: Scene) -> None:
        self._input = scene.input
        self._known: dict[Hashable, str] = {}

    def of(self, pod: Pod) -> str:
        if (owner := pod.metadata.controller) is None:
            return pod.key
        if (key := (pod.namespace, owner)) not in self._known:
            workload = self._input.workload_of(pod)
            self._known[key] = str(workload or f"{pod.namespace}/{owner.kind.lower()}/{owner.name}")
        return self._known[key]


def bay_plan(scene: Scene) -> BayPlan:
    """The cluster as it is now. Control characters in names are spelt out."""
    cluster, names = scene.engine.scheduler.cluster, WorkloadNames(scene)
    decided = scene.journal.decided
    demands = {pod.demand for pod in cluster.pods.values()}
    others = {name for demand in demands for name in demand.asked} - {"cpu", "memory", "pods"}
    resources = ["cpu", "memory", "pods", *sorted(others)]
    size_of = {each: tuple(each.held.get(name, 0) for name in resources) for each in demands}
    # Each of these gives a new key the next index.
    workloads: dict[str, int] = defaultdict(count().__next__)
    labels: dict[str, int] = defaultdict(count().__next__)
    sizes: dict[tuple[int, ...], int] = defaultdict(count().__next__)

    def planned(pod: Pod) -> PlannedPod:
        workload, size = workloads[names.of(pod)], sizes[size_of[pod.demand]]
        return PlannedPod(printable(pod.name), workload, size, int(pod.uid in decided))

    nodes = [
        PlannedNode(
            printable(node.name),
            printable(pool_of(node.labels)),
            printable(zone_of(node.labels)),
            [node.allocatable(resource) for resource in resources],
            [labels[f"{key}={value}"] for key, value in sorted(node.labels.items())],
            [printable(str(taint)) for taint in node.taints],
            node.object.unschedulable,
            list(map(planned, node.pods)),
        )
        for node in cluster.nodes
    ]
    return BayPlan(
        list(map(printable, resources)),
        list(map(printable, workloads)),
        list(map(printable, labels)),
        list(sizes),
        nodes,
    )

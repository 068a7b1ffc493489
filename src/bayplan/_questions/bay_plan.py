"""The bay plan: every node with its pool, its zone and its pods, for the page to draw."""

from collections import defaultdict
from itertools import count

from bayplan._objects import Pod
from bayplan._objects.node import pool_of, zone_of
from bayplan._objects.taints import UNSCHEDULABLE_TAINT
from bayplan._wording import printable
from bayplan._world.journal import Record
from bayplan._world.world import World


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
    tainted: bool
    """A taint keeps pods off it, other than that of a cordon."""
    cordoned: bool
    launched: bool
    """By an autoscaler, in the simulation."""
    pods: list[PlannedPod]


class BayPlan(Record, frozen=True):
    """Workloads, labels and sizes repeat, so pods and nodes refer to them by their index here."""

    resources: list[str]
    """What the amounts in a size and in a node's `allocatable` are of, in order."""
    workloads: list[str]
    labels: list[str]
    sizes: list[tuple[int, ...]]
    nodes: list[PlannedNode]
    pending: list[str]
    """Pods and workloads without a node. A search for one must not settle for a like name."""


def bay_plan(world: World) -> BayPlan:
    """The cluster as it is now. Control characters in names are spelt out."""
    cluster = world.scheduler.cluster
    decided, launched = world.journal.decided, {node.name for node in world.journal.launched}
    demands = {pod.demand for pod in cluster.pods.values()}
    others = {name for demand in demands for name in demand.asked} - {"cpu", "memory", "pods"}
    resources = ["cpu", "memory", "pods", *sorted(others)]
    size_of = {each: tuple(each.held.get(name, 0) for name in resources) for each in demands}
    # Each of these gives a new key the next index.
    workloads: dict[str, int] = defaultdict(count().__next__)
    labels: dict[str, int] = defaultdict(count().__next__)
    sizes: dict[tuple[int, ...], int] = defaultdict(count().__next__)

    def planned(pod: Pod) -> PlannedPod:
        workload, size = workloads[world.workloads.name_of(pod)], sizes[size_of[pod.demand]]
        return PlannedPod(printable(pod.name), workload, size, int(pod.uid in decided))

    nodes = [
        PlannedNode(
            printable(node.name),
            printable(pool_of(node.labels)),
            printable(zone_of(node.labels)),
            [node.allocatable(resource) for resource in resources],
            [labels[f"{key}={value}"] for key, value in sorted(node.labels.items())],
            [printable(str(taint)) for taint in node.taints],
            any(
                t.effect != "PreferNoSchedule" and t.key != UNSCHEDULABLE_TAINT.key
                for t in node.taints
            ),
            node.object.unschedulable,
            node.name in launched,
            list(map(planned, node.pods)),
        )
        for node in cluster.nodes
    ]
    pending = {
        name for pod in world.pending_pods() for name in (pod.key, world.workloads.name_of(pod))
    }
    return BayPlan(
        list(map(printable, resources)),
        list(map(printable, workloads)),
        list(map(printable, labels)),
        list(sizes),
        nodes,
        sorted(map(printable, (pending | world.workloads.by_name.keys()) - workloads.keys())),
    )

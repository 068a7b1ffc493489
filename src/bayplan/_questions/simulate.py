"""`simulate`: place the pending pods, and sum up the result by workload and by pool."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from bayplan._controllers.autoscaler import settle_to_first_decision
from bayplan._objects import POD, Pod
from bayplan._objects.node import pool_of, zone_of
from bayplan._world.journal import Record
from bayplan._world.world import World

from .explain import Explanation, explain_pending
from .results import NodeUse, Placement, Result, result_of, total_use


class WorkloadPods(Record, frozen=True):
    """The pods of one workload that needed a node."""

    name: str
    by_node: Counter[str]
    by_zone: Counter[str]
    pending: list[Placement]


class PoolUse(Record, frozen=True):
    name: str
    node_count: int
    shares: Mapping[str, float]
    """Requested over allocatable, for each resource that the pool has."""


class Overview(Record, frozen=True):
    result: Result
    workloads: list[WorkloadPods]
    """Those with Pending pods come first."""
    explanations: list[Explanation]
    """For the first Pending pod of each of the first few workloads."""
    pending_before: int
    """How many of the Pending pods were Pending in the cluster already."""
    pools: list[PoolUse]
    """The largest first."""


def simulate(world: World) -> Result:
    settle_to_first_decision(world)
    return result_of(world)


def overview(world: World, result: Result, explained: int) -> Overview:
    """`world` is as `simulate` left it. At most `explained` workloads get an explanation."""
    labels = {node.name: node.labels for node in world.scheduler.cluster.nodes}
    workloads: dict[str, WorkloadPods] = {}
    pending: dict[str, list[Pod]] = defaultdict(list)
    for each in result.pods:
        pod = world.api.find(POD, each.name, each.namespace)
        if pod is None or pod.node_name != (each.node or ""):
            continue  # It was placed, and then preempted.
        if (name := world.workloads.name_of(pod)) not in workloads:
            workloads[name] = WorkloadPods(name, Counter(), Counter(), [])
        if pod.node_name in labels:
            workloads[name].by_node[pod.node_name] += 1
            workloads[name].by_zone[zone_of(labels[pod.node_name])] += 1
        else:
            workloads[name].pending.append(each)
            pending[name].append(pod)
    pools: dict[str, list[NodeUse]] = defaultdict(list)
    for use in result.nodes:
        pools[pool_of(labels[use.name])].append(use)
    firsts = (pending[name][0] for name in sorted(pending)[:explained])
    return Overview(
        result,
        sorted(workloads.values(), key=lambda each: (not each.pending, each.name)),
        [explain_pending(world, pod) for pod in firsts],
        sum(bool(pod.metadata.resource_version) for pods in pending.values() for pod in pods),
        sorted(map(_pool_use, pools, pools.values()), key=lambda p: (-p.node_count, p.name)),
    )


def _pool_use(name: str, nodes: list[NodeUse]) -> PoolUse:
    allocatable, requested = total_use(nodes)
    shares = {each: requested[each] / size for each, size in allocatable.items() if size}
    return PoolUse(name, len(nodes), shares)

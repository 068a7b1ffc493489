"""What a simulation comes to. With camelCase keys these records are the JSON output."""

from collections import Counter
from collections.abc import Iterable, Mapping

from bayplan._cluster import Node
from bayplan._objects import Pod
from bayplan._objects.demand import DEFAULTED
from bayplan._world.journal import Finding as Finding
from bayplan._world.journal import LaunchedNode as LaunchedNode
from bayplan._world.journal import PreemptedPod as PreemptedPod
from bayplan._world.journal import Record
from bayplan._world.world import World


class Placement(Record, frozen=True):
    namespace: str
    name: str
    node: str | None
    message: str = ""
    """Why the pod has no node."""


class NodeUse(Record, frozen=True):
    """Amounts are millicores for cpu, otherwise bytes or a count."""

    name: str
    allocatable: Mapping[str, int]
    requested: Mapping[str, int]


class Summary(Record, frozen=True):
    nodes: int
    scheduled: int
    unschedulable: int
    preempted: int
    scheduling_seconds: float
    """Queue, cycles and binding, but not loading."""


class Result(Record, frozen=True):
    summary: Summary
    pods: tuple[Placement, ...]
    """Those that needed a node, in the order decided."""
    preempted: tuple[str, ...]
    preemptions: tuple[PreemptedPod, ...]
    nodes: tuple[NodeUse, ...]
    warnings: tuple[str, ...]
    lost: tuple[str, ...] = ()
    """Pods of removed nodes that nothing brings back."""
    findings: tuple[Finding, ...] = ()
    """What keeps other pods from being created or from starting."""
    launched: tuple[LaunchedNode, ...] = ()

    @property
    def fits(self) -> bool:
        is_stuck = any(each.severity == "error" for each in self.findings)
        return not (self.summary.unschedulable or self.lost or is_stuck)


def result_of(world: World) -> Result:
    """All that has been decided so far."""
    journal, nodes = world.journal, world.scheduler.cluster.nodes
    pending = {pod.uid: pod for pod in world.pending_pods()}
    tried = (journal.decided | pending).items()
    pods = [placement(world, pod) for uid, pod in tried if pod.node_name or uid in pending]
    placed = sum(each.node is not None for each in pods)
    return Result(
        Summary(len(nodes), placed, len(pods) - placed, len(journal.preemptions), journal.seconds),
        tuple(pods),
        tuple(each.victim for each in journal.preemptions),
        tuple(journal.preemptions),
        tuple(map(node_use, nodes)),
        warnings_of(world),
        tuple(journal.lost),
        tuple(world.findings()),
        tuple(journal.launched),
    )


def warnings_of(world: World) -> tuple[str, ...]:
    broken = (
        f"preemption for {each.preemptor} broke the PodDisruptionBudget {budget}"
        for each in world.journal.preemptions
        for budget in each.broken_budgets
    )
    return *world.all_warnings(), *dict.fromkeys(broken)


def placement(world: World, pod: Pod) -> Placement:
    if pod.node_name:
        return Placement(pod.namespace, pod.name, pod.node_name)
    return Placement(pod.namespace, pod.name, None, world.why_pending(pod))


def node_use(node: Node) -> NodeUse:
    allocatable = dict(node.object.allocatable)
    requested = {k: v for k, v in node._requested.items() if v and k not in DEFAULTED.values()}
    return NodeUse(node.name, allocatable, dict.fromkeys(allocatable, 0) | requested)


def total_use(nodes: Iterable[NodeUse]) -> tuple[Counter[str], Counter[str]]:
    """What they have allocatable between them, and what is requested."""
    allocatable, requested = Counter[str](), Counter[str]()
    for node in nodes:
        allocatable.update(node.allocatable)
        requested.update(node.requested)
    return allocatable, requested

"""The fewest nodes of a pool with which everything fits. Each count is tried on a fork."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._controllers.nodes import NodeController
from bayplan._errors import InputError
from bayplan._manifests.manifest import MAX_POOL_NODES
from bayplan._manifests.nodepool import POOL_LABEL
from bayplan._objects import NODE, POD, Pod
from bayplan._objects.pod_facts import daemon_node, stays_with_node
from bayplan._world.journal import Finding, Record
from bayplan._world.progress import no_progress
from bayplan._world.world import World

from ..results import Placement, node_use, placement

_MOST_SPARES = 1000


class PoolSize(Record, frozen=True):
    pool: str
    node_count: int
    """In all. With one fewer, more pods are left over."""
    current_node_count: int
    """How many the input has."""
    allocatable: dict[str, int]
    requested: dict[str, int]
    """Over the pool's nodes, daemons included."""
    unschedulable: tuple[Placement, ...]
    """Those that more nodes of this pool do not help."""
    warnings: tuple[str, ...]

    @property
    def fits(self) -> bool:
        return not self.unschedulable


class _Attempt(NamedTuple):
    size: PoolSize
    shortfall: tuple[int, bool]
    """How many pods are left over, and whether the pool's own daemons are too. Less is better."""
    missing: int
    """At least how many nodes it would take to hold the leftovers that spare nodes can take."""


def size_pool(world: World, pool: str) -> PoolSize:
    """`world` must not have started. It is left as it is."""
    with world.progress(f"Trying sizes of pool {pool}", None):
        return _search(_Sizer(world, pool))


def _search(sizer: "_Sizer") -> PoolSize:
    """Grow until more nodes no longer help, and then bisect."""
    count = max(sizer.least, sizer.given)
    best, step = sizer.attempt(count), 1
    tried = {count: best.shortfall}
    while best.shortfall != (0, False) and count < MAX_POOL_NODES // 2:
        # Even if spare nodes helped no leftover pod, try a larger pool once: with more room from
        # the start, the pods are packed differently.
        count += max(best.missing, step) if best.missing else count + sizer.zones
        attempt, step = sizer.attempt(count), 2 * step
        tried[count] = attempt.shortfall
        if not (best.missing or attempt.shortfall < best.shortfall):
            break
        best = attempt
    worse = (n for n, short in tried.items() if n < best.size.node_count and short > best.shortfall)
    too_few = max(worse, default=sizer.least - 1)
    while best.size.node_count - too_few > 1:
        attempt = sizer.attempt(count := (too_few + best.size.node_count) // 2, probe=False)
        if attempt.shortfall <= best.shortfall:
            best = attempt
        else:
            too_few = count
    return _with_reasons(best.size, sizer)


def _with_reasons(size: PoolSize, sizer: "_Sizer") -> PoolSize:
    """Why the pool does not help a pod shows only if it has nodes."""
    if size.node_count or not size.unschedulable:
        return size
    tried = sizer.attempt(sizer.zones, probe=False).size.unschedulable
    by_name = {(each.namespace, each.name): each for each in tried}
    left = (by_name.get((each.namespace, each.name), each) for each in size.unschedulable)
    return replace(size, unschedulable=tuple(left))


def _lost(key: str) -> Placement:
    namespace, _, name = key.partition("/")
    return Placement(namespace, name, None, "its node is removed, and nothing brings it back")


def _not_created(finding: Finding) -> Placement:
    namespace, _, name = finding.object.partition("/")
    return Placement(namespace, name, None, finding.message)


class _Sizer:
    def __init__(self, world: World, pool: str) -> None:
        self._world, self._pool = world, pool
        nodes = world.controller(NodeController)
        described = nodes.pool(pool)
        self._allocatable, self._own = described.machine.allocatable, nodes.members[pool]
        self.given, self.zones = len(self._own), len(described.spec.zones) or 1
        samples = (NODE.convert(described.documents(self.given + n)[0]) for n in range(self.zones))
        if all(map(nodes.is_removed, samples)):
            raise InputError(
                f"--remove-nodes picks every new node of pool {pool} too, so no size can help: "
                f"name the old nodes, or add {POOL_LABEL}!={pool} to the selector"
            )
        hosts = {p.node_name for p in world.api.objects[POD].values() if not stays_with_node(p)}
        self.least = max((n for n, name in enumerate(self._own, 1) if name in hosts), default=0)
        """Nodes that pods are bound to already must stay."""

    def attempt(self, count: int, *, probe: bool = True) -> _Attempt:
        world = self._world.fork()
        nodes, world.progress = world.controller(NodeController), no_progress
        surplus = (world.api.find(NODE, name) for name in self._own[count:])
        nodes.remove([node for node in surplus if node])
        nodes.join(nodes.new_nodes(self._pool, max(0, count - self.given)), added=True)
        world.settle()
        every = world.scheduler.cluster.nodes
        members = {node.name: node for node in every if node.labels.get(POOL_LABEL) == self._pool}
        allocatable, requested = Counter[str](), Counter[str]()
        for use in map(node_use, members.values()):
            allocatable.update(use.allocatable)
            requested.update(use.requested)
        pending, stuck = (
            world.pending_pods(),
            [f for f in world.findings() if f.severity == "error"],
        )
        others = [p for p in pending if not (stays_with_node(p) and daemon_node(p) in members)]
        left_over = (
            *(placement(world, pod) for pod in pending),
            *map(_not_created, stuck),
            *map(_lost, world.journal.lost),
        )
        size = PoolSize(
            self._pool,
            count,
            self.given,
            dict(allocatable),
            dict(requested),
            left_over,
            world.all_warnings(),
        )
        # A pod that waits for another counts, but a refused one is no matter of nodes.
        waiting = sum(
            f.pod_count or 1 for f in stuck if f.reason in ("RolloutStalled", "OrderedReady")
        )
        missing = self._missing(world, others) if probe and others else 0
        world.wait.close()
        return _Attempt(size, (len(others) + waiting, len(others) < len(pending)), missing)

    def _missing(self, world: World, pending: list[Pod]) -> int:
        """A lower bound on the nodes to add, from the pending pods that spare nodes can take.

        Each pod is offered a spare node in every zone, all at once, since a gang needs that.
        """
        count = min(len(pending) * self.zones, max(_MOST_SPARES, self.zones))
        nodes = world.controller(NodeController)
        nodes.join(nodes.new_nodes(self._pool, count), added=True)
        world.guard.cluster_changed()
        world.settle()
        helped: Counter[str] = Counter()
        for pod in pending:
            if (current := world.api.current(pod)) and current.node_name:
                helped.update({**pod.requests, "pods": 1})
        sizes = self._allocatable
        return max(
            (-(-n // sizes[name]) for name, n in helped.items() if sizes.get(name)), default=0
        )

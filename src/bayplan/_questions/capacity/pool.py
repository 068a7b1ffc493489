"""The fewest nodes of a pool with which everything fits. Each count is tried on a fork."""

from collections import Counter
from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._controllers.nodes import NodeController
from bayplan._errors import InputError
from bayplan._manifests.manifest import MAX_POOL_NODES
from bayplan._manifests.nodepool import POOL_LABEL
from bayplan._objects import NODE, POD, Pod
from bayplan._objects.pod_facts import daemon_node, stays_with_node
from bayplan._wording import counted
from bayplan._world.journal import LaunchedNode, Record
from bayplan._world.progress import no_progress
from bayplan._world.world import World

from ..arrival_order import MOST_PODS_IN_EVERY_ORDER, hardest_last
from ..cost import by_the_month, total
from ..results import Placement, node_use, placement, total_use

_MOST_SPARES = 1000
_LOST = "its node is removed, and nothing brings it back"


class RankedPool(Record, frozen=True):
    """One pool of a ranking."""

    pool: str
    node_count: int
    extra_node_count: int
    """Those besides the nodes that pods run on already."""
    hourly: float | None
    """What the extra nodes cost."""
    monthly: float | None
    left_over: int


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
    node_count_in_unlucky_order: int | None = None
    """What it takes if the hardest pods arrive last. None if that order was not tried."""
    hourly: float | None = None
    """What the pool costs at this size, less what it costs now. None without a price."""
    monthly: float | None = None
    ranking: tuple[RankedPool, ...] = ()
    """If several pools were compared: the best of them, this one first."""
    candidate_count: int = 1
    launched: tuple[LaunchedNode, ...] = ()

    @property
    def fits(self) -> bool:
        return not self.unschedulable


class _Attempt(NamedTuple):
    size: PoolSize
    shortfall: tuple[int, bool]
    """How many pods are left over, and whether the pool's own daemons are too. Less is better."""
    missing: float
    """How many nodes the leftovers would fill, of those that spare nodes can take."""
    ranked: RankedPool
    unlucky_order: list[Pod] | None
    tried: int
    """How many pods the scheduler was asked about, daemons aside."""


def size_pool(world: World, pool: str) -> PoolSize:
    """`world` must not have started. It is left as it is."""
    with world.progress(f"Trying sizes of pool {pool}", None):
        sizer = Sizer(world, pool, [pool.rpartition("/")[0]])
        sizer.search(ordered=True)
        return sizer.in_both_orders()


def _without_node(key: str, message: str) -> Placement:
    namespace, _, name = key.partition("/")
    return Placement(namespace, name, None, message)


def _hosts_in(world: World) -> set[str]:
    """The nodes that run more than daemons."""
    return {pod.node_name for pod in world.api.objects[POD].values() if not stays_with_node(pod)}


def remove_idle_nodes(world: World, pools: Iterable[str]) -> None:
    nodes, hosts = world.controller(NodeController), None
    for pool in dict.fromkeys(pools):
        if members := nodes.pools.members.get(pool):
            hosts = hosts or _hosts_in(world)
            found = (world.api.find(NODE, name) for name in members if name not in hosts)
            if idle := [node for node in found if node]:
                nodes.remove(idle)
                world.warnings.add(
                    f"this counts on removing {counted(len(idle), 'node')} of pool {pool}, "
                    "on which only daemons run"
                )


class Sizer:
    def __init__(self, world: World, pool: str, alternatives: Iterable[str]) -> None:
        """The pool also does the work of its `alternatives`, which keep only their busy nodes."""
        self._world, self._pool = world, pool
        self._alternatives = [name for name in alternatives if name != pool]
        nodes = world.controller(NodeController)
        pools, hosts = nodes.pools, _hosts_in(world)
        self._own = list(pools.members.get(pool, ()))
        if pool not in pools.described:  # A NodePool shrinks from its end, to keep its zones even.
            self._own.sort(key=lambda name: name not in hosts)
        samples = pools.samples(pool)
        self._given, self._zones = len(self._own), len(samples)
        self._allocatable = samples[0].allocatable
        if all(map(nodes.is_lost, samples)):
            advice = f", or add {POOL_LABEL}!={pool} to the selector" * (pool in pools.described)
            raise InputError(
                f"--remove-nodes picks every new node of pool {pool} too, so no size can help: "
                f"name the old nodes{advice}"
            )
        self.least = max((n for n, name in enumerate(self._own, 1) if name in hosts), default=0)
        """Nodes that pods are bound to already must stay."""
        self._order: list[Pod] = []
        """The order in which pods arrive, if not that of the input."""

    def search(self, *, ordered: bool = False) -> RankedPool:
        """`ordered` spares `in_both_orders` a simulation, at a small cost for each size tried."""
        self._best = self._search(max(self.least, self._given), self.least, ordered=ordered)
        return self._best.ranked

    def in_both_orders(self) -> PoolSize:
        """What `search` has found, and what it takes if the pods arrive in an unlucky order."""
        best, size = self._best, self._with_reasons(self._best.size)
        if best.tried > MOST_PODS_IN_EVERY_ORDER:
            untried = "there are too many pods to try another order of arrival, which may take more"
            return replace(size, warnings=(*size.warnings, f"{untried} nodes"))
        if best.unlucky_order is None:
            best = self.attempt(size.node_count, probe=False, ordered=True)
        self._order = best.unlucky_order or []
        unlucky = self._search(size.node_count, size.node_count)
        most, warnings = unlucky.size.node_count, list(size.warnings)
        case = "if large or constrained pods come last, as they may in a drain"
        if (more := unlucky.ranked.left_over - best.ranked.left_over) > 0:
            warnings.append(
                f"the fit depends on the order of arrival: {case}, {counted(more, 'more pod')} "
                f"would be left over even with {counted(most, 'node')}"
            )
        elif most > size.node_count:
            warnings.append(
                f"the number depends on the order of arrival: {case}, it takes {most:,} nodes"
            )
        return replace(size, warnings=tuple(warnings), node_count_in_unlucky_order=most)

    def _search(self, count: int, least: int, *, ordered: bool = False) -> _Attempt:
        """Grow from `count` until more nodes no longer help, and then bisect down to `least`."""
        best = self.attempt(count, ordered=ordered)
        tried, step, nodes_per_missing = {count: best.shortfall}, 1, 1.0
        while best.shortfall != (0, False) and count < MAX_POOL_NODES // 2:
            # Even if spare nodes helped no leftover pod, try a larger pool once: with more room
            # from the start, the pods are packed differently.
            more = ceil(best.missing * nodes_per_missing) if best.missing else count + self._zones
            count = min(count + (more := max(more, step)), MAX_POOL_NODES // 2)
            attempt = self.attempt(count, ordered=ordered)
            step = 1 if 2 * attempt.shortfall[0] < best.shortfall[0] else 2 * step
            tried[count] = attempt.shortfall
            if not (best.missing or attempt.shortfall < best.shortfall):
                break
            # New nodes also draw pods that had room elsewhere, so they help less than their size.
            nodes_per_missing = more / max(best.missing - attempt.missing, more / 4)
            best = attempt
        worse = (
            n for n, short in tried.items() if n < best.size.node_count and short > best.shortfall
        )
        too_few = max(worse, default=least - 1)
        while best.size.node_count - too_few > 1:
            count = (too_few + best.size.node_count + 1) // 2
            attempt = self.attempt(count, probe=False, ordered=ordered)
            if attempt.shortfall <= best.shortfall:
                best = attempt
            else:
                too_few = count
        return best

    def _with_reasons(self, size: PoolSize) -> PoolSize:
        """Why the pool does not help a pod shows only if it has nodes."""
        if size.node_count or not size.unschedulable:
            return size
        tried = self.attempt(self._zones, probe=False).size.unschedulable
        by_name = {(each.namespace, each.name): each for each in tried}
        left = (by_name.get((each.namespace, each.name), each) for each in size.unschedulable)
        return replace(size, unschedulable=tuple(left))

    def attempt(self, count: int, *, probe: bool = True, ordered: bool = False) -> _Attempt:
        """Only with `probe` is `missing` worked out, and only with `ordered` the unlucky order."""
        world = self._world.fork()
        nodes, world.progress = world.controller(NodeController), no_progress
        remove_idle_nodes(world, self._alternatives)
        kept, surplus = (
            [node for name in names if (node := world.api.find(NODE, name))]
            for names in (self._own[self.least : count], self._own[count:])
        )
        nodes.remove(surplus)
        nodes.join(new := nodes.new_nodes(self._pool, max(0, count - self._given)), added=True)
        change = extra = None
        if nodes.has_prices:
            bought = [nodes.price_of(node) for node, _ in new]
            change = total([*bought, *(price and -price for price in map(nodes.price_of, surplus))])
            extra = total([*bought, *map(nodes.price_of, kept)])
        world.queue_positions |= {pod.uid: place for place, pod in enumerate(self._order)}
        world.settle()
        every = world.scheduler.cluster.nodes
        members = {
            node.name: node for node in every if nodes.pools.name_of(node.object) == self._pool
        }
        allocatable, requested = total_use(map(node_use, members.values()))
        pending = world.pending_pods()
        stuck = [each for each in world.findings() if each.severity == "error"]
        others = [p for p in pending if not (stays_with_node(p) and daemon_node(p) in members)]
        left_over = (
            *(placement(world, pod) for pod in pending),
            *(_without_node(each.object, each.message) for each in stuck),
            *(_without_node(key, _LOST) for key in world.journal.lost),
        )
        if world.journal.launched:
            world.warnings.add("sizes and costs leave out the nodes that an autoscaler launches")
        size = PoolSize(
            self._pool,
            count,
            self._given,
            dict(allocatable),
            dict(requested),
            left_over,
            world.all_warnings(),
            hourly=change,
            monthly=by_the_month(change),
            launched=tuple(world.journal.launched),
        )
        ranked = RankedPool(
            self._pool, count, count - self.least, extra, by_the_month(extra), len(left_over)
        )
        # A pod that waits for another counts, but a refused one is no matter of nodes.
        waiting = sum(
            f.pod_count or 1 for f in stuck if f.reason in ("RolloutStalled", "OrderedReady")
        )
        tried = [pod for pod in world.journal.decided.values() if not stays_with_node(pod)]
        order = (
            hardest_last(world, tried)
            if ordered and len(tried) <= MOST_PODS_IN_EVERY_ORDER
            else None
        )
        missing = self._missing(world, others) if probe and others else 0
        world.wait.close()
        shortfall = len(others) + waiting, len(others) < len(pending)
        return _Attempt(size, shortfall, missing, ranked, order, len(tried))

    def _missing(self, world: World, pending: list[Pod]) -> float:
        """Each pod is offered a spare node in every zone, all at once, since a gang needs that."""
        most = min(len(pending) * self._zones, max(_MOST_SPARES, self._zones))
        nodes, spares = world.controller(NodeController), set[str]()
        for count in (max(most // 20, self._zones), most):  # A few are mostly enough.
            nodes.join(new := nodes.new_nodes(self._pool, count - len(spares)), added=True)
            spares.update(node.name for node, _ in new)
            world.guard.cluster_changed()
            world.settle()
            if not world.pending_pods():
                break
        helped, daemons = Counter[str](), Counter[str]()
        for pod in nodes.pods_of(spares):
            if pod.node_name:
                (daemons if stays_with_node(pod) else helped).update({**pod.requests, "pods": 1})
        room = {name: size - daemons[name] / count for name, size in self._allocatable.items()}
        return max(
            (n / room[name] for name, n in helped.items() if room.get(name, 0) > 0), default=0
        )

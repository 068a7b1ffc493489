"""The fewest nodes of a pool with which everything fits. Each count is a simulation of its own."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._manifests import MAX_POOL_NODES, POOL_LABEL, daemon_node
from bayplan._objects import NODE, POD, Pod
from bayplan._questions.journal import pending_pods, placement
from bayplan._questions.layout import stays_with_node
from bayplan._questions.results import Placement, Record
from bayplan._questions.scene import Scene

from .no_preemption import without_preemption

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


class _Trial(NamedTuple):
    size: PoolSize
    shortfall: tuple[int, bool]
    """How many pods are left over, and whether the pool's own daemons are too. Less is better."""
    missing: int
    """At least how many nodes it would take to hold the leftovers that spare nodes can take."""


def size_pool(scene: Scene, pool: str) -> PoolSize:
    with scene.as_one_task(f"Trying sizes of pool {pool}"):
        return _search(_Sizer(scene, pool))


def _search(sizer: "_Sizer") -> PoolSize:
    """Grow until more nodes no longer help, and then bisect."""
    count = max(sizer.least, sizer.given)
    best, step = sizer.trial(count), 1
    tried = {count: best.shortfall}
    while best.shortfall != (0, False) and count < MAX_POOL_NODES // 2:
        # Even if spare nodes helped no leftover pod, try a larger pool once: with more room from
        # the start, the pods are packed differently.
        count += max(best.missing, step) if best.missing else count + sizer.zones
        trial, step = sizer.trial(count), 2 * step
        tried[count] = trial.shortfall
        if not (best.missing or trial.shortfall < best.shortfall):
            break
        best = trial
    worse = (n for n, short in tried.items() if n < best.size.node_count and short > best.shortfall)
    too_few = max(worse, default=sizer.least - 1)
    while best.size.node_count - too_few > 1:
        trial = sizer.trial(count := (too_few + best.size.node_count) // 2, probe=False)
        if trial.shortfall <= best.shortfall:
            best = trial
        else:
            too_few = count
    return _with_reasons(best.size, sizer)


def _with_reasons(size: PoolSize, sizer: "_Sizer") -> PoolSize:
    """Why the pool does not help a pod shows only if it has nodes."""
    if size.node_count or not size.unschedulable:
        return size
    tried = sizer.trial(sizer.zones, probe=False).size.unschedulable
    by_name = {(each.namespace, each.name): each for each in tried}
    left = (by_name.get((each.namespace, each.name), each) for each in size.unschedulable)
    return replace(size, unschedulable=tuple(left))


def _lost(key: str) -> Placement:
    namespace, _, name = key.partition("/")
    return Placement(namespace, name, None, "its node is removed, and nothing brings it back")


class _Sizer:
    def __init__(self, scene: Scene, pool: str) -> None:
        self._scene, self._pool = scene, pool
        self._configuration = without_preemption(scene.configuration)
        self._sample = next(n for kind, n in scene.spare_nodes.take(pool, 1) if kind is NODE)
        loaded = scene.input
        self._own = [n.name for n in loaded.objects[NODE] if n.labels.get(POOL_LABEL) == pool]
        self.given = len(self._own) + scene.what_if.add_nodes.get(pool, 0)
        self.zones = len(loaded.pools[pool].spec.zones) or 1
        hosts = {pod.node_name for pod in loaded.objects[POD] if not stays_with_node(pod)}
        self.least = max((n for n, name in enumerate(self._own, 1) if name in hosts), default=0)
        """Nodes that pods are bound to already must stay."""

    def trial(self, count: int, *, probe: bool = True) -> _Trial:
        added = max(0, count - len(self._own))
        scene = self._scene.again(
            self._configuration, add_nodes={self._pool: added}, without_nodes={*self._own[count:]}
        )
        result = scene.run()
        nodes = scene.engine.api.objects[NODE].values()
        members = {node.name for node in nodes if node.labels.get(POOL_LABEL) == self._pool}
        allocatable: Counter[str] = Counter()
        requested: Counter[str] = Counter()
        for use in result.nodes:
            if use.name in members:
                allocatable.update(use.allocatable)
                requested.update(use.requested)
        pending = pending_pods(scene.engine)
        others = [
            pod for pod in pending if not (stays_with_node(pod) and daemon_node(pod) in members)
        ]
        size = PoolSize(
            self._pool,
            count,
            self.given,
            dict(allocatable),
            dict(requested),
            (*(placement(scene.engine, pod) for pod in pending), *map(_lost, scene.lost)),
            scene.all_warnings(),
        )
        missing = self._missing(scene, added, others) if probe and others else 0
        scene.wait.close()
        return _Trial(size, (len(others), len(others) < len(pending)), missing)

    def _missing(self, scene: Scene, added: int, pending: list[Pod]) -> int:
        """A lower bound on the nodes to add, from the pending pods that spare nodes can take.

        Each pod is offered a spare node in every zone, all at once, since a gang needs that.
        """
        count = min(len(pending) * self.zones, max(_MOST_SPARES, self.zones))
        spares = scene.spare_nodes.take(self._pool, count, skip=added)
        scene.put(
            (kind, each) for kind, each in spares if not (kind is NODE and each in scene.removal)
        )
        scene.settle("Trying spare nodes")
        helped: Counter[str] = Counter()
        for pod in pending:
            if scene.engine.api.find(POD, pod.name, pod.namespace).node_name:
                helped.update({**pod.requests, "pods": 1})
        sizes = self._sample.allocatable
        return max(
            (-(-n // sizes[name]) for name, n in helped.items() if sizes.get(name)), default=0
        )

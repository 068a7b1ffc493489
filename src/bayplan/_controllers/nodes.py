"""Nodes that join, from a manifest or a NodePool, and nodes that are deleted with their pods."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial

from bayplan._errors import InputError
from bayplan._kubelet import Machine, NodeScript
from bayplan._manifests.manifest import (
    MAX_MADE_PODS,
    MAX_POOL_DEVICES,
    MAX_POOL_NODES,
    error_context,
)
from bayplan._manifests.nodepool import POOL_LABEL
from bayplan._objects import CSI_NODE, HOSTNAME, NODE, POD, NodeObject, Pod, dig
from bayplan._objects.node import INSTANCE_TYPE, pool_of
from bayplan._objects.pod_facts import daemon_node, stays_with_node
from bayplan._objects.storage import CsiNode
from bayplan._wording import counted, some
from bayplan._world.world import Controller, World

from .node_templates import NewNode, csi_node_like
from .pools import Pools
from .workloads import WorkloadManager

__all__ = ["NewNode", "NodeController"]


class NodeController(Controller):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.pools = Pools(world, self._is_taken)
        self.arrivals: dict[str, float] = {}
        """In a timed World: for each node, how long after the start it joins."""
        self.is_removed: Callable[[NodeObject], bool] = _never
        """Picks the nodes that a what-if deletes, so that none like them is added."""
        self.left_out: list[NodeObject] = []
        self.at_start: list[NodeObject] = []
        """The cluster before any change: its dumped nodes, or without a dump all of the input's."""
        self._plain_machines: dict[tuple[tuple[str, int], ...], Machine] = {}

    def new_nodes(self, pool: str, count: int, zone: str | None = None) -> list[NewNode]:
        """The pool's next nodes, under names not used before. They have not joined yet."""
        self.check_growth({pool: count})
        self.pools.warn_of_guesses(pool)
        return [self.pools.next_node(pool, zone) for _ in range(count)]

    def check_growth(self, counts: Mapping[str, int]) -> None:
        """Refuses more nodes, by pool, if they would pass a limit, before time is spent on them."""
        if not all(0 <= count <= MAX_POOL_NODES for count in counts.values()):
            raise InputError(f"a pool can be given between 0 and {MAX_POOL_NODES:,} more nodes")
        if not (more := sum(counts.values())):
            return
        nodes = more + len(self.api.objects[NODE])
        daemons = nodes * len(self.world.controller(WorkloadManager).daemon_sets)
        pools = self.pools.described
        devices = sum(
            n * pools[name].spec.device_count for name, n in counts.items() if name in pools
        )
        for total, most, what in (
            (nodes, MAX_POOL_NODES, "nodes"),
            (daemons, MAX_MADE_PODS, "pods of DaemonSets"),
            (devices, MAX_POOL_DEVICES, "devices"),
        ):
            if total > most:
                raise InputError(f"the added nodes would pass the limit of {most:,} {what} in all")

    def new_node_like(self, node: NodeObject) -> NewNode:
        """A fresh node of the same pool, zone and instance type. It has not joined yet."""
        return self.pools.node_like(node)

    def is_lost(self, node: NodeObject) -> bool:
        """Whether a what-if removes the node. Removing a pool spares those that replace it."""
        return self.is_removed(self.pools.apart_from_base(node))

    def join(self, new: list[NewNode], *, dumped: bool = False, added: bool = False) -> None:
        """Each joins at its time, and gets its DaemonSets' pods and the attach limits of its like.

        `dumped` nodes have those already. Those `added` by a what-if are subject to its removals.
        """
        by_time: defaultdict[float, list[NewNode]] = defaultdict(list)
        for node, objects in new:
            self.pools.note(node, is_model=not added)
            arrival = self.machine_of(node)[1].arrival if self.world.timed else 0
            if (arrival or added) and self.is_lost(node):
                self.left_out.append(node)
                continue
            if self.world.timed:
                self.arrivals[node.name] = arrival
            by_time[arrival].append((node, objects))
        for arrival, together in by_time.items():
            self.world.on_arrival(arrival, partial(self._register, together, dumped))

    def machine_of(self, node: NodeObject) -> tuple[Machine, NodeScript]:
        """A node that is of no pool is known only by what it has to give."""
        pool = self.pools.described.get(node.labels.get(POOL_LABEL, ""))
        if pool is not None and node.allocatable == pool.machine.allocatable:
            return pool.machine, pool.script
        if (size := tuple(node.allocatable.items())) not in self._plain_machines:
            self._plain_machines[size] = Machine(node.allocatable)
        with error_context(f"Node {node.name}"):
            return self._plain_machines[size], NodeScript.of(node.metadata.annotations)

    def note_start(self) -> None:
        every, given = self.api.objects[NODE], self.world.inventory.manifests[NODE]
        dumped = [n for key, n in every.items() if (m := given.get(key)) and m.dump]
        self.at_start = dumped or list(every.values())

    @property
    def has_prices(self) -> bool:
        priced = (pool.spec.price is not None for pool in self.pools.described.values())
        return any(priced) or self.world.inventory.instance_types.has_prices

    def price_of(self, node: NodeObject) -> float | None:
        """By the hour: its NodePool's price, or else its instance type's. None if unknown."""
        pool = self.pools.described.get(node.labels.get(POOL_LABEL, ""))
        if pool is not None and pool.spec.price is not None:
            return pool.spec.price
        return self.world.inventory.instance_types.price_of(node.labels)

    def pods_of(self, nodes: Collection[str]) -> list[Pod]:
        """Those that are on the nodes, and the daemons that wait for them."""
        return [
            pod
            for pod in self.api.objects[POD].values()
            if (pod.node_name or (stays_with_node(pod) and daemon_node(pod))) in nodes
        ]

    def remove(self, nodes: Collection[NodeObject]) -> None:
        """Delete nodes. Their pods are lost with them, and replaced where a controller can."""
        world, names = self.world, {node.name for node in nodes}
        pods, manager = self.pods_of(names) if names else [], world.controller(WorkloadManager)
        displaced, lost = [pod for pod in pods if not stays_with_node(pod)], []
        for pod in pods:
            controller = None if stays_with_node(pod) else manager.controller_of(pod)
            workload = controller and controller.workload
            if controller and not (workload and dig(workload.spec.template, "spec", "nodeName")):
                world.end_pod(pod, "lost")
                continue
            self.api.remove(POD, pod)
            if not (stays_with_node(pod) or pod.terminating):
                lost.append(pod.key)
        for node in nodes:
            self.api.remove(NODE, node)
            self.arrivals.pop(node.name, None)
        for warning in _vanished_domains(displaced, nodes, self.api.objects[NODE].values()):
            world.warnings.add(warning)
        world.journal.lost += lost
        if lost:
            world.warnings.add(
                f"nothing brings back {counted(len(lost), 'pod')} of the removed nodes, for want "
                f"of a controller that could put them elsewhere: {some(lost)}"
            )

    def with_attach_limits(self, new: list[NewNode]) -> Iterator[NewNode]:
        """A node that has no CSINode gets a copy of that of a like node."""
        limits = self._attach_limits() if new else {}
        for node, objects in new:
            has_own = self.api.find(CSI_NODE, node.name) or any(k is CSI_NODE for k, _ in objects)
            copy = self._copy_attach_limits(node, limits) if limits and not has_own else None
            yield node, [*objects, (CSI_NODE, copy)] if copy else objects

    def _is_taken(self, name: str) -> bool:
        return bool(self.api.find(NODE, name)) or name in self.arrivals

    def _register(self, new: list[NewNode], dumped: bool) -> None:
        fresh = [node for node, _ in new if not self.api.find(NODE, node.name)]
        for node, objects in new if dumped else self.with_attach_limits(new):
            for kind, each in ((NODE, node), *objects):
                self.api.put(kind, each)
        self.world.controller(WorkloadManager).nodes_joined(fresh, dumped=dumped)

    def _attach_limits(self) -> dict[str, CsiNode]:
        """For each instance type and each pool, the CSINode with the lowest limits."""
        limited = [each for each in self.api.objects[CSI_NODE].values() if each.limits]
        limited.sort(key=lambda each: min(each.limits.values()), reverse=True)
        nodes = ((self.api.find(NODE, each.metadata.name), each) for each in limited)
        return {name: each for node, each in nodes if node for name in ("", *_likeness(node))}

    def _copy_attach_limits(self, node: NodeObject, limits: dict[str, CsiNode]) -> CsiNode | None:
        if like := next((limits[name] for name in _likeness(node) if name in limits), None):
            return csi_node_like(like, node.name)
        self.world.warnings.add(
            f"no node with a CSINode has the same {INSTANCE_TYPE} or pool label, so there is "
            "no limit on the volumes that a new node can attach, though others have one",
            f"NodePool {pool}" if (pool := node.labels.get(POOL_LABEL)) else f"Node {node.name}",
        )
        return None


def _never(node: NodeObject) -> bool:
    return False


def _likeness(node: NodeObject) -> list[str]:
    """The names under which like nodes are found, the closest likeness first."""
    others = {key: value for key, value in node.labels.items() if key != POOL_LABEL}
    names = node.labels.get(INSTANCE_TYPE), pool_of(others), node.labels.get(POOL_LABEL)
    return [name for name in names if name]


def _vanished_domains(
    pods: Iterable[Pod], removed: Collection[NodeObject], left: Collection[NodeObject]
) -> Iterator[str]:
    keys = {
        rule.topology_key
        for pod in pods
        for rule in pod.spec.topology_spread_constraints
        if rule.when_unsatisfiable == "DoNotSchedule"
    }
    for key in sorted(keys - {HOSTNAME}):
        before = {node.labels[key] for node in removed if key in node.labels}
        if gone := before - {node.labels.get(key) for node in left}:
            yield (
                f"with its nodes deleted, {key}={some(sorted(gone))} no longer counts for topology "
                "spread. In an outage the nodes stay and it still does, which can keep pods "
                "Pending: `bayplan outage` shows that case"
            )

"""Cluster Autoscaler's scale-up: estimate for each group, let an expander pick one, and repeat.

An estimate packs the pods onto new nodes of one group, largest first, by the real filters. Only
its count is kept. The next loop deals all the pods out anew, in a random order, to the nodes that
are on their way, and buys more for those that then find no room.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, filterfalse
from random import Random
from typing import Any

import numpy as np

from bayplan._cluster import Cluster, Nodes
from bayplan._errors import InputError
from bayplan._framework import SchedulingError
from bayplan._manifests.catalog import DEPLOYMENT
from bayplan._manifests.instance_types import CAPACITY_TYPE, SPOT, capacity_type_of
from bayplan._objects import CSI_NODE, HOSTNAME, NODE, POD, Kind, NodeObject, Pod
from bayplan._objects.node import instance_type_of, zone_of
from bayplan._objects.pod_facts import equivalent_pods
from bayplan._scheduler.trial import Trial
from bayplan._wording import counted, did_you_mean, some
from bayplan._world.api import renamed
from bayplan._world.journal import LaunchedNode
from bayplan._world.world import World

from .autoscaler import Autoscaler, Launch, ScaleUp, Ware
from .node_lifecycle import NO_SCHEDULE
from .node_templates import NewNode, csi_node_like
from .nodes import NodeController
from .workloads import WorkloadManager

# The defaults of --expendable-pods-priority-cutoff and --max-nodes-per-scaleup.
_EXPENDABLE_BELOW, _MOST_AT_ONCE = -10, 1000
# Those of --ok-total-unready-count and --max-total-unready-percentage.
_UNREADY_COUNT, _UNREADY_SHARE = 3, 0.45
_QUIET_LOOPS = 3
"""After so many loops that buy nothing, the nodes are taken to have started."""
_MOST_DEALT = 20_000
"""Once so many pods have been dealt out, each stays where it is put, which bounds the work."""
_KUBE_PROXY = {
    "metadata": {"name": "kube-proxy", "namespace": "kube-system"},
    "spec": {"containers": [{"name": "proxy", "resources": {"requests": {"cpu": "100m"}}}]},
}
"""It is expected on each new node of a group that has no node to copy."""
_NO_GROUPS = (
    "the input does not say which pools it may grow: name each with --node-group POOL=MIN:MAX"
)


@dataclass
class _NodeGroup:
    name: str
    limit: int
    priority: int | None
    sizes: Counter[str]
    """Its nodes by zone, those of the plan included."""
    samples: dict[str, NewNode]
    """For each zone in which it can grow."""
    daemons: dict[str, list[Pod]]
    capacity: dict[str, int]

    @property
    def room(self) -> int:
        return self.limit - self.sizes.total()

    def share_of_node(self, pod: Pod) -> float:
        sizes = next(iter(self.samples.values()))[0].allocatable
        return sum(pod.request(name) / sizes[name] for name in self.capacity if sizes.get(name))


@dataclass
class _Option:
    """One group's scale-up, as estimated."""

    group: _NodeGroup
    nodes: list[NewNode]
    pods: list[tuple[Pod, str]]

    @property
    def waste(self) -> float:
        """The shares of the new cpu and memory that the pods leave unused, added up."""
        return sum(
            1 - sum(pod.request(name) for pod, _ in self.pods) / (size * len(self.nodes))
            for name, size in self.group.capacity.items()
            if size
        )


_EXPANDERS: dict[str, Callable[[_Option], float]] = {
    "least-waste": lambda option: option.waste,
    "most-pods": lambda option: -len(option.pods),
    "least-nodes": lambda option: len(option.nodes),
    "priority": lambda option: np.inf if (rank := option.group.priority) is None else -rank,
}
"""Each prefers the lowest figure, and leaves a tie to the next."""


class _RoundRobin:
    """Offers pods in turn to the nodes that a trial has added, which are the last rows."""

    def __init__(self, cluster: Cluster, order: list[int]) -> None:
        self._cluster, self._next = cluster, 0
        self._rows = np.array(order, np.intp) + len(cluster.nodes) - len(order)
        self._refusing = defaultdict[int, set[int]](set)

    def add_last_node(self) -> None:
        self._rows, self._next = np.append(self._rows, len(self._cluster.nodes) - 1), 0

    async def place(self, pod: Pod, kind: int, trial: Trial) -> str | None:
        """A node that refuses one pod of a kind is not asked again, unless its zone is to blame."""
        has_room = np.ones(len(self._rows), np.bool_)
        for resource in ("cpu", "memory"):  # This only spares the filters hopeless work.
            if asked := pod.request(resource):
                has_room &= Nodes(self._cluster).free(resource)[self._rows] >= asked
        turns, refusing = has_room.nonzero()[0], self._refusing[kind]
        if any(each.required and each.topology_key != HOSTNAME for each in pod.rules.spread):
            refusing.clear()
        first = turns.searchsorted(self._next)
        for turn in filterfalse(refusing.__contains__, chain(turns[first:], turns[:first])):
            if node_name := await trial.place(pod, self._cluster.nodes[self._rows[turn]].name):
                self._next = turn + 1
                return node_name
            refusing.add(turn)
        return None


class ClusterAutoscaler(Autoscaler):
    name = "Cluster Autoscaler"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._expanders = ["priority", "least-waste"]

    def use_expanders(self, text: str) -> None:
        """`text` is as for its --expander: names between commas."""
        self._expanders = [name.strip() for name in text.split(",")]
        for name in self._expanders:
            if name not in _EXPANDERS:
                known, close = some(list(_EXPANDERS), 4), did_you_mean(name, _EXPANDERS)
                raise InputError(f"--expander {name!r} is not modelled: there are {known}{close}")

    @property
    def is_present(self) -> bool:
        deployments = (each.name for each in self.world.inventory[DEPLOYMENT])
        runs = any(name.endswith("cluster-autoscaler") for name in deployments)
        return runs or bool(self._nodes.pools.bounds)

    def caveats(self) -> Iterator[str]:
        pools = self._nodes.pools
        if not pools.bounds:
            yield f"what {self.name} would do is not known, as {_NO_GROUPS}"
        if spread := [name for name in pools.bounds if pools.zones(name)[1:]]:
            yield (
                f"{self.name} is taken to choose the zone of a new node of {some(spread)}, as it "
                "can with a group for each zone. If one group spans them, the cloud chooses"
            )

    async def plan(self, pods: Sequence[Pod]) -> ScaleUp:
        if not self._nodes.pools.bounds:
            return ScaleUp(unknown=_NO_GROUPS)
        nodes = self.world.scheduler.cluster.nodes
        silent = sum(NO_SCHEDULE in node.taints for node in nodes)
        if silent > max(_UNREADY_COUNT, _UNREADY_SHARE * len(nodes)):
            why = f"it halts while {silent:,} of {counted(len(nodes), 'node')} are unreachable"
            return ScaleUp(refusals=dict.fromkeys((pod.uid for pod in pods), why))
        plan, groups = ScaleUp(), self._groups()
        expendable = (pod.uid for pod in pods if pod.priority < _EXPENDABLE_BELOW)
        why = f"a pod of priority below {_EXPENDABLE_BELOW} is expendable"
        plan.refusals = dict.fromkeys(expendable, why)
        waiting = equivalent_pods(pod for pod in pods if pod.uid not in plan.refusals)
        with self.world.scheduler.trial() as trial:
            for alike in await self._run_loops(groups, waiting, trial, plan):
                why = await self._why_not(groups, alike[0])
                plan.refusals |= dict.fromkeys((pod.uid for pod in alike), why)
        return plan

    async def _run_loops(
        self, groups: list[_NodeGroup], waiting: list[list[Pod]], trial: Trial, plan: ScaleUp
    ) -> list[list[Pod]]:
        """Gives the pods that are left without a node."""
        random, dealt, quiet = Random(self.world.scheduler.random.random()), 0, 0
        while True:
            dealt += sum(map(len, waiting))
            with self.world.scheduler.trial() as loop:
                placed = await self._deal(waiting, len(plan.launches), loop, random)
                left = _without(waiting, placed)
                best = await self._best_option(groups, left)
                quiet = 0 if best else quiet + 1
                is_last = not best and (quiet == _QUIET_LOOPS or not plan.launches)
                if is_kept := is_last or dealt > _MOST_DEALT:
                    loop.commit()
                    plan.nodes |= placed
            if best:
                await self._scale_up(best, trial, plan, with_pods=is_kept)
            elif is_kept:
                return left
            waiting = _without(waiting, plan.nodes)

    async def _deal(
        self, waiting: list[list[Pod]], upcoming: int, trial: Trial, random: Random
    ) -> dict[str, str]:
        """The node of each pod that fits on one that is on its way, or else on any other."""
        turns = _RoundRobin(self.world.scheduler.cluster, random.sample(range(upcoming), upcoming))
        pods = [(kind, pod) for kind, alike in enumerate(waiting) for pod in alike]
        random.shuffle(pods)
        placed, hopeless = {}, set()
        for kind, pod in sorted(pods, key=lambda each: -each[1].priority):
            if kind in hopeless:
                continue
            if node_name := await turns.place(pod, kind, trial) or await trial.place(pod):
                placed[pod.uid] = node_name
            else:
                hopeless.add(kind)
        return placed

    async def _best_option(
        self, groups: list[_NodeGroup], waiting: list[list[Pod]]
    ) -> _Option | None:
        growing = (group for group in groups if group.room > 0 and group.samples and waiting)
        options = [await self._estimate(group, waiting) for group in growing]
        return min(
            self.world.in_any_order(each for each in options if each.nodes),
            key=lambda option: [_EXPANDERS[name](option) for name in self._expanders],
            default=None,
        )

    def wares(self) -> Iterator[Ware]:
        def launch(group: _NodeGroup, zone: str, name: str) -> Launch:
            return Launch(new := self._new_node(group, name, zone), self._record(new[0], group))

        for group in self._groups():
            for zone, (node, _) in group.samples.items():
                price, limits = self._nodes.price_of(node), {"nodes": (1, group.room)}
                make = partial(launch, group, zone)
                yield Ware(group.name, node.labels, node.allocatable, price, limits, make)

    @property
    def _nodes(self) -> NodeController:
        return self.world.controller(NodeController)

    def _groups(self) -> list[_NodeGroup]:
        nodes, manager = self._nodes, self.world.controller(WorkloadManager)
        pools, sizes, groups = nodes.pools, defaultdict[str, Counter[str]](Counter), []
        for node in self.world.scheduler.cluster.nodes:
            sizes[pools.name_of(node.object)][zone_of(node.labels)] += 1
        for pool, bounds in sorted(pools.bounds.items()):
            name = next(self.unused_names(pool))
            made = [pools.node_named(name, pool, zone) for zone in pools.zones(pool)]
            possible = nodes.with_attach_limits([new for new in made if not nodes.is_lost(new[0])])
            samples = {zone_of(new[0].labels): new for new in possible}
            proxy = [] if sizes[pool] else [POD.convert(_KUBE_PROXY)]
            daemons = {
                zone: [*manager.missing_daemons(node).values(), *proxy]
                for zone, (node, _) in samples.items()
            }
            size = pools.capacity_of(made[0][0])
            capacity = {name: size.get(name, 0) for name in ("cpu", "memory")}
            groups.append(
                _NodeGroup(
                    pool, bounds.max, bounds.priority, sizes[pool], samples, daemons, capacity
                )
            )
        return groups

    async def _estimate(self, group: _NodeGroup, waiting: list[list[Pod]]) -> _Option:
        names, sizes = self.unused_names(group.name), group.sizes.copy()
        most, name = min(group.room, _MOST_AT_ONCE), next(names)
        suited = [alike for alike in waiting if await self._suits(group, name, alike[0])]
        opened, pods, empty = list[NewNode](), list[tuple[Pod, str]](), ""
        with self.world.scheduler.trial() as trial:
            turns = _RoundRobin(self.world.scheduler.cluster, [])
            for kind, alike in enumerate(sorted(suited, key=lambda a: -group.share_of_node(a[0]))):
                for pod in alike:
                    if node_name := await turns.place(pod, kind, trial):
                        pods.append((pod, node_name))
                        empty = "" if node_name == empty else empty
                        continue
                    if empty or len(opened) == most:
                        break
                    zones = sorted(group.samples, key=sizes.__getitem__)
                    if new := await self._open_node(group, name, zones, pod):
                        pods.append((pod, name))
                    else:  # As upstream, the node stays, and is bought if a later pod lands on it.
                        _add(new := self._new_node(group, empty := name, zones[0]), group, trial)
                    opened.append(new)
                    turns.add_last_node()
                    sizes[zone_of(new[0].labels)] += 1
                    name = next(names)
        return _Option(group, [new for new in opened if new[0].name != empty], pods)

    async def _suits(self, group: _NodeGroup, name: str, pod: Pod) -> bool:
        with self.world.scheduler.trial():
            return bool(await self._open_node(group, name, list(group.samples), pod))

    async def _open_node(
        self, group: _NodeGroup, name: str, zones: list[str], pod: Pod
    ) -> NewNode | None:
        """Add a node with the pod on it, in the first of the zones where that works."""
        for zone in zones:
            with self.world.scheduler.trial() as trial:
                _add(new := self._new_node(group, name, zone), group, trial)
                if await trial.place(pod, name):
                    trial.commit()
                    return new
        return None

    def _new_node(self, group: _NodeGroup, name: str, zone: str) -> NewNode:
        node, objects = self._nodes.pools.node_named(name, group.name, zone)
        limits = (each for kind, each in group.samples[zone][1] if kind is CSI_NODE)
        others: list[tuple[Kind[Any], Any]] = [each for each in objects if each[0] is not CSI_NODE]
        return node, [*others, *((CSI_NODE, csi_node_like(each, name)) for each in limits)]

    async def _scale_up(
        self, option: _Option, trial: Trial, plan: ScaleUp, *, with_pods: bool
    ) -> None:
        unopened = {new[0].name: new for new in option.nodes}
        for pod, name in option.pods:  # In the estimate's order, on which topology spread depends.
            if new := unopened.pop(name, None):
                _add(new, option.group, trial)
                option.group.sizes[zone_of(new[0].labels)] += 1
                plan.launches.append(Launch(new, self._record(new[0], option.group)))
            if with_pods:
                await trial.place(pod, name)
                plan.nodes[pod.uid] = name

    def _record(self, node: NodeObject, group: _NodeGroup) -> LaunchedNode:
        labels, kind = node.labels, capacity_type_of(node.labels)
        return LaunchedNode(
            node.name,
            self.name,
            group.name,
            instance_type_of(labels) or None,
            zone_of(labels) or None,
            kind if kind == SPOT or CAPACITY_TYPE in labels else None,
            self._nodes.price_of(node),
        )

    async def _why_not(self, groups: list[_NodeGroup], pod: Pod) -> str:
        full, by_reason = [], defaultdict[str, list[str]](list)
        for group in groups:
            name = next(self.unused_names(group.name))
            if not group.samples:
                by_reason["--remove-nodes picks it too"].append(group.name)
            elif await self._suits(group, name, pod):
                size = counted(group.limit, "node")
                full.append(f"pool {group.name} is at its maximum of {size}")
            else:
                reasons = [await self._reasons(group, name, zone, pod) for zone in group.samples]
                by_reason[", ".join(sorted({*chain(*reasons)}))].append(group.name)
        unsuited = (f"on a new node of {some(names)}: {why}" for why, names in by_reason.items())
        return "; ".join(chain(full, unsuited))

    async def _reasons(self, group: _NodeGroup, name: str, zone: str, pod: Pod) -> list[str]:
        with self.world.scheduler.trial() as trial:
            _add(self._new_node(group, name, zone), group, trial)
            try:
                verdict = (await trial.schedule(pod)).diagnosis
            except SchedulingError as error:
                return [str(error)]
            is_new = verdict.nodes.named([name])
            found = [each.reason for each in verdict.rejections if (each.first & is_new).any()]
        return found or ["the pod is bound to other nodes, or a plugin will not reserve for it"]


def _without(waiting: list[list[Pod]], placed: Container[str]) -> list[list[Pod]]:
    return [left for alike in waiting if (left := [p for p in alike if p.uid not in placed])]


def _add(new: NewNode, group: _NodeGroup, trial: Trial) -> None:
    node, objects = new
    for kind, each in ((NODE, node), *objects):
        trial.put(kind, each)
    for number, daemon in enumerate(group.daemons[zone_of(node.labels)]):
        name = f"{node.name}/{number}"
        trial.put(POD, renamed(daemon, name, name).on(node.name))

"""One round of Karpenter's packing, which never takes a step back.

Pods go in by cpu, then memory, the largest first. Each tries the nodes that exist, by name; then
the planned nodes, the one with the fewest pods first; then a new node of each pool, by weight. A
planned node takes pods for as long as any of its instance types would hold them all.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from bayplan._cluster import Mask, Nodes
from bayplan._kubelet.admission import clashing_port
from bayplan._objects import (
    CSI_NODE,
    HOSTNAME,
    UNSCHEDULABLE_TAINT,
    NodeObject,
    NodeSelector,
    Pod,
    Requirement,
    Selector,
)
from bayplan._objects.quantity import spelt
from bayplan._objects.selectors import NodeTerm
from bayplan._objects.taints import untolerated
from bayplan._wording import counted
from bayplan._world.world import World

from ..workloads import WorkloadManager
from .hosts import Disk, Host, Options
from .offers import LaunchablePool, Offers, normalized
from .pods import Relaxation, UnservableError, disks, relaxations
from .topology import Topology, TopologyGroup

_POOLS_NAMED = 6
_STEPS_REMEMBERED = 1024


class Supply(NamedTuple):
    """A pool as it stands when a round begins."""

    pool: LaunchablePool
    offers: Offers
    used: Counter[str]
    """The capacity of its nodes, and their number as `nodes`."""
    names: Iterator[str]


class _Obstacle(NamedTuple):
    what: Literal["taint", "port", "disks", "label", "volume", "size", "rule", "minValues"]
    subject: object = None
    options: Options | None = None

    @property
    def lasts(self) -> bool:
        """Whether it holds however many more pods are placed."""
        rule = self.subject
        return not isinstance(rule, TopologyGroup) or (
            rule.key == HOSTNAME and rule.kind != "affinity"
        )


class _Waiting(NamedTuple):
    pod: Pod
    relaxations: list[Relaxation]
    counted_by: list[TopologyGroup]
    disks: frozenset[Disk]


class PackingRound:
    """Every node, existing or planned, is a row, so that those without room cost nothing."""

    def __init__(
        self,
        world: World,
        supplies: list[Supply],
        coming: Sequence[NodeObject],
        pods: Sequence[Pod],
    ) -> None:
        """`coming` are the nodes on their way, as they will be."""
        self.nodes: dict[str, str] = {}
        self.refusals: dict[str, str] = {}
        self.planned: list[Host] = []
        self._world, self._supplies, self._coming = world, supplies, coming
        self._manager = world.controller(WorkloadManager)
        self._existing = Nodes(world.scheduler.cluster)
        daemons = [each.sample_pod() for each in self._manager.daemon_controllers()]
        self._daemons = {s.pool: [d for d in daemons if _runs_on(d, s.pool)] for s in supplies}
        self._charged = {each.pool: Counter[str]() for each in supplies}
        self._resources = sorted({name for pod in pods for name in pod.requests} | {"pods"})
        self._hosts: dict[int, Host] = {}
        self._viable: dict[Relaxation, Mask] = {}
        self._failed: set[Hashable] = set()
        """What has found no node since a pod was last placed."""
        existing = len(self._existing)
        self._rows = existing + len(coming)
        self._room = {r: np.zeros(self._rows + len(pods), np.int64) for r in self._resources}
        """For a planned node, on its largest type in that resource."""
        for resource, room in self._room.items():
            room[:existing] = self._existing.free(resource)
            room[existing : self._rows] = [node.allocatable.get(resource, 0) for node in coming]
        self._rank = np.arange(self._rows + len(pods)) - self._rows
        self._rank[np.argsort(self._existing.names)] = self._rank[:existing].copy()
        self._pack(self._in_order(pods))

    def _in_order(self, pods: Sequence[Pod]) -> list[_Waiting]:
        def order(pod: Pod) -> tuple[object, ...]:
            created = pod.metadata.creation_timestamp
            age = (created.timestamp(), pod.uid) if created else (inf, "")
            return -pod.request("cpu"), -pod.request("memory"), age

        api, pools = self._world.api, [s.pool for s in self._supplies if not s.pool.why_idle]
        topology, steps, own = Topology(self._world, pools), {}, {}
        is_soft = any(t.effect == "PreferNoSchedule" for pool in pools for t in pool.spec.taints)
        for pod in sorted(pods, key=order):
            try:
                steps[pod] = relaxations(pod, api, topology, is_soft)
            except UnservableError as error:
                self.refusals[pod.uid] = str(error)
                continue
            own[pod] = list(topology.of_owners(pod.rules.terms))
            list(topology.of_owners(topology.placed_terms(pod)))
        return [
            _Waiting(
                pod,
                [step._replace(rules=(*topology.repelling(pod), *step.rules)) for step in found],
                [*topology.counting(pod), *own[pod]],
                frozenset(disks(pod, api)),
            )
            for pod, found in steps.items()
        ]

    def _pack(self, queue: list[_Waiting]) -> None:
        """A pod that fails goes to the back, since a later one may be what its affinity needs."""
        while len(left := [each for each in queue if not self._place(each)]) < len(queue):
            queue = left
        reasons: dict[Relaxation, str] = {}
        for each in queue:
            if (step := each.relaxations[-1]) not in reasons:
                reasons[step] = self._why_not(each, step)
            self.refusals[each.pod.uid] = reasons[step]

    def _place(self, waiting: _Waiting) -> bool:
        for step in waiting.relaxations:
            if (case := (step, waiting.disks, *waiting.counted_by)) in self._failed:
                continue
            viable, requests = self._viable_rows(step), _requests(waiting.pod)
            candidates = viable[: self._rows].copy()
            for resource, amount in requests.items():
                candidates &= self._room[resource][: self._rows] >= amount
            rows = np.flatnonzero(candidates)
            for row in rows[self._rank[rows].argsort()].tolist():
                host = self._host(row)
                if not host.options.pool and any(
                    self._room[r][row] < n for r, n in requests.items()
                ):
                    continue  # Its missing daemons have only now been counted.
                if isinstance(found := _fit(host, waiting, step), Options):
                    return self._add(row, waiting, found)
                viable[row] = not found.lasts or found.what == "disks"
            for supply in self._supplies:
                host = self._new_host(supply, self._within_limits(supply))
                if host.options.offers and isinstance(found := _fit(host, waiting, step), Options):
                    return self._add(self._plan(host, supply, found), waiting, found)
            self._failed.add(case)
        return False

    def _viable_rows(self, step: Relaxation) -> Mask:
        """The rows that are not known to refuse such a pod for good."""
        if step not in self._viable:
            if len(self._viable) >= _STEPS_REMEMBERED:
                self._viable.clear()
            viable = self._viable[step] = np.ones(len(self._rank), np.bool_)
            if len(nodes := self._existing):
                asked = NodeTerm(Selector(frozenset((*step.required, *step.preferred))))
                viable[: len(nodes)] = (
                    nodes.matches(NodeSelector((asked,)))
                    & nodes.map_taints(lambda taints: not untolerated(taints, step.tolerations))
                    & ~nodes.named(node.name for node in self._coming)
                )
        return self._viable[step]

    def _host(self, row: int) -> Host:
        """That of an existing node is made when a pod first tries it."""
        if row not in self._hosts:
            api, first = self._world.api, len(self._existing)
            node = self._existing[row].object if row < first else self._coming[row - first]
            joined = self._world.scheduler.cluster.node(node.name)
            pods = joined.pods if joined else ()
            taints = (*node.taints, *[UNSCHEDULABLE_TAINT] * node.unschedulable)
            options = Options({HOSTNAME: node.name, **node.labels})
            host = self._hosts[row] = Host(node.name, taints, options)
            host.ports = [port for pod in pods for port in pod.demand.host_ports]
            if csi_node := api.find(CSI_NODE, node.name):
                host.attach_limits = csi_node.limits
                host.disks = {disk for pod in pods for disk in disks(pod, api)}
            for pod in (*self._manager.missing_daemons(node).values(), *pods * (row >= first)):
                for resource, room in self._room.items():
                    room[row] -= pod.demand.held.get(resource, 0)
        return self._hosts[row]

    def _new_host(self, supply: Supply, offers: Offers) -> Host:
        pool = supply.pool
        host = Host("", pool.spec.taints, Options({HOSTNAME: ""}, pool, {}, offers))
        for daemon in self._daemons[pool] if offers else ():
            host.requested.update(_requests(daemon))
            host.ports += daemon.demand.host_ports
        return host

    def _within_limits(self, supply: Supply) -> Offers:
        pool, offers = supply.pool, supply.offers
        for resource in pool.limits:
            offers &= self._within_limit(supply, resource)
        return offers

    def _within_limit(self, supply: Supply, resource: str) -> Offers:
        pool = supply.pool
        left = pool.limits[resource] - supply.used[resource] - self._charged[pool][resource]
        if resource == "nodes":
            return pool.market.all * (left > 0)
        return ~pool.market.by_size(resource, capacity=True).at_least(left + 1)

    def _plan(self, host: Host, supply: Supply, options: Options) -> int:
        """A new node counts against the limits as the largest type that it could become."""
        pool, row = supply.pool, self._rows
        for resource in pool.limits:
            most = pool.market.by_size(resource, capacity=True).most(options.offers)
            self._charged[pool][resource] += 1 if resource == "nodes" else most
        host.name, self._hosts[row] = next(supply.names), host
        self._rows += 1
        self.planned.append(host)
        return row

    def _add(self, row: int, waiting: _Waiting, options: Options) -> bool:
        host, pod, requests = self._hosts[row], waiting.pod, _requests(waiting.pod)
        host.ports += pod.demand.host_ports
        host.disks |= waiting.disks
        host.pod_count += 1
        self._failed.clear()
        self.nodes[pod.uid] = host.name
        if pool := options.pool:
            host.options = options._replace(labels={HOSTNAME: host.name})
            host.requested.update(requests)
            for resource, room in self._room.items():
                most = pool.market.by_size(resource).most(options.offers)
                room[row] = most - host.requested[resource]
            # Among nodes with as many pods, a new one comes last, and any other first.
            turn = len(self.nodes) if host.pod_count == 1 else -len(self.nodes)
            self._rank[row] = (host.pod_count << 32) + turn
        else:
            for resource, amount in requests.items():
                self._room[resource][row] -= amount
        for rule in waiting.counted_by:
            rule.count(host)
        return True

    def _why_not(self, waiting: _Waiting, step: Relaxation) -> str:
        """The pools that come closest to helping are named first."""
        reasons = []
        for supply in self._supplies:
            pool, host = supply.pool, self._new_host(supply, supply.offers)
            if not supply.offers:
                distance, why = 3, pool.why_idle or "has only nodes that this question removes"
            elif isinstance(found := _fit(host, waiting, step), Options):
                distance, why = 0, self._over_limit(supply, found.offers)
            else:
                distance, why = 1 + (found.what in ("taint", "label")), _told(found, host, step)
            reasons.append((distance, f"its NodePool {pool.name} {why}"))
        named = [why for _, why in sorted(reasons, key=lambda each: each[0])[:_POOLS_NAMED]]
        if rest := len(reasons) - len(named):
            named.append(f"nor can {counted(rest, 'more pool')}")
        return "; ".join(named)

    def _over_limit(self, supply: Supply, offers: Offers) -> str:
        pool = supply.pool
        for resource, limit in pool.limits.items():
            if not (offers := offers & self._within_limit(supply, resource)):
                why = f"would exceed its limit of {spelt(resource, limit)} {resource}, with "
                why += f"{spelt(resource, supply.used[resource])} in use"
                charged = self._charged[pool][resource]
                return why + f" and up to {spelt(resource, charged)} planned" * bool(charged)
        return "has too few instance types within its limits for its minValues"


def _requests(pod: Pod) -> Mapping[str, int]:
    return {**pod.requests, "pods": 1}


def _runs_on(daemon: Pod, pool: LaunchablePool) -> bool:
    """Karpenter leaves room for a daemon on all of a pool's nodes if it could run on any."""
    selector, barring = daemon.rules.required_nodes, ("NoSchedule", "NoExecute")
    if any(t.effect in barring for t in untolerated(pool.spec.taints, daemon.spec.tolerations)):
        return False
    return selector is None or any(
        all(map(pool.accepted, normalized(term.labels.requirements))) for term in selector.terms
    )


def _fit(host: Host, waiting: _Waiting, step: Relaxation) -> Options | _Obstacle:
    """What the node may still become with the pod on it. An existing one's room is not checked."""
    if taints := host.taints and untolerated(host.taints, step.tolerations):
        return _Obstacle("taint", taints[0])
    if port := clashing_port(step.demand.host_ports, host.ports):
        return _Obstacle("port", port)
    if host.attach_limits and not host.can_attach(waiting.disks):
        return _Obstacle("disks")
    options = host.options
    for requirement in (*step.required, *step.preferred):
        if not (options := options.meeting(requirement)).offers:
            return _Obstacle("label", requirement)
    obstacles = []
    for place in step.volume_places:
        if isinstance(found := _fit_in(place, options, host, waiting, step), Options):
            return found
        obstacles.append(found)
    return min(obstacles, key=lambda each: each.lasts)


def _fit_in(
    place: Sequence[Requirement], options: Options, host: Host, waiting: _Waiting, step: Relaxation
) -> Options | _Obstacle:
    for requirement in place:
        if not (options := options.meeting(requirement)).offers:
            return _Obstacle("volume", requirement)
    if pool := options.pool:
        offers, requests = options.offers, _requests(waiting.pod)
        for resource in requests.keys() | host.requested.keys():
            total = host.requested[resource] + requests.get(resource, 0)
            offers &= pool.market.by_size(resource).at_least(total)
        if not offers:
            return _Obstacle("size", options=options)
        options = options._replace(offers=offers)
    before = options
    for rule in step.rules:
        options = rule.narrow(options, before, step.required, rule in waiting.counted_by)
        if not options.offers:
            return _Obstacle("rule", rule)
    if pool and (key := pool.too_few_values(options.offers)):
        return _Obstacle("minValues", key)
    return options


def _told(obstacle: _Obstacle, host: Host, step: Relaxation) -> str:
    """What follows a pool's name."""
    what, subject, options = obstacle
    if not (options and options.pool):
        return {
            "taint": f"has the taint {subject}, which the pod does not tolerate",
            "port": f"runs a DaemonSet that takes host port {subject}",
            "label": f"has no node with {subject}",
            "volume": f"has no node with {subject}, which a volume needs",
            "rule": f"has no node that meets the {subject}",
            "minValues": f"would have fewer values of {subject} than its minValues",
        }[what]
    needs, by_size = host.requested + Counter(step.demand.asked), options.pool.market.by_size
    needs["pods"] += 1
    for resource, amount in needs.items():
        if amount > (most := by_size(resource).most(options.offers)):
            if not most:
                return f"has no instance type with {resource}"
            daemons = " with its daemons" * bool(host.requested[resource])
            return (
                f"has no instance type large enough: the pod needs {spelt(resource, amount)} "
                f"{resource}{daemons}, and the largest has {spelt(resource, most)}"
            )
    together = " and ".join(
        f"{spelt(name, n)} {name}" for name, n in needs.items() if name != "pods"
    )
    return f"has no instance type large enough for {together} at once"

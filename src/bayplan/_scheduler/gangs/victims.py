"""Which pods to evict so that the least is lost. It goes by requests, and a trial checks it."""

from bisect import bisect_left
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from math import inf
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from bayplan._cluster import Node
from bayplan._cluster.pods import start_time
from bayplan._framework import Gang
from bayplan._objects import Pod

from .members import Members
from .request import PodSizes, in_rank_order


class Victim:
    """Pods that are evicted together: one pod, or a gang."""

    __slots__ = ("breaks_budget", "gang", "loss", "pods", "priority", "started")

    def __init__(self, pods: Sequence[Pod], loss: float, gang: Gang | None = None) -> None:
        self.pods, self.loss, self.gang = pods, loss, gang
        self.priority = max(pod.priority for pod in pods)
        self.started = min(map(start_time, pods))
        self.breaks_budget = False

    @property
    def tier(self) -> tuple[bool, int]:
        """No victim is taken from a higher tier if the lower ones are enough."""
        return self.breaks_budget, self.priority

    @property
    def importance(self) -> tuple[tuple[bool, int], float, int, str]:
        return self.tier, self.loss, -self.started, self.pods[0].key


Move = tuple[list[Victim], int]
"""Victims, and for how many more pods they make room."""
PodsByNode = dict[str, set[Pod]]


class EvictionCost(NamedTuple):
    """As kube-scheduler ranks nodes, but by what is lost in place of a count of pods."""

    broken_budgets: float = 0
    priority: float = -inf
    loss: float = 0
    youth: float = 0

    @staticmethod
    def of(victims: Sequence[Victim]) -> "EvictionCost":
        return EvictionCost(
            sum(each.breaks_budget for each in victims),
            max((each.priority for each in victims), default=-inf),
            round(sum(each.loss for each in victims), 12),
            -min((each.started for each in victims), default=0),
        )


UNKNOWN_COST = EvictionCost(inf)


def pods_of(victims: Iterable[Victim]) -> list[Pod]:
    return list({pod.uid: pod for each in victims for pod in each.pods}.values())


def victims_among(
    pods: Iterable[Pod], preemptible: Container[str], gang_members: Members, sizes: PodSizes
) -> list[Victim]:
    """Members that a gang can spare count alone. Any other member stands for its whole gang."""
    victims: list[Victim] = []
    gangs: dict[str, tuple[Gang, list[Pod]]] = {}
    for pod in pods:
        if (gang := gang_members.gang_of(pod)) is None:
            victims.append(Victim([pod], sizes.of(pod)))
        else:
            gangs.setdefault(gang.name, (gang, []))[1].append(pod)
    for gang, here in gangs.values():
        members = gang_members.running(gang) or here
        spare = 0 if gang.disruption == "all" else max(len(members) - gang.min_count, 0)
        here.sort(key=lambda pod: (sizes.of(pod), in_rank_order(pod)), reverse=True)
        victims += (Victim([pod], sizes.of(pod)) for pod in here[:spare])
        if len(here) > spare:
            top = max(pod.priority for pod in here)
            going = [pod for pod in members if pod.priority <= top or pod.uid in preemptible]
            victims.append(Victim(going or here, sum(map(sizes.of, members)), gang))
    return sorted(victims, key=lambda each: each.importance)


class FreeableNode:
    """What evictions can do for pods of one shape on one node."""

    def __init__(self, pod: Pod, node: Node, now: int, at_best: int) -> None:
        """`now` and `at_best` are how many such pods it takes, with no victim and with all."""
        self._now, self._at_best = now, at_best
        # A resource that the node lacks comes from elsewhere, since the filters passed the node.
        self._asked = {"pods": 1} | {r: n for r, n in pod.requests.items() if node.allocatable(r)}
        self._free = {resource: node.free(resource) for resource in self._asked}
        self.blockers: set[str] = set()
        """The uids of pods that must go whatever their requests, as for a port."""

    @property
    def is_blocked(self) -> bool:
        return not self._now and self.room(()) > 0

    def room(self, gone: Collection[Pod]) -> int:
        if self.blockers and not self.blockers.issubset(pod.uid for pod in gone):
            return self._now
        room = self._at_best
        for resource, amount in self._asked.items():
            freed = sum([pod.demand.held.get(resource, 0) for pod in gone])
            room = min(room, (self._free[resource] + freed) // amount)
        return max(room, self._now)


class VictimChooser:
    """Chooses the victims that make room for some pods of one shape, on some nodes."""

    def __init__(self, nodes: Mapping[str, FreeableNode]) -> None:
        self._nodes = nodes

    def cheapest_cover(self, victims: Sequence[Victim], missing: int) -> list[Victim]:
        """`victims` comes with the least important first. If all are not enough, it is the most
        that can be done."""
        ends = [*accumulate(len([*same]) for _, same in groupby(victims, attrgetter("tier")))]
        tier = bisect_left(ends[:-1], missing, key=lambda end: self.gain(victims[:end]))
        left, chosen = list(victims[: ends[tier]] if ends else ()), list[Victim]()
        # Moves that share a victim promise more than they give, so it may take several rounds.
        while (short := missing - self.gain(chosen)) > 0 and (
            more := _knapsack(self._moves(left, chosen), short)
        ):
            chosen += more
            left = [each for each in left if each not in more]
        return chosen

    def gain(self, victims: Iterable[Victim], gone: PodsByNode | None = None) -> int:
        """How many more pods fit without these victims, besides those that are `gone`."""
        total = 0
        for name, pods in self._by_node(victims).items():
            node, before = self._nodes[name], gone.get(name, set()) if gone else set()
            total += node.room(before | pods) - node.room(before)
        return total

    def _moves(self, victims: Sequence[Victim], chosen: Sequence[Victim]) -> Iterator[Move]:
        """For each node, the least important victims that free room for one more pod, and each
        victim that does so alone."""
        gone, seen = self._by_node(chosen), set[frozenset[Victim]]()
        on_node: dict[str, dict[Victim, set[Pod]]] = {}
        for victim in victims:
            for name, pods in self._by_node([victim]).items():
                on_node.setdefault(name, {})[victim] = pods
        for name, local in on_node.items():
            for move in _ways_to_gain(self._nodes[name], local, gone.get(name, set())):
                if (key := frozenset(move)) not in seen:
                    seen.add(key)
                    yield move, self.gain(move, gone)

    def _by_node(self, victims: Iterable[Victim]) -> PodsByNode:
        found: PodsByNode = {}
        for victim in victims:
            for pod in victim.pods:
                if pod.node_name in self._nodes:
                    found.setdefault(pod.node_name, set()).add(pod)
        return found


def _ways_to_gain(
    node: FreeableNode, local: Mapping[Victim, set[Pod]], gone: set[Pod]
) -> Iterator[list[Victim]]:
    before, move = node.room(gone), list[Victim]()

    def helps(victims: Iterable[Victim]) -> bool:
        return node.room(gone.union(*map(local.__getitem__, victims))) > before

    alone = [victim for victim in local if helps([victim])]
    yield from ([victim] for victim in alone)
    for victim in local:
        if victim not in alone:
            move.append(victim)
        if len(move) > 1 and helps(move):
            for each in move[-2::-1]:
                if helps(fewer := [v for v in move if v is not each]):
                    move = fewer
            yield move
            return


def _knapsack(moves: Iterable[Move], wanted: int) -> dict[Victim, None]:
    """The victims of the moves that gain `wanted` together, at the least loss. Of equal ways, the
    one with the least important victims wins."""
    ranked = sorted(moves, key=lambda move: max(each.importance for each in move[0]))
    wanted = min(wanted, sum(gain for _, gain in ranked))
    least, steps = np.full(wanted + 1, inf), []
    least[0], counts = 0, np.arange(wanted + 1)
    for victims, gain in ranked:
        with_it = least[np.maximum(counts - gain, 0)] + sum(each.loss for each in victims)
        steps.append(better := with_it < least * (1 - 1e-9))
        least = np.where(better, with_it, least)
    chosen: dict[Victim, None] = {}
    for (victims, gain), better in zip(reversed(ranked), reversed(steps), strict=True):
        if better[wanted]:
            chosen |= dict.fromkeys(victims)
            wanted = max(wanted - gain, 0)
    return chosen

"""The racks, or other sets of nodes, that are worth a trial, and in what order.

Columns only choose what to try. Whether a gang fits is always the real filters' word.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bayplan._cluster import Cluster, Ints, Mask, Nodes
from bayplan._framework import Cycle
from bayplan._framework.profile import Profile, Refusal
from bayplan._objects import HOSTNAME, Pod

from .request import Keys, PodSet

_ENDLESS = 2**20
# These hold for all pods of one shape, and no other pod's coming or going lifts them.
_LASTING_CODES = (
    *("Cordoned", "NodeNameMismatch", "UntoleratedTaint"),
    *("NodeAffinityMismatch", "EnforcedNodeAffinityMismatch"),
)


class NodeRoom(NamedTuple):
    """How many pods of one shape each node could take."""

    at_most: Ints
    likely: Ints
    """0 where the filters reject the first of them."""


def room_for(profile: Profile, pod: Pod, nodes: Nodes) -> NodeRoom:
    """`nodes` is the whole cluster, perhaps without some pods."""
    cycle, room = Cycle(pod, dry_run=True), np.full(len(nodes), _ENDLESS)
    refusal = profile.pre_filter(cycle, nodes.all)
    if isinstance(refusal, Refusal) and not refusal.resolvable:
        return NodeRoom(room, room * 0)
    for bound in profile.count_room(cycle, nodes):
        room = np.minimum(room, np.maximum(bound, 0).astype(np.int64))
    diagnosis = profile.filter(cycle, nodes)
    for rejection in diagnosis.rejections:
        if rejection.code in _LASTING_CODES:
            room[rejection.where] = 0
    return NodeRoom(room, room * diagnosis.feasible)


class Domain(NamedTuple):
    keys: Keys
    name: str
    nodes: Nodes
    room: int
    """At most how many of the members it could take."""


class TopologyLevel:
    """The domains of some labels: each is the nodes that agree on all of them."""

    def __init__(self, cluster: Cluster, keys: Keys) -> None:
        rows: dict[str, list[int]] = {}
        for row, node in enumerate(cluster.nodes):
            if all(key in node.labels for key in keys):
                rows.setdefault("/".join(node.labels[key] for key in keys), []).append(row)
        self._cluster, self.keys, self.names = cluster, keys, sorted(rows)
        self.rows = [np.array(rows[name], np.intp) for name in self.names]
        self.domain_of = np.full(len(cluster.nodes), len(rows))
        """For each node. One past the last stands for none."""
        for index, some in enumerate(self.rows):
            self.domain_of[some] = index

    def sum(self, values: Ints | Mask) -> Ints:
        return np.bincount(self.domain_of, values, len(self.names) + 1)[:-1].astype(np.int64)

    def domain(self, index: int, room: int) -> Domain:
        nodes = Nodes(self._cluster, self.rows[index] if self.keys else None)
        return Domain(self.keys, self.names[index], nodes, room)


class Survey:
    """One pod set's room in each domain, as the cluster is now or would be."""

    def __init__(
        self, cluster: Cluster, pod_set: PodSet, rooms: Sequence[NodeRoom], nominated: Sequence[str]
    ) -> None:
        """`rooms` has one entry for each of the pod set's shapes."""
        self._cluster, self._part, self._rooms = cluster, pod_set, rooms
        self._nodes, self._required = Nodes(cluster), self._level(pod_set.required)
        self._sizes = [len(shape) for shape in pod_set.shapes]
        self._slots = rooms[int(np.argmax(self._sizes))].likely
        """How many of the most numerous shape each node is likely to take."""
        self._occupied = self._nodes.named(pod.node_name for pod in pod_set.placed)
        self._home = self._occupied | self._nodes.named(nominated)

    def candidates(self, least: int) -> Iterator[tuple[Domain, bool]]:
        """The tightest level comes first. With each domain comes whether it is a last resort, in
        which `least` members will do, although more might fit if they lay further apart."""
        pod_set, widest = self._part, self._required
        wanted = max(least, int(self._count(widest, "likely").max(initial=0)))
        for key in pod_set.preferred:
            level = self._level(tuple(dict.fromkeys((*pod_set.required, key))))
            yield from ((domain, False) for domain in self._ranked(level, wanted))
        for domain in self._ranked(widest, least):
            if pod_set.preferred and (narrowed := self._fewest_within(domain, wanted)):
                yield narrowed, False
            yield domain, True

    def closest(self, count: int) -> list[Domain]:
        """The required domains with the most room."""
        level = self._required
        room, likely = self._count(level, "at_most"), self._count(level, "likely")
        order = np.lexsort((-room, -likely))
        order = order[self._allowed(level)[order]][:count]
        return [level.domain(index, int(room[index])) for index in order.tolist()]

    @property
    def most_room(self) -> int:
        level = self._required
        return int(self._count(level, "at_most")[self._allowed(level)].max(initial=0))

    def room_in(self, domain: Domain) -> int:
        sums = (int(domain.nodes.pick(room.at_most).sum()) for room in self._rooms)
        return sum(map(min, sums, self._sizes))

    def _level(self, keys: Keys) -> TopologyLevel:
        kept = self._cluster.topology
        if (level := kept.get((TopologyLevel, keys))) is None:
            level = kept[TopologyLevel, keys] = TopologyLevel(self._cluster, keys)
        return level

    def _ranked(self, level: TopologyLevel, least: int) -> Iterator[Domain]:
        """Of those that take the most members, the fullest: that leaves the largest hole free."""
        room = self._count(level, "at_most")
        away = level.sum(self._home) == 0
        order = np.lexsort((level.sum(self._slots), -self._count(level, "likely"), away))
        for index in order[((room >= least) & self._allowed(level))[order]].tolist():
            yield level.domain(index, int(room[index]))

    def _allowed(self, level: TopologyLevel) -> Mask:
        """Members that have a node bind the others to its required domain."""
        required = self._required
        settled = np.append(required.sum(self._occupied) > 0, False)
        return level.sum(settled[required.domain_of] | ~settled.any()) > 0

    def _count(self, level: TopologyLevel, field: Literal["at_most", "likely"]) -> Ints:
        """Each shape is counted as if it had the nodes to itself."""
        sums = [level.sum(getattr(room, field)) for room in self._rooms]
        counts: Ints = np.minimum(sums, np.array(self._sizes)[:, None]).sum(axis=0)
        return counts

    def _fewest_within(self, domain: Domain, wanted: int) -> Domain | None:
        """For a gang that no preferred domain holds: the fewest of them that do so together."""
        rows = np.arange(len(self._slots))
        slots = self._slots * np.isin(rows, domain.nodes.pick(rows))
        for key in reversed(self._part.preferred):
            level = self._level((key,))
            sums = level.sum(slots)
            if key != HOSTNAME and sums.sum() >= wanted:
                roomiest = np.argsort(-sums, kind="stable")
                enough = int(np.searchsorted(sums[roomiest].cumsum(), wanted)) + 1
                slots *= np.isin(level.domain_of, roomiest[:enough])
        return domain._replace(nodes=self._nodes.take(slots > 0)) if slots.sum() >= wanted else None

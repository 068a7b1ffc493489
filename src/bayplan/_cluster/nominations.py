"""Pending pods for which preemption has made room on a node."""

import numpy as np

from bayplan._objects import Pod

from .columns import Mask
from .delta import PodDelta
from .nodes import Nodes
from .pods import Pods, PodTable
from .state import Cluster


class Nominations:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_uid: dict[str, Pod] = {}
        """The nominated pods, each with `node_name` set to its nominated node."""
        self._by_node: dict[str, dict[str, Pod]] = {}
        self._table, self._layout = PodTable(), cluster.layout
        self._last: tuple[Pod, Mask, PodDelta] | None = None

    def node_of(self, pod: Pod) -> str:
        nominated = self.by_uid.get(pod.uid)
        return nominated.node_name if nominated else ""

    def on(self, node_name: str) -> list[Pod]:
        return list(self._by_node.get(node_name, {}).values())

    def put(self, pod: Pod, node_name: str) -> Pod | None:
        """Nominate a pod for a node or, with "", for none. Returns its earlier nomination."""
        if not (node_name or pod.uid in self.by_uid):
            return None
        if self._cluster.undo.is_first(self):
            self._cluster.undo.add(self._restore, list(self.by_uid.values()))
        self._last = None
        if (old := self.by_uid.pop(pod.uid, None)) is not None:
            self._table.remove(pod.uid)
            del self._by_node[old.node_name][pod.uid]
            if not self._by_node[old.node_name]:
                del self._by_node[old.node_name]
        if node_name:
            new = self.by_uid[pod.uid] = pod.on(node_name)
            self._by_node.setdefault(node_name, {})[pod.uid] = new
            self._table.add(new, self._cluster.row_of.get(node_name, -1))
        if self._table.bloated:
            self._rebuild()
        return old

    def ahead_of(self, pod: Pod, nodes: Nodes) -> tuple[Mask, Nodes] | None:
        """Which of `nodes` hold room for pods of at least this priority, and `nodes` as they
        would be with such pods on them."""
        if len(nodes) == 1 and not self._by_node.get(nodes.actual[0].name, {}).keys() - {pod.uid}:
            return None  # The common case: a preemptor tries the node that is held for it.
        if self._layout != self._cluster.layout:
            self._rebuild()
        # Preemption filters many times for one pod, so the last answer is kept.
        if self._last is None or self._last[0] is not pod:
            self._last = pod, *self._nominated_ahead(pod)
        _, holds, added = self._last
        holds = nodes.pick(holds)
        if not np.count_nonzero(holds):
            return None
        return holds, nodes._with_delta(added)

    def _nominated_ahead(self, pod: Pod) -> tuple[Mask, PodDelta]:
        table, size = self._table, len(self._cluster.nodes)
        ahead = (table.rows >= 0) & (table.priority >= pod.priority)
        if (own := table.slot_of.get(pod.uid)) is not None:
            ahead[own] = False
        slots = ahead.nonzero()[0]
        rows, holds = table.rows[slots], np.zeros(size, np.bool_)
        holds[rows] = True
        pods, signs = Pods(table, slots, rows), np.ones(len(slots), np.int64)
        return holds, PodDelta(pods, signs, size, adds=True)

    def _restore(self, nominated: list[Pod]) -> None:
        self.by_uid, self._by_node = {}, {}
        self._rebuild()
        for pod in nominated:
            self.put(pod, pod.node_name)

    def _rebuild(self) -> None:
        self._table, self._layout, self._last = PodTable(), self._cluster.layout, None
        for pod in self.by_uid.values():
            self._table.add(pod, self._cluster.row_of.get(pod.node_name, -1))

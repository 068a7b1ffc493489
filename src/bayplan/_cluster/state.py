"""What is where now.

Nodes fill rows 0 to n-1 with no gaps: when one leaves, the last takes its row. A pod is known
from the moment it is assumed or seen bound, and counts in the columns while its node has a row.
Columns are built when first read and then kept up to date, so what nobody reads costs nothing.
During a trial, each write adds its inverse to `undo`.
"""

from collections.abc import Hashable
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayplan._objects import REGION, ZONE, NodeObject, Pod

from .columns import ChangeLog, Codes, Rows, Tally, evict_oldest, resized
from .indexes import PodIndexes
from .node import Node
from .pods import PodTable
from .resources import ResourceColumns
from .undo import UndoLog


class Cluster:
    def __init__(self) -> None:
        self.undo = UndoLog()
        self.nodes: list[Node] = []
        self.row_of: dict[str, int] = {}
        self.pods: dict[str, Pod] = {}
        """Every assumed or bound pod, by uid. A trial may change their order."""
        self.assumed: set[str] = set()
        self.indexes = PodIndexes(self.nodes, self.row_of, self.pods)
        self.images: dict[str, tuple[int, Tally]] = {}
        """The size first reported for each image, and the rows that have it."""
        self.layout = 0
        """Changes whenever a node joins or leaves."""
        self.node_changes = ChangeLog()
        """The rows whose node object changed."""
        self.version = 0
        """Rises by one when a pod takes or gives up room, and with any other change that plugins
        can see."""
        self.derived: dict[Hashable, tuple[int, NDArray[Any]]] = {}
        """The columns of `Nodes.remember`, each with the version of `node_changes` it reflects."""
        self.topology: dict[Hashable, Any] = {}
        """A cache that is emptied when a node joins, leaves or is relabelled."""
        self.reuse = True
        """Tests turn this off, to show that `derived` and batches change no placement."""
        self._without_node: dict[str, dict[str, Pod]] = {}
        """Pods whose node has not arrived or has left, by the node's name and then by uid."""
        self._resources: dict[str, ResourceColumns] = {}
        self._codes: dict[str | None, Codes] = {}
        self._table: PodTable | None = None
        """Built when preemption first asks for pods as columns."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy does without `topology`, whose keys hold the ids of objects."""
        return vars(self) | {"topology": {}}

    def node(self, name: str) -> Node | None:
        row = self.row_of.get(name)
        return None if row is None else self.nodes[row]

    def put_node(self, new: NodeObject) -> None:
        if (row := self.row_of.get(new.name)) is None:
            self.undo.add(self.remove_node, new.name)
            self._insert_node(Node(new), len(self.nodes))
            return
        self.undo.add(self.put_node, old := self.nodes[row].object)
        self.nodes[row]._set_object(new)
        if not new.schedules_like(old):
            self._update_node_columns(row, old, new)

    def remove_node(self, name: str) -> None:
        """Its pods stay known, and count again if the node returns."""
        if (row := self.row_of.get(name)) is None:
            return
        gone, last = self.nodes[row], len(self.nodes) - 1
        if self.undo.is_first("nodes"):
            self.undo.add(self._reorder_nodes, self.row_of.copy())
        self.undo.add(self._insert_node, gone, row)
        if pods := self._take_pods_off(row):
            self._without_node[name] = {pod.uid: pod for pod in pods}
        self._update_node_columns(row, gone.object, None)
        del self.row_of[name]
        if row != last:
            self._move_node(last, row)
        self.nodes.pop()
        self._resize()

    def assume(self, pod: Pod) -> None:
        """Give a pod its room before the API server knows."""
        self._add(pod)
        self.assumed.add(pod.uid)

    def confirm(self, pod: Pod) -> Pod | None:
        """Take a bound pod as the API server has it. Returns what was known of it before."""
        old = self.pods.get(pod.uid)
        if old is None or not _counts_alike(old, pod) or pod.node_name not in self.row_of:
            if old is not None:
                self.forget(pod.uid)
            self._add(pod)
            return old
        self.undo.add(self._put_back, old, pod.uid in self.assumed)
        self.assumed.discard(pod.uid)
        self.pods[pod.uid] = self.nodes[self.row_of[pod.node_name]]._pods[pod.uid] = pod
        if self._table is not None:
            self._table.pods[self._table.slot_of[pod.uid]] = pod
        return old

    def forget(self, uid: str) -> Pod | None:
        if (pod := self.pods.pop(uid, None)) is None:
            return None
        if self.undo.is_first(("pods on", name := pod.node_name)):
            self.undo.add(self._reorder_pods, name, list(self._pods_on(name)))
        self.undo.add(self._put_back, pod, uid in self.assumed)
        self.assumed.discard(uid)
        if (row := self.row_of.get(pod.node_name)) is not None:
            self._count(pod, row, -1)
        else:
            del self._without_node[pod.node_name][uid]
            if not self._without_node[pod.node_name]:
                del self._without_node[pod.node_name]
        return pod

    def resource(self, name: str) -> ResourceColumns:
        if (columns := self._resources.get(name)) is None:
            evict_oldest(self._resources)
            columns = self._resources[name] = ResourceColumns(name, self.nodes)
        return columns

    def codes(self, label: str | None) -> Codes:
        """The values of a label or, for None, the sets of taints."""
        codes = self._codes.get(label)
        if codes is None or codes.bloated:
            evict_oldest(self._codes)
            codes = self._codes[label] = Codes(_coded(node.object, label) for node in self.nodes)
        return codes

    def table(self) -> PodTable:
        if self._table is None:
            self._table = PodTable()
            for node_row, node in enumerate(self.nodes):
                for pod in node.pods:
                    self._table.add(pod, node_row)
        return self._table

    def scan_order(self) -> Rows:
        """The rows, taking one from each zone in turn, so that a sample covers all zones."""
        order: Rows | None = self.topology.get("scan order")
        if order is None:
            zones: dict[Hashable, list[int]] = {}
            for row in self.row_of.values():
                labels = self.nodes[row].labels
                region = labels.get("failure-domain.beta.kubernetes.io/region", labels.get(REGION))
                zone = labels.get("failure-domain.beta.kubernetes.io/zone", labels.get(ZONE))
                zones.setdefault((region or "", zone or ""), []).append(row)
            turns = chain.from_iterable(zip_longest(*zones.values()))
            order = np.array([row for row in turns if row is not None], np.intp)
            self.topology["scan order"] = order
        return order

    def _insert_node(self, node: Node, row: int) -> None:
        """The node that had the row becomes the last, which is the inverse of `remove_node`."""
        self.nodes.append(node)
        self._resize()
        if row != (last := len(self.nodes) - 1):
            self._move_node(row, last)
        self.nodes[row], self.row_of[node.name] = node, row
        self._update_node_columns(row, None, node.object)
        for pod in self._without_node.pop(node.name, {}).values():
            self._count(pod, row, 1)

    def _move_node(self, source: int, row: int) -> None:
        moved, pods = self.nodes[source], self._take_pods_off(source)
        self.nodes[row], self.row_of[moved.name] = moved, row
        self._update_node_columns(row, None, moved.object)
        self._update_node_columns(source, moved.object, None)
        for pod in pods:
            self._count(pod, row, 1)

    def _put_back(self, pod: Pod, assumed: bool) -> None:
        self.confirm(pod)
        if assumed:
            self.assumed.add(pod.uid)

    def _reorder_nodes(self, row_of: dict[str, int]) -> None:
        """The order in which nodes joined is the order in which `scan_order` takes them."""
        self.row_of.clear()
        self.row_of.update(row_of)

    def _pods_on(self, name: str) -> dict[str, Pod]:
        return node._pods if (node := self.node(name)) else self._without_node[name]

    def _reorder_pods(self, name: str, uids: list[str]) -> None:
        """Their order on the node, and so in the table, breaks ties between victims."""
        pods = self._pods_on(name)
        for uid in uids:
            pod = pods[uid] = pods.pop(uid)
            if self._table is not None and name in self.row_of:
                self._table.remove(uid)
                self._table.add(pod, self.row_of[name])

    def _add(self, pod: Pod) -> None:
        if self.undo.recording:
            self.undo.add(self.forget, pod.uid)
        self.pods[pod.uid] = pod
        if (row := self.row_of.get(pod.node_name)) is not None:
            self._count(pod, row, 1)
        else:
            self._without_node.setdefault(pod.node_name, {})[pod.uid] = pod

    def _count(self, pod: Pod, row: int, sign: int) -> None:
        node, resources = self.nodes[row], self._resources
        node._count(pod, sign)
        for resource in pod.demand.held:
            if resource in resources:
                resources[resource].put_requested(row, node._requested[resource])
        self.indexes.count(pod, row, sign)
        self.version += 1
        if self._table is not None:
            if sign > 0:
                self._table.add(pod, row)
            else:
                self._table.remove(pod.uid)
                if self._table.bloated:
                    self._table = None

    def _take_pods_off(self, row: int) -> tuple[Pod, ...]:
        pods = self.nodes[row].pods
        for pod in pods:
            self._count(pod, row, -1)
        return pods

    def _update_node_columns(
        self, row: int, old: NodeObject | None, new: NodeObject | None
    ) -> None:
        """`old` is what the row held, and `new` what it holds now; None for nothing."""
        had, has = old.images if old else {}, new.images if new else {}
        for image, size in has.items():
            if image not in had:
                if image not in self.images:
                    self.images[image] = size, Tally()
                self.images[image][1].add(row, 1)
        for image in had:
            if image not in has:
                self.images[image][1].add(row, -1)
                if not self.images[image][1].total:
                    self.undo.add(self.images.__setitem__, image, self.images.pop(image))
        if new is not None:
            for label, codes in self._codes.items():
                codes.put(row, _coded(new, label))
            for columns in self._resources.values():
                columns.put_node(row, self.nodes[row])
        if old is None or new is None or old.labels != new.labels:
            self.topology.clear()
        self.node_changes.add(row)
        self.version += 1

    def _resize(self) -> None:
        size = len(self.nodes)
        self.layout += 1
        for columns in self._resources.values():
            columns.resize(size)
        for codes in self._codes.values():
            codes.column = resized(codes.column, size)


def _coded(node: NodeObject, label: str | None) -> Hashable:
    return node.taints if label is None else node.labels.get(label)


def _counts_alike(old: Pod, new: Pod) -> bool:
    """Whether no column or index could tell the two apart."""
    return (
        old.node_name == new.node_name
        and old.demand is new.demand
        and old.rules is new.rules
        and old.terminating == new.terminating
        and old.labels == new.labels
        and old.metadata.annotations == new.metadata.annotations
        and old.spec.tolerations == new.spec.tolerations
        and old.status.start_time == new.status.start_time
    )

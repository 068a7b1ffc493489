"""A cordoned node takes only pods that tolerate the cordon's taint."""

import numpy as np

from bayplan._cluster import Mask, Node, Nodes
from bayplan._framework import Change, Cycle, Event, Plugin, Reject
from bayplan._objects import NODE, NodeObject, Pod
from bayplan._objects.taints import UNSCHEDULABLE_TAINT, untolerated


class NodeUnschedulable(Plugin):
    wakes_on = {NODE: Change.ADDED | Change.TAINTS}
    cheap_filter = True

    def could_help(self, pod: Pod, event: Event[NodeObject]) -> bool:
        return not event.object.unschedulable and (event.old is None or event.old.unschedulable)

    def wake_key(self, pod: Pod) -> None:
        return None

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject | None:
        cordoned = nodes.remember(_cordoned)
        if np.count_nonzero(cordoned) and untolerated(
            [UNSCHEDULABLE_TAINT], cycle.pod.spec.tolerations
        ):
            return Reject("node(s) were unschedulable", where=cordoned, resolvable=False)
        return None

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str:
        return "is cordoned"


def _cordoned(nodes: Nodes) -> Mask:
    return np.array([node.object.unschedulable for node in nodes], np.bool_)

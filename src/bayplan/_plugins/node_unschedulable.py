"""A cordoned node takes only pods that tolerate the cordon's taint."""

from collections.abc import Iterator

import numpy as np

from bayplan._cluster import Mask, Node, Nodes
from bayplan._framework import Change, Cycle, Event, Plugin, Reject, Suggestion
from bayplan._objects import NODE, NodeObject, Pod
from bayplan._objects.taints import UNSCHEDULABLE_TAINT, untolerated

from .taint_toleration import uncordon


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
            return Reject(
                "node(s) were unschedulable", where=cordoned, resolvable=False, code="Cordoned"
            )
        return None

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str:
        return "is cordoned"

    def suggest_fixes(self, cycle: Cycle, node: Node, reason: str) -> Iterator[Suggestion]:
        yield uncordon(node)


def _cordoned(nodes: Nodes) -> Mask:
    return np.array([node.object.unschedulable for node in nodes], np.bool_)

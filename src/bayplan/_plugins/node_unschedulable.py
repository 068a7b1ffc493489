"""A cordoned node takes only pods that tolerate the cordon's taint."""

from collections.abc import Iterator

import numpy as np

import bayplan as bp
from bayplan.objects import UNSCHEDULABLE_TAINT, untolerated

from .helpers import Mask, always, spec_alone
from .taint_toleration import uncordon


class NodeUnschedulable(bp.Plugin):
    wakes_on = {bp.NODE: bp.Change.ADDED | bp.Change.TAINTS}
    cheap_filter = True
    shape_key = spec_alone
    _is_node_local = always

    def could_help(self, pod: bp.Pod, event: bp.Event[bp.NodeObject]) -> bool:
        return not event.object.unschedulable and (event.old is None or event.old.unschedulable)

    def wake_key(self, pod: bp.Pod) -> None:
        return None

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        cordoned = nodes.all.remember(_cordoned)
        if np.count_nonzero(cordoned) and untolerated(
            [UNSCHEDULABLE_TAINT], cycle.pod.spec.tolerations
        ):
            reason, where = "node(s) were unschedulable", nodes.pick(cordoned)
            return bp.Reject(reason, where=where, resolvable=False, code="Cordoned")
        return None

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str:
        return "is cordoned"

    def suggest_fixes(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> Iterator[bp.Suggestion]:
        yield uncordon(node)


def _cordoned(nodes: bp.Nodes) -> Mask:
    return np.array([node.object.unschedulable for node in nodes], np.bool_)

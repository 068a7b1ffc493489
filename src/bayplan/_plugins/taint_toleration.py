"""Taints keep off, or discourage, the pods that do not tolerate them."""

from collections.abc import Hashable

import numpy as np

from bayplan._cluster import Floats, Mask, Node, Nodes
from bayplan._framework import MAX_SCORE, Change, Cycle, Event, Plugin, Reject, Scores
from bayplan._objects import NODE, NodeObject, Pod, Taint, Toleration
from bayplan._objects.taints import untolerated

from .helpers.normalize import share_of_best

Tolerations = tuple[Toleration, ...]


class TaintToleration(Plugin):
    wakes_on = {NODE: Change.ADDED | Change.TAINTS}
    cheap_filter = True

    def could_help(self, pod: Pod, event: Event[NodeObject]) -> bool:
        tolerations = pod.spec.tolerations
        was_barred = event.old is None or bool(_barriers(event.old.taints, tolerations))
        return was_barred and not _barriers(event.object.taints, tolerations)

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.spec.tolerations

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject:
        where = nodes.remember(barred, cycle.pod.spec.tolerations)
        return Reject("node(s) had untolerated taint(s)", where, False)

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str:
        taints = _barriers(node.taints, cycle.pod.spec.tolerations)
        return f"has the taint {', '.join(map(str, taints))}, which the pod does not tolerate"

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        if not np.count_nonzero(nodes.all.remember(_may_discourage)):
            return MAX_SCORE
        return MAX_SCORE - share_of_best(nodes.remember(_discouraged, cycle.pod.spec.tolerations))


def barred(nodes: Nodes, tolerations: Tolerations) -> Mask:
    return nodes.map_taints(lambda taints: bool(_barriers(taints, tolerations))).astype(np.bool_)


def _barriers(taints: tuple[Taint, ...], tolerations: Tolerations) -> list[Taint]:
    return untolerated((t for t in taints if t.effect != "PreferNoSchedule"), tolerations)


def _discouraged(nodes: Nodes, tolerations: Tolerations) -> Floats:
    def count(taints: tuple[Taint, ...]) -> int:
        return len(untolerated((t for t in taints if t.effect == "PreferNoSchedule"), tolerations))

    return nodes.map_taints(count).astype(np.float64)


def _may_discourage(nodes: Nodes) -> Mask:
    return _discouraged(nodes, ()) > 0

"""Taints keep off, or discourage, the pods that do not tolerate them."""

from collections.abc import Hashable

import numpy as np

from bayplan._cluster import Floats, Mask, Node, Nodes
from bayplan._framework import MAX_SCORE, Change, Cycle, Event, Plugin, Reject, Scores
from bayplan._objects import NODE, NodeObject, Pod, Taint, Toleration
from bayplan._objects.taints import untolerated

from .helpers.normalize import default_normalize

Tolerations = tuple[Toleration, ...]


class TaintToleration(Plugin):
    wakes_on = {NODE: Change.ADDED | Change.TAINTS}
    cheap_filter = True

    def could_help(self, pod: Pod, event: Event[NodeObject]) -> bool:
        tolerations = pod.spec.tolerations
        was_blocked = event.old is None or bool(_blocking_taints(event.old.taints, tolerations))
        return was_blocked and not _blocking_taints(event.object.taints, tolerations)

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.spec.tolerations

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject:
        where = nodes.remember(has_untolerated_taint, cycle.pod.spec.tolerations)
        return Reject("node(s) had untolerated taint(s)", where=where, resolvable=False)

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str:
        taints = _blocking_taints(node.taints, cycle.pod.spec.tolerations)
        return f"has the taint {', '.join(map(str, taints))}, which the pod does not tolerate"

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        if not np.count_nonzero(nodes.all.remember(_has_prefer_no_schedule)):
            return MAX_SCORE
        counts = nodes.remember(_count_prefer_no_schedule, cycle.pod.spec.tolerations)
        return MAX_SCORE - default_normalize(counts)


def has_untolerated_taint(nodes: Nodes, tolerations: Tolerations) -> Mask:
    return nodes.map_taints(lambda taints: bool(_blocking_taints(taints, tolerations))).astype(
        np.bool_
    )


def _blocking_taints(taints: tuple[Taint, ...], tolerations: Tolerations) -> list[Taint]:
    """Those with the effect NoSchedule or NoExecute that the pod does not tolerate."""
    return untolerated((t for t in taints if t.effect != "PreferNoSchedule"), tolerations)


def _count_prefer_no_schedule(nodes: Nodes, tolerations: Tolerations) -> Floats:
    def count(taints: tuple[Taint, ...]) -> int:
        return len(untolerated((t for t in taints if t.effect == "PreferNoSchedule"), tolerations))

    return nodes.map_taints(count).astype(np.float64)


def _has_prefer_no_schedule(nodes: Nodes) -> Mask:
    return _count_prefer_no_schedule(nodes, ()) > 0

"""Taints keep off, or discourage, the pods that do not tolerate them."""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from bayplan._cluster import Floats, Mask, Node, Nodes
from bayplan._framework import MAX_SCORE, Change, Cycle, Event, Plugin, Reject, Scores, Suggestion
from bayplan._objects import NODE, UNSCHEDULABLE_TAINT, Doc, NodeObject, Pod, Taint, Toleration
from bayplan._objects.taints import untolerated

from .helpers.normalize import default_normalize

UNTOLERATED = "node(s) had untolerated taint(s)"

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
        return Reject(UNTOLERATED, where=where, resolvable=False, code="UntoleratedTaint")

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str:
        taints = _blocking_taints(node.taints, cycle.pod.spec.tolerations)
        return f"has the taint {', '.join(map(str, taints))}, which the pod does not tolerate"

    def suggest_fixes(self, cycle: Cycle, node: Node, reason: str) -> Iterator[Suggestion]:
        for taint in _blocking_taints(node.taints, cycle.pod.spec.tolerations):
            if taint == UNSCHEDULABLE_TAINT:
                yield uncordon(node)
            elif taint.key.startswith("node.kubernetes.io/"):  # Such a fault should be repaired.
                text = f"bring {node.name} back to health, so that it loses the taint {taint}"
                edit = partial(_untaint, taint)
                yield Suggestion(text, edit, target="node", topic=taint.key, cost=1.5)
            else:
                cost = 3 if taint.key == "node-role.kubernetes.io/control-plane" else 1
                text = f"tolerate the taint {taint}"
                yield Suggestion(text, partial(_tolerate, taint), cost=cost)

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        if not np.count_nonzero(nodes.all.remember(_has_prefer_no_schedule)):
            return MAX_SCORE
        counts = nodes.remember(_count_prefer_no_schedule, cycle.pod.spec.tolerations)
        return MAX_SCORE - default_normalize(counts)

    def describe_score(self, cycle: Cycle, node: Node) -> str:
        taints = _discouraging_taints(node.taints, cycle.pod.spec.tolerations)
        return f"has {', '.join(map(str, taints)) or 'no such taint'}"


def uncordon(node: Node) -> Suggestion:
    def edit(manifest: Doc) -> None:
        manifest["spec"]["unschedulable"] = False
        _untaint(UNSCHEDULABLE_TAINT, manifest)

    return Suggestion(f"uncordon {node.name}", edit, target="node", topic="cordon")


def _untaint(taint: Taint, node: Doc) -> None:
    taints = node["spec"].get("taints") or ()
    node["spec"]["taints"] = [each for each in taints if each["key"] != taint.key]


def _tolerate(taint: Taint, pod: Doc) -> None:
    toleration = {"key": taint.key, "value": taint.value, "effect": taint.effect}
    pod["spec"]["tolerations"] = [*(pod["spec"].get("tolerations") or ()), toleration]


def has_untolerated_taint(nodes: Nodes, tolerations: Tolerations) -> Mask:
    blocked = nodes.map_taints(lambda taints: bool(_blocking_taints(taints, tolerations)))
    return blocked.astype(np.bool_)


def _blocking_taints(taints: tuple[Taint, ...], tolerations: Tolerations) -> list[Taint]:
    """Those with the effect NoSchedule or NoExecute that the pod does not tolerate."""
    return untolerated((t for t in taints if t.effect != "PreferNoSchedule"), tolerations)


def _discouraging_taints(taints: tuple[Taint, ...], tolerations: Tolerations) -> list[Taint]:
    return untolerated((t for t in taints if t.effect == "PreferNoSchedule"), tolerations)


def _count_prefer_no_schedule(nodes: Nodes, tolerations: Tolerations) -> Floats:
    counts = nodes.map_taints(lambda taints: len(_discouraging_taints(taints, tolerations)))
    return counts.astype(np.float64)


def _has_prefer_no_schedule(nodes: Nodes) -> Mask:
    return _count_prefer_no_schedule(nodes, ()) > 0

"""Taints keep off, or discourage, the pods that do not tolerate them."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

import bayplan as bp
from bayplan.objects import UNSCHEDULABLE_TAINT, Toleration, untolerated

from .helpers import Doc, Floats, Mask, default_normalize, spec_alone

UNTOLERATED = "node(s) had untolerated taint(s)"

Tolerations = tuple[Toleration, ...]


class TaintToleration(bp.Plugin):
    wakes_on = {bp.NODE: bp.Change.ADDED | bp.Change.TAINTS}
    cheap_filter = True
    shape_key = spec_alone

    def __init__(self) -> None:
        self._names_taints = not self.handle.release.has("UnnamedTaintMessage")

    def could_help(self, pod: bp.Pod, event: bp.Event[bp.NodeObject]) -> bool:
        tolerations = pod.spec.tolerations
        was_blocked = event.old is None or bool(_blocking_taints(event.old.taints, tolerations))
        return was_blocked and not _blocking_taints(event.object.taints, tolerations)

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return pod.spec.tolerations

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        tolerations = cycle.pod.spec.tolerations
        if not np.count_nonzero(blocked := nodes.all.remember(has_untolerated_taint, tolerations)):
            return None
        return bp.Reject(
            UNTOLERATED,
            where=nodes.pick(blocked),
            resolvable=False,
            code="UntoleratedTaint",
            wording=partial(_count_by_first_taint, tolerations) if self._names_taints else None,
        )

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str:
        taints = _blocking_taints(node.taints, cycle.pod.spec.tolerations)
        return f"has the taint {', '.join(map(str, taints))}, which the pod does not tolerate"

    def suggest_fixes(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> Iterator[bp.Suggestion]:
        for taint in _blocking_taints(node.taints, cycle.pod.spec.tolerations):
            if taint == UNSCHEDULABLE_TAINT:
                yield uncordon(node)
            elif taint.key.startswith("node.kubernetes.io/"):  # Such a fault should be repaired.
                text = f"bring {node.name} back to health, so that it loses the taint {taint}"
                edit = partial(_untaint, taint)
                yield bp.Suggestion(text, edit, target="node", topic=taint.key, cost=1.5)
            else:
                cost = 3 if taint.key == "node-role.kubernetes.io/control-plane" else 1
                text = f"tolerate the taint {taint}"
                yield bp.Suggestion(text, partial(_tolerate, taint), cost=cost)

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        if not np.count_nonzero(nodes.all.remember(_has_prefer_no_schedule)):
            return bp.MAX_SCORE
        counts = nodes.remember(_count_prefer_no_schedule, cycle.pod.spec.tolerations)
        return bp.MAX_SCORE - default_normalize(counts)

    def describe_score(self, cycle: bp.Cycle, node: bp.Node) -> str:
        taints = _discouraging_taints(node.taints, cycle.pod.spec.tolerations)
        return f"has {', '.join(map(str, taints)) or 'no such taint'}"

    def _is_node_local(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bool:
        return not nodes.remember(_has_prefer_no_schedule).any()


def uncordon(node: bp.Node) -> bp.Suggestion:
    def edit(manifest: Doc) -> None:
        manifest["spec"]["unschedulable"] = False
        _untaint(UNSCHEDULABLE_TAINT, manifest)

    return bp.Suggestion(f"uncordon {node.name}", edit, target="node", topic="cordon")


def _untaint(taint: bp.Taint, node: Doc) -> None:
    taints = node["spec"].get("taints") or ()
    node["spec"]["taints"] = [each for each in taints if each["key"] != taint.key]


def _tolerate(taint: bp.Taint, pod: Doc) -> None:
    toleration = {"key": taint.key, "value": taint.value, "effect": taint.effect}
    pod["spec"]["tolerations"] = [*(pod["spec"].get("tolerations") or ()), toleration]


def has_untolerated_taint(nodes: bp.Nodes, tolerations: Tolerations) -> Mask:
    blocked = nodes.map_taints(lambda taints: bool(_blocking_taints(taints, tolerations)))
    return blocked.astype(np.bool_)


def _count_by_first_taint(tolerations: Tolerations, nodes: bp.Nodes) -> Counter[str]:
    reasons: list[str] = []

    def number(taints: tuple[bp.Taint, ...]) -> int:
        first = _blocking_taints(taints, tolerations)[0]
        reasons.append(f"node(s) had untolerated taint {{{first.key}: {first.value}}}")
        return len(reasons) - 1

    counts = Counter[str]()
    for index, count in enumerate(np.bincount(nodes.map_taints(number)).tolist()):
        counts[reasons[index]] += count
    return counts


def _blocking_taints(taints: tuple[bp.Taint, ...], tolerations: Tolerations) -> list[bp.Taint]:
    """Those with the effect NoSchedule or NoExecute that the pod does not tolerate."""
    return untolerated((t for t in taints if t.effect != "PreferNoSchedule"), tolerations)


def _discouraging_taints(taints: tuple[bp.Taint, ...], tolerations: Tolerations) -> list[bp.Taint]:
    return untolerated((t for t in taints if t.effect == "PreferNoSchedule"), tolerations)


def _count_prefer_no_schedule(nodes: bp.Nodes, tolerations: Tolerations) -> Floats:
    counts = nodes.map_taints(lambda taints: len(_discouraging_taints(taints, tolerations)))
    return counts.astype(np.float64)


def _has_prefer_no_schedule(nodes: bp.Nodes) -> Mask:
    return _count_prefer_no_schedule(nodes, ()) > 0

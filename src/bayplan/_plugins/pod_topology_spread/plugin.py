"""PodTopologySpread at each extension point."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayplan._cluster import Node, Nodes
from bayplan._framework import SKIP, Change, Cycle, Event, Plugin, Reject, Scores, Skip, Suggestion
from bayplan._objects import NODE, POD, Doc, Pod

from ..helpers.wake_index import WakeIndex
from .constraints import (
    SELECTOR_KINDS,
    Constraints,
    PodTopologySpreadArgs,
    eligible_nodes,
)
from .filtering import Skew
from .scoring import score_nodes

CONSTRAINTS_NOT_MATCHED = "node(s) didn't match pod topology spread constraints"
MISSING_LABEL = f"{CONSTRAINTS_NOT_MATCHED} (missing required label)"


class _Skews(list[Skew]):
    """The cycle's state: one for each DoNotSchedule constraint."""


class PodTopologySpread(Plugin):
    Args = PodTopologySpreadArgs
    wakes_on = {
        POD: Change.ADDED | Change.DELETED | Change.LABELS | Change.OTHER,
        NODE: Change.ADDED | Change.DELETED | Change.LABELS | Change.TAINTS,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._constraints = Constraints(self.args, self.handle)
        if self._constraints.required_by_default:
            # Services and controllers give default constraints their selectors.
            self.wakes_on = {**self.wakes_on, **dict.fromkeys(SELECTOR_KINDS, Change.ANY)}  # type: ignore[misc]

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind in SELECTOR_KINDS:
            return not (event.old and event.new) or event.old.spec != event.new.spec
        constraints = self._constraints.of(pod, required=True)
        if event.kind is NODE:
            return event.change != Change.TAINTS or any(c.rule.honors_taints for c in constraints)
        old, new = event.old, event.new
        return any(
            bool(old and each.group.matches(old)) != bool(new and each.group.matches(new))
            for each in constraints
        )

    def wake_key(self, pod: Pod) -> Hashable:
        return self._constraints.of(pod, required=True)

    def wake_index(self, keys: Sequence[Any]) -> Callable[[Event[Any]], Iterable[Any]]:
        return WakeIndex(keys, lambda constraints: [each.group.labels for each in constraints])

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Skip | None:
        return None if self._constraints.of(cycle.pod, required=True) else SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        rejects = []
        passing: Any = True  # The nodes that have no reason yet; a mask once some have.
        for skew in self._skews(cycle, nodes):  # A node gets only its first reason.
            labelled = nodes.has_label(skew.rule.topology_key)
            if cycle.thorough:
                passing = True
            if np.count_nonzero(labelled) < len(labelled):
                where, code = passing & ~labelled, "TopologyKeyMissing"
                rejects.append(Reject(MISSING_LABEL, where=where, resolvable=False, code=code))
                passing = passing & labelled
            exceeded = skew.exceeded(nodes)
            first = exceeded if passing is True else exceeded & passing
            rejects.append(Reject(CONSTRAINTS_NOT_MATCHED, where=first, code="MaxSkewExceeded"))
            passing = ~exceeded if passing is True else passing & ~exceeded
        return rejects

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        skews = self._skews(cycle, self.handle.nodes)
        if reason == MISSING_LABEL:
            keys = [s.rule.topology_key for s in skews if s.rule.topology_key not in node.labels]
            return f"lacks the label {' and '.join(keys)}, over which the pod is spread"
        told = (skew.describe(node) for skew in skews if skew.rule.topology_key in node.labels)
        return "; ".join(filter(None, told)) or None

    def suggest_fixes(self, cycle: Cycle, node: Node, reason: str) -> Iterator[Suggestion]:
        for index, each in enumerate(cycle.pod.spec.topology_spread_constraints):
            if each.when_unsatisfiable == "DoNotSchedule":
                for field, value, cost in (
                    ("nodeTaintsPolicy", "Honor", 0.5),
                    *(("maxSkew", each.max_skew + more, 1.0) for more in (1, 2, 3)),
                    ("whenUnsatisfiable", "ScheduleAnyway", 1.5),
                ):
                    text = f"set {field}: {value} on the pod's spread over {each.topology_key}"
                    edit = partial(_edit_constraint, index, field, value)
                    yield Suggestion(text, edit, topic=f"spread {index}", cost=cost)

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        if not (constraints := self._constraints.of(cycle.pod, required=False)):
            return 0
        labelled = nodes.remember(eligible_nodes, constraints[0].keys)
        if (scored := np.count_nonzero(labelled)) == len(nodes):
            return score_nodes(constraints, cycle.pod, nodes)
        scores = np.zeros(len(nodes))  # A node that lacks a topology key scores 0.
        if scored:
            scores[labelled] = score_nodes(constraints, cycle.pod, nodes.take(labelled))
        return scores

    def describe_score(self, cycle: Cycle, node: Node) -> str:
        return "favours nodes and zones with fewer pods like this one"

    def _skews(self, cycle: Cycle, nodes: Nodes) -> _Skews:
        if (skews := cycle.find(_Skews)) is None:
            constraints = self._constraints.of(cycle.pod, required=True)
            skews = cycle.save(_Skews(Skew(each, cycle.pod, nodes.all) for each in constraints))
        return skews


def _edit_constraint(index: int, field: str, value: object, pod: Doc) -> None:
    pod["spec"]["topologySpreadConstraints"][index][field] = value

"""Filters by the DoNotSchedule constraints, and scores by the ScheduleAnyway ones."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from math import log
from typing import Any

import numpy as np

import bayplan as bp
from bayplan.objects import HOSTNAME

from ..helpers import Doc, Floats, Ints, Mask, WakeIndex, min_and_max, on_all_if_most, percent
from .constraints import (
    SELECTOR_KINDS,
    Constraints,
    GroupConstraint,
    PodTopologySpreadArgs,
    labelled_nodes,
)

CONSTRAINTS_NOT_MATCHED = "node(s) didn't match pod topology spread constraints"
MISSING_LABEL = f"{CONSTRAINTS_NOT_MATCHED} (missing required label)"


class Skew:
    """How the pods that one constraint counts are spread over its domains now."""

    def __init__(self, constraint: GroupConstraint, pod: bp.Pod, all_nodes: bp.Nodes) -> None:
        self.rule = rule = constraint.rule
        self._namespace, self._all_nodes = pod.namespace, all_nodes
        self._counted = constraint.counted_nodes(pod, all_nodes)
        self._domains = all_nodes.domains(rule.topology_key, among=self._counted)
        self._counts = self._domains.count(constraint.group)
        self._enough_domains = len(self._domains) >= max(rule.min_domains, 1)
        self._min_count = self._counts.item(self._counts.argmin()) if self._enough_domains else 0
        self._allowed_excess = rule.max_skew - rule.labels.matches(pod.labels)
        """How far a domain may be above the minimum before the pod, which may count too, joins."""

    def _count_in_domain(self, nodes: bp.Nodes) -> Ints:
        return nodes.pick(self._domains.per_node(self._counts))

    def exceeded(self, nodes: bp.Nodes) -> Mask | None:
        if nodes.hypothetical:
            return self._exceeded_hypothetically(nodes)
        crowded = self._counts > self._min_count + self._allowed_excess
        if not np.count_nonzero(crowded):
            return None
        return nodes.pick(self._domains.per_node(crowded))

    def _exceeded_hypothetically(self, nodes: bp.Nodes) -> Mask | None:
        """Each node changes the count of its own domain only. So it is compared with the minimum
        of the other domains, which is the second lowest count if its own was the lowest."""
        # kube-scheduler adjusts the count for any pod that matches, even for terminating pods and
        # under an empty selector, although it did not count those in the first place.
        matching = bp.PodSelector(self.rule.labels, frozenset([self._namespace]))
        change = nodes.count(matching) - nodes.actual.count(matching)
        if self._counted is not None:
            change *= nodes.pick(self._counted)
        before = self._count_in_domain(nodes)
        after = before + change
        if not self._enough_domains:
            return after > self._allowed_excess
        if len(self._counts) == 1:
            return None
        second_lowest = np.partition(self._counts, 1)[1]
        elsewhere = np.where(before == self._min_count, second_lowest, self._min_count)
        exceeded: Mask = after - elsewhere > self._allowed_excess
        return exceeded

    def describe(self, node: bp.Node) -> str:
        """Empty if one more pod may go there."""
        rule, count = self.rule, self._count_at[node.name]
        if count <= self._min_count + self._allowed_excess:
            return ""
        here = "the node" if rule.topology_key == HOSTNAME else self._domain_of(node)
        has = f"{here} has {count} pod{'s' * (count != 1)} with {str(rule.labels) or 'any label'}"
        if self._enough_domains:
            against = f"{self._emptiest} has {self._min_count}"
        else:
            against = f"minDomains is {rule.min_domains}, with {len(self._domains)} to count"
        return f"{has} and {against}: one more exceeds maxSkew {rule.max_skew}"

    def _domain_of(self, node: bp.Node) -> str:
        if (key := self.rule.topology_key) == HOSTNAME:
            return node.name
        return f"{key.rpartition('/')[2]} {node.labels[key]}"

    @cached_property
    def _emptiest(self) -> str:
        at_minimum = self._domains.per_node(self._counts == self._min_count)
        return self._domain_of(self._all_nodes[int(at_minimum.argmax())])

    @cached_property
    def _count_at(self) -> dict[str, int]:
        counts = self._count_in_domain(self._all_nodes).tolist()
        return dict(zip((node.name for node in self._all_nodes), counts, strict=True))


class _Skews(list[Skew]):
    """The cycle's state: one for each DoNotSchedule constraint."""


class PodTopologySpread(bp.Plugin):
    Args = PodTopologySpreadArgs
    wakes_on = {
        bp.POD: bp.Change.ADDED | bp.Change.DELETED | bp.Change.LABELS | bp.Change.OTHER,
        bp.NODE: bp.Change.ADDED | bp.Change.DELETED | bp.Change.LABELS | bp.Change.TAINTS,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._constraints = Constraints(self.args, self.handle)
        if self._constraints.required_by_default:
            # Services and controllers give default constraints their selectors.
            self.wakes_on = {**self.wakes_on, **dict.fromkeys(SELECTOR_KINDS, bp.Change.ANY)}

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        if event.kind in SELECTOR_KINDS:
            return not (event.old and event.new) or event.old.spec != event.new.spec
        constraints = self._constraints.of(pod, required=True)
        if event.kind is bp.NODE:
            return event.change != bp.Change.TAINTS or any(
                c.rule.honors_taints for c in constraints
            )
        old, new = event.old, event.new
        return any(
            bool(old and each.group.matches(old)) != bool(new and each.group.matches(new))
            for each in constraints
        )

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return self._constraints.of(pod, required=True)

    def wake_index(self, keys: Sequence[Any]) -> Callable[[bp.Event[Any]], Iterable[Any]]:
        return WakeIndex(keys, lambda constraints: [each.group.labels for each in constraints])

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Skip | None:
        return None if self._constraints.of(cycle.pod, required=True) else bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        rejects = []
        passing: Any = True  # The nodes that have no reason yet; a mask once some have.
        for skew in self._skews(cycle, nodes):  # A node gets only its first reason.
            if cycle.thorough:
                passing = True
            if (labelled := labelled_nodes(nodes, (skew.rule.topology_key,))) is not None:
                where, code = passing & ~labelled, "TopologyKeyMissing"
                rejects.append(bp.Reject(MISSING_LABEL, where=where, resolvable=False, code=code))
                passing = passing & labelled
            if (exceeded := skew.exceeded(nodes)) is None:
                continue
            first = exceeded if passing is True else exceeded & passing
            rejects.append(bp.Reject(CONSTRAINTS_NOT_MATCHED, where=first, code="MaxSkewExceeded"))
            passing = ~exceeded if passing is True else passing & ~exceeded
        return rejects

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        skews = self._skews(cycle, self.handle.nodes)
        if reason == MISSING_LABEL:
            keys = [s.rule.topology_key for s in skews if s.rule.topology_key not in node.labels]
            return f"lacks the label {' and '.join(keys)}, over which the pod is spread"
        told = (skew.describe(node) for skew in skews if skew.rule.topology_key in node.labels)
        return "; ".join(filter(None, told)) or None

    def suggest_fixes(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> Iterator[bp.Suggestion]:
        for index, each in enumerate(cycle.pod.spec.topology_spread_constraints):
            if each.when_unsatisfiable == "DoNotSchedule":
                for field, value, cost in (
                    ("nodeTaintsPolicy", "Honor", 0.5),
                    *(("maxSkew", each.max_skew + more, 1.0) for more in (1, 2, 3)),
                    ("whenUnsatisfiable", "ScheduleAnyway", 1.5),
                ):
                    text = f"set {field}: {value} on the pod's spread over {each.topology_key}"
                    edit = partial(_edit_constraint, index, field, value)
                    yield bp.Suggestion(text, edit, topic=f"spread {index}", cost=cost)

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        if not (constraints := self._constraints.of(cycle.pod, required=False)):
            return 0
        if (labelled := labelled_nodes(nodes, constraints[0].keys)) is None:
            return _score_nodes(constraints, cycle.pod, nodes)
        scores = np.zeros(len(nodes))  # A node that lacks a topology key scores 0.
        if np.count_nonzero(labelled):
            scores[labelled] = _score_nodes(constraints, cycle.pod, nodes.take(labelled))
        return scores

    def describe_score(self, cycle: bp.Cycle, node: bp.Node) -> str:
        return "favours nodes and zones with fewer pods like this one"

    def _is_node_local(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bool:
        return not any(self._constraints.of(cycle.pod, required) for required in (True, False))

    def _skews(self, cycle: bp.Cycle, nodes: bp.Nodes) -> _Skews:
        if (skews := cycle.find(_Skews)) is None:
            constraints = self._constraints.of(cycle.pod, required=True)
            skews = cycle.save(_Skews(Skew(each, cycle.pod, nodes.all) for each in constraints))
        return skews


def _edit_constraint(index: int, field: str, value: object, pod: Doc) -> None:
    pod["spec"]["topologySpreadConstraints"][index][field] = value


def _score_nodes(
    constraints: tuple[GroupConstraint, ...], pod: bp.Pod, nodes: bp.Nodes
) -> bp.Scores:
    """The node that costs least scores 100."""
    cost = on_all_if_most(_cost, nodes, (constraints, pod, nodes))
    lowest, highest = min_and_max(cost)
    if lowest == highest:
        return bp.MAX_SCORE
    return percent(highest + lowest - cost, highest)


def _cost(nodes: bp.Nodes, of: tuple[tuple[GroupConstraint, ...], bp.Pod, bp.Nodes]) -> Floats:
    """Each matching pod in a node's domain costs log(domains + 2), because counts are smaller
    where the feasible nodes have more domains. Adding maxSkew - 1 softens the differences."""
    constraints, pod, feasible = of
    cost: Any = None
    for constraint in constraints:
        rule, key = constraint.rule, constraint.rule.topology_key
        part: Any
        if key == HOSTNAME:
            part = nodes.count(constraint.group).astype(np.float64)
            part *= log(len(feasible) + 2)
        else:
            all_nodes = nodes.all
            counted = constraint.counted_nodes(pod, all_nodes)
            domains = all_nodes.domains(key, among=counted, unlabelled=True)
            counts = domains.count(constraint.group)
            num_domains = len(feasible.domains(key, unlabelled=True))
            part = nodes.pick(domains.per_node(counts * log(num_domains + 2)))
        if rule.max_skew > 1:
            part = part + float(rule.max_skew - 1)
        # Under the system defaults, a node that lacks the key is scored without this constraint.
        if not constraint.keys and (labelled := labelled_nodes(nodes, (key,))) is not None:
            part = part * labelled
        cost = part if cost is None else cost + part
    rounded: Floats = cost + 0.5  # Go rounds halves up, and np.round to even.
    return np.floor(rounded, out=rounded)

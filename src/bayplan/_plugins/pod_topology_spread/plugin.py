"""The filter for DoNotSchedule constraints and the score for ScheduleAnyway ones."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from math import log
from typing import Any

import numpy as np

from bayplan._cluster import Ints, Mask, Node, Nodes
from bayplan._framework import MAX_SCORE, SKIP, Change, Cycle, Event, Plugin, Reject, Scores, Skip
from bayplan._objects import HOSTNAME, NODE, POD, Pod, PodSelector

from ..helpers.normalize import extremes, percent
from ..helpers.wake_index import by_selector
from .constraints import GROUPS, Constraint, Constraints, SpreadArgs, eligible

SKEWED = "node(s) didn't match pod topology spread constraints"
UNLABELLED = f"{SKEWED} (missing required label)"


class Skew:
    """How one required constraint's pods are spread now."""

    def __init__(self, constraint: Constraint, pod: Pod, everywhere: Nodes) -> None:
        self.rule = rule = constraint.rule
        self._namespace, self._everywhere = pod.namespace, everywhere
        self._counted = constraint.counted_nodes(pod, everywhere)
        self._domains = everywhere.domains(rule.topology_key, among=self._counted)
        self._counts = self._domains.count(constraint.group)
        self._enough_domains = len(self._domains) >= max(rule.min_domains, 1)
        self.fewest = self._counts.item(self._counts.argmin()) if self._enough_domains else 0
        self._slack = rule.max_skew - rule.labels.matches(pod.labels)

    def in_domain(self, nodes: Nodes) -> Ints:
        return nodes.pick(self._domains.per_node(self._counts))

    def exceeded(self, nodes: Nodes) -> Mask:
        if not nodes.hypothetical:
            crowded = self._counts > self.fewest + self._slack
            if not np.count_nonzero(crowded):
                return np.zeros(len(nodes), np.bool_)
            return nodes.pick(self._domains.per_node(crowded))
        # Upstream adds and takes away whatever matches, even pods that it never counted.
        matching = PodSelector(self.rule.labels, frozenset([self._namespace]))
        change = nodes.count(matching) - nodes.actual.count(matching)
        if self._counted is not None:
            change *= nodes.pick(self._counted)
        before = self.in_domain(nodes)
        after = before + change
        if not self._enough_domains:
            return after > self._slack
        if len(self._counts) == 1:
            return np.zeros(len(nodes), np.bool_)
        elsewhere = np.where(before == self.fewest, np.partition(self._counts, 1)[1], self.fewest)
        exceeded: Mask = after - elsewhere > self._slack
        return exceeded

    def describe(self, node: Node) -> str:
        """Empty if one more pod may go there."""
        rule, count = self.rule, self._count_at[node.name]
        if count <= self.fewest + self._slack:
            return ""
        key = rule.topology_key
        domain = "the node" if key == HOSTNAME else f"{key.rpartition('/')[2]} {node.labels[key]}"
        against = f"the emptiest has {self.fewest}"
        if not self._enough_domains:
            against = f"minDomains is {rule.min_domains}, with {len(self._domains)} to count"
        return (
            f"{domain} has {count} matching {rule.labels} and {against}: "
            f"one more pod exceeds maxSkew {rule.max_skew}"
        )

    @cached_property
    def _count_at(self) -> dict[str, int]:
        counts = self.in_domain(self._everywhere).tolist()
        return dict(zip((node.name for node in self._everywhere), counts, strict=True))


class Skews(list[Skew]):
    pass


class PodTopologySpread(Plugin):
    Args = SpreadArgs
    wakes_on = {
        POD: Change.ADDED | Change.DELETED | Change.LABELS | Change.OTHER,
        NODE: Change.ADDED | Change.DELETED | Change.LABELS | Change.TAINTS,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._constraints = Constraints(self.args, self.handle)
        if self._constraints.required_by_default:  # Then these decide who a pod's siblings are.
            self.wakes_on = {**self.wakes_on, **dict.fromkeys(GROUPS, Change.ANY)}  # type: ignore[misc]

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind in GROUPS:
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
        return by_selector(keys, lambda constraints: [each.group.labels for each in constraints])

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Skip | None:
        return None if self._constraints.of(cycle.pod, required=True) else SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        rejects = []
        passing: Any = True
        for skew in self._skews(cycle, nodes):  # A node gets only its first reason.
            labelled = nodes.has_label(skew.rule.topology_key)
            if cycle.thorough:
                passing = True
            if np.count_nonzero(labelled) < len(labelled):
                rejects.append(Reject(UNLABELLED, passing & ~labelled, False))
                passing = passing & labelled
            exceeded = skew.exceeded(nodes)
            rejects.append(Reject(SKEWED, exceeded if passing is True else exceeded & passing))
            passing = ~exceeded if passing is True else passing & ~exceeded
        return rejects

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        skews = self._skews(cycle, self.handle.nodes)
        if reason == UNLABELLED:
            keys = [s.rule.topology_key for s in skews if s.rule.topology_key not in node.labels]
            return f"lacks the label {' and '.join(keys)}, over which the pod is spread"
        told = (skew.describe(node) for skew in skews if skew.rule.topology_key in node.labels)
        return "; ".join(filter(None, told)) or None

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        if not (constraints := self._constraints.of(cycle.pod, required=False)):
            return 0
        labelled = nodes.remember(eligible, constraints[0].keys)
        if (scored := np.count_nonzero(labelled)) == len(nodes):
            return _evenness(constraints, cycle.pod, nodes)
        scores = np.zeros(len(nodes))
        if scored:
            scores[labelled] = _evenness(constraints, cycle.pod, nodes.take(labelled))
        return scores

    def _skews(self, cycle: Cycle, nodes: Nodes) -> Skews:
        if (skews := cycle.find(Skews)) is None:
            constraints = self._constraints.of(cycle.pod, required=True)
            skews = cycle.save(Skews(Skew(each, cycle.pod, nodes.all) for each in constraints))
        return skews


def _evenness(constraints: tuple[Constraint, ...], pod: Pod, nodes: Nodes) -> Scores:
    """Each sibling in a node's domain costs more, the more domains there are to choose from."""
    cost: Any = None
    for constraint in constraints:
        rule, key = constraint.rule, constraint.rule.topology_key
        part: Any
        if key == HOSTNAME:
            part = nodes.count(constraint.group) * log(len(nodes) + 2)
        else:
            everywhere = nodes.all
            counted = constraint.counted_nodes(pod, everywhere)
            domains = everywhere.domains(key, among=counted, unlabelled=True)
            counts = domains.count(constraint.group)
            choices = len(nodes.domains(key, unlabelled=True))
            part = nodes.pick(domains.per_node(counts * log(choices + 2)))
        part = part + float(rule.max_skew - 1)
        if not constraint.keys and np.count_nonzero(has := nodes.has_label(key)) < len(has):
            part *= has
        cost = part if cost is None else np.add(cost, part, out=cost)
    cost += 0.5
    np.floor(cost, out=cost)
    lowest, highest = extremes(cost)
    if lowest == highest:
        return MAX_SCORE
    return percent(np.subtract(highest + lowest, cost, out=cost), highest)

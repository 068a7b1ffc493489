"""DoNotSchedule constraints: where one more pod would exceed maxSkew."""

from functools import cached_property

import numpy as np

from bayplan._cluster import Ints, Mask, Node, Nodes
from bayplan._objects import HOSTNAME, Pod, PodSelector

from .constraints import Constraint


class Skew:
    """How the pods that one constraint counts are spread over its domains now."""

    def __init__(self, constraint: Constraint, pod: Pod, all_nodes: Nodes) -> None:
        self.rule = rule = constraint.rule
        self._namespace, self._all_nodes = pod.namespace, all_nodes
        self._counted = constraint.counted_nodes(pod, all_nodes)
        self._domains = all_nodes.domains(rule.topology_key, among=self._counted)
        self._counts = self._domains.count(constraint.group)
        self._enough_domains = len(self._domains) >= max(rule.min_domains, 1)
        self._min_count = self._counts.item(self._counts.argmin()) if self._enough_domains else 0
        self._allowed_excess = rule.max_skew - rule.labels.matches(pod.labels)
        """How far a domain may be above the minimum before the pod, which may count too, joins."""

    def _count_in_domain(self, nodes: Nodes) -> Ints:
        return nodes.pick(self._domains.per_node(self._counts))

    def exceeded(self, nodes: Nodes) -> Mask:
        if nodes.hypothetical:
            return self._exceeded_hypothetically(nodes)
        crowded = self._counts > self._min_count + self._allowed_excess
        if not np.count_nonzero(crowded):
            return np.zeros(len(nodes), np.bool_)
        return nodes.pick(self._domains.per_node(crowded))

    def _exceeded_hypothetically(self, nodes: Nodes) -> Mask:
        """Each node changes the count of its own domain only. So it is compared with the minimum
        of the other domains, which is the second lowest count if its own was the lowest."""
        # kube-scheduler adjusts the count for any pod that matches, even for terminating pods and
        # under an empty selector, although it did not count those in the first place.
        matching = PodSelector(self.rule.labels, frozenset([self._namespace]))
        change = nodes.count(matching) - nodes.actual.count(matching)
        if self._counted is not None:
            change *= nodes.pick(self._counted)
        before = self._count_in_domain(nodes)
        after = before + change
        if not self._enough_domains:
            return after > self._allowed_excess
        if len(self._counts) == 1:
            return np.zeros(len(nodes), np.bool_)
        second_lowest = np.partition(self._counts, 1)[1]
        elsewhere = np.where(before == self._min_count, second_lowest, self._min_count)
        exceeded: Mask = after - elsewhere > self._allowed_excess
        return exceeded

    def describe(self, node: Node) -> str:
        """Empty if one more pod may go there."""
        rule, count = self.rule, self._count_at[node.name]
        if count <= self._min_count + self._allowed_excess:
            return ""
        key = rule.topology_key
        domain = "the node" if key == HOSTNAME else f"{key.rpartition('/')[2]} {node.labels[key]}"
        against = f"the emptiest has {self._min_count}"
        if not self._enough_domains:
            against = f"minDomains is {rule.min_domains}, with {len(self._domains)} to count"
        return (
            f"{domain} has {count} matching {rule.labels} and {against}: "
            f"one more pod exceeds maxSkew {rule.max_skew}"
        )

    @cached_property
    def _count_at(self) -> dict[str, int]:
        counts = self._count_in_domain(self._all_nodes).tolist()
        return dict(zip((node.name for node in self._all_nodes), counts, strict=True))

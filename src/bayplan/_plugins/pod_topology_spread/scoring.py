"""ScheduleAnyway constraints: the fewer matching pods in a node's domains, the better."""

from math import log
from typing import Any

import numpy as np

from bayplan._cluster import Nodes
from bayplan._framework import MAX_SCORE, Scores
from bayplan._objects import HOSTNAME, Pod

from ..helpers.normalize import min_and_max, percent
from .constraints import Constraint


def score_nodes(constraints: tuple[Constraint, ...], pod: Pod, nodes: Nodes) -> Scores:
    """Each matching pod in a node's domain costs log(domains + 2), because counts are smaller
    where there are more domains. Adding maxSkew - 1 softens the differences between nodes. The
    cheapest node scores 100."""
    cost: Any = None
    for constraint in constraints:
        rule, key = constraint.rule, constraint.rule.topology_key
        part: Any
        if key == HOSTNAME:
            part = nodes.count(constraint.group) * log(len(nodes) + 2)
        else:
            all_nodes = nodes.all
            counted = constraint.counted_nodes(pod, all_nodes)
            domains = all_nodes.domains(key, among=counted, unlabelled=True)
            counts = domains.count(constraint.group)
            num_domains = len(nodes.domains(key, unlabelled=True))
            part = nodes.pick(domains.per_node(counts * log(num_domains + 2)))
        part = part + float(rule.max_skew - 1)
        # Under the system defaults, a node that lacks the key is scored without this constraint.
        if not constraint.keys and np.count_nonzero(has := nodes.has_label(key)) < len(has):
            part *= has
        cost = part if cost is None else np.add(cost, part, out=cost)
    cost += 0.5  # Go rounds halves up, and np.round to even.
    np.floor(cost, out=cost)
    lowest, highest = min_and_max(cost)
    if lowest == highest:
        return MAX_SCORE
    return percent(np.subtract(highest + lowest, cost, out=cost), highest)

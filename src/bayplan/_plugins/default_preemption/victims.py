"""Finds the victims on many nodes at once, and the node where they matter least."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayplan._cluster import Ints, Mask, Nodes, Pods
from bayplan._cluster.pods import start_time
from bayplan._framework import Candidate, Verdict

from .disruption_budgets import DisruptionBudgets

NO_VICTIMS = "No preemption victims found for incoming pod"


class Candidates(NamedTuple):
    """Nodes where preemption would work. `victims.node` indexes `nodes`."""

    nodes: Nodes
    victims: Pods
    violations: Ints

    def candidate(self, index: int) -> Candidate:
        own = self.victims.take(self.victims.node == index)
        by_importance = own.take(np.lexsort((own.start_time, -own.priority)))
        return Candidate(
            self.nodes[index].name,
            list(by_importance),
            budget_violations=int(self.violations[index]),
        )

    def ranking(self) -> Ints:
        victims = self.victims
        return _ranking(self.violations, victims.node, victims.priority, victims.start_time)


RunFilters = Callable[[Nodes], Verdict]


def fits_without_lower_priority(
    nodes: Nodes, priority: int, run_filters: RunFilters, reasons: Counter[str]
) -> Mask:
    """Where the pod would fit once every pod of lower priority is gone. The other nodes' reasons
    are added to `reasons`."""
    pods = nodes.pods(below_priority=priority)
    possible = np.zeros(len(nodes), np.bool_)
    possible[pods.node] = True
    reasons[NO_VICTIMS] += len(nodes) - int(np.count_nonzero(possible))
    if len(pods):
        verdict = run_filters(nodes.take(possible).without(pods))
        reasons.update(verdict.reasons())
        possible[possible] = verdict.feasible
    return possible


def select_victims(
    nodes: Nodes, priority: int, run_filters: RunFilters, budgets: DisruptionBudgets
) -> Candidates | None:
    """For nodes that passed `fits_without_lower_priority`. All pods of lower priority are taken
    away, and each is reprieved if the pod still fits with it back: first those whose eviction
    would violate a budget, then the others, each from the most important down.

    Round k tries the k-th pod of every node at once.
    """
    pods = nodes.pods(below_priority=priority)
    pods = pods.take(np.lexsort((pods.start_time, -pods.priority, pods.node)))
    violating = np.zeros(len(pods), np.bool_)
    if budgets:
        violating = np.fromiter(map(bool, budgets.violated_by(pods)), np.bool_, len(pods))
        first = np.lexsort((~violating, pods.node))
        pods, violating = pods.take(first), violating[first]
    counts = np.bincount(pods.node)
    starts = counts.cumsum() - counts
    evicted = np.ones(len(pods), np.bool_)
    for turn in range(counts.max()):
        trying = (counts > turn).nonzero()[0]
        reprieved = starts[trying] + turn
        evicted[reprieved] = False
        evicted[reprieved] = ~run_filters(nodes.take(trying).without(pods, evicted)).feasible
    violations = np.bincount(pods.node[evicted & violating], minlength=len(nodes))
    candidates = Candidates(nodes, pods.take(evicted), violations)
    # A node that needs no victims was rejected by something other than a filter: an extender.
    useful = np.bincount(candidates.victims.node, minlength=len(nodes)) > 0
    if (left := np.count_nonzero(useful)) == len(nodes):
        return candidates
    if not left:
        return None
    return Candidates(nodes.take(useful), candidates.victims.within(useful), violations[useful])


def ranking_of(candidates: Sequence[Candidate]) -> Ints:
    """As `Candidates.ranking`, for candidates that extenders may have changed."""
    victims = [(i, p.priority, start_time(p)) for i, c in enumerate(candidates) for p in c.victims]
    node, priority, started = np.array(victims, np.int64).reshape(-1, 3).T
    return _ranking(np.array([c.budget_violations for c in candidates]), node, priority, started)


def pick_one(ranking: Ints) -> int:
    """The index of the best node."""
    return int(np.lexsort(ranking[::-1])[0])


def _ranking(violations: Ints, node: Any, priority: Ints, started: Ints) -> Ints:
    """A column for each node and a row for each of kube-scheduler's tie-breaks, where lower is
    better: violated budgets, the highest priority of a victim, the sum of their priorities, their
    number, and how early the first victim of that highest priority started."""
    ranking = np.zeros((5, len(violations)), np.int64)
    broken, top_priority, priority_sum, victims, latest_start = ranking
    broken[:] = violations
    top_priority[:] = -(2**32)
    np.maximum.at(top_priority, node, priority)
    # Shifted above zero, or each further victim of negative priority would improve the node.
    np.add.at(priority_sum, node, priority + 2**31)
    victims[:] = np.bincount(node, minlength=len(violations))
    top = priority == top_priority[node]
    latest_start[:] = -(2**63) + 1
    np.maximum.at(latest_start, node[top], -started[top])
    return ranking

"""Finds the victims on many nodes at once, and the node where they matter least."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayplan._cluster import Ints, Mask, Nodes, Pods
from bayplan._cluster.pods import start_time
from bayplan._framework import Candidate, Verdict

from .disruption_budgets import Budgets

NO_VICTIMS = "No preemption victims found for incoming pod"


class Options(NamedTuple):
    """Nodes where preemption would work. `victims.node` indexes `nodes`."""

    nodes: Nodes
    victims: Pods
    violations: Ints

    def candidate(self, index: int) -> Candidate:
        own = self.victims.take(self.victims.node == index)
        by_importance = own.take(np.lexsort((own.start_time, -own.priority)))
        return Candidate(self.nodes[index].name, list(by_importance), int(self.violations[index]))

    def harm(self) -> Ints:
        victims = self.victims
        return _harm(self.violations, victims.node, victims.priority, victims.start_time)


Judge = Callable[[Nodes], Verdict]


def find_roomy(nodes: Nodes, priority: int, judge: Judge, reasons: Counter[str]) -> Mask:
    """Where the pod would fit without all pods of lower priority. `reasons` hears why not."""
    pods = nodes.pods(below_priority=priority)
    roomy = np.zeros(len(nodes), np.bool_)
    roomy[pods.node] = True
    reasons[NO_VICTIMS] += len(nodes) - int(np.count_nonzero(roomy))
    if len(pods) and (verdict := judge(nodes.take(roomy).without(pods))).failed is not None:
        reasons.update(verdict.reasons())
        roomy[roomy] = verdict.feasible
    return roomy


def find_victims(nodes: Nodes, priority: int, judge: Judge, budgets: Budgets) -> Options | None:
    """On roomy nodes: put back as many of those pods as still leave room, the most important
    first. Round k tries each node's k-th pod."""
    pods = nodes.pods(below_priority=priority)
    pods = pods.take(np.lexsort((pods.start_time, -pods.priority, pods.node)))
    protected = np.zeros(len(pods), np.bool_)
    if budgets:
        protected = np.fromiter(map(bool, budgets.broken_by(pods)), np.bool_, len(pods))
        first = np.lexsort((~protected, pods.node))
        pods, protected = pods.take(first), protected[first]
    counts = np.bincount(pods.node)
    starts = counts.cumsum() - counts
    evicted = np.ones(len(pods), np.bool_)
    for turn in range(counts.max()):
        trying = (counts > turn).nonzero()[0]
        spared = starts[trying] + turn
        evicted[spared] = False
        if (failed := judge(nodes.take(trying).without(pods, evicted)).failed) is not None:
            evicted[spared] = failed
    violations = np.bincount(pods.node[evicted & protected], minlength=len(nodes))
    options = Options(nodes, pods.take(evicted), violations)
    # A node that needs no victims had failed for a reason that eviction does not touch.
    useful = np.bincount(options.victims.node, minlength=len(nodes)) > 0
    if (left := np.count_nonzero(useful)) == len(nodes):
        return options
    if not left:
        return None
    return Options(nodes.take(useful), options.victims.within(useful), violations[useful])


def harm_of(candidates: Sequence[Candidate]) -> Ints:
    """As `Options.harm`, for candidates that extenders may have changed."""
    victims = [(i, p.priority, start_time(p)) for i, c in enumerate(candidates) for p in c.victims]
    node, priority, started = np.array(victims, np.int64).reshape(-1, 3).T
    return _harm(np.array([c.budget_violations for c in candidates]), node, priority, started)


def least(harm: Ints) -> int:
    return int(np.lexsort(harm[::-1])[0])


def _harm(violations: Ints, node: Any, priority: Ints, started: Ints) -> Ints:
    """A column per node, with upstream's tie-breaks as rows. Less is better."""
    harm = np.zeros((5, len(violations)), np.int64)
    broken, top_priority, priority_sum, victims, youth = harm
    broken[:] = violations
    top_priority[:] = -(2**32)
    np.maximum.at(top_priority, node, priority)
    # Shifted above zero, or more victims of negative priority would look like less harm.
    np.add.at(priority_sum, node, priority + 2**31)
    victims[:] = np.bincount(node, minlength=len(violations))
    top = priority == top_priority[node]
    youth[:] = -(2**63) + 1
    np.maximum.at(youth, node[top], -started[top])
    return harm

"""Prefers nodes on which each resource would be about equally full."""

import numpy as np
from msgspec.structs import force_setattr

from bayplan import MAX_SCORE, Cycle, Node, Nodes, Plugin, Scores
from bayplan.objects import Demand, Fields

from ..dynamic_resources.extended import extended_resources
from ..helpers import Cache, Floats, Mask, on_all_if_most
from .scoring import CPU_AND_MEMORY, ResourceSpec, ScoredRequests, scored_requests

_CHANGE_OFFSET = 3 * MAX_SCORE // 2


class NodeResourcesBalancedAllocationArgs(Fields, frozen=True):
    resources: tuple[ResourceSpec, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "resources", self.resources or CPU_AND_MEMORY)
        if len({each.name for each in self.resources}) < len(self.resources):
            raise ValueError("resources: each may be listed only once")
        if any(each.weight != 1 for each in self.resources):
            raise ValueError("resources: every weight must be 1")


class NodeResourcesBalancedAllocation(Plugin):
    Args = NodeResourcesBalancedAllocationArgs

    def __init__(self) -> None:
        self._scored_requests = Cache(self._list_scored_requests)
        self._extended = extended_resources(self.handle)
        self._skips_best_effort = self.handle.release.has("BalanceSkipsBestEffort")
        self._scores_change = self.handle.release.has("BalanceScoresTheChange")

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        requests = self._scored_requests[cycle.pod.demand]
        if not requests:
            return 0 if self._skips_best_effort else MAX_SCORE
        if self._extended:
            nodes = self._extended.with_devices(nodes, cycle.pod.demand, requests)
        return on_all_if_most(_score_change if self._scores_change else _score, nodes, requests)

    def describe_score(self, cycle: Cycle, node: Node) -> str:
        if self._scores_change:
            return "favours nodes whose resources the pod would even out"
        return "favours nodes whose resources would be evenly used"

    def _is_node_local(self, cycle: Cycle, nodes: Nodes) -> bool:
        return not (self._extended and self._extended.classes)

    def _list_scored_requests(self, demand: Demand) -> ScoredRequests:
        """Empty for a pod that requests none of them. Such pods change no node's balance, so if
        they were scored they would all go to the same node."""
        requests = scored_requests(demand.held, self.args.resources)
        is_best_effort = not any(amount for _, _, amount in requests)
        return () if is_best_effort and self._skips_best_effort else requests


def _score_change(nodes: Nodes, requests: ScoredRequests) -> Floats:
    """75 if the pod leaves the node's balance as it is, and from 50 to 100 otherwise."""
    scores = _score(nodes, requests)
    scores -= _score(nodes, _without_pod(requests))
    scores += _CHANGE_OFFSET
    scores *= 0.5
    return np.floor(scores, out=scores)


def _without_pod(requests: ScoredRequests) -> ScoredRequests:
    return tuple((resource, weight, 0.0) for resource, weight, _ in requests)


def _score(nodes: Nodes, requests: ScoredRequests) -> Floats:
    """100 times one less the standard deviation of the fractions in use."""
    fractions = [nodes.utilization(resource, amount) for resource, _, amount in requests]
    if len(fractions) == 2:
        # Twice the deviation. Doubling and halving are exact, so they can wait for the last step.
        scores = fractions[0]
        scores -= fractions[1]
        np.abs(scores, out=scores)
        both = nodes.remember(_has_resources, requests[0][0], requests[1][0])
        if np.count_nonzero(both) < len(both):
            scores *= both
    else:
        present = [nodes.remember(_has_resources, resource) for resource, _, _ in requests]
        scores = 2 * _deviation(np.array(fractions), np.array(present))
    np.subtract(2.0, scores, out=scores)
    scores *= MAX_SCORE / 2
    return np.floor(scores, out=scores)


def _deviation(fractions: Floats, present: Mask) -> Floats:
    """The standard deviation over the resources that each node has. For exactly two,
    kube-scheduler takes half their difference, which can round differently."""
    count = present.sum(axis=0)
    mean = sum(fractions * present) / np.maximum(count, 1)
    general = np.sqrt(sum((fractions - mean) ** 2 * present) / np.maximum(count, 1))
    highest, lowest = np.where(present, fractions, 0), np.where(present, fractions, 1)
    halved: Floats = (highest.max(axis=0) - lowest.min(axis=0)) / 2
    return np.where(count == 2, halved, general)


def _has_resources(nodes: Nodes, *resources: str) -> Mask:
    has: Mask = np.logical_and.reduce([nodes.allocatable(each) > 0 for each in resources])
    return has

"""Scores a node by how much of each resource would be requested once the pod is there."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from msgspec.structs import force_setattr

from bayplan import MAX_SCORE, Nodes
from bayplan.objects import Fields, is_scalar

from ..helpers import Floats, check_range

_MAX_SHAPE_SCORE = 10

ScoredRequests = tuple[tuple[str, int, float], ...]
"""Each resource that is scored, its weight, and how much of it the pod adds."""

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class ResourceSpec(Fields, frozen=True, omit_defaults=False):
    name: str = ""
    weight: int = 1

    def __post_init__(self) -> None:
        force_setattr(self, "weight", self.weight or 1)
        check_range("weight", self.weight, 1, 100)


CPU_AND_MEMORY = (ResourceSpec("cpu"), ResourceSpec("memory"))


class UtilizationShapePoint(Fields, frozen=True):
    utilization: int = 0
    score: int = 0


class RequestedToCapacityRatio(Fields, frozen=True):
    shape: tuple[UtilizationShapePoint, ...] = ()

    def __post_init__(self) -> None:
        if not self.shape:
            raise ValueError("shape: needs at least one point")
        if any(a.utilization >= b.utilization for a, b in pairwise(self.shape)):
            raise ValueError("shape: utilization must rise from point to point")
        for point in self.shape:
            check_range("shape: utilization", point.utilization, 0, 100)
            check_range("shape: score", point.score, 0, _MAX_SHAPE_SCORE)

    def score_at(self, utilization: int) -> int:
        """On straight lines between the points, and level beyond the first and the last."""
        scale = MAX_SCORE // _MAX_SHAPE_SCORE
        if utilization <= self.shape[0].utilization:
            return scale * self.shape[0].score
        for a, b in pairwise(self.shape):
            if utilization <= b.utilization:
                rise = scale * (b.score - a.score) * (utilization - a.utilization)
                return scale * a.score + int(rise / (b.utilization - a.utilization))
        return scale * self.shape[-1].score


class ScoringStrategy(Fields, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceSpec, ...] = ()
    requested_to_capacity_ratio: RequestedToCapacityRatio | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "resources", self.resources or CPU_AND_MEMORY)
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("requestedToCapacityRatio: must be given with this type")


def scored_requests(
    amounts: Mapping[str, int], resources: Iterable[ResourceSpec]
) -> ScoredRequests:
    """An extended resource or huge page size counts only for pods that request it."""
    return tuple(
        (each.name, each.weight, float(amounts.get(each.name, 0)))
        for each in resources
        if each.name in _ALWAYS_SCORED or (amounts.get(each.name) and is_scalar(each.name))
    )


class ResourceAllocationScorer:
    """NodeResourcesFit's three strategies: the weighted mean of a score for each resource.

    A resource that a node lacks is left out of that node's mean.
    """

    def __init__(self, strategy: ScoringStrategy) -> None:
        self._least_allocated = strategy.type == "LeastAllocated"
        self._shape: Any = None
        """RequestedToCapacityRatio's score for each utilization from 0 to 100."""
        if strategy.type == "RequestedToCapacityRatio" and strategy.requested_to_capacity_ratio:
            score_at = strategy.requested_to_capacity_ratio.score_at
            self._shape = np.array([score_at(used) for used in range(101)], np.float64)

    def score(self, nodes: Nodes, requests: ScoredRequests) -> Floats:
        if self._shape is not None:
            return self._score_by_shape(nodes, requests)
        # LeastAllocated counts down from 100, which is added at the end.
        scale = -100.0 if self._least_allocated else 100.0
        total, weighted = None, []
        for resource, weight, amount in requests:
            part = nodes.utilization(resource, amount, defaults=True, scale=scale)
            np.floor(part, out=part)
            if weight != 1:
                part *= float(weight)
            total = part if total is None else np.add(total, part, out=total)
            weighted.append((resource, weight))
        if total is None:
            return np.zeros(len(nodes))
        if self._least_allocated:
            total += nodes.remember(_highest_sum, *weighted)
        total /= nodes.remember(_weight_sum, *weighted)
        return np.floor(total, out=total)

    def _score_by_shape(self, nodes: Nodes, requests: ScoredRequests) -> Floats:
        """Unlike the other strategies, it rounds, and leaves out a resource that scores 0."""
        total, weights = np.zeros(len(nodes)), np.zeros(len(nodes))
        for resource, weight, amount in requests:
            percentage = nodes.utilization(resource, amount, defaults=True, scale=100.0)
            scores = self._shape.take(percentage.astype(np.intp))
            counted = weight * ((scores > 0) & (nodes.allocatable(resource) > 0))
            total += scores * counted
            weights += counted
        mean: Floats = np.floor(total / np.maximum(weights, 1) + 0.5)
        return mean


def _highest_sum(nodes: Nodes, *weighted: tuple[str, int]) -> Floats:
    total = np.zeros(len(nodes))
    for resource, weight in weighted:
        total += MAX_SCORE * weight * (nodes.allocatable(resource) > 0)
    return total


def _weight_sum(nodes: Nodes, *weighted: tuple[str, int]) -> Floats:
    return np.maximum(_highest_sum(nodes, *weighted) / MAX_SCORE, 1)

"""NodeResourcesFit's scoring strategies: a weighted mean over resources of how full a node is."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from msgspec.structs import force_setattr

from bayplan._cluster import Floats, Node, Nodes
from bayplan._framework import MAX_SCORE
from bayplan._objects import Fields
from bayplan._objects.quantity import is_scalar

from ..helpers.normalize import percent
from ..helpers.validation import check_range

Asks = tuple[tuple[str, int, float], ...]
"""Each resource that is scored, its weight, and how much of it the pod adds."""

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")
_MAX_SHAPE_SCORE = 10


class Weighted(Fields, frozen=True, omit_defaults=False):
    name: str = ""
    weight: int = 1

    def __post_init__(self) -> None:
        force_setattr(self, "weight", self.weight or 1)
        check_range("weight", self.weight, 1, 100)


CPU_AND_MEMORY = (Weighted("cpu"), Weighted("memory"))


class Point(Fields, frozen=True):
    utilization: int = 0
    score: int = 0


class Ratio(Fields, frozen=True):
    shape: tuple[Point, ...] = ()

    def __post_init__(self) -> None:
        if not self.shape:
            raise ValueError("shape: needs at least one point")
        if any(a.utilization >= b.utilization for a, b in pairwise(self.shape)):
            raise ValueError("shape: utilization must rise from point to point")
        for point in self.shape:
            check_range("shape: utilization", point.utilization, 0, 100)
            check_range("shape: score", point.score, 0, _MAX_SHAPE_SCORE)

    def score_at(self, utilization: int) -> int:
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
    resources: tuple[Weighted, ...] = ()
    requested_to_capacity_ratio: Ratio | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "resources", self.resources or CPU_AND_MEMORY)
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("requestedToCapacityRatio: must be given with this type")


def asks_of(requests: Mapping[str, int], resources: Iterable[Weighted]) -> Asks:
    """An extended resource or huge page size counts only for pods that ask for it."""
    return tuple(
        (each.name, each.weight, float(requests.get(each.name, 0)))
        for each in resources
        if each.name in _ALWAYS_SCORED or (requests.get(each.name) and is_scalar(each.name))
    )


def filled(nodes: Nodes, resource: str, amount: float, defaults: bool) -> tuple[Any, Any, Any]:
    """How much would be in use, allocatable (which caps that), and the same with 1 for 0."""
    allocatable, divisor = (
        nodes.remember(_allocatable, resource),
        nodes.remember(_divisor, resource),
    )
    used = nodes.requested(resource, defaults=defaults).astype(np.float64)
    used += amount
    return np.minimum(used, allocatable, out=used), allocatable, divisor


def _allocatable(nodes: Nodes, resource: str) -> Floats:
    return nodes.allocatable(resource).astype(np.float64)


def _divisor(nodes: Nodes, resource: str) -> Floats:
    return np.maximum(nodes.allocatable(resource), 1.0)


class Fullness:
    """A resource that a node lacks is left out of that node's mean."""

    def __init__(self, strategy: ScoringStrategy) -> None:
        self._by_room = strategy.type == "LeastAllocated"
        self._curve: Any = None
        if strategy.type == "RequestedToCapacityRatio" and strategy.requested_to_capacity_ratio:
            score_at = strategy.requested_to_capacity_ratio.score_at
            self._curve = np.array([score_at(used) for used in range(101)], np.float64)

    def score(self, nodes: Nodes, asks: Asks) -> Floats:
        if self._curve is not None:
            return self._along_curve(nodes, asks)
        total, weighted = None, []
        for resource, weight, amount in asks:
            share = self._share(nodes, resource, amount)
            if weight != 1:
                share *= float(weight)
            total = share if total is None else np.add(total, share, out=total)
            weighted.append((resource, weight))
        if total is None:
            return np.zeros(len(nodes))
        total /= nodes.remember(_weights, *weighted)
        return np.floor(total, out=total)

    def score_one(self, node: Node, asks: Asks) -> int:
        total = weights = 0
        for resource, weight, amount in asks:
            if allocatable := node.allocatable(resource):
                used = min(node.requested(resource, defaults=True) + amount, float(allocatable))
                share = int((allocatable - used if self._by_room else used) * 100 / allocatable)
                if self._curve is None or (share := int(self._curve[share])):
                    total, weights = total + share * weight, weights + weight
        if not weights:
            return 0
        return total // weights if self._curve is None else int(total / weights + 0.5)

    def _share(self, nodes: Nodes, resource: str, amount: float) -> Floats:
        """The percentage that would be free or, for the other strategies, in use."""
        used, allocatable, divisor = filled(nodes, resource, amount, defaults=True)
        return percent(np.subtract(allocatable, used, out=used) if self._by_room else used, divisor)

    def _along_curve(self, nodes: Nodes, asks: Asks) -> Floats:
        total, weights = np.zeros(len(nodes)), np.zeros(len(nodes))
        for resource, weight, amount in asks:
            scores = self._curve.take(self._share(nodes, resource, amount).astype(np.intp))
            counted = weight * ((scores > 0) & (nodes.allocatable(resource) > 0))
            total += scores * counted
            weights += counted
        mean: Floats = np.floor(total / np.maximum(weights, 1) + 0.5)
        return mean


def _weights(nodes: Nodes, *weighted: tuple[str, int]) -> Floats:
    total = np.zeros(len(nodes))
    for resource, weight in weighted:
        total += weight * (nodes.allocatable(resource) > 0)
    return np.maximum(total, 1)

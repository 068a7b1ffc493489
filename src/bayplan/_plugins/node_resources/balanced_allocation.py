"""Prefers nodes on which each resource would be about equally full."""

from functools import lru_cache
from math import sqrt
from typing import Any

import numpy as np
from msgspec.structs import force_setattr

from bayplan._cluster import Floats, Mask, Node, Nodes
from bayplan._framework import MAX_SCORE, Cycle, Plugin, Scores
from bayplan._objects import Fields
from bayplan._objects.demand import Demand

from .resource_allocation import CPU_AND_MEMORY, Asks, Weighted, asks_of, filled


class BalanceArgs(Fields, frozen=True):
    resources: tuple[Weighted, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "resources", self.resources or CPU_AND_MEMORY)
        if len({each.name for each in self.resources}) < len(self.resources):
            raise ValueError("resources: each may be listed only once")
        if any(each.weight != 1 for each in self.resources):
            raise ValueError("resources: every weight must be 1")


class NodeResourcesBalancedAllocation(Plugin):
    Args = BalanceArgs

    def __init__(self) -> None:
        self._asks = lru_cache(1024)(self._list_asks)

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        asks = self._asks(cycle.pod.demand)
        return nodes.reuse(_balance, _balance_of_one, asks) if asks else 0

    def _list_asks(self, demand: Demand) -> Asks:
        """Nothing for a pod that asks for none of the resources: all such would pick one node."""
        asks = asks_of(demand.held, self.args.resources)
        return asks if any(amount for _, _, amount in asks) else ()


def _balance(nodes: Nodes, asks: Asks) -> Floats:
    fractions: list[Any] = []
    for resource, _, amount in asks:
        used, _, divisor = filled(nodes, resource, amount, defaults=False)
        fractions.append(np.divide(used, divisor, out=used))
    if len(asks) == 2:
        deviation = _half_the_gap(fractions[0], fractions[1])
        both = nodes.remember(_has, asks[0][0], asks[1][0])
        if np.count_nonzero(both) < len(both):
            deviation *= both
    else:
        present = [nodes.remember(_has, resource) for resource, _, _ in asks]
        deviation = _deviation(np.array(fractions), np.array(present))
    scores: Floats = np.subtract(1.0, deviation, out=deviation)
    scores *= float(MAX_SCORE)
    return np.floor(scores, out=scores)


def _half_the_gap(a: Floats, b: Floats) -> Floats:
    gap = a - b
    gap *= 0.5
    return np.abs(gap, out=gap)


def _deviation(fractions: Floats, present: Mask) -> Floats:
    """Over the resources that each node has. Two take the short formula, which rounds otherwise."""
    count = present.sum(axis=0)
    mean = sum(fractions * present) / np.maximum(count, 1)
    general = np.sqrt(sum((fractions - mean) ** 2 * present) / np.maximum(count, 1))
    highest, lowest = np.where(present, fractions, 0), np.where(present, fractions, 1)
    return np.where(count == 2, _half_the_gap(highest.max(axis=0), lowest.min(axis=0)), general)


def _balance_of_one(node: Node, asks: Asks) -> int:
    fractions = []
    for resource, _, amount in asks:
        if allocatable := node.allocatable(resource):
            fractions.append(min((node.requested(resource) + amount) / allocatable, 1.0))
    deviation = 0.0
    if len(fractions) == 2:
        deviation = abs(fractions[0] - fractions[1]) / 2
    elif len(fractions) > 2:
        # Not sum(), which from Python 3.12 on rounds more carefully than Go does.
        total = squares = 0.0
        for fraction in fractions:
            total += fraction
        for fraction in fractions:
            gap = fraction - total / len(fractions)
            squares += gap * gap
        deviation = sqrt(squares / len(fractions))
    return int((1 - deviation) * MAX_SCORE)


def _has(nodes: Nodes, *resources: str) -> Mask:
    has: Mask = np.logical_and.reduce([nodes.allocatable(each) > 0 for each in resources])
    return has

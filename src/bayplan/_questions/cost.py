"""What a change of nodes costs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import fsum

from msgspec.structs import replace

from bayplan._controllers.nodes import NodeController
from bayplan._objects import NODE
from bayplan._objects.node import instance_type_of
from bayplan._world.journal import LaunchedNode, Record
from bayplan._world.world import World

HOURS_A_MONTH = 730


class Cost(Record, frozen=True):
    """An amount is None if one of the nodes in it has no known price."""

    before: float | None
    """The cluster's nodes, by the hour."""
    added: int
    removed: int
    hourly: float | None
    """What the nodes that are added cost, less those that are removed."""
    monthly: float | None
    unpriced: tuple[str, ...]
    """The instance types of such nodes that have no price, or else their pools or names."""

    def with_launched(self, launched: Sequence[LaunchedNode]) -> Cost:
        hourly = total([self.hourly, *(each.price for each in launched)])
        unpriced = (each.instance_type or each.pool for each in launched if each.price is None)
        return replace(
            self,
            added=self.added + len(launched),
            hourly=hourly,
            monthly=by_the_month(hourly),
            unpriced=tuple(sorted({*self.unpriced, *unpriced})),
        )


def total(prices: Iterable[float | None]) -> float | None:
    listed = list(prices)
    return None if None in listed else round(fsum(filter(None, listed)), 6)


def by_the_month(hourly: float | None) -> float | None:
    return None if hourly is None else round(hourly * HOURS_A_MONTH, 2)


def cost_of_what_ifs(world: World) -> Cost | None:
    """From the cluster to the World as it is now. None if the input has no price at all."""
    nodes = world.controller(NodeController)
    if not nodes.has_prices:
        return None
    before = {node.name: node for node in nodes.at_start}
    after = {node.name: node for node in world.api.objects[NODE].values()}
    changed = [
        node for name, node in (before | after).items() if (name in before) != (name in after)
    ]
    prices = {node: nodes.price_of(node) for node in changed}
    hourly = total(p and (p if node.name in after else -p) for node, p in prices.items())
    unpriced = {
        instance_type_of(node.labels) or nodes.pools.name_of(node) or node.name
        for node, price in prices.items()
        if price is None
    }
    return Cost(
        total(map(nodes.price_of, before.values())),
        len(after.keys() - before),
        len(before.keys() - after),
        hourly,
        by_the_month(hourly),
        tuple(sorted(unpriced)),
    )

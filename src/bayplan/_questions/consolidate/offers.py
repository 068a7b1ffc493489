"""The nodes that a plan may buy. All join a fork, where those not bought stay empty."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from bayplan._controllers.autoscaler import Ware, autoscalers_of
from bayplan._controllers.node_templates import NewNode
from bayplan._controllers.nodes import NodeController
from bayplan._manifests.instance_types import CAPACITY_TYPE
from bayplan._manifests.instance_types.instance_type import ARCH
from bayplan._objects import NODE, ZONE
from bayplan._objects.quantity import is_extended
from bayplan._world.journal import LaunchedNode
from bayplan._world.world import World

MOST_ON_OFFER = 600


class NodeOffer(NamedTuple):
    ware: Ware
    new: NewNode
    record: LaunchedNode


def offers_for(world: World) -> dict[str, NodeOffer]:
    """By the node's name. Only what has a price can be cheaper."""
    nodes = world.controller(NodeController)
    bill = sum(nodes.price_of(node) or 0 for node in world.api.objects[NODE].values())
    offers: dict[str, NodeOffer] = {}
    for autoscaler in autoscalers_of(world):
        wares = _best_buys(w for w in autoscaler.wares() if w.price and w.price < bill)
        names = {pool: autoscaler.unused_names(pool) for pool in {each.pool for each in wares}}
        for ware in wares:
            assert ware.price
            limits = (left // max(uses, 1) for uses, left in ware.limits.values() if uses)
            count = min(int(bill / ware.price), max(MOST_ON_OFFER // len(wares), 2), *limits)
            for _ in range(count):
                new, record = ware.launch(name := next(names[ware.pool]))
                assert record
                offers[name] = NodeOffer(ware, new, record)
    return offers


def _best_buys(wares: Iterable[Ware]) -> list[Ware]:
    """Of like machines, the cheapest for their cpu, for their memory, and for both."""
    alike = defaultdict[Hashable, list[Ware]](list)
    for ware in wares:
        labels, sizes = ware.labels, ware.allocatable
        devices = frozenset(filter(is_extended, sizes))
        kind = (labels.get(key) for key in (ZONE, ARCH, CAPACITY_TYPE))
        alike[ware.pool, *kind, devices, sizes.get("cpu", 0).bit_length()].append(ware)

    def value(ware: Ware) -> tuple[float, ...]:
        assert ware.price
        cpu, memory = (ware.allocatable.get(name, 0) / ware.price for name in ("cpu", "memory"))
        return cpu, memory, cpu * memory

    return [
        group[index]
        for group in alike.values()
        for index in sorted(
            {max(range(len(group)), key=lambda i: value(group[i])[k]) for k in range(3)}
        )
    ]


def with_nodes(world: World, offers: Iterable[NodeOffer]) -> World:
    """A fork in which they have joined, and their daemons run."""
    fork = world.fork()
    if new := [each.new for each in offers]:
        fork.controller(NodeController).join(new, added=True)
        fork.settle()
    return fork

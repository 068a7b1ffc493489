"""The scheduler is greedy, so whether pods fit can depend on the order in which they arrive."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from bayplan._objects import NODE, Pod
from bayplan._world.world import World

from .explain.dry_run import edited

T = TypeVar("T")

MOST_PODS_IN_EVERY_ORDER = 2000
"""Each order is a whole simulation, so more pods than this are played in only one."""


def pod_size(world: World) -> Callable[[Pod], float]:
    """A pod's largest share of any resource of the cluster."""
    total: Counter[str] = Counter()
    for node in world.api.objects[NODE].values():
        total.update(node.allocatable)
    return lambda pod: max((n / (total[name] or 1) for name, n in pod.requests.items()), default=0)


def hardest_last(world: World, pods: Iterable[Pod]) -> list[Pod]:
    """An unlucky order: small pods that can go anywhere take their room first."""
    size, ranked = pod_size(world), list[tuple[float, int, Pod]]()
    hardness: dict[Hashable, float] = {}
    with world.scheduler.trial() as trial:
        for pod in pods:
            # Pods that differ only in their preferences or spreading are about as hard to place.
            required = tuple(term for term in pod.rules.terms if term.required)
            shape = pod.demand, pod.rules.required_nodes, required, pod.spec.tolerations
            if shape not in hardness:
                hardness[shape] = size(pod) / (trial.count_nodes(edited(pod)) + 1)
            ranked.append((hardness[shape], len(ranked), pod))
    return [pod for *_, pod in sorted(ranked)]


def distinct(orders: Iterable[list[T]], shape_of: Callable[[T], object]) -> Iterator[list[T]]:
    """Leaves out each order that only swaps like pods of an earlier one."""
    seen: list[list[object]] = []
    for order in orders:
        if (shapes := list(map(shape_of, order))) not in seen:
            seen.append(shapes)
            yield order

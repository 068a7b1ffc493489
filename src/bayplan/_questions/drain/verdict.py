"""The drain is played in several orders, since evictions race and the scheduler is greedy."""

from collections.abc import Iterator
from itertools import cycle, islice

from bayplan._controllers.disruption import DisruptionController
from bayplan._objects import NODE, POD, Pod, all_claims
from bayplan._world.world import World

from ..arrival_order import MOST_PODS_IN_EVERY_ORDER, distinct, hardest_last, pod_size
from ..node_selection import NodeSelection
from ..steps import has_empty_dir
from .concerns import blockers, cautions, input_warnings
from .records import Concern, Drain
from .run import Before, DrainRun, cordon

_MOST_PLAYS, _PODS_IN_ALL_FORKS = 20, 100_000
_DEPENDS_ON_ORDER = (
    "the pods fit with some orders of arrival and ties among nodes, but not with those shown, and "
    "a drain evicts them all at once: move the large or constrained ones first"
)


def check_drain(world: World, selection: NodeSelection) -> Drain:
    """`world` is left as the drain leaves it in the first order."""
    before = prepare(world, selection)
    findings, warnings = world.findings(), list(input_warnings(world, before))
    cordon(world, before.nodes)
    start = world.fork()
    is_large = len(before.evicted) > MOST_PODS_IN_EVERY_ORDER
    pods = hardest_last(world, before.evicted) if is_large else before.evicted
    shown = first = DrainRun(world, before, pods)
    found = blockers(first)
    for others in () if is_large and first.fits else _other_orders(first, pods, start):
        (fork := start.fork()).leave_to_chance(world.scheduler.random.getrandbits(32))
        other = DrainRun(fork, before, others)
        # Pods that all have room may still be stuck, as when they part from a disk that they share.
        if other.fits != first.fits or (not found and blockers(other)):
            if first.fits:
                shown, found = other, blockers(other)
            found.append(Concern("Order", _DEPENDS_ON_ORDER, ()))
            break
    return Drain(
        not found,
        tuple(before.nodes),
        tuple(shown.moves.values()),
        tuple(pod.key for pod in before.staying),
        tuple(shown.preemptions),
        tuple(found),
        tuple(cautions(shown)),
        (*shown.world.all_warnings(findings), *warnings),
        tuple(shown.world.journal.launched),
        has_empty_dir(before.evicted),
    )


def prepare(world: World, selection: NodeSelection) -> Before:
    """Brings the World to rest."""
    every = world.api.objects[NODE].values()
    selection.check(every)
    nodes = {node.name: None for node in every if node in selection}
    # Pending pods are placed before the cordon. Otherwise one that fits only on these nodes
    # would look as if it were Pending with or without the drain.
    world.settle("Placing pending pods")
    world.controller(DisruptionController).follow()
    return Before.of(world, nodes)


def _other_orders(first: DrainRun, pods: list[Pod], start: World) -> Iterator[list[Pod]]:
    """Those that could end otherwise than the first."""
    size = pod_size(start)
    orders = [pods, sorted(pods, key=size, reverse=True)]  # That is the likeliest to succeed.
    if first.fits:
        orders += pods[::-1], sorted(pods, key=size), hardest_last(start, pods)
        # Where the first of two like pods goes can shut out the second, so other ties count too.
        if len(pods) > 1 and any(map(_depends_on_other_pods, pods)):
            plays = min(
                _MOST_PLAYS,
                MOST_PODS_IN_EVERY_ORDER // len(pods),
                _PODS_IN_ALL_FORKS // len(start.api.objects[POD]),
            )
            yield from islice(cycle(orders), 1, max(plays, len(orders)))
            return
    elif first.fails_in_any_order():
        return
    unlike = distinct(orders, lambda p: (p.metadata.controller, p.demand, p.rules, all_claims(p)))
    yield from islice(unlike, 1, None)


def _depends_on_other_pods(pod: Pod) -> bool:
    return any(t.required for t in pod.rules.terms) or any(s.required for s in pod.rules.spread)

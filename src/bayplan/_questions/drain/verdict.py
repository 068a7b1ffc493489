"""The drain is played in several orders, since evictions race and the scheduler is greedy."""

from collections.abc import Collection, Iterator

from bayplan._controllers.disruption import DisruptionController
from bayplan._controllers.nodes import NodeController
from bayplan._objects import DISRUPTION_BUDGET, NODE, POD, Pod, all_claims
from bayplan._wording import counted
from bayplan._world.world import World

from ..arrival_order import MOST_PODS_IN_EVERY_ORDER, hardest_last, pod_size
from ..node_selection import NodeSelection
from ..steps import has_empty_dir
from .concerns import Before, blockers, cautions
from .records import Concern, Drain
from .run import DrainRun, cordon, is_skipped

_DEPENDS_ON_ORDER = (
    "the pods fit in some orders of arrival but not in the one shown, and a drain evicts them all "
    "at once: move the large or constrained ones first"
)


def check_drain(world: World, selection: NodeSelection) -> Drain:
    """`world` is left as the drain leaves it in the first order."""
    nodes = prepare(world, selection)
    before = as_it_is(world, nodes)
    findings, warnings = world.findings(), list(input_warnings(world, before))
    cordon(world, nodes)
    cordoned = world.fork()
    is_large = len(before.evicted) > MOST_PODS_IN_EVERY_ORDER
    pods = hardest_last(world, before.evicted) if is_large else before.evicted
    shown = first = DrainRun(world, nodes, pods)
    order: list[Concern] = []
    orders = () if is_large and first.fits else _other_orders(first, pods, cordoned)
    for others in orders:
        (fork := cordoned.fork()).leave_to_chance(world.scheduler.random.getrandbits(32))
        if (other := DrainRun(fork, nodes, others)).fits != first.fits:
            shown, order = other if first.fits else first, [Concern("Order", _DEPENDS_ON_ORDER, ())]
            break
    found = (*blockers(shown, before), *order)
    return Drain(
        not found,
        tuple(nodes),
        tuple(shown.moves.values()),
        tuple(pod.key for pod in before.staying),
        tuple(shown.preemptions),
        found,
        tuple(cautions(shown, before)),
        (*shown.world.all_warnings(findings), *warnings),
        tuple(shown.world.journal.launched),
        has_empty_dir(before.evicted),
    )


def prepare(world: World, selection: NodeSelection) -> dict[str, None]:
    """Brings the World to rest, and gives the nodes to drain."""
    every = world.api.objects[NODE].values()
    selection.check(every)
    nodes = {node.name: None for node in every if node in selection}
    # Pending pods are placed before the cordon. Otherwise one that fits only on these nodes
    # would look as if it were Pending with or without the drain.
    world.settle("Placing pending pods")
    world.controller(DisruptionController).follow()
    return nodes


def as_it_is(world: World, nodes: Collection[str]) -> Before:
    present = [pod for pod in world.controller(NodeController).pods_of(nodes) if pod.node_name]
    return Before(
        list(world.api.objects[POD].values()),
        [pod for pod in world.journal.decided.values() if pod.node_name],
        [pod for pod in present if is_skipped(pod)],
        [pod for pod in present if not is_skipped(pod)],
        dict(world.api.objects[DISRUPTION_BUDGET]),
    )


def _other_orders(first: DrainRun, pods: list[Pod], cordoned: World) -> Iterator[list[Pod]]:
    """Those that could end otherwise than the first, unless they only swap like pods."""

    def shapes(order: list[Pod]) -> list[object]:
        return [(pod.metadata.controller, pod.demand, pod.rules, all_claims(pod)) for pod in order]

    size, tried = pod_size(cordoned), [shapes(pods)]
    orders = [sorted(pods, key=size, reverse=True)]  # It is the likeliest to succeed.
    if first.fits:
        orders += pods[::-1], sorted(pods, key=size), hardest_last(cordoned, pods)
    elif first.fails_in_any_order():
        return
    for order in orders:
        if (sequence := shapes(order)) not in tried:
            tried.append(sequence)
            yield order


def input_warnings(world: World, before: Before) -> Iterator[str]:
    if world.journal.preemptions:
        victims = counted(len(world.journal.preemptions), "pod")
        yield f"before the drain, pending pods preempt {victims}: `bayplan simulate` shows which"
    dumped = any(pod.metadata.resource_version for pod in before.evicted)
    if dumped and world.inventory.coverage is None and not before.budgets:
        yield "the input has no PodDisruptionBudgets, so none is checked: dump them too, if any"

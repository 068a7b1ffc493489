"""The drain is played in several orders, since evictions race and the scheduler is greedy."""

from collections import Counter
from collections.abc import Iterator

from bayplan._controllers.disruption import DisruptionController
from bayplan._controllers.nodes import NodeController
from bayplan._objects import DISRUPTION_BUDGET, NODE, POD, Pod, all_claims
from bayplan._wording import counted
from bayplan._world.world import World

from ..node_selection import NodeSelection
from .concerns import Before, blockers, cautions
from .records import Concern, Drain
from .run import DrainRun, cordon, is_skipped

_DEPENDS_ON_ORDER = (
    "the pods fit in some orders of arrival but not in the one shown, and a drain evicts them all "
    "at once: move the large or constrained ones first"
)


def check_drain(world: World, selection: NodeSelection) -> Drain:
    """`world` is left as the drain leaves it in the first order."""
    every = world.api.objects[NODE].values()
    selection.check(every)
    nodes = {node.name: None for node in every if node in selection}
    # Pending pods are placed before the cordon. Otherwise one that fits only on these nodes
    # would look as if it were Pending with or without the drain.
    world.settle("Placing pending pods")
    world.controller(DisruptionController).follow()
    present = [pod for pod in world.controller(NodeController).pods_of(nodes) if pod.node_name]
    before = Before(
        list(world.api.objects[POD].values()),
        [pod for pod in world.journal.decided.values() if pod.node_name],
        [pod for pod in present if is_skipped(pod)],
        [pod for pod in present if not is_skipped(pod)],
        dict(world.api.objects[DISRUPTION_BUDGET]),
    )
    findings, warnings = world.findings(), list(_warnings(world, before))
    cordon(world, nodes)
    cordoned = world.fork()
    shown = first = DrainRun(world, nodes, before.evicted)
    order: list[Concern] = []
    for pods in _other_orders(first, before.evicted):
        if (other := DrainRun(cordoned.fork(), nodes, pods)).fits != first.fits:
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
    )


def _other_orders(first: DrainRun, pods: list[Pod]) -> Iterator[list[Pod]]:
    """Reversed, smallest first and largest first, unless they only swap like pods."""
    total: Counter[str] = Counter()
    for node in first.world.api.objects[NODE].values():
        total.update(node.allocatable)

    def size(pod: Pod) -> float:
        return max((n / (total[name] or 1) for name, n in pod.requests.items()), default=0)

    def shapes(order: list[Pod]) -> list[object]:
        return [(pod.metadata.controller, pod.demand, pod.rules, all_claims(pod)) for pod in order]

    tried, orders = (
        [shapes(pods)],
        [pods[::-1], sorted(pods, key=size), sorted(pods, key=size, reverse=True)],
    )
    # After a failure, only largest first is tried: it is the likeliest to succeed.
    for order in orders if first.fits else orders[-1:]:
        if (sequence := shapes(order)) not in tried:
            tried.append(sequence)
            yield order


def _warnings(world: World, before: Before) -> Iterator[str]:
    if world.journal.preemptions:
        victims = counted(len(world.journal.preemptions), "pod")
        yield f"before the drain, pending pods preempt {victims}: `bayplan simulate` shows which"
    dumped = any(pod.metadata.resource_version for pod in before.evicted)
    if dumped and world.inventory.coverage is None and not before.budgets:
        yield "the input has no PodDisruptionBudgets, so none is checked: dump them too, if any"

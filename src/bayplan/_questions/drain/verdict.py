"""The drain is played in several orders, since evictions race and the scheduler is greedy."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from bayplan._objects import DISRUPTION_BUDGET, NODE, Pod, all_claims
from bayplan._questions.node_selection import NodeSelection
from bayplan._questions.scene import Scene
from bayplan._wording import counted

from . import budgets, concerns
from .records import Concern, Drain
from .run import DrainRun, Order


def check_drain(scene: Scene, selection: NodeSelection) -> Drain:
    """`scene` is left as the first run leaves it."""
    every = scene.engine.api.objects[NODE].values()
    selection.check(every)
    nodes = {node.name: None for node in every if node in selection}
    shown = first = DrainRun(scene, nodes, list)
    blockers: list[Concern] = []
    for order in _other_orders(first):
        if (other := DrainRun(scene.again(), nodes, order, first)).fits != first.fits:
            shown = other if first.fits else first
            message = (
                "the pods fit in some orders of arrival but not in the one shown, and a drain "
                "evicts them all at once: move the large or constrained ones first"
            )
            blockers.append(Concern("Order", message, ()))
            break
    blocking, slowing = budgets.review(shown)
    blockers = [*concerns.blockers(shown), *blockers, *blocking]
    return Drain(
        not blockers,
        tuple(nodes),
        tuple(shown.moves.values()),
        tuple(pod.key for pod in shown.staying),
        tuple(shown.preemptions),
        tuple(blockers),
        (*slowing, *concerns.cautions(shown)),
        (*shown.scene.all_warnings(), *_warnings(shown)),
    )


def _other_orders(first: DrainRun) -> Iterator[Order]:
    """Reversed, smallest first and largest first, unless they only swap like pods."""
    if first.fails_in_any_order():
        return
    total: Counter[str] = Counter()
    for node in first.scene.engine.api.objects[NODE].values():
        total.update(node.allocatable)

    def size(pod: Pod) -> float:
        return max((n / (total[name] or 1) for name, n in pod.requests.items()), default=0)

    def shapes(order: Order) -> list[object]:
        return [
            (pod.metadata.controller, pod.demand, pod.rules, all_claims(pod))
            for pod in order(list(first.successors))
        ]

    tried = [shapes(list)]
    orders: list[Order] = [
        lambda pods: pods[::-1],
        partial(sorted, key=size),
        partial(sorted, key=size, reverse=True),
    ]
    # After a failure, only largest first is tried: it is the likeliest to succeed.
    for order in orders if first.fits else orders[-1:]:
        if (sequence := shapes(order)) not in tried:
            tried.append(sequence)
            yield order


def _warnings(run: DrainRun) -> Iterator[str]:
    loaded = run.scene.input
    if run.preempted_first:
        victims = counted(len(run.preempted_first), "pod")
        yield f"before the drain, pending pods preempt {victims}: `bayplan simulate` shows which"
    dumped = any(pod.metadata.resource_version for pod in run.evicted)
    if dumped and loaded.coverage is None and not loaded.objects[DISRUPTION_BUDGET]:
        yield "the input has no PodDisruptionBudgets, so none is checked: dump them too, if any"

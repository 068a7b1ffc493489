"""The report of `drain`."""

from collections import defaultdict
from collections.abc import Iterable

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.drain import Batch, Concern, Drain, Move, RollingDrain
from bayplan._wording import counted, some

from . import blocks as b
from .launched import launched_section

_ROWS = 25
_OF_EACH_REASON = 5
TITLES = {
    "Unschedulable": "No node",
    "PinnedVolume": "Pinned volume",
    "ComesBack": "Comes back",
    "NoController": "No controller",
    "LocalStorage": "Local storage",
    "PendingPods": "Pending pods",
}
_CAUSES = {
    "Unschedulable": "there is no node for some pods",
    "PinnedVolume": "a volume ties a pod down",
    "ComesBack": "a pod would come back",
    "Preemption": "other pods would be preempted",
    "Budget": "a PodDisruptionBudget blocks it",
    "NoController": "nothing would replace a pod",
    "Quota": "a quota refuses a replacement",
    "Admission": "the API server refuses a replacement",
    "OrderedReady": "a StatefulSet would wait for an unready pod",
    "MultiAttach": "a disk stays attached elsewhere",
    "Finalizer": "a finalizer keeps a pod from going",
    "Job": "a Job would fail",
    "Unreachable": "a node does not answer",
    "Order": "the pods fit only in some orders",
}


def drain_report(answer: Drain, plan: BayPlan | None) -> b.Blocks:
    nowhere = {None, *answer.nodes}

    def moved(move: Move) -> bool:
        return move.node not in nowhere

    def row(move: Move) -> tuple[b.Text, ...]:
        target = b.judged(move.node or "nowhere", moved(move))
        return f"{move.namespace}/{move.name}", move.from_node, target

    placed = f"{sum(map(moved, answer.pods)):,} of {counted(len(answer.pods), 'pod')}"
    counts = f"{placed} can be placed elsewhere" if answer.pods else "No pod has to move"
    if answer.staying:
        counts += f"; {counted(len(answer.staying), 'DaemonSet or static pod')} would stay"
    if answer.launched:
        counts += f". That counts on {counted(len(answer.launched), 'node')} yet to be launched"
    verdict = f"Draining {some(answer.nodes)} is {'safe' if answer.safe else 'not safe'}."
    if answer.blockers:  # The counts alone would not say why.
        verdict = f"{verdict[:-1]}: {_why(answer)}."
    yield b.Headline(verdict, answer.safe, f"{counts}.")
    yield from _all_concerns(answer)
    if answer.pods:
        table = b.table_of(("pod", "from", "to"), row)
        yield b.Section("Moves", b.shortened(sorted(answer.pods, key=moved), _ROWS, table))
    # If the order of arrival matters, the plan may be of another order than the moves.
    if plan and all(each.reason != "Order" for each in answer.blockers):
        yield b.Plan("After the drain", plan, b.marked(answer.nodes, "drained"))


def rolling_report(answer: RollingDrain, before: BayPlan | None, after: BayPlan | None) -> b.Blocks:
    def row(numbered: tuple[int, Batch]) -> tuple[b.Text, ...]:
        number, batch = numbered
        is_reached = number <= (answer.stuck_at or number)
        return (
            b.Span(f"{number:,}", "bad" if number == answer.stuck_at else ""),
            f"{len(batch.added):,}",
            b.with_all(few := some(batch.nodes), batch.nodes, few),
            f"{len(batch.pods):,}" if is_reached else b.Span("not reached", "faint"),
        )

    what = f"Replacing {counted(len(answer.nodes), 'node')}, {answer.batch_size:,} at a time,"
    surge = f"a surge of {answer.surge:,}"
    batches = counted(len(answer.batches), "batch", "batches")
    if answer.safe:
        verdict = f"{what} is safe with {surge}{', the least that works' * answer.is_least}."
        more = f"It takes {batches} and {counted(len(answer.pods), 'eviction')}."
    else:
        verdict = f"{what} sticks at batch {answer.stuck_at:,}: {_why(answer)}."
        is_most = answer.surge == len(answer.nodes)
        more = f"That is with {surge}{', and more would not help' * is_most}."
    yield b.Headline(verdict, answer.safe, more)
    yield from _all_concerns(answer)
    table = b.table_of((">batch", ">nodes added first", "drain and remove", ">evictions"), row)
    rows = list(enumerate(answer.batches, 1))
    yield b.Section("Batches", b.shortened(rows, max(_ROWS, answer.stuck_at or 0), table))
    if before and after:
        stuck = answer.batches[answer.stuck_at - 1].nodes if answer.stuck_at else ()
        sticks = b.marked(stuck, "sticks", "bad")
        turns = [
            mark for number, batch in rows for mark in b.marked(batch.nodes, f"batch {number}")
        ]
        yield b.Plan("Before", before, sticks + turns)
        added = sorted({node.name for node in after.nodes} - {node.name for node in before.nodes})
        title = "After" if answer.safe else "Where it sticks"
        yield b.Plan(title, after, sticks + b.marked(added, "added", "good"))


def _why(answer: Drain) -> str:
    causes = dict.fromkeys(_CAUSES[each.reason] for each in answer.blockers)
    return ", and ".join(list(causes)[:2])


def _all_concerns(answer: Drain) -> b.Blocks:
    if answer.blockers:
        yield b.Section("In the way", concern_list(answer.blockers, "x"))
    if answer.cautions:
        yield b.Section("Worth knowing", concern_list(answer.cautions, "!"))
    yield from launched_section(answer.launched)


def concern_list(concerns: Iterable[Concern], mark: str) -> b.Blocks:
    """A few of each reason come first, so that many of one cannot hide another."""

    def item(concern: Concern) -> b.Item:
        title = TITLES.get(concern.reason, concern.reason)
        few, every = some(concern.pods), some(concern.pods, len(concern.pods))
        pods: b.Block = b.Paragraph(b.Span(few, "faint"))
        if few != every:
            pods = b.Folded(b.Span(few, "faint"), [b.Paragraph(every)])
        return b.Item((b.strong(f"{title}:"), " ", concern.message), mark, under=[pods] * bool(few))

    by_reason = defaultdict(list)
    for concern in concerns:
        by_reason[concern.reason].append(concern)
    first = [each for alike in by_reason.values() for each in alike[:_OF_EACH_REASON]]
    rest = [each for alike in by_reason.values() for each in alike[_OF_EACH_REASON:]]
    return b.shortened(
        first + rest,
        len(first),
        lambda listed: b.List(map(item, listed)),
        lambda _: "more like these",
        advice=": see -o json or -o html",
    )

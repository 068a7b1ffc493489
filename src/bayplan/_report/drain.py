"""The report of `drain`."""

from collections.abc import Collection, Iterable, Sequence

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.drain import Batch, Concern, Drain, Move, RollingDrain
from bayplan._wording import counted, some_names

from . import blocks as b
from .cost import counts_on, launched_section
from .reasons import Reason, in_the_way, worth_knowing

_CAUSES = {
    "Unschedulable": "a pod has nowhere to go",
    "PinnedVolume": "a volume ties a pod down",
    "ComesBack": "a pod would come back",
    "Preemption": "other pods would be preempted",
    "Budget": "a PodDisruptionBudget blocks it",
    "NoController": "nothing would replace a pod",
    "Quota": "a quota refuses a replacement",
    "Admission": "the API server refuses a replacement",
    "OrderedReady": "a StatefulSet would wait for an unready pod",
    "MultiAttach": "a disk stays attached elsewhere",
    "MissingDriver": "a node cannot mount a volume",
    "Finalizer": "a finalizer keeps a pod from going",
    "Job": "a Job would fail",
    "Unreachable": "a node does not answer",
    "Order": "the pods fit only in some orders",
}


def drain_report(answer: Drain, plan: BayPlan | None) -> b.Blocks:
    drained = set(answer.nodes)
    moves = sorted(answer.pods, key=lambda move: _has_moved(move, drained))
    placed = f"{sum(_has_moved(move, drained) for move in moves):,} of {counted(len(moves), 'pod')}"
    counts = f"{placed} can be placed elsewhere" if answer.pods else "No pod has to move"
    verdict = "safe" if answer.safe else f"not safe: {_why(answer)}"
    headline = f"Draining {some_names(answer.nodes)} is {verdict}."
    yield b.Headline(headline, answer.safe, f"{counts}.{counts_on(answer.launched)}")
    if answer.staying:
        yield b.Paragraph(f"{counted(len(answer.staying), 'DaemonSet or static pod')} would stay.")
    yield from in_the_way(of_concerns(answer.blockers))
    yield from moves_section("Moves", moves, drained)
    yield from launched_section(answer.launched)
    yield from worth_knowing(of_concerns(answer.cautions))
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
            b.with_all(few := some_names(batch.nodes), batch.nodes, few),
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
    yield b.Headline(verdict, answer.safe, more + counts_on(answer.launched))
    yield from in_the_way(of_concerns(answer.blockers))
    table = b.table_of((">batch", ">nodes added first", "drain and remove", ">evictions"), row)
    rows = list(enumerate(answer.batches, 1))
    yield b.Section("Batches", b.shortened(rows, table, max(b.ROWS, answer.stuck_at or 0)))
    yield from launched_section(answer.launched)
    yield from worth_knowing(of_concerns(answer.cautions))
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


def of_concerns(concerns: Iterable[Concern]) -> list[Reason]:
    return [Reason(each.reason, each.message, each.pods) for each in concerns]


def moves_section(title: str, moves: Sequence[Move], drained: Collection[str] = ()) -> b.Blocks:
    def row(move: Move) -> tuple[b.Text, ...]:
        target = b.judged(move.node or "nowhere", _has_moved(move, drained))
        return f"{move.namespace}/{move.name}", move.from_node, target

    if moves:
        yield b.Section(title, b.shortened(moves, b.table_of(("pod", "from", "to"), row)))


def _has_moved(move: Move, drained: Collection[str]) -> bool:
    return move.node is not None and move.node not in drained

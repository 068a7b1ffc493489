"""The reports of `capacity`."""

from collections.abc import Sequence

from bayplan._objects.quantity import spelt
from bayplan._questions.capacity.copies import Copies
from bayplan._questions.capacity.pool import PoolSize, RankedPool
from bayplan._wording import counted

from . import blocks as b
from .cost import costs_or_saves, counts_on, launched_section, money
from .explain import amounts, plain_reason
from .reasons import Reason, in_the_way

_ROWS = 10


def copies_report(answer: Copies) -> b.Blocks:
    count = counted(answer.copies, "more copy", "more copies")
    headline = f"{count if answer.copies else 'No more copies'} of {answer.subject}"
    headline += " fits" if answer.copies == 1 else " fit"
    headline += f", besides the {answer.existing:,} already placed." if answer.existing else "."
    yield b.Headline(headline, answer.fits, counts_on(answer.launched).lstrip())
    yield b.Paragraph(f"Each requests {amounts(answer.requests)}.")
    if answer.quota_message:
        room = f"The nodes have room for {answer.copies_without_quota:,}"
        yield b.Paragraph(f"{room}, but a quota runs out first. {answer.quota_message}.")
    elif not (answer.exhausted or answer.ruled_out):
        yield b.Paragraph(f"The next would be Pending: {answer.message}")
    for title, found in (("What runs out", answer.exhausted), ("Ruled out", answer.ruled_out)):
        rows = [(f"{each.node_count:,}", plain_reason(each.reason)) for each in found]
        yield from _table(title, (">nodes", "reason"), rows)
    rows = [(each.name, f"{each.copies:,}") for each in answer.nodes]
    yield from _table("Where they would go", ("node", ">copies"), rows)
    yield from launched_section(answer.launched)


def pool_report(answer: PoolSize) -> b.Blocks:
    size = f"{counted(answer.node_count, 'node')} in pool {answer.pool}"
    change = answer.node_count - answer.current_node_count
    than = f"{abs(change):,} {'more' if change > 0 else 'fewer'} than" if change else "as many as"
    left = f"{counted(len(answer.unschedulable), 'pod is', 'pods are')} left over at any size"
    outcome = "Everything fits" if answer.fits else f"{left}. The rest fit"
    now = f"{than} it has now" if answer.current_node_count else "it has none now"
    yield b.Headline(f"{outcome} with {size}: {now}.", answer.fits)
    if change and answer.hourly is not None:
        yield b.Paragraph(f"That {costs_or_saves(answer.hourly)}.")
    yield from in_the_way(
        [
            Reason("Unschedulable", p.message, [f"{p.namespace}/{p.name}"])
            for p in answer.unschedulable
        ]
    )
    if ranking := answer.ranking:
        headings = "pool", ">nodes", ">extra", ">an hour", ">a month", ">pods left over"
        aside = f"{len(ranking):,} of {counted(answer.candidate_count, 'pool')}"
        yield b.Section("Best first", [b.Table(headings, map(_choice, ranking))], aside)
        yield _ranking_chart(ranking)
    use = [
        (name, spelt(name, asked), spelt(name, total), f"{asked / total:.0%}")
        for name, total in answer.allocatable.items()
        if total and (asked := answer.requested.get(name, 0))
    ]
    yield from _table("The pool", ("resource", ">requested", ">allocatable", ">share"), use)
    yield from launched_section(answer.launched)


def _ranking_chart(ranking: Sequence[RankedPool]) -> b.Bars:
    """Nodes stand in for costs unless every pool has a price."""
    is_priced, rows = all(each.monthly is not None for each in ranking), []
    for each in ranking:
        words = counted(each.extra_node_count, "extra node")
        if each.monthly is not None:
            words = f"{each.monthly:,.0f} a month for {words}"
        if each.left_over:
            words += f", with {counted(each.left_over, 'pod')} left over"
        rows.append((each.pool, (each.monthly or 0) if is_priced else each.extra_node_count, words))
    return b.Bars(
        "What each pool would cost" if is_priced else "The nodes that each pool needs", rows
    )


def _choice(each: RankedPool) -> Sequence[str]:
    hourly = "unknown" if each.hourly is None else money(each.hourly)
    monthly = "" if each.monthly is None else f"{each.monthly:,.0f}"
    counts = f"{each.node_count:,}", f"{each.extra_node_count:,}"
    return each.pool, *counts, hourly, monthly, f"{each.left_over:,}"


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[b.Text]]) -> b.Blocks:
    if rows:
        yield b.Section(title, b.shortened(rows, b.table_of(headings, tuple), _ROWS))

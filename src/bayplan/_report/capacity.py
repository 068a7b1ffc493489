"""`capacity` in the terminal and as a page."""

from collections import defaultdict
from typing import NamedTuple

from bayplan._objects.quantity import spelt
from bayplan._questions.capacity import Copies, PoolSize
from bayplan._wording import counted, some

from .page import print_page, section, table, tag
from .sentences import amounts, plain
from .terminal import BAD, FAINT, GOOD, NAME, Rows, console, heading, say

_ROWS = 10


class _Table(NamedTuple):
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str | int, ...]]


def print_text(answer: Copies | PoolSize) -> None:
    out, (headline, notes, tables) = console(), _parts(answer)
    say(out, (headline, f"{NAME} {GOOD if answer.fits else BAD}"))
    for note in notes:
        say(out, note)
    for title, headings, values in tables:
        heading(out, title)
        rows = Rows(*headings)
        for row in values[:_ROWS]:
            rows.add(*row)
        rows.print(out)
        if len(values) > _ROWS:
            say(out, (f"and {len(values) - _ROWS:,} more", FAINT), indent=2)


def print_html(answer: Copies | PoolSize) -> None:
    headline, notes, tables = _parts(answer)
    sections = [
        tag("p", headline, class_=f"headline {'good' if answer.fits else 'bad'}"),
        *(tag("p", note) for note in notes),
        *(section(title, table(headings, rows)) for title, headings, rows in tables),
    ]
    print_page("capacity", sections, answer.warnings)


def _parts(answer: Copies | PoolSize) -> tuple[str, list[str], list[_Table]]:
    headline, notes, tables = _copies(answer) if isinstance(answer, Copies) else _pool(answer)
    return headline, notes, [each for each in tables if each.rows]


def _copies(answer: Copies) -> tuple[str, list[str], list[_Table]]:
    count = (
        counted(answer.copies, "more copy", "more copies") if answer.copies else "No more copies"
    )
    headline = f"{count} of {answer.subject} {'fits' if answer.copies == 1 else 'fit'}"
    headline += f", besides the {answer.existing:,} with a node." if answer.existing else "."
    notes = [f"Each requests {amounts(answer.requests) or 'nothing'}."]
    if answer.quota_message:
        room = f"The nodes have room for {answer.copies_without_quota:,}"
        notes.append(f"{room}, but a quota runs out first. {answer.quota_message}.")
    elif not (answer.exhausted or answer.ruled_out):
        notes.append(f"The next would be Pending: {answer.message}")
    headings = (">nodes", "reason")
    tables = [
        _Table(
            "What runs out", headings, [(e.node_count, plain(e.reason)) for e in answer.exhausted]
        ),
        _Table(
            "Never suitable", headings, [(e.node_count, plain(e.reason)) for e in answer.ruled_out]
        ),
        _Table("Room", (">copies", "node"), [(e.copies, e.name) for e in answer.nodes]),
    ]
    return headline, notes, tables


def _pool(answer: PoolSize) -> tuple[str, list[str], list[_Table]]:
    size = f"{counted(answer.node_count, 'node')} in pool {answer.pool}"
    change = answer.node_count - answer.current_node_count
    than = f"{abs(change):,} {'more' if change > 0 else 'fewer'} than" if change else "as many as"
    if answer.fits:
        headline = f"Everything fits with {size}: {than} it has."
    else:
        left = counted(len(answer.unschedulable), "pod")
        headline = f"More nodes do not help {left}. The rest fit with {size}: {than} it has."
    use: list[tuple[str | int, ...]] = [
        (name, spelt(name, asked), spelt(name, total), f"{asked / total:.0%}")
        for name, total in answer.allocatable.items()
        if total and (asked := answer.requested.get(name, 0))
    ]
    stuck = defaultdict(list)
    for pod in answer.unschedulable:
        stuck[pod.message].append(f"{pod.namespace}/{pod.name}")
    tables = [
        _Table("The pool", ("resource", ">requested", ">allocatable", ">share"), use),
        _Table("Left over", ("pods", "why"), [(some(pods), why) for why, pods in stuck.items()]),
    ]
    return headline, [], tables

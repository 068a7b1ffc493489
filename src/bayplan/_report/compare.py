"""A comparison as a table: a column for each variant, and a row for each figure."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from bayplan._objects.quantity import spelt
from bayplan._questions.compare import Comparison
from bayplan._questions.packing import Packing

from .page import Markup, print_page, section, table, tag
from .terminal import GOOD, Rows, console

T = TypeVar("T")


class Figure(NamedTuple):
    label: str
    text: str
    merit: float | None = None
    """The highest in a row is marked as the best, unless all are the same."""


Figures = Callable[[T], Iterable[Figure]]


def packing_figures(result: Packing) -> Iterator[Figure]:
    yield Figure("pods placed", f"{result.scheduled:,}", result.scheduled)
    yield Figure("pods left Pending", f"{result.unschedulable:,}", -result.unschedulable)
    yield Figure("pods preempted", f"{result.preempted:,}", -result.preempted)
    yield Figure(
        "nodes used", f"{result.nodes_used:,} of {result.node_count:,}", -result.nodes_used
    )
    for name, share in result.utilization.items():
        yield Figure(f"{name} requested of used nodes", f"{share:.1%}", round(share, 3))
    for name, size in result.stranded.items():
        yield Figure(f"{name} stranded", spelt(name, size), -size)
    for place, most in (("node", result.largest_node_share), ("zone", result.largest_zone_share)):
        if most is not None:
            yield Figure(f"replicas in the fullest {place}", f"{most:.1%}", -round(most, 3))


def print_text(comparison: Comparison[T], figures: Figures[T]) -> None:
    rows = Rows(*_headings(comparison), indent=0)
    for label, cells in _rows(comparison, figures):
        rows.add(label, *((text, GOOD if best else "") for text, best in cells))
    rows.print(console())


def print_html(comparison: Comparison[T], figures: Figures[T], *more: Markup) -> None:
    rows = [
        (label, *(tag("b", text, class_="good") if best else text for text, best in cells))
        for label, cells in _rows(comparison, figures)
    ]
    side_by_side = section("Side by side", table(_headings(comparison), rows))
    print_page("compare", [side_by_side, *more], comparison.warnings)


def _headings(comparison: Comparison[T]) -> list[str]:
    return ["", *(f">{variant.name}" for variant in comparison.variants)]


def _rows(
    comparison: Comparison[T], figures: Figures[T]
) -> Iterator[tuple[str, list[tuple[str, bool]]]]:
    columns = [{f.label: f for f in figures(variant.result)} for variant in comparison.variants]
    for label in {label: None for column in columns for label in column}:
        row = [column.get(label, Figure(label, "-")) for column in columns]
        merits = {figure.merit for figure in row if figure.merit is not None}
        top = max(merits) if len(merits) > 1 else None
        yield label, [(figure.text, top is not None and figure.merit == top) for figure in row]

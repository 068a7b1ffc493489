"""The report of `compare`: a column for each variant, and a row for each figure."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from bayplan._objects.quantity import spelt
from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.compare import Comparison
from bayplan._questions.packing import Packing
from bayplan._questions.results import LaunchedNode

from .blocks import Blocks, Plan, Span, Table, Text

T = TypeVar("T")


class Figure(NamedTuple):
    label: str
    text: str
    merit: float | None = None
    """The highest in a row is marked as the best, unless all are the same."""


def packing_report(comparison: Comparison[Packing], plans: Mapping[str, BayPlan]) -> Blocks:
    yield side_by_side(comparison, _packing_figures)
    yield from (Plan(f"Bay plan: {name}", plan) for name, plan in plans.items())


def side_by_side(comparison: Comparison[T], figures: Callable[[T], Iterable[Figure]]) -> Table:
    columns = [{f.label: f for f in figures(variant.result)} for variant in comparison.variants]
    rows: list[tuple[Text, ...]] = []
    for label in {label: None for column in columns for label in column}:
        row = [column.get(label, Figure(label, "-")) for column in columns]
        merits = {figure.merit for figure in row if figure.merit is not None}
        best = {max(merits)} if len(merits) > 1 else set()
        cells = (Span(f.text, "good", strong=True) if f.merit in best else f.text for f in row)
        rows.append((label, *cells))
    return Table(["", *(f">{variant.name}" for variant in comparison.variants)], rows)


def launched_figures(launched: Sequence[LaunchedNode]) -> Iterator[Figure]:
    prices = [each.price for each in launched if each.price is not None]
    if launched:
        yield Figure("nodes launched", f"{len(launched):,}", -len(launched))
    if launched and len(prices) == len(launched):
        yield Figure("their price, an hour", f"{sum(prices):,.2f}", -round(sum(prices), 2))


def _packing_figures(result: Packing) -> Iterator[Figure]:
    yield Figure("pods placed", f"{result.scheduled:,}", result.scheduled)
    yield Figure("pods left Pending", f"{result.unschedulable:,}", -result.unschedulable)
    yield Figure("pods preempted", f"{result.preempted:,}", -result.preempted)
    yield Figure(
        "nodes used", f"{result.nodes_used:,} of {result.node_count:,}", -result.nodes_used
    )
    yield from launched_figures(result.launched)
    for name, share in result.utilization.items():
        yield Figure(f"{name} requested of used nodes", f"{share:.1%}", round(share, 3))
    for name, size in result.stranded.items():
        yield Figure(f"{name} stranded", spelt(name, size), -size)
    for place, most in (("node", result.largest_node_share), ("zone", result.largest_zone_share)):
        if most is not None:
            yield Figure(f"replicas in the fullest {place}", f"{most:.1%}", -round(most, 3))

"""The report of `compare`: a column for each variant, and a row for each figure."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from bayplan._objects.quantity import spelt
from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.compare import Comparison
from bayplan._questions.packing import Packing
from bayplan._questions.results import LaunchedNode
from bayplan._wording import some

from .blocks import Blocks, Plan, Span, Table, Text, marked, strong

T = TypeVar("T")
_MEANINGS = {
    "nodes used": "those with a pod that is not a daemon",
    "stranded": "free on a used node, but of no use, as no pod that asks for it has room there",
    "in the fullest": "the share of a workload's pods there, on average; lower is more even",
}


class Figure(NamedTuple):
    label: str
    text: str
    merit: float | None = None
    """The highest in a row is marked as the best, unless all are the same."""


def packing_report(comparison: Comparison[Packing], plans: Mapping[str, BayPlan]) -> Blocks:
    yield side_by_side(comparison, _packing_figures)
    usual = next(map(_contents, plans.values()), {})
    for name, plan in plans.items():
        changed = (node for node, pods in _contents(plan).items() if pods != usual.get(node))
        yield Plan(f"Bay plan: {name}", plan, marked(changed, "differs from the first"))


def _contents(plan: BayPlan) -> dict[str, Counter[str]]:
    """Replicas that swap places make no difference."""
    return {n.name: Counter(plan.workloads[pod.workload] for pod in n.pods) for n in plan.nodes}


def side_by_side(comparison: Comparison[T], figures: Callable[[T], Iterable[Figure]]) -> Table:
    columns = [{f.label: f for f in figures(variant.result)} for variant in comparison.variants]
    rows: list[tuple[Text, ...]] = []
    for label in {label: None for column in columns for label in column}:
        row = [column.get(label, Figure(label, "-")) for column in columns]
        merits = {figure.merit for figure in row if figure.merit is not None}
        best = {max(merits)} if len(merits) > 1 else set()
        cells = (Span(f.text, "good", strong=True) if f.merit in best else f.text for f in row)
        rows.append((label, *cells))
    names = [variant.name for variant in comparison.variants]
    notes: list[Text] = [
        (strong(name), f" against {names[0]}: {_differences(columns[0], column)}.")
        for name, column in zip(names[1:], columns[1:], strict=True)
    ]
    labels = " ".join(label for column in columns for label in column)
    meanings = (
        f" \u201c{word}\u201d: {text}." for word, text in _MEANINGS.items() if word in labels
    )
    notes.append(Span("The best of a row is bold." + "".join(meanings), "faint"))
    return Table(["", *(f">{name}" for name in names)], rows, notes=notes)


def _differences(usual: Mapping[str, Figure], other: Mapping[str, Figure]) -> str:
    found: dict[str, list[str]] = {"better in": [], "worse in": [], "different in": []}
    for label in {**usual, **other}:
        old, new = (each.get(label, Figure(label, "-")) for each in (usual, other))
        if old.text != new.text:
            how = "different in"
            if old.merit is not None and new.merit is not None and old.merit != new.merit:
                how = "better in" if new.merit > old.merit else "worse in"
            found[how].append(f"{label} ({new.text}, not {old.text})")
    parts = (f"{how} {some(each, len(each))}" for how, each in found.items() if each)
    return "; ".join(parts) or "the same in every figure"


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

"""The report of `compare`: a column for each variant, and a row for each figure."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from bayplan._objects.quantity import spelt
from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.compare import Comparison
from bayplan._questions.packing import Packing
from bayplan._questions.results import LaunchedNode
from bayplan._wording import some

from . import blocks as b
from .cost import money


class _Result(Protocol):
    @property
    def fits(self) -> bool: ...


T = TypeVar("T", bound=_Result)
_MEANINGS = {
    "nodes used": "A node is used if it has a pod that is not a DaemonSet's.",
    "stranded": "Stranded is what is free on a used node where no pod that asks for it has room.",
    "in the fullest": "The smaller a workload's share in the fullest node or zone, the more even.",
}


class Figure(NamedTuple):
    label: str
    text: str
    merit: float | None = None
    """The highest in a row is marked as the best, unless all are the same."""


def packing_report(comparison: Comparison[Packing], plans: Mapping[str, BayPlan]) -> b.Blocks:
    yield verdict(comparison, "everything fits", "some pods do not fit")
    yield from side_by_side(comparison, _packing_figures)
    usual = next(map(_contents, plans.values()), {})
    for name, plan in plans.items():
        changed = (node for node, pods in _contents(plan).items() if pods != usual.get(node))
        yield b.Plan(f"Bay plan: {name}", plan, b.marked(changed, "differs from the first"))


def _contents(plan: BayPlan) -> dict[str, Counter[str]]:
    """Replicas that swap places make no difference."""
    return {n.name: Counter(plan.workloads[pod.workload] for pod in n.pods) for n in plan.nodes}


def side_by_side(comparison: Comparison[T], figures: Callable[[T], Iterable[Figure]]) -> b.Blocks:
    columns = [{f.label: f for f in figures(variant.result)} for variant in comparison.variants]
    rows: list[tuple[b.Text, ...]] = []
    for label in {label: None for column in columns for label in column}:
        row = [column.get(label, Figure(label, "-")) for column in columns]
        merits = {figure.merit for figure in row if figure.merit is not None}
        best = {max(merits)} if len(merits) > 1 else set()
        cells = (b.Span(f.text, "good", strong=True) if f.merit in best else f.text for f in row)
        rows.append((label, *cells))
    names = [variant.name for variant in comparison.variants]
    for name, column in zip(names[1:], columns[1:], strict=True):
        if found := _differences(columns[0], column).items():
            items = (b.Item(f"{how}: {'; '.join(labels)}", "-") for how, labels in found)
            yield b.Section(f"Against {names[0]}, {name} is", [b.List(items)])
        else:
            yield b.Paragraph(f"Against {names[0]}, {name} is the same in every row.")
    yield b.Section("")
    yield b.Table(["", *(f">{name}" for name in names)], rows)
    if notes := [text for word, text in _MEANINGS.items() if any(word in x for x in columns[0])]:
        yield b.Section("")
        yield from (b.Paragraph(b.Span(note, "faint")) for note in notes)


def verdict(comparison: Comparison[T], good: str, bad: str) -> b.Headline:
    failing = [each.name for each in comparison.variants if not each.result.fits]
    which = some(failing) if 0 < len(failing) < len(comparison.variants) else "every variant"
    return b.Headline(f"With {which}, {bad if failing else good}.", not failing)


def _differences(usual: Mapping[str, Figure], other: Mapping[str, Figure]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {"better": [], "worse": [], "different": []}
    for label in {**usual, **other}:
        old, new = (each.get(label, Figure(label, "-")) for each in (usual, other))
        if old.text != new.text:
            how = "different"
            if old.merit is not None and new.merit is not None and old.merit != new.merit:
                how = "better" if new.merit > old.merit else "worse"
            found[how].append(label)
    return {how: labels for how, labels in found.items() if labels}


def launched_figures(launched: Sequence[LaunchedNode]) -> Iterator[Figure]:
    prices = [each.price for each in launched if each.price is not None]
    if launched:
        yield Figure("nodes launched", f"{len(launched):,}", -len(launched))
    if launched and len(prices) == len(launched):
        yield Figure("their price, an hour", money(sum(prices)), -round(sum(prices), 2))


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

"""The nodes that an answer adds, removes or counts on, and their cost.

Prices carry no currency, as the input names none.
"""

from collections import Counter
from collections.abc import Sequence

from bayplan._questions.cost import HOURS_A_MONTH, Cost
from bayplan._questions.results import LaunchedNode
from bayplan._wording import counted, some

from . import blocks as b


def money(hourly: float) -> str:
    """Cheap nodes cost fractions of a cent."""
    return f"{hourly:,.4f}".removesuffix("00") if hourly < 1 else f"{hourly:,.2f}"


def rate(hourly: float) -> str:
    return f"{money(hourly)} an hour, or {hourly * HOURS_A_MONTH:,.0f} a month"


def costs_or_saves(hourly: float) -> str:
    return f"{'saves' if hourly < 0 else 'costs'} {rate(abs(hourly))}"


def cost_section(cost: Cost) -> b.Section:
    counts = (("adding", cost.added), ("removing", cost.removed))
    change = some([f"{verb} {counted(count, 'node')}" for verb, count in counts if count])
    if cost.hourly is None:
        text = f"The cost of {change} is not known: there is no price for {some(cost.unpriced)}."
    else:
        text = f"{change.capitalize()} {costs_or_saves(cost.hourly)}."
        if cost.before is not None:
            after = max(cost.before + cost.hourly, 0)
            text += f" All nodes then cost {money(after)} an hour, against {money(cost.before)}."
    return b.Section("Cost", [b.Paragraph(text)])


def counts_on(launched: Sequence[LaunchedNode]) -> str:
    """To follow a verdict."""
    return f" That counts on {counted(len(launched), 'node')} yet to be launched." * bool(launched)


def launched_section(launched: Sequence[LaunchedNode]) -> b.Blocks:
    if not launched:
        return
    alike = Counter((n.pool, n.instance_type, n.zone, n.capacity_type, n.price) for n in launched)
    rows = [
        (f"{count:,}", *(text or "" for text in texts), "" if price is None else money(price))
        for (*texts, price), count in alike.most_common()
    ]
    headings = ">nodes", "pool", "instance type", "zone", "capacity type", ">each, an hour"
    who = some(list(dict.fromkeys(each.autoscaler for each in launched)))
    table = b.shortened(rows, b.table_of(headings, tuple), 15)
    title = f"{who} would launch {counted(len(launched), 'node')}"
    yield b.Section(title, [*table, b.Paragraph(_cost_of(launched))])


def _cost_of(launched: Sequence[LaunchedNode]) -> str:
    prices = [each.price for each in launched if each.price is not None]
    if not prices:
        return "Their prices are not known: --instance-types gives them."
    unknown = len(launched) - len(prices)
    besides = f", besides {counted(unknown, 'node')} of unknown price" * bool(unknown)
    return f"That costs {rate(sum(prices))}{besides}."

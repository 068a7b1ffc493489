"""Prices in words. They carry no currency, as the input names none."""

from bayplan._questions.cost import HOURS_A_MONTH, Cost
from bayplan._wording import counted, some

from .blocks import Blocks, Paragraph, Section


def money(hourly: float) -> str:
    """Cheap nodes cost fractions of a cent."""
    return f"{hourly:,.4f}".removesuffix("00") if hourly < 1 else f"{hourly:,.2f}"


def rate(hourly: float) -> str:
    return f"{money(hourly)} an hour, or {hourly * HOURS_A_MONTH:,.0f} a month"


def costs_or_saves(hourly: float) -> str:
    return f"{'saves' if hourly < 0 else 'costs'} {rate(abs(hourly))}"


def cost_section(cost: Cost | None) -> Blocks:
    if cost is None:
        return
    counts = (("adding", cost.added), ("removing", cost.removed))
    change = some([f"{verb} {counted(count, 'node')}" for verb, count in counts if count])
    if cost.hourly is None:
        text = f"The cost of {change} is not known: there is no price for {some(cost.unpriced)}."
    else:
        text = f"{change.capitalize()} {costs_or_saves(cost.hourly)}."
        if cost.before is not None:
            after = max(cost.before + cost.hourly, 0)
            text += f" All nodes then cost {money(after)} an hour, against {money(cost.before)}."
    yield Section("", [Paragraph(text)])

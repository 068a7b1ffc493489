"""Prints results as Markdown, a row as soon as it is measured."""

from __future__ import annotations


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: str | float) -> None:
    shown = (cell if isinstance(cell, str) else number(cell) for cell in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def at_least(value: float, target: float, unit: str = "x") -> str:
    return number(value) + unit + ("" if value >= target else f" (MISS: under {target:g})")


def at_most(value: float, target: float, unit: str = "x") -> str:
    return number(value) + unit + ("" if value <= target else f" (MISS: over {target:g})")

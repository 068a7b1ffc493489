"""Prints results as Markdown, a row as soon as it is measured."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

failed: list[str] = []


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: str | float) -> None:
    shown = (cell if isinstance(cell, str) else number(cell) for cell in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def times(ratio: float) -> str:
    return f"{number(ratio)}x"


@contextmanager
def part(name: str) -> Iterator[None]:
    """A failure is printed and added to `failed`, and the rest of a long run goes on."""
    try:
        yield
    except Exception as error:
        failed.append(name)
        traceback.print_exception(error)
        summary = str(error).partition("\n")[0]
        print(f"\n**{name} failed**: {type(error).__name__}: {summary}\n", flush=True)

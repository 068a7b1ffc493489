"""Printing for people. Whatever a user wrote stays text: never markup, never a control code."""

import io
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bayplan._wording import printable

if TYPE_CHECKING:
    from rich.progress import Progress

GOOD, BAD, CAUTION, FAINT, NAME = "green", "red", "yellow", "dim", "bold"

Part = str | Text | tuple[str, str]
"""Plain text, or text and its style."""

_UNWRAPPED = 10_000
_PATIENCE_SECONDS = 0.5


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means that something does not fit."""
        raise BrokenPipeError


def console(*, stderr: bool = False) -> Console:
    """In a pipe it neither colours nor wraps, so that grep finds whole lines."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    return _Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        width=None if stream.isatty() else _UNWRAPPED,
    )


def text(*parts: Part) -> Text:
    """One line. Pass users' text through here or through `Rows`, and never print it bare."""
    line = Text()
    for part in parts:
        if isinstance(part, Text):
            line.append_text(part)
        elif isinstance(part, str):
            line.append(printable(part))
        else:
            line.append(printable(part[0]), part[1])
    return line


class Rows:
    """A table without rules. A heading that begins with `>` makes its column right-aligned."""

    def __init__(self, *headings: str, indent: int = 2) -> None:
        self._headings = headings
        self._indent = indent
        self._rows: list[list[Text]] = []

    def add(self, *cells: Part | int) -> None:
        self._rows.append([text(f"{c:,}" if isinstance(c, int) else c) for c in cells])

    def print(self, out: Console) -> None:
        titles = [text((heading.removeprefix(">"), FAINT)) for heading in self._headings]
        table = Table(box=None, show_header=any(titles), header_style="", pad_edge=False)
        for heading, title in zip(self._headings, titles, strict=True):
            justify: Literal["left", "right"] = "right" if heading.startswith(">") else "left"
            table.add_column(title, justify=justify, overflow="fold")
        for row in self._rows:
            table.add_row(*row)
        options = out.options.update_width(max(out.width - self._indent, 20))
        for segments in out.render_lines(table, options, pad=False):
            line = Text.assemble(" " * self._indent, *((s.text, s.style or "") for s in segments))
            line.rstrip()
            out.print(line, soft_wrap=True)


def say(out: Console, *parts: Part, indent: int = 0) -> None:
    """One paragraph, which keeps its indent when it wraps."""
    item(out, "", *parts, indent=indent)


def heading(out: Console, title: str, aside: str = "") -> None:
    out.print()
    say(out, (title, NAME), (f"  {aside}", FAINT))


def item(out: Console, mark: Part, *parts: Part, indent: int = 2) -> None:
    """A paragraph that hangs from a bullet or a number."""
    lead = text(" " * indent, mark, " " if mark else "")
    for line in text(*parts).wrap(out, max(out.width - len(lead), 20)):
        line.rstrip()
        out.print(text(lead, line), soft_wrap=True)
        lead = text(" " * len(lead))


def bar(share: float, width: int = 10) -> Text:
    """How full something is, from 0 to 1."""
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    filled = max(0, min(width, round(share * width)))
    return text(
        (full * filled, CAUTION if share >= 0.9 else "cyan"), (empty * (width - filled), FAINT)
    )


def warn(warnings: Iterable[str]) -> None:
    err = console(stderr=True)
    for warning in warnings:
        err.print(text(("warning: ", CAUTION), warning), soft_wrap=True)


def print_error(error: object) -> None:
    """An error may run to several lines."""
    first, *rest = str(error).split("\n")
    err = console(stderr=True)
    for line in (text(("error: ", BAD), first), *map(text, rest)):
        err.print(line, soft_wrap=True)


@contextmanager
def progress(task: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how much is done. Only a terminal shows anything, and only
    once the task has taken a while."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    completed, over = 0, threading.Event()

    def advance(done: int) -> None:
        nonlocal completed
        completed = done

    def show() -> None:
        if not over.wait(_PATIENCE_SECONDS):
            with _progress_bar(total) as shown:
                ticket = shown.add_task(printable(task), total=total, completed=completed)
                while not over.wait(0.2):
                    shown.update(ticket, completed=completed, refresh=True)

    (painter := threading.Thread(target=show, daemon=True)).start()
    try:
        yield advance
    finally:
        over.set()
        painter.join()


def _progress_bar(total: int | None) -> "Progress":
    from rich import progress

    counted = (progress.BarColumn(), progress.MofNCompleteColumn()) if total else ()
    return progress.Progress(
        progress.SpinnerColumn("line"),
        progress.TextColumn("{task.description}", markup=False),
        *counted,
        progress.TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        auto_refresh=False,
    )

"""The terminal: its console, and the warnings, errors and progress on standard error."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from bayplan._wording import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_UNWRAPPED = 10_000
_PATIENCE_SECONDS = 0.5


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means that something does not fit."""
        raise BrokenPipeError


def console(*, stderr: bool = False) -> Console:
    """In a pipe it neither colours nor wraps, so that grep finds whole lines."""
    stream = sys.stderr if stderr else sys.stdout
    return _Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        width=None if stream.isatty() else _UNWRAPPED,
    )


def warn(warnings: Iterable[str]) -> None:
    err = console(stderr=True)
    for warning in warnings:
        err.print(Text.assemble(("warning: ", "yellow"), printable(warning)), soft_wrap=True)


def print_error(error: object) -> None:
    """An error may run to several lines."""
    lines = "\n".join(map(printable, str(error).split("\n")))
    console(stderr=True).print(Text.assemble(("error: ", "red"), lines), soft_wrap=True)


@contextmanager
def progress(task: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how much is done. Nothing shows if the task is quick."""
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

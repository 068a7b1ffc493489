"""The terminal: its console, and the warnings, errors and progress on standard error."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from bayplan._wording import printable

_UNWRAPPED = 10_000
_PATIENCE_SECONDS = 0.5


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means that something does not fit."""
        raise BrokenPipeError


def console(*, stderr: bool = False) -> Console:
    """In a pipe it does not colour, and sets no width: `head -1` gets a whole verdict."""
    stream = sys.stderr if stderr else sys.stdout
    return _Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        width=None if stream.isatty() else _UNWRAPPED,
    )


def warn(warnings: Iterable[str], *, set_apart: bool = False) -> None:
    err = console(stderr=True)
    if set_apart and err.is_terminal:
        err.print()
    for warning in warnings:
        err.print(Text.assemble(("warning: ", "yellow"), printable(warning)), soft_wrap=True)


def print_error(error: object) -> None:
    """An error may run to several lines."""
    lines = "\n".join(map(printable, str(error).split("\n")))
    console(stderr=True).print(Text.assemble(("error: ", "red"), lines), soft_wrap=True)


@contextmanager
def progress(task: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how much is done. Nothing shows if the task is quick."""
    from rich import progress

    counted = (progress.BarColumn(), progress.MofNCompleteColumn()) if total else ()
    shown = progress.Progress(
        progress.SpinnerColumn("line"),
        progress.TextColumn("{task.description}", markup=False),
        *counted,
        progress.TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
    ticket = shown.add_task(printable(task), total=total)
    (timer := threading.Timer(_PATIENCE_SECONDS, shown.live.start)).start()
    try:
        yield lambda done: shown.update(ticket, completed=done)
    finally:
        timer.cancel()
        timer.join()
        shown.live.stop()

"""The command line. A command is a function in a module of its own, imported only when it runs."""

import errno
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bayplan._errors import InputError
from bayplan._wording import did_you_mean, printable

if TYPE_CHECKING:
    from cyclopts import App, CycloptsError

_ABOUT = "The Kubernetes scheduler in Python."
_COMMANDS = {
    "explain": "Say why a pod is Pending, or where it would go and why.",
    "simulate": "Place pending pods and workloads, and say what does not fit.",
    "check": "Pass or fail a release, as the gate of a pull request.",
    "drain": "Say whether all that runs on some nodes can move, and what blocks it.",
    "consolidate": "Find the nodes that can go, or the moves that make room for a pod.",
    "outage": "Lose each node or zone in turn, and rank the single points of failure.",
    "capacity": "Count the copies of a pod that fit, or the nodes that a pool needs.",
    "compare": "Play several configurations or plugins on the same input.",
    "snapshot": "Save what scheduling reads of a cluster, without its secrets.",
    "replay": "Play a workload over time: waits, utilisation, preemptions and evictions.",
    "run": "Schedule a real cluster, in kube-scheduler's place or beside it.",
    "nodes": "Give a real API server simulated nodes, to try a scheduler without machines.",
    "config": "Check a scheduler configuration, and print it as v1.",
    "completion": "Print the shell completion script for bash, zsh or fish.",
}
_STATUSES = "Exit status: 0 everything fits, 1 something does not, 2 bad input, 3 bayplan failed."
_BAD_INPUT, _FAILED = 2, 3
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # What a shell reports for SIGINT and SIGPIPE


def program() -> int:
    """`main`, for a process of its own."""
    # Most objects here live long, and at the default the collector would scan them over and over.
    gc.set_threshold(50_000, 20, 20)
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Only an answer may be 0 or 1."""
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        from bayplan._report.terminal import print_error

        print_error(error)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # As in `bayplan ... | head`
        _discard_output()
        return _BROKEN_PIPE
    except Exception as error:
        _print_failure(error)
        return _FAILED


def _dispatch(argv: list[str]) -> int:
    if argv in ([], ["-h"], ["--help"]):
        print(_overview())  # The parser takes ten times as long to import as this takes to run.
        return 0
    from cyclopts import CycloptsError

    from .options import choices, printed_warnings

    printed_warnings.clear()
    choices.clear()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    try:
        status: int | None = _app()(
            argv, exit_on_error=False, print_error=False, result_action="return_value"
        )
    except CycloptsError as error:
        raise InputError(_usage_error(error, argv[0])) from None
    sys.stdout.flush()
    return status or 0


def _usage_error(error: "CycloptsError", command: str) -> str:
    from cyclopts import UnusedCliTokensError

    if command not in _COMMANDS:
        is_flag = command.startswith("-")
        hint = "; the command comes first" if is_flag else did_you_mean(command, _COMMANDS)
        return f"there is no command {command!r}{hint}\nbayplan --help lists the commands."
    message = str(error).strip()
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        extra = error.unused_tokens[0]
        message = f"unexpected argument {extra!r}"
        if os.path.exists(extra) and command not in ("run", "config", "completion"):  # noqa: PTH110
            message += "; put -f before each file or folder"
    return f"{message}\nbayplan {command} --help lists its arguments and flags."


def _print_failure(error: Exception) -> None:
    """Without rich, which may be what failed."""
    import traceback

    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        _discard_output()
        lines = [f"error: {error.strerror}: the output is incomplete"]
    else:
        lines = "".join(traceback.format_exception(error)).splitlines()
        lines.append(
            "error: bayplan failed, so there is no answer. This is a bug in bayplan or in a "
            "plugin: please report it with the traceback above."
        )
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _discard_output() -> None:
    """Python would try again at exit, complain, and change the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _overview() -> str:
    commands = "\n".join(f"  {name:<13}{summary}" for name, summary in _COMMANDS.items())
    more = "bayplan COMMAND --help lists a command's flags. bayplan --version gives the version."
    return f"Usage: bayplan COMMAND\n\n{_ABOUT}\n\n{commands}\n\n{_STATUSES}\n{more}"


def _app() -> "App":
    from cyclopts import App

    app = App(
        name="bayplan",
        help=_ABOUT,
        help_format="plaintext",
        suppress_keyboard_interrupt=False,
    )
    for place, (name, summary) in enumerate(_COMMANDS.items()):
        app.command(f"bayplan._cli.{name}:{name}", name=name, help=summary, sort_key=place)
    return app

"""The command line. A command is a function in a module of its own, imported only when it runs."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bayplan._errors import InputError

if TYPE_CHECKING:
    from cyclopts import App

_ABOUT = "The Kubernetes scheduler in Python."
_COMMANDS = {
    "explain": "Say why a pod is Pending, or where it would go and why.",
    "simulate": "Place pending pods and workloads, and say what does not fit.",
    "drain": "Say whether all that runs on some nodes can move, and what blocks it.",
    "capacity": "Count the copies of a pod that fit, or the nodes that a pool needs.",
    "compare": "Play several configurations or plugins on the same input.",
    "snapshot": "Save what scheduling reads of a cluster, without its secrets.",
    "replay": "Play a workload over time: waits, utilisation, preemptions and evictions.",
    "run": "Schedule a real cluster, in kube-scheduler's place or beside it.",
    "nodes": "Give a real API server simulated nodes, to try a scheduler without machines.",
    "config": "Check a scheduler configuration, and print it as v1.",
    "completion": "Print the shell completion script for bash, zsh or fish.",
}


def program() -> int:
    """`main`, for a process of its own."""
    # Most objects here live long, and at the default the collector would scan them over and over.
    gc.set_threshold(50_000, 20, 20)
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status: 0 if everything fits, 1 if something does not, 2 for bad input or usage."""
    if list(sys.argv[1:] if argv is None else argv) in ([], ["-h"], ["--help"]):
        print(_overview())  # The parser takes ten times as long to import as this takes to run.
        return 0
    from cyclopts import CycloptsError

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    try:
        status: int | None = _app()(argv, exit_on_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError:
        return 2
    except InputError as error:
        from bayplan._report.terminal import complain

        complain(error)
        return 2
    except BrokenPipeError:  # As in `bayplan ... | head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in _COMMANDS.items())
    more = "bayplan COMMAND --help lists a command's flags. bayplan --version gives the version."
    return f"Usage: bayplan COMMAND\n\n{_ABOUT}\n\n{commands}\n\n{more}"


def _app() -> "App":
    from cyclopts import App

    app = App(name="bayplan", help=_ABOUT, version=_version, help_format="plaintext")
    for place, (name, summary) in enumerate(_COMMANDS.items()):
        app.command(f"bayplan._cli.{name}:{name}", name=name, help=summary, sort_key=place)
    return app


def _version() -> str:
    from importlib.metadata import version

    return version("bayplan")

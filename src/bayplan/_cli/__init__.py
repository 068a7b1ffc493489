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
_GROUPS = {
    "Will my pods run?": {
        "explain": "Why is this pod Pending, and what would make it fit?",
        "simulate": "Will this fit on my cluster?",
        "check": "Should this release go out? A gate for pull requests",
        "capacity": "How many more replicas fit, or how many nodes are needed?",
    },
    "Can I do without some nodes?": {
        "drain": "Can all the pods on these nodes move elsewhere?",
        "outage": "Which replicas survive the loss of a node or a zone?",
        "consolidate": "Which nodes can go, or which moves make room for a pod?",
    },
    "Would another scheduler do better?": {
        "compare": "Which configuration, plugin or release does better?",
        "replay": "What happens over time, evictions included?",
    },
    "Run the scheduler (only these write to a cluster)": {
        "run": "Schedule a real cluster, in kube-scheduler's place or beside it",
        "nodes": "Add simulated nodes to a test cluster",
    },
    "Prepare": {
        "snapshot": "Save a cluster, without its secrets, to ask about later with -f",
        "config": "Check a scheduler configuration, and print it as v1",
        "completion": "Print the completion script for bash, zsh or fish",
    },
}
_COMMANDS = [name for commands in _GROUPS.values() for name in commands]
_ARGUMENTS = {
    "explain": "[POD_OR_WORKLOAD...] ",
    "capacity": "[POD_OR_WORKLOAD] ",
    "drain": "[NODE...] ",
    "compare": "[VARIANT...] ",
    "config": "[CONFIG] ",
    "completion": "SHELL ",
}
_ENDING = """\
Without -f, a question is about your kubeconfig's current cluster.
Exit status: 0 all is well, 1 it is not, 2 bad input, 3 bayplan failed.
bayplan COMMAND --help has examples and flags; bayplan --version, the version."""
# What people type from habit with kubectl, and what to do instead.
_HABITS = {
    ("-A", "--all-namespaces"): "All namespaces always count",
    ("-R", "--recursive"): "Folders are always read to any depth",
    ("-k", "--kustomize"): "Pipe kubectl kustomize into -f -",
    ("--json",): "Use -o json",
    ("--dry-run",): "Only the commands run and nodes change a cluster",
    ("--ignore-daemonsets",): "DaemonSets' pods always stay",
    ("--delete-emptydir-data",): "An emptyDir never blocks a drain here, and gets a caution",
}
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
    match argv:  # As kubectl takes them.
        case ["help", *topic]:
            argv = [*topic, "--help"]
        case ["version"]:
            argv = ["--version"]
    if not argv or argv[0] in ("-h", "--help"):
        print(_overview())  # The parser takes ten times as long to import as this takes to run.
        return 0
    if (command := argv[0]) not in (*_COMMANDS, "--version"):
        known = *_COMMANDS, "--help", "--version"
        hint = "; the command comes first" if command[:1] == "-" else did_you_mean(command, known)
        raise InputError(
            f"there is no command {command!r}{hint}\nbayplan --help lists the commands."
        )
    from cyclopts import CycloptsError

    from .options import choices, printed_warnings, warn

    printed_warnings.clear()
    choices.clear()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    try:
        status: int | None = _app()(
            argv, exit_on_error=False, print_error=False, result_action="return_value"
        )
    except CycloptsError as error:
        raise InputError(_usage_error(error, command)) from None
    finally:
        warn()  # Those of the input may be why there is no answer.
    sys.stdout.flush()
    return status or 0


def _usage_error(error: "CycloptsError", command: str) -> str:
    from cyclopts import UnknownOptionError, UnusedCliTokensError

    message = str(error).strip()
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        extra = error.unused_tokens[0]
        message = f"unexpected argument {extra!r}"
        if os.path.exists(extra) and command not in ("run", "config", "completion"):  # noqa: PTH110
            message += "; put -f before each file or folder"
        elif command == "outage":
            message += "; say what fails with --each, as in --each zone"
        elif command == "consolidate":
            message += "; pick nodes with -l, or name a pod with --for"
    elif isinstance(error, UnknownOptionError) and command not in ("run", "nodes"):
        flag = (error.token.keyword or error.token.value).partition("=")[0]
        message += "".join(f" {advice}." for flags, advice in _HABITS.items() if flag in flags)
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
    groups = (
        title + "".join(f"\n  {name:<13}{summary}" for name, summary in commands.items())
        for title, commands in _GROUPS.items()
    )
    return "\n\n".join(["Usage: bayplan COMMAND [FLAGS]", _ABOUT, *groups, _ENDING])


def _app() -> "App":
    from cyclopts import App, Group, Parameter

    app = App(
        name="bayplan",
        help=_ABOUT,
        help_format="plaintext",
        group_parameters=Group.create_default_parameters("Flags"),
        suppress_keyboard_interrupt=False,
    )
    # No --no-x or --empty-x beside each flag. `run` follows kube-scheduler instead.
    plain = Parameter(negative="", show_default=False)
    for name in _COMMANDS:
        app.command(
            f"bayplan._cli.{name}:{name}",
            name=name,
            usage=f"Usage: bayplan {name} {_ARGUMENTS.get(name, '')}[FLAGS]",
            default_parameter=None if name == "run" else plain,
        )
    return app

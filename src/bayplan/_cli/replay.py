"""`bayplan replay`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

from cyclopts import Group, Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline, PathText
from .output import show

if TYPE_CHECKING:
    from bayplan._config import Configure
    from bayplan._questions.replay.results import ReplayResult
    from bayplan._world.world import World

REPLAY_GROUP = Group("Replay", sort_key=0)
Play = Callable[["World"], "ReplayResult"]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    until: Annotated[str | None, Parameter(metavar="TIME", group=REPLAY_GROUP)] = None
    """When to stop, as in 36h or 7d. By default, when nothing more is to happen."""
    gpu_shares: Annotated[str | None, Parameter(metavar="RESOURCE", group=REPLAY_GROUP)] = None
    """Count a CSV's GPUs in thousandths of this resource, for a plugin that handles shares."""

    def load(
        self, options: Offline, configurations: Iterable["Configure"]
    ) -> tuple[Iterator["World"], Play]:
        """As `options.load_each`, with CSV files too. Also gives what replays a World."""
        from bayplan._objects.times import parse_seconds
        from bayplan._questions.replay.loop import replay
        from bayplan._questions.replay.traces import Traces

        try:
            until = inf if self.until is None else parse_seconds(self.until)
        except ValueError as error:
            raise InputError(f"--until: {error}") from None
        traces = Traces(options.filename, self.gpu_shares)

        def play(world: "World") -> "ReplayResult":
            return replay(world, until, traces)

        return replace(options, filename=tuple(traces.sources)).load_each(
            configurations, timed=True
        ), play


REPLAY_DEFAULTS = ReplayOptions()


def replay(
    *,
    replay_options: ReplayOptions = REPLAY_DEFAULTS,
    events: Annotated[PathText | None, Parameter(metavar="FILE", group=REPLAY_GROUP)] = None,
    jobs: Annotated[PathText | None, Parameter(metavar="FILE", group=REPLAY_GROUP)] = None,
    options: Offline = DEFAULTS,
) -> int:
    """Play manifests, or a CSV of tasks, over time, with kubelets that evict and nodes that fail.

    For example:
      bayplan replay -f cluster.yaml --until 24h
      bayplan replay -f cluster.yaml -f tasks.csv --jobs jobs.csv

    A CSV of tasks has the columns name, arrival, duration, cpu and memory.
    The exit status is 1 if a pod is Pending at the end.

    Parameters
    ----------
    events
        Write every event to this CSV file.
    jobs
        Write a row for each job to this CSV file: its wait, restarts and GPU-hours.
    """
    from bayplan._questions.replay.results import ReplayEvent, ReplayJob, columns
    from bayplan._report.data import write_csv
    from bayplan._report.replay import replay_report

    worlds, play = replay_options.load(options, [options.configuration()])
    world = next(worlds)
    files = {flag: path for flag, path in (("events", events), ("jobs", jobs)) if path is not None}
    if len({Path(path).resolve() for path in files.values()}) < len(files):
        raise InputError("--events and --jobs need a file each")
    for flag, path in files.items():
        _check_file(flag, path, options)
    result = play(world)
    for flag, path in files.items():
        with _open_file(flag, path, "w") as file:
            record = ReplayEvent if flag == "events" else ReplayJob
            write_csv(columns(record, getattr(result, flag)), file)
    show(options, "replay", result, lambda: replay_report(result))
    return int(not result.fits)


def _check_file(flag: str, path: str, options: Offline) -> None:
    """Before the replay, which may take long."""
    inputs = filter(None, (*options.filename, *options.plugin, options.config, options.kubeconfig))
    if Path(path).resolve() in {Path(each).resolve() for each in inputs}:
        raise InputError(f"--{flag} {path}: this is one of the inputs")
    if path == "-":
        raise InputError(f"--{flag} takes a file; for standard output, -o json has the {flag} too")
    if not Path(path).is_fifo():  # Closing a named pipe would end its reader.
        with _open_file(flag, path, "a"):
            pass


@contextmanager
def _open_file(flag: str, path: str, mode: Literal["a", "w"]) -> Iterator[TextIO]:
    try:
        with Path(path).open(mode, encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"--{flag} {path}: {error.strerror}") from None

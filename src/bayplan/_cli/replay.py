"""`bayplan replay`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline, warn

if TYPE_CHECKING:
    from bayplan._config import Configuration
    from bayplan._offline.replay import Outcome
    from bayplan._offline.scene import Scene

TIME = Group("Replay", sort_key=0)
Play = Callable[["Scene"], "Outcome"]


@Parameter(name="*", negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Timing:
    until: Annotated[str | None, Parameter(group=TIME)] = None
    """When to stop, as in 36h or 7d. By default, when nothing more is to happen."""
    gpu_shares: Annotated[str | None, Parameter(group=TIME)] = None
    """Count a CSV's GPUs in thousandths of this resource, for a plugin that handles shares."""

    def load(self, options: Offline, *configurations: "Configuration") -> tuple["Scene", Play]:
        """As `options.load`, with CSV files too, and what replays that scene or one like it."""
        from bayplan._kubelet.durations import parse_seconds
        from bayplan._offline.replay import Replay
        from bayplan._offline.replay.traces import Traces

        try:
            until = inf if self.until is None else parse_seconds(self.until)
        except ValueError as error:
            raise InputError(f"--until: {error}") from None
        traces = Traces(options.filename, self.gpu_shares)

        def play(scene: "Scene") -> "Outcome":
            scene.warnings += traces.warnings
            return Replay(scene).run(until)

        return replace(options, filename=tuple(traces.sources)).load(*configurations), play


UNTIMED = Timing()


def replay(
    *,
    timing: Timing = UNTIMED,
    events: Annotated[str | None, Parameter(group=TIME)] = None,
    options: Offline = DEFAULTS,
) -> int:
    """Play manifests or a CSV of tasks over time, with kubelets that evict and nodes that fail.

    Parameters
    ----------
    events
        Write every event to this CSV file.
    """
    from bayplan._report.replay import print_replay, write_events

    if events is not None and _same_file(events, options.filename):
        raise InputError(f"--events {events}: this is one of the inputs")
    scene, play = timing.load(options)
    said = list(scene.warnings)
    outcome = play(scene)
    warn(outcome.warnings, said=said)
    if events is not None:
        write_events(outcome.events, events)
    if options.output == "json":
        from bayplan._report.as_json import print_json

        print_json(outcome)
    elif options.output == "html":
        from bayplan._report.page.replay import print_replay_page

        print_replay_page(outcome)
    else:
        print_replay(outcome)
    return int(not outcome.fits)


def _same_file(path: str, others: tuple[str, ...]) -> bool:
    return Path(path).resolve() in {Path(other).resolve() for other in others}

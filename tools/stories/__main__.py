"""The command line: `python -m tools.stories --help`."""

from __future__ import annotations

import re
import shlex
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, get_args

from cyclopts import App, Parameter

from tools.apiclient import ApiError, Json
from tools.parity import casefile
from tools.stories import check as checking
from tools.stories.generate import generate
from tools.stories.outages import compare_outages
from tools.stories.plans import Kind, carried_out
from tools.stories.record import record

_BEGAN = time.monotonic()

app = App(
    name="python -m tools.stories",
    help="Play drains, releases and scales on a real control plane, and hold bayplan to the end.",
    default_parameter=Parameter(negative=()),
    version_flags=(),
)


@app.command(name="record")
def record_seeds(
    *, seeds: str, output: Annotated[Path, Parameter(alias="-o")], at_once: int = 75
) -> int:
    """Play the stories of some seeds, and save each as OUTPUT/SEED.json.gz.

    Args:
        seeds: As in 1-300. Those that the folder has already are skipped.
        output: The folder.
        at_once: How many stories share a control plane.
    """
    if at_once < 1:
        raise ValueError("--at-once takes 1 or more")
    paths = {seed: output / f"{seed}.json.gz" for seed in _range(seeds)}
    missing = [seed for seed, path in paths.items() if not path.exists()]
    for first in range(0, len(missing), at_once):
        for recording in record([generate(seed) for seed in missing[first:][:at_once]], say):
            casefile.write(paths[recording["seed"]], recording)
    recorded = [casefile.read(path) for path in paths.values() if path.exists()]
    say(f"{len(recorded)} of {len(paths)} stories are recorded")
    _print_endings(recorded)
    return 0 if len(recorded) == len(paths) else 1


@app.command
def check(*stories: Path) -> int:
    """Compare bayplan's verdicts with recorded endings. The status is 1 if any differs.

    Args:
        stories: Files or folders.
    """
    recordings = _read(stories)
    grades = {source: Counter[str]() for source in checking.SOURCES}
    for recording in recordings:
        for verdict in checking.check(recording):
            grades[verdict.source][verdict.grade] += 1
            if verdict.grade != checking.RIGHT:
                print(checking.describe(recording, verdict))
    total, good = len(recordings), sum(each["end"]["good"] for each in recordings)
    print(f"{total} stories, of which {total - good} ended badly")
    for source, count in grades.items():
        alarms = count[checking.FALSE_ALARM]
        print(
            f'from the {source}: {count[checking.WRONG_PASS]} wrong "safe" or "fits", '
            f"{alarms} false alarms ({alarms / total:.1%} of all, "
            f"{alarms / max(good, 1):.1%} of the good), {count[checking.NO_ANSWER]} unanswered"
        )
    return 0 if all(count[checking.RIGHT] == total for count in grades.values()) else 1


@app.command
def plans(
    *,
    kind: list[Kind] | None = None,
    count: int = 20,
    first_seed: int = 1,
    at_once: int = 10,
    keep: Path | None = None,
) -> int:
    """Let plans' own scripts carry them out. The status is 1 if any ends badly.

    Args:
        kind: May be repeated. By default all.
        count: At least how many of each kind. Seeds without a safe plan are passed over.
        first_seed: Where the seeds start.
        at_once: How many stories share a control plane.
        keep: A folder for the dump, script and output of each plan that ends badly.
    """
    is_good = True
    for each in kind or get_args(Kind):
        runs = list(carried_out(each, count, first_seed, at_once, say, keep))
        bad, evictions = [run for run in runs if run.problems], sum(run.evictions for run in runs)
        print(f"{each}: {len(bad)} of {len(runs)} plans ended badly, with {evictions} evictions")
        for run in bad:
            print(f"  story {run.seed}: {'; '.join(run.problems)}")
        is_good &= not bad
    return int(not is_good)


@app.command
def outages(*, seeds: str) -> int:
    """Let a node or a zone of each story fail. The status is 1 if bayplan counts on too much.

    Args:
        seeds: As in 1-40. They share one control plane.
    """
    counts = compare_outages([generate(seed) for seed in _range(seeds)], say)
    for each in counts:
        if each.foretold != each.real:
            print(each)
    more, fewer = (sum(s * (c.foretold - c.real) > 0 for c in counts) for s in (1, -1))
    lasting = sum(each.real < each.before for each in counts)
    print(
        f"{len({each.seed for each in counts})} outages hit {len(counts)} workloads, {lasting} for "
        f"good. bayplan foretold too many replicas for {more}, and too few for {fewer}"
    )
    return int(bool(more))


@app.command
def tally(*stories: Path) -> None:
    """Count how recorded stories ended, by action and by cause.

    Args:
        stories: Files or folders.
    """
    _print_endings(_read(stories))


@app.command
def unpack(story: Path, folder: Path, /) -> None:
    """Write out a recording's dump, release and ending, and print the command that asks bayplan."""
    recording = casefile.read(story)
    casefile.write(folder / "end.json", recording["end"])
    print(shlex.join(["bayplan", *checking.write_inputs(recording, folder)]))


def say(text: str) -> None:
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {text}", file=sys.stderr)


def _range(seeds: str) -> range:
    if not (bounds := re.fullmatch(r"(\d+)(?:-(\d+))?", seeds)):
        raise ValueError("--seeds takes a number or a range such as 1-300")
    return range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)


def _read(paths: Iterable[Path]) -> list[Json]:
    if not (found := casefile.find(paths)):
        raise ValueError("name a recording, or a folder that has some")
    return sorted(map(casefile.read, found), key=lambda recording: recording["seed"])


def _print_endings(recordings: list[Json]) -> None:
    for verb in ("drain", "release", "scale"):
        ends = [each["end"] for each in recordings if verb in each["action"]]
        causes = Counter(c for end in ends for c in {each["cause"] for each in end["problems"]})
        listed = ", ".join(f"{cause} {count}" for cause, count in causes.most_common())
        print(f"{verb}: {sum(not end['good'] for end in ends)} of {len(ends)} bad. {listed}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    try:
        app()
    except (ApiError, OSError, RuntimeError, ValueError) as error:
        raise SystemExit(str(error)) from None

"""`replay` in the terminal, and its events as CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from pathlib import Path
from statistics import fmean

from rich.console import Console

from bayplan._errors import InputError
from bayplan._offline.replay import Outcome
from bayplan._offline.replay.results import Event, Sample, Summary
from bayplan._wording import counted, printable

from .compare import Figure
from .terminal import BAD, CAUTION, FAINT, GOOD, NAME, Rows, bar, console, heading, item, say, text

_PERIODS = 12
_SHOWN = 12
_ROUTINE = ("arrived", "bound", "finished", "unschedulable")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def print_replay(outcome: Outcome) -> None:
    out, summary = console(), outcome.summary
    say(out, (headline(summary), f"{NAME} {GOOD if outcome.fits else BAD}"))
    if harm := ", ".join(counted(n, *nouns) for n, nouns in _mishaps(summary) if n):
        say(out, (harm, CAUTION))
    waits = summary.waits
    percentiles = {"p50": waits.p50, "p90": waits.p90, "p99": waits.p99, "longest": waits.max}
    say(out, "Waits: ", ", ".join(f"{name} {span(each)}" for name, each in percentiles.items()))
    in_use = f"{summary.mean_nodes_used:,.1f} on average, {summary.peak_nodes_used:,} at most"
    say(out, f"Nodes in use: {in_use}")
    _timeline(out, outcome)
    if notable := incidents(outcome):
        heading(out, "Incidents")
        rows = Rows(">at", "what", "pod", "node", "")
        for each in notable[:_SHOWN]:
            gist = each.message.partition(". Threshold")[0].removeprefix("The node was ")
            rows.add(span(each.time, exact=True), each.event, each.pod, each.node, gist)
        rows.print(out)
        _rest(out, notable, "; --events FILE saves them all")
    if outcome.pending:
        heading(out, "Pending at the end")
        for pod in outcome.pending[:_SHOWN]:
            item(out, ("x", BAD), (f"{pod.namespace}/{pod.name}", NAME), ": ", pod.message)
        _rest(out, outcome.pending)


def replay_figures(outcome: Outcome) -> Iterator[Figure]:
    """For `compare`."""
    summary, waits = outcome.summary, outcome.summary.waits
    yield Figure("time", span(summary.seconds))
    yield Figure("pods finished", f"{summary.finished:,}", summary.finished)
    yield Figure("pods left Pending", f"{summary.pending:,}", -summary.pending)
    mean, peak = round(summary.mean_nodes_used, 1), summary.peak_nodes_used
    yield Figure("nodes in use, on average", f"{mean:,}", -mean)
    yield Figure("nodes in use, at most", f"{peak:,}", -peak)
    for count, (noun, plural) in _mishaps(summary):
        yield Figure(plural or f"{noun}s", f"{count:,}", -count)
    for name, wait in (("median", waits.p50), ("p99", waits.p99), ("longest", waits.max)):
        yield Figure(f"{name} wait", span(wait), -wait)


def headline(summary: Summary) -> str:
    pods, nodes = counted(summary.pods, "pod"), counted(summary.nodes, "node")
    ends = f"{summary.finished:,} finished, {summary.pending:,} Pending at the end"
    return f"{pods} on {nodes} over {span(summary.seconds)}: {ends}"


def incidents(outcome: Outcome) -> list[Event]:
    return [each for each in outcome.events if each.event not in _ROUTINE]


def span(seconds: float, *, exact: bool = False) -> str:
    """`45s`, `1m30s`, `3d4h`: the two largest units, unless `exact`."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts if exact else parts[:2])


def share(samples: Sequence[Sample], resource: str, *, used: bool = False) -> float:
    """Of what is allocatable: how much is requested or, of memory, used."""
    taken = sum(each.memory_used if used else each.requested[resource] for each in samples)
    return taken / (sum(each.allocatable.get(resource, 0) for each in samples) or 1)


def resources_asked(outcome: Outcome) -> list[str]:
    return [name for name, mean in outcome.summary.utilisation.items() if mean]


def write_events(events: Iterable[Event], path: str) -> None:
    try:
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(Event.__struct_fields__)
            for each in events:
                time = f"{each.time:.3f}".rstrip("0").rstrip(".")
                writer.writerow(
                    [time, each.event, *map(_inert, (each.pod, each.node, each.message))]
                )
    except OSError as error:
        raise InputError(f"--events {path}: {error.strerror}") from None


def _inert(cell: str) -> str:
    """A spreadsheet would run it as a formula."""
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


def _mishaps(summary: Summary) -> list[tuple[int, tuple[str, str]]]:
    return [
        (summary.evictions, ("eviction", "")),
        (summary.preemptions, ("preemption", "")),
        (summary.oom_kills, ("OOM kill", "")),
        (summary.rejections, ("pod rejected by a kubelet", "pods rejected by kubelets")),
        (summary.lost, ("pod lost with its node", "pods lost with their nodes")),
        (summary.abandoned, ("Job given up", "Jobs given up")),
    ]


def _timeline(out: Console, outcome: Outcome) -> None:
    resources, timeline = resources_asked(outcome), outcome.timeline
    requested = (f"{name} requested" for name in resources)
    rows = Rows(">from", ">nodes used", ">pods", ">pending", *requested, "memory used")
    size = ceil(len(timeline) / _PERIODS)
    for samples in (timeline[start : start + size] for start in range(0, len(timeline), size)):
        counts = zip(
            *((each.nodes_used, each.bound, each.pending) for each in samples), strict=True
        )
        shares = [*(share(samples, n) for n in resources), share(samples, "memory", used=True)]
        rows.add(
            span(samples[0].time),
            *(f"{fmean(values):,.1f}" for values in counts),
            *(text(bar(each, 6), f" {each:6.1%}") for each in shares),
        )
    out.print()
    rows.print(out)


def _rest(out: Console, rows: Sequence[object], advice: str = "") -> None:
    if len(rows) > _SHOWN:
        say(out, (f"and {len(rows) - _SHOWN:,} more{advice}", FAINT), indent=2)

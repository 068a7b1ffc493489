"""`replay` in the terminal."""

from collections.abc import Iterator, Sequence
from math import ceil
from statistics import fmean

from rich.console import Console

from bayplan._questions.replay import ReplayResult
from bayplan._questions.replay.results import Event, Sample, Summary, Waits
from bayplan._wording import counted

from .compare import Figure
from .terminal import BAD, CAUTION, FAINT, GOOD, NAME, Rows, bar, console, heading, item, say, text

_PERIODS = 12
_SHOWN = 12
_ROUTINE = ("arrived", "bound", "finished", "unschedulable")
TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def print_replay(result: ReplayResult) -> None:
    out, summary = console(), result.summary
    say(out, (headline(summary), f"{NAME} {GOOD if result.fits else BAD}"))
    if disrupted := ", ".join(counted(n, *nouns) for n, nouns in _disruptions(summary) if n):
        say(out, (disrupted, CAUTION))
    if summary.waits:
        waits = _waits(summary.waits).items()
        say(out, "Waits: ", ", ".join(f"{name} {duration_text(each)}" for name, each in waits))
    in_use = f"{summary.mean_nodes_used:,.1f} on average, {summary.peak_nodes_used:,} at most"
    say(out, f"Nodes in use: {in_use}")
    if summary.peak_nodes_used:
        _timeline(out, result)
    if notable := incidents(result):
        heading(out, "Incidents")
        rows = Rows(">at", "what", "pod", "node", "")
        for each in notable[:_SHOWN]:
            gist = each.message.partition(". Threshold")[0].removeprefix("The node was ")
            rows.add(
                duration_text(each.time, exact=True),
                each.event,
                each.pod or "",
                each.node or "",
                gist,
            )
        rows.print(out)
        _rest(out, notable, "; --events FILE saves them all")
    if result.pending:
        heading(out, "Pending at the end")
        for pod in result.pending[:_SHOWN]:
            item(out, ("x", BAD), (f"{pod.namespace}/{pod.name}", NAME), ": ", pod.message)
        _rest(out, result.pending)


def replay_figures(result: ReplayResult) -> Iterator[Figure]:
    """For `compare`."""
    summary = result.summary
    yield Figure("time replayed", duration_text(summary.seconds))
    yield Figure("pods finished", f"{summary.finished:,}", summary.finished)
    yield Figure("pods left Pending", f"{summary.pending:,}", -summary.pending)
    mean, peak = round(summary.mean_nodes_used, 1), summary.peak_nodes_used
    yield Figure("nodes in use, on average", f"{mean:,}", -mean)
    yield Figure("nodes in use, at most", f"{peak:,}", -peak)
    for count, (noun, plural) in _disruptions(summary):
        yield Figure(plural or f"{noun}s", f"{count:,}", -count)
    for name, wait in _waits(summary.waits).items() if summary.waits else ():
        # Leaving pods Pending shortens the others' waits, so that does not count as better.
        yield Figure(f"{name} wait", duration_text(wait), None if summary.pending else -wait)


def headline(summary: Summary) -> str:
    pods, nodes = counted(summary.pods, "pod"), counted(summary.nodes, "node")
    ends = f"{summary.finished:,} finished, {summary.pending:,} Pending at the end"
    return f"{pods} on {nodes} over {duration_text(summary.seconds)}: {ends}"


def incidents(result: ReplayResult) -> list[Event]:
    return [each for each in result.events if each.event not in _ROUTINE]


def duration_text(seconds: float, *, exact: bool = False) -> str:
    """`45s`, `1m30s`, `3d4h`: the two largest units, unless `exact`."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in TIME_UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts if exact else parts[:2])


def share(samples: Sequence[Sample], resource: str, *, used: bool = False) -> float:
    """Of what is allocatable: how much is requested or, of memory, used."""
    taken = sum(each.memory_used if used else each.requested[resource] for each in samples)
    return taken / (sum(each.allocatable.get(resource, 0) for each in samples) or 1)


def resources_asked(result: ReplayResult) -> list[str]:
    return [name for name, mean in result.summary.utilization.items() if mean]


def _waits(waits: Waits) -> dict[str, float]:
    return {
        "mean": waits.mean,
        "median": waits.p50,
        "p90": waits.p90,
        "p99": waits.p99,
        "longest": waits.max,
    }


def _disruptions(summary: Summary) -> list[tuple[int, tuple[str, str]]]:
    return [
        (summary.evicted, ("eviction", "")),
        (summary.preempted, ("preemption", "")),
        (summary.oom_killed, ("OOM kill", "")),
        (summary.rejected, ("pod rejected by a kubelet", "pods rejected by kubelets")),
        (summary.lost, ("pod lost with its node", "pods lost with their nodes")),
        (summary.failed_jobs, ("failed Job", "failed Jobs")),
    ]


def _timeline(out: Console, result: ReplayResult) -> None:
    resources, timeline = resources_asked(result), result.timeline
    requested = (f"{name} requested" for name in resources)
    rows = Rows(">from", ">nodes used", ">pods", ">pending", *requested, "memory used")
    size = ceil(len(timeline) / _PERIODS)
    for samples in (timeline[start : start + size] for start in range(0, len(timeline), size)):
        counts = zip(
            *((each.nodes_used, each.pods_bound, each.pods_pending) for each in samples),
            strict=True,
        )
        shares = [*(share(samples, n) for n in resources), share(samples, "memory", used=True)]
        rows.add(
            duration_text(samples[0].time),
            *(f"{fmean(values):,.1f}" for values in counts),
            *(text(bar(each, 6), f" {each:6.1%}") for each in shares),
        )
    out.print()
    rows.print(out)


def _rest(out: Console, rows: Sequence[object], advice: str = "") -> None:
    if len(rows) > _SHOWN:
        say(out, (f"and {len(rows) - _SHOWN:,} more{advice}", FAINT), indent=2)

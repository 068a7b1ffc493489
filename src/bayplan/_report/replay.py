"""The reports of `replay` and `compare --replay`."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import ceil
from operator import attrgetter
from statistics import fmean

from bayplan._questions.compare import Comparison
from bayplan._questions.replay.results import ReplayEvent, ReplayResult, ReplaySummary, Sample
from bayplan._questions.results import Placement
from bayplan._wording import counted

from . import blocks as b
from .compare import Figure, launched_figures, side_by_side
from .launched import launched_section

_PERIODS = 12
_ROWS = 12
_MOST_INCIDENTS = 2000  # More would make the page slow.
_ROUTINE = ("arrived", "bound", "finished", "unschedulable")
_STOPS = ("evicted", "preempted", "oom-killed", "rejected", "lost")
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def replay_report(result: ReplayResult) -> b.Blocks:
    summary = result.summary
    size = f"{counted(summary.pods, 'pod')} on {counted(summary.nodes, 'node')}"
    ends = f"{summary.finished:,} finished, {summary.pending:,} Pending at the end"
    yield b.Headline(f"{size} over {_duration(summary.seconds)}: {ends}", result.fits)
    if disrupted := ", ".join(counted(*each) for each in _disruptions(summary) if each[0]):
        yield b.Paragraph(b.Span(disrupted, "caution"))
    if waits := _waits(summary):
        yield b.Paragraph("Waits: " + ", ".join(f"{k} {_duration(v)}" for k, v in waits.items()))
    in_use = f"{summary.mean_nodes_used:,.1f} on average, {summary.peak_nodes_used:,} at most"
    yield b.Paragraph(f"Nodes in use: {in_use}")
    resources = [name for name, mean in summary.utilization.items() if mean]
    yield from _charts(result, resources)
    if summary.peak_nodes_used:
        yield b.Section("", [_timeline(result.timeline, resources)])
    yield from launched_section(result.launched)
    if incidents := [each for each in result.events if each.event not in _ROUTINE]:
        yield b.Section("Incidents", _incidents(incidents))
    if result.pending:
        yield b.Section("Pending at the end", b.shortened(result.pending, _ROWS, _pending))


def replays_report(comparison: Comparison[ReplayResult]) -> b.Blocks:
    yield side_by_side(comparison, replay_figures)
    end = max(variant.result.summary.seconds for variant in comparison.variants)
    charts: dict[str, Callable[[ReplayResult], b.Points]] = {
        "Nodes in use": lambda result: _steps(result, attrgetter("nodes_used")),
        "Pending pods": lambda result: _steps(result, attrgetter("pods_pending")),
        "Evictions so far": lambda result: _so_far(result, "evicted"),
        "Preemptions so far": lambda result: _so_far(result, "preempted"),
    }
    for title, points in charts.items():
        yield _chart(title, {each.name: points(each.result) for each in comparison.variants}, end)


def replay_figures(result: ReplayResult) -> Iterator[Figure]:
    summary = result.summary
    yield Figure("time replayed", _duration(summary.seconds))
    yield Figure("pods finished", f"{summary.finished:,}", summary.finished)
    yield Figure("pods left Pending", f"{summary.pending:,}", -summary.pending)
    mean, peak = round(summary.mean_nodes_used, 1), summary.peak_nodes_used
    yield Figure("nodes in use, on average", f"{mean:,}", -mean)
    yield Figure("nodes in use, at most", f"{peak:,}", -peak)
    yield from launched_figures(result.launched)
    for count, _, plural in _disruptions(summary):
        yield Figure(plural, f"{count:,}", -count)
    for name, wait in _waits(summary).items():
        # Leaving pods Pending shortens the others' waits, so that does not count as better.
        yield Figure(f"{name} wait", _duration(wait), None if summary.pending else -wait)


def _duration(seconds: float, *, exact: bool = False) -> str:
    """`45s`, `1m30s`, `3d4h`: the two largest units, unless `exact`."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in _TIME_UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts if exact else parts[:2])


def _waits(summary: ReplaySummary) -> dict[str, float]:
    if (w := summary.waits) is None:
        return {}
    return {"mean": w.mean, "median": w.p50, "p90": w.p90, "p99": w.p99, "longest": w.max}


def _disruptions(summary: ReplaySummary) -> list[tuple[int, str, str]]:
    return [
        (summary.evicted, "eviction", "evictions"),
        (summary.preempted, "preemption", "preemptions"),
        (summary.oom_killed, "OOM kill", "OOM kills"),
        (summary.rejected, "pod rejected by a kubelet", "pods rejected by kubelets"),
        (summary.lost, "pod lost with its node", "pods lost with their nodes"),
        (summary.failed_jobs, "failed Job", "failed Jobs"),
    ]


def _shares(samples: Sequence[Sample], resources: Sequence[str]) -> dict[str, float]:
    """How much of what is allocatable is requested, and how much of the memory is used."""

    def share(taken: Iterator[int], resource: str) -> float:
        return sum(taken) / (sum(each.allocatable.get(resource, 0) for each in samples) or 1)

    shares = {f"{r} requested": share((s.requested[r] for s in samples), r) for r in resources}
    return shares | {"memory used": share((each.memory_used for each in samples), "memory")}


def _timeline(timeline: Sequence[Sample], resources: Sequence[str]) -> b.Table:
    def row(period: Sequence[Sample]) -> tuple[b.Text, ...]:
        counts = map(attrgetter, ("nodes_used", "pods_bound", "pods_pending"))
        return (
            _duration(period[0].time),
            *(f"{fmean(map(count, period)):,.1f}" for count in counts),
            *(b.Bar(share, f"{share:6.1%}", 6) for share in _shares(period, resources).values()),
        )

    size = ceil(len(timeline) / _PERIODS)
    periods = (timeline[start : start + size] for start in range(0, len(timeline), size))
    headings = ">from", ">nodes used", ">pods", ">pending", *_shares([], resources)
    return b.Table(headings, map(row, periods))


def _incidents(incidents: Sequence[ReplayEvent]) -> b.Blocks:
    def row(event: ReplayEvent) -> tuple[b.Text, ...]:
        gist = event.message.partition(". Threshold")[0].removeprefix("The node was ")
        why = gist if gist == event.message else b.Folded(gist, [b.Paragraph(event.message)])
        when = _duration(event.time, exact=True)
        return when, event.event, event.pod or "", event.node or "", why

    table = b.table_of((">at", "what", "pod", "node", ""), row)
    yield table(incidents[:_ROWS])
    if rest := incidents[_ROWS:]:
        listed: list[b.Block] = [table(rest[:_MOST_INCIDENTS])]
        if unlisted := len(rest[_MOST_INCIDENTS:]):
            listed.append(b.Paragraph(f"and {unlisted:,} more, which only --events FILE lists"))
        summary = b.Span(f"and {len(rest):,} more", "faint")
        yield b.Folded(summary, listed, advice="; --events FILE saves them all")


def _pending(pods: Sequence[Placement]) -> b.List:
    return b.List(b.Item((b.strong(f"{p.namespace}/{p.name}"), ": ", p.message), "x") for p in pods)


def _charts(result: ReplayResult, resources: Sequence[str]) -> Iterator[b.Chart]:
    def percent(name: str) -> b.Points:
        return _steps(result, lambda sample: 100 * _shares([sample], resources)[name])

    def counts(fields: Mapping[str, str]) -> dict[str, b.Points]:
        return {name: _steps(result, attrgetter(field)) for name, field in fields.items()}

    happened, end = {each.event for each in result.events}, result.summary.seconds
    yield _chart("Percent of allocatable", {n: percent(n) for n in _shares([], resources)}, end)
    yield _chart("Nodes", counts({"up": "nodes_up", "in use": "nodes_used"}), end)
    yield _chart("Pods", counts({"bound": "pods_bound", "pending": "pods_pending"}), end)
    if stops := [how for how in _STOPS if how in happened]:
        yield _chart("Pods stopped so far", {how: _so_far(result, how) for how in stops}, end)


def _chart(title: str, series: Mapping[str, b.Points], end: float) -> b.Chart:
    """Time is in the largest unit of which the replay lasts three, so that ticks are round."""
    unit, size = next((each for each in _TIME_UNITS if end >= 3 * each[1]), _TIME_UNITS[-1])
    scaled = {name: [(x / size, y) for x, y in points] for name, points in series.items()}
    return b.Chart(title, scaled, unit)


def _steps(result: ReplayResult, value: Callable[[Sample], float]) -> b.Points:
    """A line that is level from the start of each sample to its end."""
    ends = [*(sample.time for sample in result.timeline[1:]), result.summary.seconds]
    slices = zip(result.timeline, ends, strict=True)
    return [(time, value(sample)) for sample, end in slices for time in (sample.time, end)]


def _so_far(result: ReplayResult, event: str) -> b.Points:
    times = [each.time for each in result.events if each.event == event]
    width = result.summary.seconds / len(result.timeline) + 0.001  # Times are rounded.
    return _steps(result, lambda sample: bisect_right(times, sample.time + width))

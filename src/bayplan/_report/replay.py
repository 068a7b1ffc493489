"""The reports of `replay` and `compare --replay`."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import ceil
from operator import attrgetter

from bayplan._questions.compare import Comparison
from bayplan._questions.replay.results import (
    STOPS,
    ReplayEvent,
    ReplayResult,
    ReplaySummary,
    Sample,
)
from bayplan._wording import counted

from . import blocks as b
from .compare import Figure, launched_figures, side_by_side, verdict
from .cost import launched_section
from .reasons import Reason, in_the_way

_PERIODS = 12
_ROWS = 12
_MOST_INCIDENTS = 20_000  # More would make the page slow.
_ROUTINE = ("arrived", "bound", "finished", "unschedulable")
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def replay_report(result: ReplayResult) -> b.Blocks:
    summary = result.summary
    size = f"{counted(summary.pods, 'pod')} on {counted(summary.nodes, 'node')}"
    ends = f"{summary.finished:,} finished, {summary.pending:,} Pending at the end"
    yield b.Headline(f"{size} over {_duration(summary.seconds)}: {ends}.", result.fits)
    if disrupted := ", ".join(counted(*each) for each in _disruptions(summary) if each[0]):
        yield b.Paragraph(b.Span(disrupted, "caution"))
    if waits := _waits(summary):
        figures = ", ".join(f"{name} {_duration(wait)}" for name, wait in waits.items())
        yield b.Paragraph(f"Waits: {figures if waits['longest'] else 'none'}")
    if summary.peak_pending:
        longest = _duration(summary.longest_wait)
        yield b.Paragraph(
            f"Queue: {counted(summary.peak_pending, 'pod')} at most, for up to {longest}"
        )
    if lost := _gpu_hours_lost(result):
        held = sum(job.gpu_hours for job in result.jobs)
        yield b.Paragraph(f"GPU-hours lost: {lost:,.1f} of {held:,.1f}")
    in_use = f"{summary.mean_nodes_used:,.1f} on average, {summary.peak_nodes_used:,} at most"
    yield b.Paragraph(f"Nodes in use: {in_use}")
    yield from in_the_way(
        [Reason("Pending", p.message, [f"{p.namespace}/{p.name}"]) for p in result.pending]
    )
    resources = [name for name, mean in summary.utilization.items() if mean]
    yield from _charts(result, resources)
    if summary.peak_nodes_used:
        note = "counts are the most at any moment, and shares are means"
        yield b.Section("Over time", [_timeline(result.timeline, resources)], note)
    yield from launched_section(result.launched)
    if result.stops:
        yield b.Section("Pods stopped, by workload", _stops(result.stops))
    if incidents := [each for each in result.events if each.event not in _ROUTINE]:
        yield b.Section("Incidents", _incidents(incidents))


def replays_report(comparison: Comparison[ReplayResult]) -> b.Blocks:
    yield verdict(comparison, "no pod is Pending at the end", "pods are Pending at the end")
    yield from side_by_side(comparison, replay_figures)
    results = {each.name: each.result for each in comparison.variants}
    yield from _peak_charts(results)
    for how in _stops_in(results.values()):
        so_far = {name: _so_far(result, how) for name, result in results.items()}
        yield _chart(f"Pods {how} so far", so_far)


def replay_figures(result: ReplayResult) -> Iterator[Figure]:
    summary = result.summary
    yield Figure("time replayed", _duration(summary.seconds))
    yield Figure("pods finished", f"{summary.finished:,}", summary.finished)
    yield Figure("pods left Pending", f"{summary.pending:,}", -summary.pending)
    yield Figure("pods Pending, at most", f"{summary.peak_pending:,}", -summary.peak_pending)
    mean, peak = round(summary.mean_nodes_used, 1), summary.peak_nodes_used
    yield Figure("nodes in use, on average", f"{mean:,}", -mean)
    yield Figure("nodes in use, at most", f"{peak:,}", -peak)
    yield from launched_figures(result.launched)
    for count, _, plural in _disruptions(summary):
        yield Figure(plural, f"{count:,}", -count)
    if any(job.gpus for job in result.jobs):
        lost = round(_gpu_hours_lost(result), 1)
        yield Figure("GPU-hours lost", f"{lost:,}", -lost)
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
        (summary.restarted, "pod restarted with its gang", "pods restarted with their gangs"),
        (summary.timed_out, "pod past its deadline", "pods past their deadlines"),
        (summary.failed_jobs, "failed Job", "failed Jobs"),
    ]


def _gpu_hours_lost(result: ReplayResult) -> float:
    return sum(job.gpu_hours_lost for job in result.jobs)


def _shares(samples: Sequence[Sample], resources: Sequence[str]) -> dict[str, float]:
    """How much of what is allocatable is requested, and how much of the memory is used."""

    def share(taken: Iterator[int], resource: str) -> float:
        return sum(taken) / (sum(each.allocatable.get(resource, 0) for each in samples) or 1)

    shares = {f"{r} requested": share((s.requested[r] for s in samples), r) for r in resources}
    return shares | {"memory used": share((each.memory_used for each in samples), "memory")}


def _timeline(timeline: Sequence[Sample], resources: Sequence[str]) -> b.Table:
    def row(period: Sequence[Sample]) -> tuple[b.Text, ...]:
        counts = map(attrgetter, ("peak_nodes_used", "peak_pods_bound", "peak_pods_pending"))
        return (
            _duration(period[0].time),
            *(f"{max(map(count, period)):,}" for count in counts),
            *(b.Bar(share, f"{share:6.1%}", 6) for share in _shares(period, resources).values()),
        )

    size = ceil(len(timeline) / _PERIODS)
    periods = (timeline[start : start + size] for start in range(0, len(timeline), size))
    headings = ">from", ">nodes used", ">pods", ">pending", *_shares([], resources)
    return b.Table(headings, map(row, periods))


def _stops(stops: Mapping[str, Mapping[str, int]]) -> b.Blocks:
    kinds = [how for how in STOPS if any(how in counts for counts in stops.values())]

    def row(name: str) -> tuple[b.Text, ...]:
        return name, *(f"{stops[name].get(how, 0):,}" for how in kinds)

    table = b.table_of(("workload", *(f">{how}" for how in kinds)), row)
    return b.shortened(sorted(stops, key=lambda name: -sum(stops[name].values())), table, _ROWS)


def _incidents(incidents: Sequence[ReplayEvent]) -> b.Blocks:
    def row(event: ReplayEvent) -> tuple[b.Text, ...]:
        gist = event.message.partition(". Threshold")[0].removeprefix("The node was ")
        why = gist if gist == event.message else b.Folded(gist, [b.Paragraph(event.message)])
        when = _duration(event.time, exact=True)
        return when, event.event, event.pod or "", event.node or "", why

    headings = ">at", "what", "pod", "node", ""
    yield b.Table(headings, map(row, incidents[:_ROWS]))
    if rest := incidents[_ROWS:]:
        every = b.Table(headings, map(row, incidents[:_MOST_INCIDENTS]), has_filter=True)
        listed: list[b.Block] = [every]
        if unlisted := len(incidents[_MOST_INCIDENTS:]):
            listed.insert(0, b.Paragraph(f"Only --events FILE lists the last {unlisted:,}."))
        summary = b.Span(f"and {len(rest):,} more", "faint")
        yield b.Folded(summary, listed, advice="; --events FILE saves them all")


def _charts(result: ReplayResult, resources: Sequence[str]) -> Iterator[b.Chart]:
    def requested(name: str) -> b.Points:
        return _steps(result, lambda sample: 100 * sample.peak_utilization[name])

    yield from _peak_charts({"": result})
    shares = {f"{name} requested": requested(name) for name in resources}
    shares["memory used (mean)"] = _steps(result, lambda s: 100 * _shares([s], ())["memory used"])
    yield _chart("Share of allocatable", shares, _peaks_note([result]), "%")
    if stops := _stops_in([result]):
        yield _chart("Pods stopped so far", {how: _so_far(result, how) for how in stops})


def _peak_charts(results: Mapping[str, ReplayResult]) -> Iterator[b.Chart]:
    """The queue has charts of its own, since it would lie flat beside the pods that run."""

    def lines(value: Callable[[Sample], float]) -> dict[str, b.Points]:
        return {name: _steps(result, value) for name, result in results.items()}

    note = _peaks_note(results.values())
    unit, size = _unit_for(max(result.summary.longest_wait for result in results.values()))
    yield _chart("Pending pods", lines(attrgetter("peak_pods_pending")), note)
    yield _chart("Longest wait", lines(lambda sample: sample.longest_wait / size), note, unit)
    yield _chart("Bound pods", lines(attrgetter("peak_pods_bound")), note)
    nodes = lines(attrgetter("peak_nodes_used"))
    if alone := results.get(""):
        nodes = {"in use": nodes[""], "up (mean)": _steps(alone, attrgetter("nodes_up"))}
    yield _chart("Nodes" if alone else "Nodes in use", nodes, note)


def _peaks_note(results: Iterable[ReplayResult]) -> str:
    widths = {_duration(each.summary.seconds / len(each.timeline)) for each in results}
    return f"The most at any moment, in steps of {' and '.join(sorted(widths))}"


def _stops_in(results: Iterable[ReplayResult]) -> list[str]:
    happened = {how for each in results for counts in each.stops.values() for how in counts}
    return [how for how in STOPS if how in happened]


def _chart(title: str, series: Mapping[str, b.Points], note: str = "", y_unit: str = "") -> b.Chart:
    unit, size = _unit_for(max(points[-1][0] for points in series.values()))
    scaled = {name: [(x / size, y) for x, y in points] for name, points in series.items()}
    return b.Chart(title, scaled, unit, y_unit, note)


def _unit_for(seconds: float) -> tuple[str, int]:
    """The largest of which there are three, so that ticks are round."""
    return next((each for each in _TIME_UNITS if seconds >= 3 * each[1]), _TIME_UNITS[-1])


def _steps(result: ReplayResult, value: Callable[[Sample], float]) -> b.Points:
    """A line that is level from the start of each sample to its end."""
    ends = [*(sample.time for sample in result.timeline[1:]), result.summary.seconds]
    slices = zip(result.timeline, ends, strict=True)
    return [(time, value(sample)) for sample, end in slices for time in (sample.time, end)]


def _so_far(result: ReplayResult, event: str) -> b.Points:
    times = [each.time for each in result.events if each.event == event]
    moments = (*(sample.time for sample in result.timeline), result.summary.seconds)
    return [(time, bisect_right(times, time)) for time in moments]

"""Replays as sections of the page: figures, charts over time, incidents."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence

from bayplan._questions.replay import ReplayResult
from bayplan._questions.replay.results import Sample

from ..replay import TIME_UNITS, duration_text, headline, incidents, resources_asked, share
from .chart import Points, line_chart
from .document import print_page
from .markup import Markup, figures, section, table, tag

_MOST_ROWS = 2000
_DISRUPTIONS = ("evicted", "preempted", "oom-killed", "rejected", "lost")


def print_replay_page(result: ReplayResult) -> None:
    summary, notable = result.summary, incidents(result)
    numbers: dict[str, str | float] = {
        "median wait": duration_text(summary.waits.p50) if summary.waits else "-",
        "p99 wait": duration_text(summary.waits.p99) if summary.waits else "-",
        "nodes in use, on average": round(summary.mean_nodes_used, 1),
        "nodes in use, at most": summary.peak_nodes_used,
        "evictions": summary.evicted,
        "preemptions": summary.preempted,
    }
    events = [
        (duration_text(e.time, exact=True), e.event, e.pod or "", e.node or "", e.message)
        for e in notable
    ]
    pending = [(f"{pod.namespace}/{pod.name}", pod.message) for pod in result.pending]
    sections = [
        section(headline(summary), figures(numbers)),
        section("Over time", _charts(result)),
        _listing("Incidents", [">at", "what", "pod", "node", ""], events),
        _listing("Pending at the end", ["pod", "why"], pending),
    ]
    print_page("replay", sections, result.warnings)


def comparison_charts(results: Mapping[str, ReplayResult]) -> Markup:
    """One line for each of several replays of the same input."""
    end = max(each.summary.seconds for each in results.values())

    def chart(title: str, points: Callable[[ReplayResult], Points]) -> Markup:
        return _chart(title, {name: points(each) for name, each in results.items()}, end)

    return section(
        "Over time",
        chart("Nodes in use", lambda each: _steps(each, lambda sample: sample.nodes_used)),
        chart("Pending pods", lambda each: _steps(each, lambda sample: sample.pods_pending)),
        chart("Evictions so far", lambda each: _so_far(each, "evicted")),
        chart("Preemptions so far", lambda each: _so_far(each, "preempted")),
    )


def _charts(result: ReplayResult) -> list[Markup]:
    def steps(value: Callable[[Sample], float]) -> Points:
        return _steps(result, value)

    def requested(resource: str) -> Points:
        return steps(lambda sample: 100 * share([sample], resource))

    shares = {f"{name} requested": requested(name) for name in resources_asked(result)}
    shares["memory used"] = steps(lambda sample: 100 * share([sample], "memory", used=True))
    happened = {each.event for each in result.events}
    charts: dict[str, Mapping[str, Points]] = {
        "Percent of allocatable": shares,
        "Nodes": {"up": steps(lambda s: s.nodes_up), "in use": steps(lambda s: s.nodes_used)},
        "Pods": {
            "bound": steps(lambda s: s.pods_bound),
            "pending": steps(lambda s: s.pods_pending),
        },
        "Pods stopped so far": {
            how: _so_far(result, how) for how in _DISRUPTIONS if how in happened
        },
    }
    end = result.summary.seconds
    return [_chart(title, series, end) for title, series in charts.items() if series]


def _chart(title: str, series: Mapping[str, Points], end: float) -> Markup:
    """The axis is in a unit in which its round numbers are round times."""
    unit, size = next((each for each in TIME_UNITS if end >= 3 * each[1]), TIME_UNITS[-1])
    scaled = {name: [(x / size, y) for x, y in points] for name, points in series.items()}
    return line_chart(title, scaled, x_text=lambda x: f"{x:g}{unit}")


def _steps(result: ReplayResult, value: Callable[[Sample], float]) -> Points:
    ends = [*(sample.time for sample in result.timeline[1:]), result.summary.seconds]
    slices = zip(result.timeline, ends, strict=True)
    return [(time, value(sample)) for sample, end in slices for time in (sample.time, end)]


def _so_far(result: ReplayResult, event: str) -> Points:
    times = [each.time for each in result.events if each.event == event]
    return _steps(result, lambda sample: bisect_right(times, sample.time + _width(result)))


def _width(result: ReplayResult) -> float:
    return result.summary.seconds / len(result.timeline) + 0.001  # Times are rounded.


def _listing(title: str, headings: list[str], rows: Sequence[Sequence[str]]) -> Markup | None:
    if not rows:
        return None
    rest = tag("p", f"The first {_MOST_ROWS:,} of {len(rows):,}.") if rows[_MOST_ROWS:] else None
    return section(title, rest, table(headings, rows[:_MOST_ROWS]))

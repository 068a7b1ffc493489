"""Replays as sections of the page: figures, charts over time, incidents."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence

from bayplan._offline.replay import Outcome
from bayplan._offline.replay.results import Sample

from ..replay import headline, incidents, resources_asked, share, span
from .chart import Points, line_chart
from .document import print_page
from .markup import Markup, figures, section, table, tag

_MOST_ROWS = 2000
_HARM = ("evicted", "preempted", "oom-killed", "rejected", "lost")


def print_replay_page(outcome: Outcome) -> None:
    summary, notable = outcome.summary, incidents(outcome)
    numbers: dict[str, str | float] = {
        "median wait": span(summary.waits.p50),
        "p99 wait": span(summary.waits.p99),
        "nodes in use, on average": summary.mean_nodes_used,
        "nodes in use, at most": summary.peak_nodes_used,
        "evictions": summary.evictions,
        "preemptions": summary.preemptions,
    }
    events = [(span(e.time, exact=True), e.event, e.pod, e.node, e.message) for e in notable]
    pending = [(f"{pod.namespace}/{pod.name}", pod.message) for pod in outcome.pending]
    sections = [
        section(headline(summary), figures(numbers)),
        section("Over time", _charts(outcome)),
        _listing("Incidents", [">at", "what", "pod", "node", ""], events),
        _listing("Pending at the end", ["pod", "why"], pending),
    ]
    print_page("replay", sections, outcome.warnings)


def rival_charts(outcomes: Mapping[str, Outcome]) -> Markup:
    """One line for each of several replays of the same input."""
    end = max(each.summary.seconds for each in outcomes.values())

    def chart(title: str, points: Callable[[Outcome], Points]) -> Markup:
        return _chart(title, {name: points(each) for name, each in outcomes.items()}, end)

    return section(
        "Over time",
        chart("Nodes in use", lambda each: _steps(each, lambda sample: sample.nodes_used)),
        chart("Pending pods", lambda each: _steps(each, lambda sample: sample.pending)),
        chart("Evictions so far", lambda each: _so_far(each, "evicted")),
        chart("Preemptions so far", lambda each: _so_far(each, "preempted")),
    )


def _charts(outcome: Outcome) -> list[Markup]:
    def steps(value: Callable[[Sample], float]) -> Points:
        return _steps(outcome, value)

    def requested(resource: str) -> Points:
        return steps(lambda sample: 100 * share([sample], resource))

    shares = {name: requested(name) for name in resources_asked(outcome)}
    shares["memory used"] = steps(lambda sample: 100 * share([sample], "memory", used=True))
    happened = {each.event for each in outcome.events}
    charts: dict[str, Mapping[str, Points]] = {
        "Percent requested": shares,
        "Nodes": {"working": steps(lambda s: s.nodes), "in use": steps(lambda s: s.nodes_used)},
        "Pods": {"bound": steps(lambda s: s.bound), "pending": steps(lambda s: s.pending)},
        "Pods stopped so far": {how: _so_far(outcome, how) for how in _HARM if how in happened},
    }
    end = outcome.summary.seconds
    return [_chart(title, series, end) for title, series in charts.items() if series]


def _chart(title: str, series: Mapping[str, Points], end: float) -> Markup:
    """The axis is in a unit in which its round numbers are round times."""
    units = (("d", 86400), ("h", 3600), ("m", 60), ("s", 0))
    unit, size = next((unit, size or 1) for unit, size in units if end >= 3 * size)
    scaled = {name: [(x / size, y) for x, y in points] for name, points in series.items()}
    return line_chart(title, scaled, x_text=lambda x: f"{x:g}{unit}")


def _steps(outcome: Outcome, value: Callable[[Sample], float]) -> Points:
    ends = [*(sample.time for sample in outcome.timeline[1:]), outcome.summary.seconds]
    slices = zip(outcome.timeline, ends, strict=True)
    return [(time, value(sample)) for sample, end in slices for time in (sample.time, end)]


def _so_far(outcome: Outcome, event: str) -> Points:
    times = [each.time for each in outcome.events if each.event == event]
    return _steps(outcome, lambda sample: bisect_right(times, sample.time + _width(outcome)))


def _width(outcome: Outcome) -> float:
    return outcome.summary.seconds / len(outcome.timeline) + 0.001  # times are rounded


def _listing(title: str, headings: list[str], rows: Sequence[Sequence[str]]) -> Markup | None:
    if not rows:
        return None
    rest = tag("p", f"The first {_MOST_ROWS:,} of {len(rows):,}.") if rows[_MOST_ROWS:] else None
    return section(title, rest, table(headings, rows[:_MOST_ROWS]))

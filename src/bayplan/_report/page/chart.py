"""Charts. Lines are SVG that stretches, and labels are HTML, so they keep their size."""

from math import ceil, floor, log10

from ..blocks import Bars, Chart
from .markup import Markup, tag

_COLOURS = 8


def line_chart(chart: Chart) -> Markup:
    """Both axes start at zero. Positions are percentages."""
    every = [point for points in chart.series.values() for point in points]
    widest, highest = (max((point[axis] for point in every), default=0) for axis in (0, 1))
    xs, ys = _ticks(widest, whole=False), _ticks(highest, whole=not chart.y_unit)

    def left(x: float) -> float:
        return round(100 * x / xs[-1], 2)

    def top(y: float) -> float:
        return round(100 - 100 * y / ys[-1], 2)

    lines = [tag("line", x1=0, x2=100, y1=top(y), y2=top(y)) for y in ys]
    labels = [tag("i", f"{x:g}{chart.x_unit}", class_="x", style=f"left: {left(x)}%") for x in xs]
    for y in ys:
        labels.append(tag("i", f"{y:,.10g}{chart.y_unit}", class_="y", style=f"top: {top(y)}%"))
    legend = []
    for index, (name, points) in enumerate(chart.series.items()):
        colour = f"--series: var(--colour-{index % _COLOURS})"
        path = " ".join(f"{left(x)},{top(y)}" for x, y in points)
        lines.append(tag("polyline", points=path, style=colour))
        legend.append(name and tag("span", name, class_="key", style=colour))
    picture = tag(
        "svg",
        lines,
        viewBox="0 0 100 100",
        preserveAspectRatio="none",
        role="img",
        aria_label=chart.title,
    )
    caption = tag("figcaption", tag("b", chart.title), legend, tag("small", chart.note))
    return tag("figure", caption, tag("div", picture, labels, class_="plot"), class_="chart")


def bar_chart(chart: Bars) -> Markup:
    """The bars start at zero."""
    longest = max((value for _, value, _ in chart.rows), default=0) or 1
    rows = (
        (tag("div", name), tag("div", tag("i", style=f"width: {value / longest:.1%}"), label))
        for name, value, label in chart.rows
    )
    return tag("figure", tag("figcaption", tag("b", chart.title)), tag("div", rows, class_="bars"))


def _ticks(highest: float, whole: bool) -> list[float]:
    """From zero in at most five round steps."""
    if highest <= 0:
        return [0, 1]
    unit = max(10.0 ** floor(log10(highest / 5)), whole)
    step = next(unit * size for size in (1, 2, 5, 10) if 5 * unit * size >= highest)
    return [step * index for index in range(ceil(highest / step) + 1)]

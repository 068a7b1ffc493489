"""Line charts as inline SVG."""

from math import ceil, floor, log10

from ..blocks import Chart
from .markup import Markup, tag

_WIDTH, _HEIGHT = 560, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 20, 10, 24
_COLOURS = 8


def line_chart(chart: Chart) -> Markup:
    """Both axes start at zero."""
    title, series, unit = chart.title, chart.series, chart.x_unit
    every = [point for points in series.values() for point in points]
    xs, ys = (_ticks(max((point[axis] for point in every), default=0)) for axis in (0, 1))

    def left(x: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * x / xs[-1], 1)

    def top(y: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _TOP - _BOTTOM) * y / ys[-1], 1)

    base = _HEIGHT - 6
    marks = [tag("text", f"{x:g}{unit}", x=left(x), y=base, text_anchor="middle") for x in xs]
    for y in ys:
        marks.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=top(y), y2=top(y)))
        marks.append(tag("text", f"{y:,.10g}", x=_LEFT - 6, y=top(y) + 4, text_anchor="end"))
    legend = []
    for index, (name, points) in enumerate(series.items()):
        colour = f"--series: var(--colour-{index % _COLOURS})"
        path = " ".join(f"{left(x)},{top(y)}" for x, y in points)
        marks.append(tag("polyline", points=path, style=colour))
        legend.append(tag("span", name, class_="key", style=colour))
    picture = tag("svg", marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", tag("b", title), legend), picture, class_="chart")


def _ticks(highest: float) -> list[float]:
    """From zero in at most five round steps."""
    if highest <= 0:
        return [0, 1]
    unit = 10.0 ** floor(log10(highest / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if 5 * unit * size >= highest)
    return [step * index for index in range(ceil(highest / step) + 1)]

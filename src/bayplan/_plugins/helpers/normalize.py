"""Go's integer arithmetic on scores, in floats.

Dividing floats is several times quicker, and `floor(a * 100 / b)` is exact while `a * 100` is
below 2**53.
"""

import numpy as np

from bayplan._cluster import Floats
from bayplan._framework import MAX_SCORE


def percent(part: Floats, whole: Floats | float) -> Floats:
    """`part * 100 // whole`, written over `part`."""
    part *= float(MAX_SCORE)
    part /= whole
    return np.floor(part, out=part)


def share_of_best(scores: Floats) -> Floats | int:
    best = extremes(scores)[1]
    return percent(scores.copy(), best) if best else 0


def extremes(values: Floats) -> tuple[float, float]:
    """The lowest and highest. `argmin` takes half the time of `min`."""
    return values.item(values.argmin()), values.item(values.argmax())

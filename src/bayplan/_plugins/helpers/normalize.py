"""kube-scheduler's integer arithmetic on scores, done in floats.

NumPy divides floats several times faster than integers, and `floor(a * 100 / b)` is exact while
`a * 100` is below 2**53.
"""

import numpy as np

from bayplan._cluster import Floats
from bayplan._framework import MAX_SCORE


def percent(part: Floats, whole: Floats | float) -> Floats:
    """`part * 100 // whole`. It overwrites `part`, which saves allocating an array."""
    part *= float(MAX_SCORE)
    part /= whole
    return np.floor(part, out=part)


def default_normalize(scores: Floats) -> Floats | int:
    """Scales the scores so that the highest is 100."""
    highest = min_and_max(scores)[1]
    return percent(scores.copy(), highest) if highest else 0


def min_and_max(values: Floats) -> tuple[float, float]:
    """By way of `argmin`, which takes half the time of `min`."""
    return values.item(values.argmin()), values.item(values.argmax())

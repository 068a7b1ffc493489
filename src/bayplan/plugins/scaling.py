"""Go's integer arithmetic on scores, in floats.

Dividing floats is several times quicker, and `floor(a * 100 / b)` is exact while `a * 100` is
below 2**53.
"""

import numpy as np

from bayplan.cluster import Floats
from bayplan.framework import MAX_SCORE


def percent(part: Floats, whole: Floats | float) -> Floats:
    """`part * 100 // whole`, written over `part`."""
    part *= MAX_SCORE
    part /= whole
    return np.floor(part, out=part)


def share_of_best(scores: Floats) -> Floats | int:
    best = float(scores.max())
    return percent(scores.copy(), best) if best else 0

"""A node scores the weight of each term, for each pod in its domain that the term concerns."""

from typing import Any

import numpy as np

from bayplan._cluster import Ints
from bayplan._framework import MAX_SCORE, Scores

from ..helpers.normalize import min_and_max


def normalized_sum(weighted_counts: list[tuple[int, Ints]]) -> Scores:
    """The lowest sum becomes 0 and the highest 100."""
    total: Any = None
    for weight, counts in weighted_counts:
        part = counts * weight
        total = part if total is None else np.add(total, part, out=total)
    lowest, highest = min_and_max(total)
    if lowest == highest:
        return 0
    scores = (total - lowest if lowest else total).astype(np.float64)
    # Dividing before multiplying keeps kube-scheduler's rounding: 29 of 100 gives 28.
    scores /= float(highest - lowest)
    scores *= float(MAX_SCORE)
    floored: Scores = np.floor(scores, out=scores)
    return floored

"""A quantity over time, kept exactly, so that no spike falls between two samples."""

from array import array
from itertools import pairwise

import numpy as np

from bayplan._kubelet import Curve


class Gauge:
    """A level that steps up and down, plus any number of curves."""

    def __init__(self) -> None:
        self.level = 0
        self._since = 0.0
        self._peak = 0
        self._pieces = array("d")
        """Straight pieces, four numbers each: start, end, first value, last value."""

    @property
    def peak(self) -> int:
        """A level that was left at the instant it was reached does not count."""
        return max(self._peak, self.level)

    def change(self, time: float, by: int) -> None:
        if time > self._since:
            self._pieces.extend((self._since, time, self.level, self.level))
            self._since, self._peak = time, self.peak
        self.level += by

    def add_curve(self, curve: Curve, start: float, end: float) -> None:
        ages = [0, *(age for age in curve.ages if 0 < age < end - start), end - start]
        for first, last in pairwise(ages if end > start else ()):
            self._pieces.extend((start + first, start + last, curve.at(first), curve.at(last)))

    def means(self, end: float, slices: int) -> list[float]:
        """Over equal slices of the time up to `end`."""
        if not end:
            return [self.level] * slices
        self.change(end, 0)
        start, stop, first, last = np.array(self._pieces).reshape(-1, 4).T
        means = []
        for left, right in pairwise(np.linspace(0, end, slices + 1)):
            inside = np.flatnonzero((start < right) & (stop > left))
            begins, ends = start[inside], stop[inside]
            low, high = np.maximum(begins, left), np.minimum(ends, right)
            midway = ((low + high) / 2 - begins) / np.maximum(ends - begins, 1e-9)
            values = first[inside] + (last[inside] - first[inside]) * midway
            means.append(float((values * (high - low)).sum() / (right - left)))
        return means

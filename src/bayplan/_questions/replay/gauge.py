"""A quantity over time, kept exactly, so that no spike falls between two samples."""

from array import array
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from bayplan._kubelet import Curve


class Gauge:
    """A level that steps up and down, plus any number of curves."""

    def __init__(self) -> None:
        self.level: float = 0
        self._since = 0.0
        self._pieces = array("d")
        """Straight pieces, four numbers each: start, end, first value, last value."""

    def change(self, time: float, by: float) -> None:
        self.set(time, self.level + by)

    def set(self, time: float, level: float) -> None:
        """A level that is left at the instant it was reached does not count."""
        if time > self._since:
            self._pieces.extend((self._since, time, self.level, self.level))
            self._since = time
        self.level = level

    def add_curve(self, curve: Curve, start: float, end: float) -> None:
        ages = [0, *(age for age in curve.ages if 0 < age < end - start), end - start]
        for first, last in pairwise(ages if end > start else ()):
            self._pieces.extend((start + first, start + last, curve.at(first), curve.at(last)))

    def means(self, end: float, slices: int) -> list[float]:
        """Over equal slices of the time up to `end`."""
        if not end:
            return [self.level] * slices
        means = []
        for left, right, begins, ends, first, last in self._slices(end, slices):
            low, high = np.maximum(begins, left), np.minimum(ends, right)
            midway = ((low + high) / 2 - begins) / np.maximum(ends - begins, 1e-9)
            values = first + (last - first) * midway
            means.append(float((values * (high - low)).sum() / (right - left)))
        return means

    def peaks(self, end: float, slices: int) -> list[float]:
        """As `means`. It is exact only where no pieces overlap: without curves."""
        peaks = [float(first.max(initial=0)) for *_, first, _ in self._slices(end, slices)]
        return [*peaks[:-1], max(peaks[-1], self.level)]

    def _slices(self, end: float, slices: int) -> Iterator[tuple[Any, ...]]:
        """The bounds of each slice, and the columns of the pieces that reach into it."""
        latest = array("d", (self._since, max(end, self._since), self.level, self.level))
        pieces = np.array(self._pieces + latest).reshape(-1, 4).T
        pieces = pieces[:, pieces[0].argsort(kind="stable")]
        reach = np.maximum.accumulate(pieces[1])
        for left, right in pairwise(np.linspace(0, end, slices + 1)):
            near = pieces[:, reach.searchsorted(left, "right") : pieces[0].searchsorted(right)]
            yield left, right, *near[:, near[1] > left]

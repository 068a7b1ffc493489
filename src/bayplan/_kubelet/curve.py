"""How much of something a pod uses as it gets older."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import lru_cache
from math import inf

import msgspec

from bayplan._objects.quantity import amount

from .durations import parse_seconds

_POINTS = re.compile(r"[,\s]+")
_EQUALS = re.compile(r"\s*=\s*")


class Curve(msgspec.Struct, frozen=True, gc=False):
    """Straight between its points, and level before the first and after the last."""

    ages: tuple[float, ...]
    sizes: tuple[float, ...]

    @staticmethod
    def constant(size: float) -> Curve:
        return Curve((0,), (size,))

    def at(self, age: float) -> float:
        ages, sizes = self.ages, self.sizes
        after = bisect_right(ages, age)
        if after in (0, len(ages)):
            return sizes[max(after - 1, 0)]
        before = after - 1
        part = (age - ages[before]) / (ages[after] - ages[before])
        return sizes[before] + (sizes[after] - sizes[before]) * part

    def next_point(self, age: float) -> float:
        after = bisect_right(self.ages, age)
        return self.ages[after] if after < len(self.ages) else inf

    def first_above(self, limit: float, age: float = 0) -> float:
        """The age, from `age` on, at which it passes `limit`."""
        size = self.at(age)
        if size > limit:
            return age
        for index in range(bisect_right(self.ages, age), len(self.ages)):
            later, then = self.ages[index], self.sizes[index]
            if then > limit:
                return age + (later - age) * (limit - size) / (then - size)
            age, size = later, then
        return inf

    def __add__(self, other: Curve) -> Curve:
        if other is ZERO or self is ZERO:
            return self if other is ZERO else other
        ages = tuple(sorted({*self.ages, *other.ages}))
        return Curve(ages, tuple(self.at(age) + other.at(age) for age in ages))


ZERO = Curve.constant(0)


@lru_cache(maxsize=4096)
def parse_curve(text: str) -> Curve:
    """From one quantity, or from points: `0s=200Mi, 10m=1Gi`."""
    if "=" not in text:
        return Curve.constant(_size(text))
    ages: list[float] = []
    sizes: list[float] = []
    for point in filter(None, _POINTS.split(_EQUALS.sub("=", text))):
        age, equals, size = point.partition("=")
        if not equals:
            raise ValueError(f"{point!r:.60} is not a point such as 10m=1Gi")
        if ages and parse_seconds(age) <= ages[-1]:
            raise ValueError(f"{point!r:.60} must be later than the point before it")
        ages.append(parse_seconds(age))
        sizes.append(_size(size))
    return Curve(tuple(ages), tuple(sizes))


def _size(text: str) -> int:
    if (size := amount("", text)) < 0:
        raise ValueError(f"{text!r:.60} must not be negative")
    if text.strip().endswith("m"):
        raise ValueError(f"{text!r:.60} means thousandths: write Mi or M")
    return size

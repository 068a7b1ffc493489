"""The small containers that columns are made of. Each has one entry per node row."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
A = TypeVar("A", bound=NDArray[Any])

_NAMES_KEPT = 256


def evict_oldest(by_name: dict[Any, Any]) -> None:
    """Call this before adding to a cache. Pods can name any label or resource, so caches by name
    need a bound. What is evicted is built again if it is asked for."""
    if len(by_name) >= _NAMES_KEPT:
        del by_name[next(iter(by_name))]


def read_only(array: A) -> A:
    array.setflags(write=False)
    return array


def resized(array: NDArray[Any], size: int) -> NDArray[Any]:
    """A copy, cut to `size` or padded with zeros."""
    if len(array) >= size:
        return array[:size].copy()
    return np.concatenate((array, np.zeros((size - len(array), *array.shape[1:]), array.dtype)))


class Tally:
    """A count per row. It is a dict while few rows count, so memory follows what is counted."""

    __slots__ = ("_dense", "_grouped", "_sparse", "total")
    DENSE_FROM = 64

    def __init__(self) -> None:
        self._sparse: dict[int, int] = {}
        self._dense: Ints | None = None
        self._grouped: list[tuple[Rows, Ints]] = []
        self.total = 0

    def add(self, row: int, count: int) -> None:
        self.total += count
        if (dense := self._dense) is not None:
            if row >= len(dense):
                dense = self._dense = resized(dense, 2 * row + 1)
            dense[row] += count
            for group_of, sums in self._grouped:
                if row < len(group_of):
                    sums[group_of[row]] += count
        elif count := count + self._sparse.get(row, 0):
            self._sparse[row] = count
        else:
            self._sparse.pop(row, None)

    def column(self, size: int) -> Ints:
        if self._dense is None:
            counts = np.zeros(size, np.int64)
            for row, count in self._sparse.items():
                counts[row] = count
            if len(self._sparse) < self.DENSE_FROM:
                return read_only(counts)
            self._dense, self._sparse = counts, {}
        elif len(self._dense) < size:
            self._dense = resized(self._dense, size)
        return read_only(self._dense[:size])

    def grouped(self, group_of: Rows, groups: int) -> Ints:
        """The sum for each group, given each row's. The last few groupings are kept up to date."""
        if self._dense is None and len(self._sparse) < self.DENSE_FROM:
            sums = np.zeros(groups, np.int64)
            for row, count in self._sparse.items():
                sums[group_of.item(row)] += count
            return sums
        for known, sums in self._grouped:
            if known is group_of:
                return sums.copy()
        sums = np.bincount(group_of, self.column(len(group_of)), groups).astype(np.int64)
        self._grouped = [*self._grouped[-2:], (group_of, sums)]
        return sums.copy()


class Codes:
    """A value per row as a small integer, so that a rule runs once per distinct value.

    Code 0 stands for None.
    """

    def __init__(self, values: Iterable[Hashable]) -> None:
        self.code_of: dict[Any, int] = {None: 0}
        self.column: Rows = np.array([self._code(value) for value in values], np.intp)

    def put(self, row: int, value: Hashable) -> None:
        if row == len(self.column):
            self.column = resized(self.column, row + 1)
        self.column[row] = self._code(value)

    @property
    def bloated(self) -> bool:
        """Whether most codes belong to values that no row has any more."""
        return len(self.code_of) > 2 * len(self.column) + 16

    def _code(self, value: Hashable) -> int:
        return self.code_of.setdefault(value, len(self.code_of))


class ChangeLog:
    """Which rows changed lately, so that a derived column can redo just those."""

    __slots__ = ("_rows", "version")
    KEPT = 512

    def __init__(self) -> None:
        self._rows: list[int] = []
        self.version = 0

    def add(self, row: int) -> None:
        self.version += 1
        self._rows.append(row)
        if len(self._rows) > 2 * self.KEPT:
            del self._rows[: self.KEPT]

    def since(self, version: int) -> set[int] | None:
        """None if that is too long ago."""
        behind = self.version - version
        return set(self._rows[len(self._rows) - behind :]) if behind <= len(self._rows) else None

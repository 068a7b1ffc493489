"""Nodes grouped by the value of a label, such as the zone."""

from functools import cached_property

import numpy as np

from .columns import A, Ints, Mask, Rows


class Domains:
    """The distinct values of a label among some nodes of a view, in no stated order."""

    def __init__(self, codes: Rows, distinct: int, among: Mask | None, unlabelled: bool) -> None:
        self._codes, self._among = codes, among
        self._present = np.zeros(distinct, np.bool_)
        self._present[codes if among is None else codes[among]] = True
        self._present[0] &= unlabelled
        self._count = int(np.count_nonzero(self._present))

    def __len__(self) -> int:
        return self._count

    def sum(self, values: Ints) -> Ints:
        """From a value per node to a sum per domain."""
        nonzero = values != 0
        if self._among is not None:
            nonzero &= self._among
        index = self._index
        # Few nodes hold pods of any one application, and skipping the others is much faster.
        if self._among is not None or np.count_nonzero(nonzero) < len(values) // 4:
            rows = nonzero.nonzero()[0]
            index, values = index[rows], values[rows]
        return np.bincount(index, values, self._count + 1)[:-1].astype(np.int64)

    def per_node(self, values: A) -> A:
        """From a value per domain to a value per node; 0 for a node in none of the domains."""
        padded = np.zeros(self._count + 1, values.dtype)
        padded[:-1] = values
        return padded.take(self._index)  # type: ignore[return-value]

    @cached_property
    def _index(self) -> Rows:
        position = np.where(self._present, self._present.cumsum() - 1, self._count)
        return position.take(self._codes)

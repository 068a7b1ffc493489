"""Nodes grouped by the value of a label, such as the zone."""

from functools import cached_property

import numpy as np

from bayplan._objects import PodSelector

from .columns import A, Ints, Mask, Rows, Tally
from .state import Cluster


class Domains:
    """The distinct values of a label among some nodes of a view, in no stated order."""

    def __init__(
        self,
        cluster: Cluster,
        rows: Rows | None,
        codes: Rows,
        distinct: int,
        among: Mask | None,
        unlabelled: bool,
    ) -> None:
        """`codes` has each node's value as one of `distinct` codes, where 0 is for no label."""
        self._cluster, self._rows, self._codes, self._among = cluster, rows, codes, among
        self._present = np.zeros(distinct, np.bool_)
        self._present[codes if among is None else codes[among]] = True
        self._present[0] &= unlabelled
        self._count = int(np.count_nonzero(self._present))

    def __len__(self) -> int:
        return self._count

    def count(self, selector: PodSelector) -> Ints:
        """The pods that really are on those nodes and match, per domain."""
        tally = self._cluster.indexes.matching(selector)
        if self._rows is None:
            return self._tally(tally)
        return self.sum(tally.column(len(self._cluster.nodes)).take(self._rows))

    def sum(self, values: Ints) -> Ints:
        """From a value per node to a sum per domain."""
        return np.bincount(self._counts_in, values, self._count + 1)[:-1].astype(np.int64)

    def per_node(self, values: A) -> A:
        """From a value per domain to a value per node; 0 for a node in none of the domains."""
        padded = np.zeros(self._count + 1, values.dtype)
        padded[:-1] = values
        return padded.take(self._lies_in)  # type: ignore[return-value]

    def _tally(self, tally: Tally) -> Ints:
        return tally.grouped(self._counts_in, self._count + 1)[:-1]

    @cached_property
    def _lies_in(self) -> Rows:
        """Each node's domain. One past the last stands for none."""
        position = np.where(self._present, self._present.cumsum() - 1, self._count)
        return position.take(self._codes)

    @cached_property
    def _counts_in(self) -> Rows:
        """As `_lies_in`, but a node outside `among` adds to no domain's sum."""
        if self._among is None:
            return self._lies_in
        return np.where(self._among, self._lies_in, self._count)

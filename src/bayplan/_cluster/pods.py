"""Pods as columns, for work on many at once: choosing victims, counting nominated pods."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayplan._objects import Pod

from .columns import Ints, Mask, Rows, read_only, resized

NOT_STARTED = 2**62


def _priority(pod: Pod) -> int:
    return pod.priority


def start_time(pod: Pod) -> int:
    start = pod.status.start_time
    return int(start.timestamp()) if start else NOT_STARTED


def _held(pod: Pod, resource: str) -> int:
    return pod.demand.held.get(resource, 0)


class PodTable:
    """A slot per pod. A pod that leaves keeps its slot, with row -1, until the table is rebuilt."""

    def __init__(self) -> None:
        self.pods: list[Pod] = []
        self.slot_of: dict[str, int] = {}
        self.lowest_priority = 2**63
        """No pod in the table has a lower priority."""
        self._rows: Rows = np.zeros(16, np.intp)
        self._columns: dict[Hashable, tuple[Ints, int]] = {}
        """Each column, with the number of slots for which it has been worked out."""

    def add(self, pod: Pod, row: int) -> None:
        slot = self.slot_of[pod.uid] = len(self.pods)
        self.pods.append(pod)
        if pod.priority < self.lowest_priority:
            self.lowest_priority = pod.priority
        if slot == len(self._rows):
            self._rows = resized(self._rows, 2 * slot)
        self._rows[slot] = row

    def remove(self, uid: str) -> None:
        if (slot := self.slot_of.pop(uid, None)) is not None:
            self._rows[slot] = -1

    @property
    def bloated(self) -> bool:
        return len(self.pods) > 2 * len(self.slot_of) + 64

    @property
    def rows(self) -> Rows:
        return self._rows[: len(self.pods)]

    @property
    def priority(self) -> Ints:
        return self.column(_priority)

    def column(self, value_of: Callable[..., int], *args: Hashable) -> Ints:
        column, done = self._columns.get(key := (value_of, args)) or (np.zeros(0, np.int64), 0)
        if done < (size := len(self.pods)):
            if len(column) < size:
                column = resized(column, len(self._rows))
            column[done:size] = [value_of(pod, *args) for pod in self.pods[done:]]
            self._columns[key] = column, size
        return column[:size]


class Pods:
    """Some pods, each on a node of the view that they came from."""

    __slots__ = ("_columns", "_rows", "_slots", "_table", "node")

    def __init__(self, table: PodTable, slots: Rows, node: Rows) -> None:
        self._table, self._slots, self._rows = table, slots, table.rows[slots]
        self._columns: dict[Hashable, Ints] = {}
        self.node = node
        """For each pod, the index of its node in that view."""

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[Pod]:
        return map(self._table.pods.__getitem__, self._slots.tolist())

    def take(self, which: Mask | NDArray[np.integer[Any]]) -> Pods:
        return Pods(self._table, self._slots[which], self.node[which])

    def within(self, nodes: Mask) -> Pods:
        """Those on some nodes of the view, as if they came from `view.take(nodes)`."""
        kept = nodes[self.node]
        return Pods(self._table, self._slots[kept], (nodes.cumsum() - 1)[self.node[kept]])

    @property
    def priority(self) -> Ints:
        return self._from_table(_priority)

    @property
    def start_time(self) -> Ints:
        """Seconds since the epoch. A pod that has not started sorts after all that have."""
        return self._from_table(start_time)

    def requested(self, resource: str) -> Ints:
        return self._from_table(_held, resource)

    def _from_table(self, value_of: Callable[..., int], *args: Hashable) -> Ints:
        if (column := self._columns.get((value_of, args))) is None:
            column = read_only(self._table.column(value_of, *args)[self._slots])
            self._columns[value_of, args] = column
        return column

    def _measure(self, key: Hashable, value_of: Callable[[Pod], int]) -> Ints:
        if (column := self._columns.get(key)) is None:
            column = self._columns[key] = np.fromiter(map(value_of, self), np.int64, len(self))
        return column

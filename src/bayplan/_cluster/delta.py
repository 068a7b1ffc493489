"""Pods that a hypothesis adds to their nodes or takes away, and what that does to each row."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from bayplan._objects import Pod

from .columns import Ints
from .pods import Pods

K = TypeVar("K", bound=Hashable)


class PodDelta:
    __slots__ = ("_known", "_size", "adds", "pods", "signs")

    def __init__(self, pods: Pods, signs: Ints, size: int, *, adds: bool) -> None:
        self.pods, self._size, self.adds = pods, size, adds
        self.signs = signs
        """For each pod: +1 if it is added, -1 if it is taken away, and 0 if it stays as it is."""
        self._known: dict[Hashable, Any] = {}

    def requested(self, resource: str) -> Ints:
        if (shift := self._known.get(resource)) is None:
            shift = self._known[resource] = self._by_row(self.pods.requested(resource))
        return shift

    def measured(self, key: Hashable, value_of: Callable[[Pod], int]) -> Ints:
        if (shift := self._known.get(key)) is None:
            shift = self._known[key] = self._by_row(self.pods._measure(key, value_of))
        return shift

    def added_keys(self, keys_of: Callable[[Pod], Iterable[K]]) -> Collection[K]:
        if not self.adds:
            return ()
        if (keys := self._known.get(keys_of)) is None:
            keys = self._known[keys_of] = {key: None for pod in self.pods for key in keys_of(pod)}
        return keys

    def _by_row(self, values: Ints) -> Ints:
        shift = np.zeros(self._size, np.int64)
        np.add.at(shift, self.pods._rows, values * self.signs)
        return shift

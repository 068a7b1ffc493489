from collections.abc import Callable, Hashable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(dict[K, V]):
    """Works out the value of a key that is missing, and drops the oldest entry when it is full.

    A plugin's state is copied and pickled with a simulation, which `lru_cache` does not allow.
    """

    def __init__(self, compute: Callable[[K], V], limit: int = 4096) -> None:
        self._compute, self._limit = compute, limit

    def __missing__(self, key: K) -> V:
        if len(self) >= self._limit:
            del self[next(iter(self))]
        value = self[key] = self._compute(key)
        return value

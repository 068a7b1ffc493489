"""Finds the selectors that match some labels without trying them all."""

from collections.abc import Container, Hashable, Iterable
from typing import Generic, TypeVar

from bayplan._objects import Labels, Selector

K = TypeVar("K", bound=Hashable)
Anchor = tuple[str | None, str | None, str | None]
"""A namespace, label key and value that whatever matches must have. None stands for any."""
_MOST_NAMESPACES_FILED = 8


class SelectorIndex(Generic[K]):
    def __init__(self) -> None:
        self._buckets: dict[str | None, dict[str | None, dict[str | None, dict[K, Selector]]]] = {}
        """By the three parts of an anchor."""
        self._anchors: dict[K, list[Anchor]] = {}
        self._only_in: dict[K, Container[str]] = {}
        """Items of many namespaces are filed under all, and their namespaces checked afterwards."""

    def add(self, item: K, selector: Selector, namespaces: Iterable[str] | None) -> None:
        """File `item` under its selector, for those namespaces or (None) for all."""
        self.discard(item)
        if isinstance(namespaces, frozenset) and len(namespaces) > _MOST_NAMESPACES_FILED:
            self._only_in[item], namespaces = namespaces, None
        spaces = [None] if namespaces is None else list(namespaces)
        options: list[list[Anchor]] = [
            [(space, r.key, value) for space in spaces for value in sorted(r.values)]
            for r in sorted(selector.requirements, key=str)
            if r.operator == "In"
        ]
        anywhere: list[Anchor] = [(space, None, None) for space in spaces]
        anchors = self._anchors[item] = min(options, key=self._crowding, default=anywhere)
        for space, key, value in anchors:
            by_value = self._buckets.setdefault(space, {}).setdefault(key, {})
            by_value.setdefault(value, {})[item] = selector

    def discard(self, item: K) -> None:
        self._only_in.pop(item, None)
        for space, key, value in self._anchors.pop(item, ()):
            by_value = (by_key := self._buckets[space])[key]
            del by_value[value][item]
            for parent, name in ((by_value, value), (by_key, key), (self._buckets, space)):
                if not parent[name]:
                    del parent[name]

    def matching(self, namespace: str, labels: Labels) -> list[K]:
        found: list[K] = []
        for space in (namespace, None) if self._buckets else ():
            if by_key := self._buckets.get(space):
                for key in (*labels, None) if None in by_key else labels:
                    by_value = by_key.get(key)
                    if by_value and (bucket := by_value.get(None if key is None else labels[key])):
                        for item, selector in bucket.items():
                            if selector.matches(labels):
                                found.append(item)
        if found and (only_in := self._only_in):
            return [item for item in found if item not in only_in or namespace in only_in[item]]
        return found

    def _crowding(self, anchors: list[Anchor]) -> int:
        return sum(
            1 + len(self._buckets.get(space, {}).get(key, {}).get(value, ()))
            for space, key, value in anchors
        )

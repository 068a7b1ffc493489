"""The objects of one kind."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

log = logging.getLogger("bayplan")

T = TypeVar("T")


class Store(Generic[T]):
    """What the API server last said, overlaid with what plugins assume it is about to say."""

    def __init__(self) -> None:
        self.version = 0
        """Not public. Goes up with every change."""
        self._objects: dict[str, dict[str, T]] = {}
        self._overlaid: dict[tuple[str, str], T] = {}
        self._followers: list[Callable[[T | None, T | None], None]] = []

    def get(self, name: str, namespace: str = "") -> T | None:
        objects = self._objects.get(namespace)
        return objects.get(name) if objects else None

    def within(self, namespace: str) -> Iterator[T]:
        return iter(list(self._objects.get(namespace, {}).values()))

    def __iter__(self) -> Iterator[T]:
        return iter([each for objects in self._objects.values() for each in objects.values()])

    def __len__(self) -> int:
        return sum(map(len, self._objects.values()))

    def follow(self, follower: Callable[[T | None, T | None], None]) -> None:
        """Not public. To keep an index: `follower(old, new)` hears of each object now here, and
        then of every change to what the store shows, assumptions included."""
        self._followers.append(follower)
        for each in self:
            follower(None, each)

    def assume(self, changed: T) -> None:
        """Show a changed copy of an object until `restore`, or until a newer version arrives."""
        namespace, name = key = _key(changed)
        if (current := self.get(name, namespace)) is None:
            raise LookupError(f"{name} no longer exists")
        self._overlaid.setdefault(key, current)
        self._objects[namespace][name] = changed
        self._changed(current, changed)

    def restore(self, name: str, namespace: str = "") -> None:
        if (original := self._overlaid.pop((namespace, name), None)) is not None:
            shown, self._objects[namespace][name] = self._objects[namespace][name], original
            self._changed(shown, original)

    def _put(self, new: T) -> T | None:
        """Returns the object that the server had sent before."""
        namespace, name = key = _key(new)
        objects = self._objects.get(namespace) or self._objects.setdefault(namespace, {})
        shown, objects[name] = objects.get(name), new
        old = self._overlaid.pop(key, shown)
        self._changed(shown, new)
        return old

    def _delete(self, gone: T) -> T | None:
        namespace, name = key = _key(gone)
        if (old := self.get(name, namespace)) is None or _uid(old) != _uid(gone):
            return None
        del self._objects[namespace][name]
        if not self._objects[namespace]:
            del self._objects[namespace]
        self._changed(old, None)
        return self._overlaid.pop(key, old)

    def _changed(self, old: T | None, new: T | None) -> None:
        self.version += 1
        for follower in self._followers:
            try:
                follower(old, new)
            except Exception:
                log.exception("a plugin's follower failed: %r", follower)


def _key(obj: Any) -> tuple[str, str]:
    return obj.metadata.namespace, obj.metadata.name


def _uid(obj: Any) -> str:
    uid: str = obj.metadata.uid
    return uid

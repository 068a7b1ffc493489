"""The objects of one kind."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from .undo import UndoLog

log = logging.getLogger("bayplan")

T = TypeVar("T")


class Store(Generic[T]):
    """What the API server last said, overlaid with what plugins assume it is about to say."""

    def __init__(self, undo: UndoLog | None = None) -> None:
        self._undo = undo or UndoLog()
        self._objects: dict[str, dict[str, T | None]] = {}
        self._gaps: set[tuple[str, str]] = set()
        """Where a trial has deleted an object. None keeps its place in the order for it."""
        self._overlaid: dict[tuple[str, str], T] = {}
        self._followers: list[Callable[[T | None, T | None], None]] = []

    def get(self, name: str, namespace: str = "") -> T | None:
        objects = self._objects.get(namespace)
        return objects.get(name) if objects else None

    def within(self, namespace: str) -> Iterator[T]:
        return iter([o for o in self._objects.get(namespace, {}).values() if o is not None])

    def __iter__(self) -> Iterator[T]:
        return iter([o for some in self._objects.values() for o in some.values() if o is not None])

    def __len__(self) -> int:
        return sum(map(len, self._objects.values())) - len(self._gaps)

    def follow(self, follower: Callable[[T | None, T | None], None]) -> None:
        """To keep an index: `follower(old, new)` hears of each object now here, and
        then of every change to what the store shows, assumptions included."""
        self._followers.append(follower)
        for each in self:
            follower(None, each)

    def assume(self, changed: T) -> None:
        """Show a changed copy of an object until `restore`, or until a newer version arrives."""
        namespace, name = key = _key(changed)
        if (current := self.get(name, namespace)) is None:
            raise LookupError(f"{name} no longer exists")
        self._write(key, changed, self._overlaid.get(key, current))

    def restore(self, name: str, namespace: str = "") -> None:
        if (received := self._overlaid.get((namespace, name))) is not None:
            self._write((namespace, name), received)

    def _received(self, named: T) -> T | None:
        """What the API server last said of the object of this name."""
        namespace, name = key = _key(named)
        return self._overlaid.get(key, self.get(name, namespace))

    def _put(self, new: T) -> None:
        self._write(_key(new), new)

    def _delete(self, gone: T) -> None:
        self._write(_key(gone), None, keep_place=self._undo.recording)

    def _write(
        self,
        key: tuple[str, str],
        new: T | None,
        received: T | None = None,
        keep_place: bool = False,
    ) -> None:
        """Show `new` or nothing. If it is only assumed, `received` is the object under it."""
        namespace, name = key
        objects = self._objects.get(namespace) or self._objects.setdefault(namespace, {})
        old = objects.get(name)
        self._undo.add(self._write, key, old, self._overlaid.pop(key, None), name in objects)
        objects[name] = new
        self._gaps.discard(key)
        if received is not None:
            self._overlaid[key] = received
        if new is None and keep_place:
            self._gaps.add(key)
        elif new is None:
            del objects[name]
            if not objects:
                del self._objects[namespace]
        self._changed(old, new)

    def _changed(self, old: T | None, new: T | None) -> None:
        for follower in self._followers:
            try:
                follower(old, new)
            except Exception:
                log.exception("a plugin's follower failed: %r", follower)


def _key(obj: Any) -> tuple[str, str]:
    return obj.metadata.namespace, obj.metadata.name

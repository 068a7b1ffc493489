"""Pods that wait for the cluster to change, filed by the plugins that rejected them."""

import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from bayplan._framework import Change, Event, Plugin
from bayplan._objects import Kind

from .entry import Entry

log = logging.getLogger("bayplan")

Group = dict[str, Entry]

_ASKED_ONE_BY_ONE = 16


class Room:
    """The pods that wait on one plugin, grouped by its `wake_key`."""

    def __init__(self, plugin: Plugin | None) -> None:
        self.groups: dict[Hashable, Group] = {}
        self._plugin = plugin
        self._index: Callable[[Event[Any]], Iterable[Hashable]] = lambda event: ()
        self._unindexed: set[Hashable] = set()

    def add(self, key: Hashable, entry: Entry) -> None:
        if key not in self.groups:
            self.groups[key] = {}
            self._unindexed.add(key)
        self.groups[key][entry.pod.uid] = entry

    def remove(self, key: Hashable, entry: Entry) -> None:
        del self.groups[key][entry.pod.uid]
        if not self.groups[key]:
            del self.groups[key]
            self._unindexed.discard(key)

    def concerned(self, event: Event[Any]) -> Iterable[Group]:
        try:
            if self._plugin is not None and len(self._unindexed) > _ASKED_ONE_BY_ONE:
                self._index = self._plugin.wake_index(list(self.groups))
                self._unindexed.clear()
            keys = self._unindexed.union(self._index(event))
        except Exception:
            log.exception("plugin %s: wake_index failed", self._plugin and self._plugin.name)
            return self.groups.values()
        return filter(None, map(self.groups.get, keys))


class Wakeups:
    def __init__(self) -> None:
        # Under None go pods that no plugin rejected: there were no nodes, or an extender did.
        self._rooms: dict[Plugin | None, Room] = {}

    def add(self, entry: Entry) -> None:
        entry.filed = []
        for plugin in {entry.profile.plugins.get(name) for name in entry.rejectors} or {None}:
            if plugin not in self._rooms:
                self._rooms[plugin] = Room(plugin)
            self._rooms[plugin].add(key := _wake_key(plugin, entry), entry)
            entry.filed.append((plugin, key))

    def remove(self, entry: Entry) -> None:
        for plugin, key in entry.filed or ():
            self._rooms[plugin].remove(key, entry)
            if not self._rooms[plugin].groups:
                del self._rooms[plugin]
        entry.filed = None

    def woken_by(self, kind: Kind[Any], change: Change, old: Any, new: Any) -> list[Entry]:
        """Longest waiting first."""
        woken: Group = {}
        event = Event(kind, change, old, new)
        for plugin, room in self._rooms.items():
            wanted = None if plugin is None else plugin.wakes_on
            # As plain integers, because the flags' own `&` is ten times slower.
            if wanted is None or int.__and__(wanted.get(kind, 0), change):
                for group in room.concerned(event):
                    if _could_help(plugin, next(iter(group.values())), event):
                        woken |= group
        return sorted(woken.values(), key=_ticket)


def _ticket(entry: Entry) -> int:
    return entry.ticket


def _wake_key(plugin: Plugin | None, entry: Entry) -> Hashable:
    if plugin is None or type(plugin).could_help is Plugin.could_help:
        return None
    try:
        hash(key := plugin.wake_key(entry.pod))
    except Exception:
        log.exception("plugin %s: wake_key failed for %s", plugin.name, entry.pod.key)
        return entry.pod.uid
    return key


def _could_help(plugin: Plugin | None, entry: Entry, event: Event[Any]) -> bool:
    try:
        return plugin is None or bool(plugin.could_help(entry.pod, event))
    except Exception:
        assert plugin is not None
        log.exception("plugin %s: could_help failed for %s", plugin.name, entry.pod.key)
        return True

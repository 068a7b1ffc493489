"""Pods that wait for the cluster to change, filed by the plugins that rejected them."""

import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from bayplan._framework import Change, Event, Plugin
from bayplan._objects import Kind

from .queued_pod import QueuedPod

log = logging.getLogger("bayplan")

Group = dict[QueuedPod, None]

_MOST_UNINDEXED = 16


class _Waiting:
    """The pods that wait on one plugin, grouped by its `wake_key`."""

    def __init__(self, plugin: Plugin | None) -> None:
        self.groups: dict[Hashable, Group] = {}
        self._plugin = plugin
        self._index: Callable[[Event[Any]], Iterable[Hashable]] = lambda event: ()
        self._unindexed: set[Hashable] = set()
        """Keys added since `_index` was built. Each event is checked against all of them."""

    def add(self, key: Hashable, entry: QueuedPod) -> None:
        if key not in self.groups:
            self.groups[key] = {}
            self._unindexed.add(key)
        self.groups[key][entry] = None

    def remove(self, key: Hashable, entry: QueuedPod) -> None:
        del self.groups[key][entry]
        if not self.groups[key]:
            del self.groups[key]
            self._unindexed.discard(key)

    def concerned(self, event: Event[Any]) -> Iterable[Group]:
        try:
            if self._plugin is not None and len(self._unindexed) > _MOST_UNINDEXED:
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
        self.waiting: dict[Plugin | None, _Waiting] = {}

    def add(self, entry: QueuedPod) -> None:
        entry.wake_keys = []
        for plugin in {entry.profile.plugins.get(name) for name in entry.rejected_by} or {None}:
            if plugin not in self.waiting:
                self.waiting[plugin] = _Waiting(plugin)
            self.waiting[plugin].add(key := _wake_key(plugin, entry), entry)
            entry.wake_keys.append((plugin, key))

    def remove(self, entry: QueuedPod) -> None:
        for plugin, key in entry.wake_keys or ():
            self.waiting[plugin].remove(key, entry)
            if not self.waiting[plugin].groups:
                del self.waiting[plugin]
        entry.wake_keys = None

    def woken_by(self, kind: Kind[Any], change: Change, old: Any, new: Any) -> list[QueuedPod]:
        """Longest waiting first."""
        woken: Group = {}
        event = Event(kind, change, old, new)
        for plugin, waiting in self.waiting.items():
            wanted = None if plugin is None else plugin.wakes_on
            # As plain integers, because the flags' own `&` is ten times slower.
            if wanted is None or int.__and__(wanted.get(kind, 0), change):
                for group in waiting.concerned(event):
                    if _could_help(plugin, next(iter(group)), event):
                        woken |= group
        return sorted(woken, key=_ticket)


def _ticket(entry: QueuedPod) -> int:
    return entry.ticket


def _wake_key(plugin: Plugin | None, entry: QueuedPod) -> Hashable:
    if plugin is None or type(plugin).could_help is Plugin.could_help:
        return None
    try:
        hash(key := plugin.wake_key(entry.pod))
    except Exception:
        log.exception("plugin %s: wake_key failed for %s", plugin.name, entry.pod.key)
        return entry.pod.uid
    return key


def _could_help(plugin: Plugin | None, entry: QueuedPod, event: Event[Any]) -> bool:
    try:
        return plugin is None or bool(plugin.could_help(entry.pod, event))
    except Exception:
        assert plugin is not None
        log.exception("plugin %s: could_help failed for %s", plugin.name, entry.pod.key)
        return True

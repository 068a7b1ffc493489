"""Pods that wait for the cluster to change, filed by the plugins that rejected them."""

import logging
from collections.abc import Hashable
from typing import Any

from bayplan.framework import Change, Event, Plugin
from bayplan.objects import Kind

from .entry import Entry

log = logging.getLogger("bayplan")

Group = dict[str, Entry]


class Wakeups:
    def __init__(self) -> None:
        # Under None go pods that no plugin rejected: there were no nodes, or an extender did.
        self._waiting: dict[Plugin | None, dict[Hashable, Group]] = {}

    def add(self, entry: Entry) -> None:
        entry.filed = []
        for plugin in {entry.profile.plugins.get(name) for name in entry.rejectors} or {None}:
            key = _wake_key(plugin, entry)
            self._waiting.setdefault(plugin, {}).setdefault(key, {})[entry.pod.uid] = entry
            entry.filed.append((plugin, key))

    def remove(self, entry: Entry) -> None:
        for plugin, key in entry.filed or ():
            groups = self._waiting[plugin]
            del groups[key][entry.pod.uid]
            if not groups[key]:
                del groups[key]
            if not groups:
                del self._waiting[plugin]
        entry.filed = None

    def woken_by(self, kind: Kind[Any], change: Change, old: Any, new: Any) -> list[Entry]:
        """Longest waiting first."""
        woken: Group = {}
        event = None
        for plugin, groups in self._waiting.items():
            wanted = None if plugin is None else plugin.wakes_on
            if wanted is None or wanted.get(kind, 0) & change:
                event = event or Event(kind, change, old, new)
                for group in groups.values():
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

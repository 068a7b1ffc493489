"""The queue of a replay: pods of one shape that fit nowhere need one attempt between them.

When a pod finds no node, the pods of its shape that come up next are failed without a cycle, until
anything happens that could change the answer. They go through the queue just as if they had been
tried, so pods are placed in the same order. A pod's first attempt is always its own.
"""

import logging
from collections.abc import Collection, Hashable
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from bayplan._config import DEFAULT_PLUGINS
from bayplan._framework import Change, Plugin
from bayplan._framework.class_checks import is_hook
from bayplan._framework.hooks import is_built_in
from bayplan._framework.profile import Profile
from bayplan._objects import NODE, POD, Kind, Pod

from .queue import FLUSH, Queue
from .queued_pod import QueuedPod, Shape

log = logging.getLogger("bayplan")

_FAILURE_HOOKS = (
    *("pre_filter", "post_filter", "after_failure"),
    *("declare_gang", "count_room", "preemptible"),
)


def _is_default(plugin: Plugin) -> bool:
    return is_built_in(plugin) and plugin.name in DEFAULT_PLUGINS


class _Readers:
    """The plugins of a profile that see a pod in a failed attempt, and what they read of it."""

    def __init__(self, profile: Profile) -> None:
        plugins = profile.plugins.values()
        self.keyed = [each for each in plugins if is_hook(type(each), Plugin, "shape_key")]
        self.may_reject = {each.name for each in self.keyed}
        """A failure is shared only if no other plugin has rejected a node."""
        filters = profile.plugins_at("filter")
        self.by_spec_alone = self.may_reject & {each.name for each in filters if _is_default(each)}
        """The filters that miss no wake-up, and are never helped by another pod's bind."""
        # Later filters get no node to look at, if those that may reject have rejected them all.
        # Only DefaultPreemption tells which filters it has met with.
        if all(map(_is_default, profile.plugins_at("post_filter"))):
            while filters and filters[-1].name not in self.may_reject:
                filters.pop()
        readers = [*filters, *chain.from_iterable(map(profile.plugins_at, _FAILURE_HOOKS))]
        self.are_known = all(_is_default(each) or each in self.keyed for each in readers)
        """Whether all that they read is in the pod's spec or in a `shape_key`."""
        self.are_built_in = all(map(is_built_in, readers))

    def shape_key(self, pod: Pod) -> Hashable:
        """None for a pod that is like no other."""
        spec = pod.spec
        has_own_claims = spec.resource_claims or any(each.ephemeral for each in spec.volumes)
        if has_own_claims or pod.demand.host_ports or not self.are_known:
            return None
        try:
            hash(keys := tuple(each.shape_key(pod) for each in self.keyed))
        except Exception:
            log.exception("shape_key failed for %s", pod.key)
            return None
        if None in keys:
            return None
        containers = tuple(replace(each, name="", image="") for each in spec.containers)
        spec = replace(spec, containers=containers, active_deadline_seconds=None)
        return pod.namespace, msgspec.msgpack.encode(spec), keys


class ShapeQueue(Queue):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._readers: dict[Profile, _Readers] = {}
        self._shapes: dict[Hashable, Shape] = {}
        self._failing: dict[Shape, None] = {}
        """The shapes that are known to fit nowhere, as things stand."""
        self._changed_at = self._nodes_changed_at = self._now()

    def cluster_changed(self) -> None:
        """So that idle time costs nothing, a pod's five-minute retry is put off until this has
        been called since its last attempt."""
        self._changed_at = self._now()

    @property
    def flush_due(self) -> float | None:
        due = super().flush_due
        return None if due is None or due - self.flush_seconds > self._changed_at else due

    @property
    def listening(self) -> bool:
        return True

    def pop(self) -> QueuedPod | None:
        while (entry := super().pop()) is not None and (shape := entry.shape) in self._failing:
            assert shape
            entry.message = shape.message or entry.message
            self._fail(entry, shape)
        if entry is None:
            self._forget_failures()
        return entry

    def add_unschedulable(self, entry: QueuedPod, rejected_by: Collection[str]) -> None:
        self._forget_failures()  # It may have been nominated, or have changed a plugin.
        entry.shape = None
        super().add_unschedulable(entry, rejected_by)

    def fits_nowhere(self, entry: QueuedPod, rejected_by: Collection[str]) -> None:
        if (readers := self._readers.get(entry.profile)) is None:
            readers = self._readers[entry.profile] = _Readers(entry.profile)
        is_typical = rejected_by and readers.may_reject.issuperset(rejected_by)
        if (key := readers.shape_key(entry.pod) if is_typical else None) is None:
            return self.add_unschedulable(entry, rejected_by)
        shape = entry.shape = self._shapes.get(key) or self._shapes.setdefault(key, Shape())
        by_spec_alone = readers.by_spec_alone.issuperset(rejected_by)
        shape.message = entry.message if by_spec_alone else ""
        shape.rejected_by, shape.tried_at = rejected_by, self._now()
        shape.is_plain = by_spec_alone and readers.are_built_in
        self._failing[shape] = None
        return self._fail(entry, shape)

    def park(self, entry: QueuedPod, rejected_by: Collection[str]) -> None:
        super().park(entry, rejected_by)
        del self._waiting_since[entry]  # The member that listens makes the five-minute retries.

    def activate(self, uid: str, after_backoff: bool = False) -> None:
        if entry := self.entries.get(uid):
            entry.shape = None  # Its plugin knows of something that has changed.
        super().activate(uid, after_backoff)

    def update(self, entry: QueuedPod, pod: Pod, matters: bool) -> None:
        self._forget_failures()  # Its nomination may have changed, too.
        entry.shape = None
        super().update(entry, pod, matters)

    def notify(self, kind: Kind[Any], change: Change, old: Any, new: Any) -> None:
        is_bind = kind is POD and change is Change.ADDED
        if not (is_bind and all(shape.is_plain for shape in self._failing)):
            self._forget_failures()
        if kind is NODE:
            self._nodes_changed_at = self._now()
        super().notify(kind, change, old, new)

    def _fail(self, entry: QueuedPod, shape: Shape) -> None:
        super().add_unschedulable(entry, shape.rejected_by)

    def _enqueue(self, entry: QueuedPod, event: str, backing_off: bool = False) -> None:
        if event != FLUSH:
            self._forget_failures()
        elif (shape := entry.shape) and self._is_retry_in_vain(entry, shape):
            self._failing[shape] = None
        super()._enqueue(entry, event, backing_off)

    def _is_retry_in_vain(self, entry: QueuedPod, shape: Shape) -> bool:
        """Nothing has woken the pod. Its shape is still tried every five minutes, for a message."""
        is_fresh = shape.tried_at > max(self._now() - self.flush_seconds, self._nodes_changed_at)
        return is_fresh and shape.is_plain and entry.rejected_by == shape.rejected_by

    def _forget_failures(self) -> None:
        """Something is about to happen after which any pod may fit."""
        self._failing.clear()

"""Applies news of objects to the cluster, the queue and plugins' stores."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from bayplan._cluster import Store
from bayplan._framework import Change, Event
from bayplan._framework.profile import Profile, Refusal
from bayplan._objects import NODE, POD, Kind, NodeObject, Pod

from .core import Core
from .queued_pod import State

log = logging.getLogger("bayplan")

Listener = Callable[[Event[Any]], None]
_NONE = Change(0)


class EventHandlers:
    def __init__(
        self,
        core: Core,
        profiles: Mapping[str, Profile],
        cancel: Callable[[str, Refusal], bool],
    ) -> None:
        self._core, self._profiles, self._cancel = core, profiles, cancel
        self._cluster, self._queue = core.cluster, core.queue
        self.stores: dict[Kind[Any], Store[Any]] = {}
        self.whole: set[Kind[Any]] = set()
        self._listeners: dict[Kind[Any], list[tuple[str, Listener]]] = {}

    def watch(self, kind: Kind[Any], owner: str, listener: Listener | None) -> Store[Any]:
        if listener is not None:
            self._listeners.setdefault(kind, []).append((owner, listener))
        return self.stores.setdefault(kind, Store(self._cluster.undo))

    def put(self, kind: Kind[Any], new: Any) -> None:
        if kind in self.stores:
            old = self.put_in_store(kind, new)
            if kind is not POD and kind is not NODE:
                self._queue.notify(kind, _change(old, new), old, new)
        if kind is POD:
            self._put_pod(new)
        elif kind is NODE:
            self._put_node(new)

    def delete(self, kind: Kind[Any], gone: Any) -> None:
        old = self.delete_from_store(kind, gone)
        if old is not None and kind is not POD and kind is not NODE:
            self._queue.notify(kind, Change.DELETED, old, None)
        if kind is POD:
            self._drop_pod(gone)
        elif kind is NODE:
            node = self._cluster.node(gone.name)
            if node is not None and node.object.metadata.uid == gone.metadata.uid:
                for pod in node.pods:
                    self._cancel(pod.uid, Refusal("", f"node {gone.name} was deleted"))
                self._cluster.remove_node(gone.name)
                self._queue.notify(NODE, Change.DELETED, node.object, None)
                self._wake_nominated(gone.name, NODE)

    def put_in_store(self, kind: Kind[Any], new: Any) -> Any:
        """Show an object to the plugins that watch its kind. Returns the version before."""
        if (store := self.stores.get(kind)) is None:
            return None
        old = store._received(new)
        if old is not None and old.metadata.uid != new.metadata.uid:
            if self._cluster.undo.recording:
                self.delete_from_store(kind, old)
            else:
                self.delete(kind, old)
            old = None
        self._cluster.undo.add(self._call_listeners_back, kind, old, new)
        store._put(new)
        self._call_listeners(kind, old, new)
        return old

    def delete_from_store(self, kind: Kind[Any], gone: Any) -> Any:
        store = self.stores.get(kind)
        if store is None or (old := store._received(gone)) is None:
            return None
        if old.metadata.uid != gone.metadata.uid:
            return None
        self._cluster.undo.add(self._call_listeners_back, kind, old, None)
        store._delete(old)
        self._call_listeners(kind, old, None)
        return old

    def tell_queue(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """For a change that a committed trial has already made to the cluster and the stores."""
        if kind is POD and new is not None and not (new.node_name or new.finished):
            return self._put_pod(new)
        if kind is POD and self._queue.remove(uid := (new or old).uid) is not None:
            self._cancel(uid, Refusal("", "the pod was bound or deleted"))
        if kind is POD and new is not None and new.finished:
            old, new = old or new, None
        return self._queue.notify(kind, _change(old, new), old, new)

    def bound_at_once(self, pod: Pod) -> None:
        """A short cut for `put`, when the pod is known to be just as it was assumed."""
        if POD in self.stores:
            self._core.inbox.post(self.put, POD, pod)
        else:
            self._cluster.assumed.discard(pod.uid)
            self._queue.remove(pod.uid)

    def _put_node(self, new: NodeObject) -> None:
        old = node.object if (node := self._cluster.node(new.name)) else None
        self._cluster.put_node(new)
        if old is None or not new.schedules_like(old):
            self._queue.notify(NODE, _change(old, new), old, new)

    def _put_pod(self, pod: Pod) -> None:
        if pod.finished:
            self._drop_pod(pod)
        elif pod.node_name:
            self._put_bound(pod)
        elif pod.uid not in self._cluster.pods or pod.uid in self._cluster.assumed:
            self._put_pending(pod)  # Otherwise it is old news: a pod is never unbound.

    def _put_bound(self, pod: Pod) -> None:
        if self._queue.remove(pod.uid) is not None:
            self._core.nominate(pod, "", fulfilled_on=pod.node_name)
            self._cancel(pod.uid, Refusal("", "the pod was bound by another scheduler"))
        old = self._cluster.confirm(pod)
        if old is not None and old.node_name != pod.node_name:
            self._queue.notify(POD, Change.DELETED, old, None)
            old = None
        if self._queue.listening and (change := _change(old, pod)):
            self._queue.notify(POD, change, old, pod)

    def _put_pending(self, pod: Pod) -> None:
        entry = self._queue.entries.get(pod.uid)
        if pod.terminating:
            if entry is not None:
                self._drop_pod(pod)
                note = f"skip schedule deleting pod: {pod.key}"
                api = self._core.environment.api
                api.record(pod, "FailedScheduling", note, action="Scheduling", warning=True)
        elif entry is not None:
            old, nominated = entry.pod, pod.status.nominated_node_name
            matters = _placed_differently(old, pod)
            if entry.state is not State.IN_FLIGHT:
                if nominated != old.status.nominated_node_name:
                    self._core.nominate(pod, nominated)
                elif matters:
                    self._core.nominate(pod, self._core.nominations.node_of(pod))
            self._queue.update(entry, pod, matters)
        elif (profile := self._profiles.get(pod.spec.scheduler_name)) is not None:
            if pod.status.nominated_node_name:
                self._core.nominate(pod, pod.status.nominated_node_name)
            self._queue.add(pod, profile)

    def _drop_pod(self, pod: Pod) -> None:
        if self._queue.remove(pod.uid) is not None:
            self._core.nominate(pod, "")
            self._cancel(pod.uid, Refusal("", "the pod was deleted"))
        if (old := self._cluster.forget(pod.uid)) is not None:
            self._queue.notify(POD, Change.DELETED, old, None)
            self._wake_nominated(old.node_name, POD)

    def _wake_nominated(self, node_name: str, deleted: Kind[Any]) -> None:
        """Wake the pods nominated for a node, even if they no longer fit there: once their
        victims are gone, they may preempt elsewhere."""
        for pod in self._core.nominations.on(node_name):
            self._queue.wake(pod.uid, deleted, Change.DELETED)

    def _call_listeners_back(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD and old and new and old.node_name != new.node_name:
            self._call_listeners(kind, new, None)  # Plugins never see a pod lose its node.
            new = None
        self._call_listeners(kind, new, old)

    def _call_listeners(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is not POD and kind is not NODE:  # The cluster counts those itself.
            self._cluster.version += 1
        if not (listeners := self._listeners.get(kind)):
            return
        event = Event(kind, _change(old, new) or Change.OTHER, old, new)
        for owner, listener in listeners:
            try:
                listener(event)
            except Exception:
                log.exception("plugin %s failed on a change to a %s", owner, kind.kind)


def _placed_differently(old: Pod, new: Pod) -> bool:
    """False for the scheduler's own condition and nomination coming back to it."""
    return (
        old.spec != new.spec
        or old.labels != new.labels
        or old.metadata.annotations != new.metadata.annotations
        or old.status.resource_claim_statuses != new.status.resource_claim_statuses
    )


def _change(old: Any, new: Any) -> Change:
    if old is None or new is None:
        return Change.ADDED if old is None else Change.DELETED
    change = Change.LABELS if old.metadata.labels != new.metadata.labels else _NONE
    annotated = old.metadata.annotations != new.metadata.annotations
    if isinstance(new, Pod):
        if old.demand is not new.demand and old.demand.held != new.demand.held:
            change |= Change.RESOURCES
        return change | Change.OTHER if annotated or old.terminating != new.terminating else change
    if isinstance(new, NodeObject):
        if (old.taints, old.unschedulable) != (new.taints, new.unschedulable):
            change |= Change.TAINTS
        if old.allocatable != new.allocatable:
            change |= Change.RESOURCES
        return change | Change.OTHER if annotated or not change else change
    return change | Change.OTHER

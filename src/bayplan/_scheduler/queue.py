"""The pods that need a node.

Every such pod has one entry, in exactly one state, until it is seen bound or deleted:

    ACTIVE         ready, in the order of the queueSort plugin
    BACKOFF        worth another try, but it failed a moment ago
    UNSCHEDULABLE  waits for a change that could help with a plugin that rejected it
    GATED          as UNSCHEDULABLE, but a PreEnqueue plugin did the rejecting
    IN_FLIGHT      in a cycle, or holding room on a node
    SUSPENDED      is not tried: it needs an unsupported feature or, offline, keeps failing

- Every way into ACTIVE or BACKOFF passes PreEnqueue.
- A pod that fails in its cycle is back in the queue before the next change is applied, so it
  misses no wake-up. One that fails later may have missed some, and so goes to BACKOFF.
- No pod stays UNSCHEDULABLE or GATED for longer than `flush_seconds`.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection
from heapq import heapify, heappop, heappush
from itertools import count
from math import ceil
from typing import Any

from bayplan._framework import Change, PluginError
from bayplan._framework.profile import Profile
from bayplan._objects import Kind, Pod

from .observer import Observer
from .queued_pod import QueuedPod, State
from .wakeups import Wakeups

Heap = list[tuple[Any, int, QueuedPod]]
FLUSH = "UnschedulableTimeout"


class Queue:
    flush_seconds = 300.0
    _entry_class: type[QueuedPod] = QueuedPod

    def __init__(
        self,
        now: Callable[[], float],
        backoff_seconds: tuple[float, float],
        observer: Observer,
        on_error: Callable[[Pod, PluginError], None],
    ) -> None:
        self.entries: dict[str, QueuedPod] = {}
        self._now, self._observer, self._on_error = now, observer, on_error
        self._initial_backoff, self._max_backoff = backoff_seconds
        self._tickets = count()
        self._active: Heap = []
        self._backoff: Heap = []
        """Popped early when nothing is active. Ordered by the second in which the backoff ends,
        and within that second by the queueSort plugin."""
        self._strict_backoff: Heap = []
        """Pods that must sit out their whole backoff, as after an error."""
        self._waiting_since = OrderedDict[QueuedPod, float]()
        """UNSCHEDULABLE and GATED entries with the time they began to wait, oldest first."""
        self._wakeups = Wakeups()

    # What happens to pods

    def add(self, pod: Pod, profile: Profile) -> None:
        entry = self.entries[pod.uid] = self._entry_class(pod, profile, self._now())
        self._enqueue(entry, "UnschedulablePodAdd")

    def update(self, entry: QueuedPod, pod: Pod, matters: bool) -> None:
        entry.pod = pod
        if matters and entry.state not in (State.IN_FLIGHT, State.SUSPENDED):
            self._enqueue(entry, "UnscheduledPodUpdate", entry.state is not State.ACTIVE)

    def remove(self, uid: str) -> QueuedPod | None:
        if (entry := self.entries.pop(uid, None)) is not None:
            self._move(entry, State.GONE)
        return entry

    def pop(self) -> QueuedPod | None:
        if self._backoff or self._strict_backoff or self._waiting_since:
            self._release_due()
        for heap in (self._active, self._backoff):
            while heap:
                _, ticket, entry = heappop(heap)
                if ticket == entry.ticket:
                    entry.state, entry.ticket = State.IN_FLIGHT, -1
                    entry.attempts += 1
                    return entry
        return None

    def take(self, uid: str) -> QueuedPod | None:
        """As `pop`, for one pod and out of turn."""
        if (entry := self.entries.get(uid)) is None or entry.state is State.IN_FLIGHT:
            return None
        self._move(entry, State.IN_FLIGHT)
        entry.attempts += 1
        return entry

    def add_unschedulable(self, entry: QueuedPod, rejected_by: Collection[str]) -> None:
        """The pod's cycle found no place for it."""
        entry.since, entry.rejections, entry.errors = self._now(), entry.rejections + 1, 0
        entry.must_wait = False
        self._add_waiting(entry, State.UNSCHEDULABLE, rejected_by, "ScheduleAttemptFailure")

    def fits_nowhere(self, entry: QueuedPod, rejected_by: Collection[str]) -> None:
        """As `add_unschedulable`, if filters rejected every node and the pod is not nominated."""
        self.add_unschedulable(entry, rejected_by)

    def park(self, entry: QueuedPod, rejected_by: Collection[str]) -> None:
        """As `add_unschedulable`, for a member of a gang that another member's events wake."""
        self.add_unschedulable(entry, rejected_by)
        self._wakeups.remove(entry)
        entry.wake_keys = []

    def back_off(self, entry: QueuedPod, fault: bool) -> None:
        """Something broke, or the pod was rejected after its cycle had ended."""
        entry.since, entry.must_wait = self._now(), True
        if fault:
            entry.errors += 1
        else:
            entry.rejections, entry.errors = entry.rejections + 1, 0
        self._enqueue(entry, "ScheduleAttemptFailure", backing_off=True)

    def activate(self, uid: str, after_backoff: bool = False) -> None:
        entry = self.entries.get(uid)
        if entry and entry.state in (State.BACKOFF, State.UNSCHEDULABLE, State.GATED):
            entry.must_wait |= after_backoff
            self._enqueue(entry, "ForceActivate", after_backoff)

    def wake(self, uid: str, kind: Kind[Any], change: Change) -> None:
        """As `notify`, for one pod and whichever plugins rejected it."""
        if (entry := self.entries.get(uid)) and entry.state is State.UNSCHEDULABLE:
            self._enqueue(entry, _event_name(kind, change), backing_off=True)

    def suspend(self, entry: QueuedPod) -> None:
        self._move(entry, State.SUSPENDED)

    def resume(self, entry: QueuedPod) -> None:
        if entry.state is State.SUSPENDED:
            self._enqueue(entry, "ForceActivate")

    # What happens in the cluster

    @property
    def listening(self) -> bool:
        return bool(self._waiting_since)

    def notify(self, kind: Kind[Any], change: Change, old: Any, new: Any) -> None:
        if self._wakeups.waiting:
            for entry in self._wakeups.woken_by(kind, change, old, new):
                self._enqueue(entry, _event_name(kind, change), backing_off=True)

    # For the driver and for metrics

    @property
    def backoff_due(self) -> float | None:
        heads = [_head(self._backoff), _head(self._strict_backoff)]
        return min((when for when in heads if when is not None), default=None)

    @property
    def flush_due(self) -> float | None:
        return (
            next(iter(self._waiting_since.values())) + self.flush_seconds
            if self._waiting_since
            else None
        )

    def message(self, entry: QueuedPod) -> str:
        """Why the pod is not bound."""
        return entry.message

    def cluster_changed(self) -> None:
        """A replay calls this before whatever its input or a kubelet does."""

    def counts(self) -> dict[str, int]:
        states = Counter(entry.state for entry in list(self.entries.values()))
        states[State.UNSCHEDULABLE] += states[State.SUSPENDED]
        shown = (State.ACTIVE, State.BACKOFF, State.UNSCHEDULABLE, State.GATED)
        return {state.value: states[state] for state in shown}

    def rejected_by(self) -> Counter[tuple[str, str]]:
        """How many pods wait on each plugin of each profile."""
        return Counter(
            (name, e.profile.name) for e in list(self._waiting_since) for name in e.rejected_by
        )

    def _enqueue(self, entry: QueuedPod, event: str, backing_off: bool = False) -> None:
        try:
            if (gate := entry.profile.pre_enqueue(entry.pod)) is not None:
                entry.message = gate.reason
                self._add_waiting(entry, State.GATED, [gate.plugin], event)
            elif backing_off and (until := self._backoff_end(entry)) > self._now():
                self._push_backoff(entry, until, event)
            else:
                key = entry.profile.sort_key(entry.pod, entry.since)
                self._push(self._active, key, entry, State.ACTIVE, event)
                if entry.first_active is None:
                    entry.first_active = self._now()
        except PluginError as error:
            entry.since, entry.errors, entry.must_wait = self._now(), entry.errors + 1, True
            entry.message = str(error)
            self._push_backoff(entry, self._backoff_end(entry), event)
            self._on_error(entry.pod, error)

    def _backoff_end(self, entry: QueuedPod) -> float:
        if not (failures := entry.errors or entry.rejections):
            return entry.since
        doubled: float = self._initial_backoff * 2 ** min(failures - 1, 64)
        return entry.since + min(doubled, self._max_backoff)

    def _push_backoff(self, entry: QueuedPod, until: float, event: str) -> None:
        if entry.must_wait:
            self._push(self._strict_backoff, (until,), entry, State.BACKOFF, event)
        else:
            key = ceil(until), entry.profile.sort_key(entry.pod, entry.since)
            self._push(self._backoff, key, entry, State.BACKOFF, event)

    def _push(self, heap: Heap, key: Any, entry: QueuedPod, state: State, event: str) -> None:
        self._move(entry, state)
        if len(heap) > 2 * len(self.entries) + 64:  # Mostly items whose pods have moved on
            heap[:] = [item for item in heap if item[1] == item[2].ticket]
            heapify(heap)
        heappush(heap, (key, entry.ticket, entry))
        self._observer.queued(state.value, event)

    def _add_waiting(
        self, entry: QueuedPod, state: State, rejected_by: Collection[str], event: str
    ) -> None:
        if entry.state is not state:
            self._observer.queued(state.value, event)
        self._move(entry, state)
        entry.rejected_by = rejected_by
        self._waiting_since[entry] = self._now()
        self._wakeups.add(entry)

    def _move(self, entry: QueuedPod, state: State) -> None:
        if entry.wake_keys is not None:
            self._wakeups.remove(entry)
            self._waiting_since.pop(entry, None)
        entry.state, entry.ticket = state, next(self._tickets)

    def _release_due(self) -> None:
        now = self._now()
        for heap in (self._backoff, self._strict_backoff):
            while heap and heap[0][0][0] <= now:
                _, ticket, entry = heappop(heap)
                if ticket == entry.ticket:
                    self._enqueue(entry, "BackoffComplete")
        while (due := self.flush_due) is not None and due <= now:
            self._enqueue(next(iter(self._waiting_since)), FLUSH, backing_off=True)


def _head(heap: Heap) -> float | None:
    while heap and heap[0][1] != heap[0][2].ticket:
        heappop(heap)
    return heap[0][0][0] if heap else None


def _event_name(kind: Kind[Any], change: Change) -> str:
    """The `event` label of scheduler_queue_incoming_pods_total."""
    verb = {Change.ADDED: "Add", Change.DELETED: "Delete"}.get(change, "Update")
    return f"AssignedPod{verb}" if kind.kind == "Pod" else f"{kind.kind}{verb}"

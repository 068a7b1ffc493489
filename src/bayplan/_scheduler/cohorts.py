"""The queue of a replay, if the queue's order is `fixed`: a retry costs the same for any number of
pods of one shape.

Pods of one shape that last failed at one moment, and have the same backoff, are a *cohort*. It is
one item in the queue's heaps and lists, and stands where its first member would. When it comes up,
that member leaves it for a real attempt; if the shape is known to fail, all members fail at once.

Pods come up in exactly the order of the plain queue. There, equal sort keys go in the order of
being woken, and pods that are woken together in the order in which they failed. Here that is the
`_Place` of each. Cohorts that fail in one round may be interleaved, so their members keep their
ranks, and only a number that is added to them all changes.

A pod that nothing wakes is retried every five minutes, and that moves it back in the queue. For a
plain shape the retry would fail, so only one cohort makes it. The others *sleep*, and count their
retries when they are next needed.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable
from heapq import heappop
from math import ceil, inf, log2
from typing import Any, NamedTuple, cast

from bayplan._framework import Change
from bayplan._objects import NODE, Kind, Pod

from .queue import Heap
from .queued_pod import QueuedPod, Shape, State
from .shapes import ShapeQueue

_MOST_RANK_BITS = 2048
"""The span of ranks can double with each round. Closing the gaps takes a pass over the members."""


class _Place(NamedTuple):
    backoff_end: float
    """In whole seconds; 0 for a pod that is active."""
    sort_key: Any
    woken: int
    waiting_since: float
    rank: int


class _Entry(QueuedPod):
    __slots__ = ("cohort", "place", "rank", "waiting_since")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.cohort: _Cohort | None = None
        """A member is UNSCHEDULABLE. Its times and counts are those of its cohort."""
        self.rank, self.waiting_since = 0, -inf
        """Its order among those that began to wait at that time. A member adds its cohort's."""
        self.place = _Place(0, (), 0, -inf, 0)

    def take_after(self, other: "_Entry") -> None:
        self.shape, self.rejected_by, self.place = other.shape, other.rejected_by, other.place
        self.since, self.waiting_since = other.since, other.waiting_since
        self.rejections, self.errors, self.must_wait = other.rejections, 0, False


class _Cohort(_Entry):
    __slots__ = ("highest", "lowest", "members", "phase")

    def __init__(self, members: list[_Entry], like: _Entry, rank: int) -> None:
        super().__init__(members[0].pod, like.profile, like.since)
        self.take_after(like)
        self.members, self.rank = members, rank
        self.lowest = min(ranks := [each.rank for each in members])
        self.highest = max(ranks)
        """Bounds on the members' own ranks."""
        self.phase = 0.0
        """While it sleeps, the second of every five minutes at which its retry is due."""
        for each in members:
            each.cohort = self

    def order(self, member: _Entry) -> tuple[Any, int]:
        return self.profile.sort_key(member.pod, self.since), member.rank

    def place_of(self, member: _Entry) -> _Place:
        key, rank = self.order(member)
        return _Place(self.place[0], key, self.place.woken, self.waiting_since, self.rank + rank)

    def absorb(self, other: "_Cohort") -> None:
        for each in other.members:
            each.cohort, each.rank = self, each.rank + other.rank - self.rank
            self.lowest, self.highest = min(self.lowest, each.rank), max(self.highest, each.rank)
            if self.order(each) > self.order(self.members[-1]):
                self.members.append(each)
            else:
                insort(self.members, each, key=self.order)
        self.pod = self.members[0].pod


class CohortQueue(ShapeQueue):
    _entry_class = _Entry

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._most_rejections = ceil(log2(self._max_backoff / self._initial_backoff)) + 1
        """More do not lengthen the backoff."""
        self._wakings, self._is_waking = 0, False
        """Counts the occasions on which pods are queued. Those of one event share a number."""
        self._turn: _Place | None = None
        """That of the pod that was last popped."""
        self._failed: list[_Cohort] = []
        """Those that have come up since `_forget_failures`. They are in no heap or list."""
        self._ranked_at, self._next_rank = -inf, 0
        self._newest: dict[tuple[Shape | None, int], _Cohort] = {}
        """Those that began to wait at `_ranked_at`, by shape and rejections."""
        self._awake: dict[Shape | None, _Cohort] = {}
        """The cohort that makes the five-minute retries of each plain shape."""
        self._asleep = defaultdict[Shape | float | None, dict[_Cohort, None]](dict)
        """Each is here twice: under its shape, and under its phase."""

    def message(self, entry: QueuedPod) -> str:
        shape = entry.shape if cast(_Entry, entry).cohort else None
        return (shape and shape.message) or entry.message

    # Taking turns

    def pop(self) -> QueuedPod | None:
        self._release_due()
        for heap in (self._active, self._backoff):
            while heap:
                _, ticket, item = heappop(heap)
                if ticket != (entry := cast(_Entry, item)).ticket:
                    continue
                if isinstance(entry, _Cohort) and entry.shape in self._failing:
                    entry.rejected_by = entry.shape.rejected_by
                    self._failed.append(entry)
                    continue
                self._turn = entry.place
                if isinstance(entry, _Cohort):
                    self._leave(entry := entry.members[0])
                entry.state, entry.ticket = State.IN_FLIGHT, -1
                entry.attempts += 1
                return entry
        self._turn = None
        self._forget_failures()
        return None

    def _fail(self, entry: QueuedPod, shape: Shape) -> None:
        assert isinstance(entry, _Entry)
        if not shape.is_plain:
            self._wake_sleepers(self._asleep.get(shape, ()))
        entry.state, entry.rejected_by = State.UNSCHEDULABLE, shape.rejected_by
        entry.rank = entry.place.rank
        self._failed.append(_Cohort([entry], entry, 0))
        entry.rejections += 1

    def _forget_failures(self) -> None:
        """The members whose turn has come have failed. The others are ready as before."""
        super()._forget_failures()
        if not self._failed:
            return
        failed, self._failed = self._failed, []
        for index, cohort in enumerate(failed):
            members = cohort.members
            if self._turn and len(members) > 1 and cohort.place_of(members[-1]) > self._turn:
                count = bisect_left(members, self._turn, 1, len(members) - 1, key=cohort.place_of)
                failed[index] = _Cohort(members[:count], cohort, cohort.rank)
                del members[:count]
                self._follow_first(cohort)
        self._rank(failed)
        merged: dict[tuple[Shape | None, int], list[_Cohort]] = {}
        for cohort in failed:
            cohort.since = cohort.waiting_since = self._now()
            cohort.rejections = min(cohort.rejections + 1, self._most_rejections)
            merged.setdefault((cohort.shape, cohort.rejections), []).append(cohort)
        for key, cohorts in merged.items():
            self._newest[key] = self._merge(cohorts, self._newest.get(key))

    def _rank(self, failed: list[_Cohort]) -> None:
        """Cohorts with one place but for their ranks are interleaved, and the rest are apart."""
        groups: dict[Any, list[_Cohort]] = {}
        any_pod, sort_key = failed[0].pod, failed[0].profile.sort_key
        for cohort in failed:
            backoff_end, _, woken, waiting_since, _ = cohort.place
            key = backoff_end, sort_key(any_pod, cohort.since), woken, waiting_since
            groups.setdefault(key, []).append(cohort)
        for _, group in sorted(groups.items()):
            lowest, size = _span(group)
            if size.bit_length() > _MOST_RANK_BITS:
                _close_gaps(group)
                lowest, size = _span(group)
            shift = self._take_ranks(size) - lowest
            for cohort in group:
                cohort.rank += shift

    def _take_ranks(self, count: int) -> int:
        if self._ranked_at != self._now():
            self._ranked_at, self._next_rank = self._now(), 0
            self._newest.clear()
        self._next_rank += count
        return self._next_rank - count

    def _merge(self, cohorts: list[_Cohort], earlier: _Cohort | None) -> _Cohort:
        rejected_by = cohorts[0].rejected_by
        if earlier and earlier.wake_keys is not None and earlier.rejected_by == rejected_by:
            self._move(earlier, State.GONE)
            cohorts.append(earlier)
        largest = max(cohorts, key=lambda each: len(each.members))
        for each in cohorts:
            if each is not largest:
                largest.absorb(each)
        self._add_waiting(largest, State.UNSCHEDULABLE, rejected_by, "ScheduleAttemptFailure")
        return largest

    # One pod apart from its cohort

    def remove(self, uid: str) -> QueuedPod | None:
        self._detach(uid)
        return super().remove(uid)

    def update(self, entry: QueuedPod, pod: Pod, matters: bool) -> None:
        self._detach(pod.uid)
        super().update(entry, pod, matters)

    def take(self, uid: str) -> QueuedPod | None:
        self._detach(uid)
        return super().take(uid)

    def add_unschedulable(self, entry: QueuedPod, rejected_by: Collection[str]) -> None:
        self._detach(entry.pod.uid)
        super().add_unschedulable(entry, rejected_by)

    def back_off(self, entry: QueuedPod, fault: bool) -> None:
        self._detach(entry.pod.uid)
        super().back_off(entry, fault)

    def activate(self, uid: str, after_backoff: bool = False) -> None:
        self._detach(uid)
        super().activate(uid, after_backoff)

    def suspend(self, entry: QueuedPod) -> None:
        self._detach(entry.pod.uid)
        super().suspend(entry)

    def _detach(self, uid: str) -> None:
        """Gives a member the place and state that it would have in the plain queue."""
        if (entry := cast(_Entry | None, self.entries.get(uid))) is None or entry.shape is None:
            return
        if entry.cohort:
            self._forget_failures()
        self._wake_sleepers(
            self._asleep.get(entry.shape, ())
        )  # It may have been making their retries.
        if (cohort := entry.cohort) is None:
            return
        state, place = cohort.state, cohort.place_of(entry)
        self._leave(entry)
        if state is State.UNSCHEDULABLE:
            self._waiting_since[entry] = entry.waiting_since
            self._wakeups.add(entry)
            self._sort_waiting()
        else:
            self._make_ready(entry, place)

    def _leave(self, entry: _Entry) -> None:
        cohort = cast(_Cohort, entry.cohort)
        members, is_waiting = cohort.members, cohort.wake_keys is not None
        members.remove(entry)  # It is nearly always the first.
        entry.message = self.message(entry)
        entry.take_after(cohort)
        entry.cohort, entry.rank = None, entry.rank + cohort.rank
        if not members:
            self._move(cohort, State.GONE)
        elif is_waiting:
            cohort.pod = members[0].pod
        else:
            self._follow_first(cohort)

    def _follow_first(self, cohort: _Cohort) -> None:
        cohort.pod = cohort.members[0].pod
        self._make_ready(cohort, cohort.place_of(cohort.members[0]))

    def _make_ready(self, entry: _Entry, place: _Place) -> None:
        entry.place, is_late = place, bool(place.backoff_end)
        heap, state = (self._backoff, State.BACKOFF) if is_late else (self._active, State.ACTIVE)
        super()._push(heap, place, entry, state, "")

    # Waiting and waking

    def notify(self, kind: Kind[Any], change: Change, old: Any, new: Any) -> None:
        if kind is NODE:  # Other plugins may reject the sleepers now.
            self._forget_failures()
            self._wake_sleepers(self._sleepers())
        self._wakings, self._is_waking = self._wakings + 1, True
        super().notify(kind, change, old, new)
        self._is_waking = False

    def cluster_changed(self) -> None:
        if self._now() > self._changed_at + self.flush_seconds:
            for cohort in (sleepers := self._sleepers()):
                self._count_retries(cohort)
            self._wake_sleepers(
                each for each in sleepers if each.since + self.flush_seconds <= self._now()
            )
        super().cluster_changed()

    def _release_due(self) -> None:
        # A retry at the very moment of other attempts takes its turn among them.
        if sleepers := self._asleep.get(self._now() % self.flush_seconds):
            self._wake_sleepers([each for each in sleepers if each.since < self._now()])
        self._wakings, self._is_waking = self._wakings + 1, True
        super()._release_due()
        self._is_waking = False

    def _enqueue(self, entry: QueuedPod, event: str, backing_off: bool = False) -> None:
        assert isinstance(entry, _Entry)
        self._wakings += not self._is_waking
        if entry.wake_keys is None:
            entry.rank, entry.waiting_since = next(self._tickets), -inf
        elif isinstance(entry, _Cohort) and entry not in self._waiting_since:
            self._count_retries(entry)
        super()._enqueue(entry, event, backing_off)

    def _push(self, heap: Heap, key: Any, entry: QueuedPod, state: State, event: str) -> None:
        assert isinstance(entry, _Entry)
        if heap is self._strict_backoff:
            return super()._push(heap, key, entry, state, event)
        rank = entry.rank + (entry.members[0].rank if isinstance(entry, _Cohort) else 0)
        backoff_end, sort_key = key if heap is self._backoff else (0, key)
        place = _Place(backoff_end, sort_key, self._wakings, entry.waiting_since, rank)
        return self._make_ready(entry, place)

    def _add_waiting(
        self, entry: QueuedPod, state: State, rejected_by: Collection[str], event: str
    ) -> None:
        assert isinstance(entry, _Entry)
        super()._add_waiting(entry, state, rejected_by, event)
        entry.waiting_since = self._now()
        if not isinstance(entry, _Cohort):
            entry.rank = self._take_ranks(1)
        elif (shape := entry.shape) and shape.is_plain:
            awake = self._awake.setdefault(shape, entry)
            if awake is not entry and awake.rejected_by == rejected_by:
                del self._waiting_since[entry]
                entry.phase = entry.since % self.flush_seconds
                for key in (shape, entry.phase):
                    self._asleep[key][entry] = None

    def _move(self, entry: QueuedPod, state: State) -> None:
        if isinstance(entry, _Cohort) and entry.wake_keys is not None:
            if self._awake.get(entry.shape) is entry:
                del self._awake[entry.shape]
            elif entry not in self._waiting_since:
                self._end_sleep(entry)
        super()._move(entry, state)

    # Sleeping

    def _sleepers(self) -> list[_Cohort]:
        shapes = (cohorts for key, cohorts in self._asleep.items() if isinstance(key, Shape))
        return [cohort for cohorts in shapes for cohort in cohorts]

    def _count_retries(self, cohort: _Cohort) -> None:
        """Those before the present moment, up to the first since the cluster last changed."""
        period, since = self.flush_seconds, cohort.since
        before_now = ceil((self._now() - since) / period) - 1
        if (retries := min(before_now, int((self._changed_at - since) // period) + 1)) > 0:
            cohort.since = cohort.waiting_since = since + retries * period
            cohort.rejections = min(cohort.rejections + retries, self._most_rejections)

    def _wake_sleepers(self, sleepers: Iterable[_Cohort]) -> None:
        """They make their next retries themselves."""
        if roused := list(sleepers):
            for cohort in roused:
                self._count_retries(cohort)
                self._end_sleep(cohort)
            self._sort_waiting()

    def _end_sleep(self, cohort: _Cohort) -> None:
        for key in (cohort.shape, cohort.phase):
            del self._asleep[key][cohort]
            if not self._asleep[key]:
                del self._asleep[key]
        self._waiting_since[cohort] = cohort.waiting_since

    def _sort_waiting(self) -> None:
        for entry, _ in sorted(self._waiting_since.items(), key=lambda item: item[1]):
            self._waiting_since.move_to_end(entry)


def _span(group: list[_Cohort]) -> tuple[int, int]:
    lowest = min(each.rank + each.lowest for each in group)
    return lowest, max(each.rank + each.highest for each in group) - lowest + 1


def _close_gaps(group: list[_Cohort]) -> None:
    ranked = [(cohort.rank + each.rank, each) for cohort in group for each in cohort.members]
    for rank, (_, member) in enumerate(sorted(ranked, key=lambda pair: pair[0])):
        member.rank = rank
    for cohort in group:
        cohort.rank, cohort.lowest, cohort.highest = 0, 0, len(ranked) - 1

"""Suspends pods that would fail for ever, so that a simulation ends.

On a real cluster such a pod is retried until someone steps in. There are three ways to loop:

    it fails and comes straight back, as after a plugin's fault    until a pod is bound or evicted
    it preempts, and then fails all the same                       until the cluster is changed
    a plugin keeps waking it, by `activate` or by a write          until a pod is bound or evicted
"""

from collections import Counter

from bayplan._scheduler import Failure, Scheduler, State

_MAX_RETRIES = 3
_MAX_PREEMPTIONS = 3
_MAX_WAKEUPS = 100


class LoopGuard:
    """Its counters and lists go by the pod's uid."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._queue, self._inbox = scheduler.queue, scheduler.inbox
        self._retries = Counter[str]()
        self._preemptions = Counter[str]()
        self._wakeups = Counter[str]()
        self._suspended_for_retries: list[str] = []
        self._suspended_for_preemptions: list[str] = []
        self._suspended_for_wakeups: list[str] = []

    def failed(self, failure: Failure) -> None:
        """A pod is suspended through the inbox, because its cycle has not ended yet."""
        uid, post = failure.pod.uid, self._inbox.post
        nominated = bool(failure.nomination and failure.nomination.node)
        if self._preemptions[uid] >= _MAX_PREEMPTIONS:
            post(self._suspend, uid, self._suspended_for_preemptions)
        elif nominated:
            self._preemptions[uid] += 1
        if nominated or self._queue.entries[uid].state is State.BACKOFF:
            self._retries[uid] += 1
            if self._retries[uid] >= _MAX_RETRIES:
                post(self._suspend_unless_helped, uid)
        else:
            self._wakeups[uid] += 1
            if self._wakeups[uid] >= _MAX_WAKEUPS:
                post(self._suspend, uid, self._suspended_for_wakeups)

    def cluster_changed(self) -> None:
        """By the user or the input. A preemptor's own evictions must not count as that."""
        self._reset(self._preemptions, self._suspended_for_preemptions)
        self.progressed()

    def progressed(self) -> None:
        """A pod was bound or evicted."""
        self._reset(self._retries, self._suspended_for_retries)
        self.reset_wakeups()

    def reset_wakeups(self) -> None:
        self._reset(self._wakeups, self._suspended_for_wakeups)

    def give_last_try(self) -> bool:
        """A pod that was only woken very often may have missed the change that helps it."""
        if not self._suspended_for_wakeups:
            return False
        self._resume(self._suspended_for_wakeups)
        return True

    def _reset(self, counts: Counter[str], suspended: list[str]) -> None:
        if counts:
            counts.clear()
            self._inbox.post(self._resume, suspended)

    def _suspend_unless_helped(self, uid: str) -> None:
        if self._retries[uid] >= _MAX_RETRIES:
            self._suspend(uid, self._suspended_for_retries)

    def _suspend(self, uid: str, suspended: list[str]) -> None:
        entry = self._queue.entries.get(uid)
        if entry and entry.state is not State.IN_FLIGHT:
            self._queue.suspend(entry)
            suspended.append(uid)

    def _resume(self, suspended: list[str]) -> None:
        for entry in filter(None, map(self._queue.entries.get, suspended)):
            self._queue.resume(entry)
        suspended.clear()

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


class _Loop:
    """One way to loop: how often each pod has gone round, by uid, and which are suspended."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._queue, self._inbox = scheduler.queue, scheduler.inbox
        self.turns = Counter[str]()
        self.suspended: list[str] = []

    def reset(self) -> None:
        if self.turns:
            self.turns.clear()
            self._inbox.post(self.resume)

    def suspend(self, uid: str, least_turns: int = 0) -> None:
        entry = self._queue.entries.get(uid)
        if entry and entry.state is not State.IN_FLIGHT and self.turns[uid] >= least_turns:
            self._queue.suspend(entry)
            self.suspended.append(uid)

    def resume(self) -> None:
        for entry in filter(None, map(self._queue.entries.get, self.suspended)):
            self._queue.resume(entry)
        self.suspended.clear()


class LoopGuard:
    def __init__(self, scheduler: Scheduler) -> None:
        self._queue, self._inbox = scheduler.queue, scheduler.inbox
        self.retries, self.preemptions, self.wakeups = (_Loop(scheduler) for _ in range(3))

    def failed(self, failure: Failure) -> None:
        """A pod is suspended through the inbox, because its cycle has not ended yet."""
        uid, post = failure.pod.uid, self._inbox.post
        nominated = bool(failure.nomination and failure.nomination.node)
        if self.preemptions.turns[uid] >= _MAX_PREEMPTIONS:
            post(self.preemptions.suspend, uid)
        elif nominated:
            self.preemptions.turns[uid] += 1
        if nominated or self._queue.entries[uid].state is State.BACKOFF:
            self.retries.turns[uid] += 1
            if self.retries.turns[uid] >= _MAX_RETRIES:
                post(self.retries.suspend, uid, _MAX_RETRIES)  # It may be helped meanwhile.
        else:
            self.wakeups.turns[uid] += 1
            if self.wakeups.turns[uid] >= _MAX_WAKEUPS:
                post(self.wakeups.suspend, uid)

    def cluster_changed(self) -> None:
        """By the user or the input. A preemptor's own evictions must not count as that."""
        self.preemptions.reset()
        self.progressed()

    def progressed(self) -> None:
        """A pod was bound or evicted."""
        self.retries.reset()
        self.wakeups.reset()

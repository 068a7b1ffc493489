"""What the scheduler needs from outside: a real cluster, or one in memory."""

from math import inf
from typing import Protocol

import msgspec

from bayplan._config import ExtenderSpec
from bayplan._framework import Api, Nominate
from bayplan._objects import Pod


class Failure(msgspec.Struct, frozen=True, eq=False, gc=False):
    """An attempt that did not bind the pod."""

    pod: Pod
    message: str
    fault: bool
    """True if something broke (SchedulerError); False if the pod does not fit (Unschedulable)."""
    nomination: Nominate | None = None
    """What becomes of the pod's nominatedNodeName. None leaves it as it is."""


class Environment(Protocol):
    @property
    def offline(self) -> bool: ...

    @property
    def api(self) -> Api: ...

    def now(self) -> float:
        """Seconds since the epoch, on a clock that never runs backwards."""

    def wake(self) -> None:
        """The scheduler has something to drain, or its next timer has moved up."""

    def bind_at_once(self, pod: Pod) -> bool:
        """Bind a pod to its `node_name` here and now, if that needs no round trip."""

    def withdraw_bind(self, pod: Pod) -> bool:
        """Whether the pod's `api.bind` had not been sent yet. If so it never is, and it raises."""

    def report(self, failure: Failure) -> None:
        """Write the PodScheduled condition, the nomination and the FailedScheduling event."""

    def clear_nomination(self, pod: Pod) -> None:
        """Empty a pending pod's nominatedNodeName."""

    def announce(self, pod: Pod) -> None:
        """The pod holds room on its `node_name`, and may have to wait before it is bound."""

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        """Mark a bound pod as a DisruptionTarget and delete it. It is no error if it is gone."""

    async def call_extender(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        """POST JSON and return the reply's body. Any failure is a `SchedulingError`."""


class Throttle:
    """Keeps a fault that every pod runs into from filling the log."""

    def __init__(self, environment: Environment) -> None:
        self._now = environment.now
        self._seconds = inf if environment.offline else 60  # Virtual minutes pass by the thousand.
        self._next: dict[str, float] = {}

    def allows(self, subject: str) -> bool:
        """True the first time, and then once a minute. Offline, only the first time."""
        if (now := self._now()) < self._next.get(subject, now):
            return False
        self._next[subject] = now + self._seconds
        return True

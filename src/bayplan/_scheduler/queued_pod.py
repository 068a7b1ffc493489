"""A pod's record in the queue."""

from collections.abc import Collection, Hashable
from enum import Enum
from math import inf

from bayplan._framework import Plugin
from bayplan._framework.profile import Profile
from bayplan._objects import Pod


class State(Enum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    IN_FLIGHT = "in flight"
    SUSPENDED = "suspended"
    GONE = "gone"


class Shape:
    """What the latest attempt came to, for pods that differ in nothing that made it fail."""

    def __init__(self) -> None:
        self.message = ""
        """Empty if it may name the pod or its gang."""
        self.rejected_by: Collection[str] = ()
        self.is_plain = False
        """Whether only resources and rules on the node alone rejected it."""
        self.tried_at = -inf


class QueuedPod:
    __slots__ = (
        "attempts",
        "errors",
        "first_active",
        "message",
        "must_wait",
        "pod",
        "profile",
        "rejected_by",
        "rejections",
        "shape",
        "since",
        "state",
        "ticket",
        "wake_keys",
    )

    def __init__(self, pod: Pod, profile: Profile, now: float) -> None:
        self.pod, self.profile = pod, profile
        self.state = State.IN_FLIGHT
        self.since = now
        """When the pod arrived or last failed."""
        self.first_active: float | None = None
        self.attempts = 0
        self.rejections = 0
        """How often the pod did not fit. It sets the backoff unless there are `errors`."""
        self.errors = 0
        """How many of the latest attempts in a row ended in an error."""
        self.must_wait = False
        """Whether the pod sits out its whole backoff even if the scheduler is idle."""
        self.message = ""
        """Why the pod is not bound."""
        self.rejected_by: Collection[str] = ()
        """The plugins whose wake-up events the pod waits for."""
        self.shape: Shape | None = None
        """In a replay, once the pod has failed for a reason that holds for other pods too."""
        self.ticket = -1
        """The number of this entry's current heap item. Its items with other numbers are stale."""
        self.wake_keys: list[tuple[Plugin | None, Hashable]] | None = None
        """Where `Wakeups` has filed the pod, while it is UNSCHEDULABLE or GATED."""

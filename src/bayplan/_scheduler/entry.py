"""A pod's record in the queue."""

from collections.abc import Collection, Hashable
from enum import Enum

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


class Entry:
    __slots__ = (
        "attempts",
        "faults",
        "filed",
        "first_active",
        "message",
        "misses",
        "must_wait",
        "pod",
        "profile",
        "rejectors",
        "since",
        "state",
        "ticket",
    )

    def __init__(self, pod: Pod, profile: Profile, now: float) -> None:
        self.pod, self.profile = pod, profile
        self.state = State.IN_FLIGHT
        self.since = now
        """When the pod arrived or last failed."""
        self.first_active: float | None = None
        self.attempts = self.misses = self.faults = 0
        self.must_wait = False
        """Whether the pod sits out its whole backoff even if the scheduler is idle."""
        self.message = ""
        """Why the pod is not bound."""
        self.rejectors: Collection[str] = ()
        self.ticket = -1
        """Names the one heap item that stands for this entry. Others are stale."""
        self.filed: list[tuple[Plugin | None, Hashable]] | None = None

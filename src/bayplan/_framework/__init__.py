"""The plugin API, and the profile that runs plugins at each extension point."""

from .answers import (
    MAX_SCORE,
    SKIP,
    Nominate,
    Only,
    PluginError,
    Reject,
    Rejects,
    SchedulingError,
    Scores,
    Skip,
    Suggestion,
    Wait,
)
from .cycle import Cycle
from .diagnosis import Diagnosis, unavailable
from .events import Change, Event
from .handle import Api, Candidate, Handle, WaitingPod
from .plugin import Plugin
from .points import POINTS, ProfileSpec, points_of
from .verdict import Verdict

__all__ = [
    "MAX_SCORE",
    "POINTS",
    "SKIP",
    "Api",
    "Candidate",
    "Change",
    "Cycle",
    "Diagnosis",
    "Event",
    "Handle",
    "Nominate",
    "Only",
    "Plugin",
    "PluginError",
    "ProfileSpec",
    "Reject",
    "Rejects",
    "SchedulingError",
    "Scores",
    "Skip",
    "Suggestion",
    "Verdict",
    "Wait",
    "WaitingPod",
    "points_of",
    "unavailable",
]

"""The plugin API, and the profile that runs plugins at each extension point."""

from .answers import (
    MAX_SCORE,
    SKIP,
    Gang,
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
from .cycle import Cycle, Diagnosis, Verdict, unavailable
from .handle import Api, Candidate, Change, Event, Handle, WaitingPod
from .plugin import POINTS, Plugin, ProfileSpec, points_of

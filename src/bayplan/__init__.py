"""The Kubernetes scheduler in Python.

These names and those of `bayplan.objects` and `bayplan.testing` are the public API. Every other
module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "CLUSTER",
    "MAX_SCORE",
    "NODE",
    "POD",
    "SKIP",
    "Api",
    "ApiError",
    "Candidate",
    "Change",
    "Cycle",
    "Domains",
    "Event",
    "Explanation",
    "Gang",
    "Handle",
    "InputError",
    "Kind",
    "Node",
    "NodeObject",
    "Nodes",
    "Nominate",
    "Object",
    "ObjectMeta",
    "Only",
    "Placement",
    "Plugin",
    "Pod",
    "PodSelector",
    "Pods",
    "Reject",
    "Release",
    "Result",
    "SchedulingError",
    "Scores",
    "Simulation",
    "Skip",
    "Store",
    "Suggestion",
    "Taint",
    "Verdict",
    "Wait",
    "WaitingPod",
    "amount",
    "unavailable",
]

if TYPE_CHECKING:
    from bayplan._cluster import CLUSTER, Domains, Node, Nodes, Pods, Store
    from bayplan._errors import ApiError, InputError
    from bayplan._framework import (
        MAX_SCORE,
        SKIP,
        Api,
        Candidate,
        Change,
        Cycle,
        Event,
        Gang,
        Handle,
        Nominate,
        Only,
        Plugin,
        Reject,
        SchedulingError,
        Scores,
        Skip,
        Suggestion,
        Verdict,
        Wait,
        WaitingPod,
        unavailable,
    )
    from bayplan._objects import (
        NODE,
        POD,
        Kind,
        NodeObject,
        Object,
        ObjectMeta,
        Pod,
        PodSelector,
        Taint,
        amount,
    )
    from bayplan._questions.explain import Explanation
    from bayplan._questions.results import Placement, Result
    from bayplan._questions.simulation import Simulation
    from bayplan._release import Release
else:
    # Imported on first use and cheapest first, so that `bayplan --help` does not wait for NumPy.
    _HOMES = (
        *("errors", "release", "objects", "cluster", "framework"),
        *("questions.results", "questions.explain", "questions.simulation"),
    )

    def __getattr__(name):
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f"bayplan._{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'bayplan' has no attribute {name!r}")

    def __dir__():
        return __all__

"""What outages come to. Replicas are counted if they are ready."""

from typing import Literal

from bayplan._world.journal import Record

Reason = Literal[
    "Unschedulable",
    "MultiAttach",
    "MissingDriver",
    "StatefulSet",
    "Job",
    "NoController",
    "CustomController",
    "Tolerates",
    "EvictionPaused",
    "Preempted",
    "Refused",
]


class Cause(Record, frozen=True):
    reason: Reason
    message: str


class Survival(Record, frozen=True, gc=False):
    name: str
    """A workload, as in `shop/deploy/web`, or a pod without one."""
    replicas: int
    at_once: int
    after_rescheduling: int
    causes: tuple[Cause, ...]
    """Why some replicas do not come back."""

    @property
    def missing(self) -> int:
        return self.replicas - self.after_rescheduling


class Scenario(Record, frozen=True):
    name: str
    nodes: tuple[str, ...]
    ok: bool
    """Every workload gets all its replicas back."""
    workloads: tuple[Survival, ...]
    """Those that lose a pod, the worst hit first."""
    down: int
    """How many workloads have no replica left, even after rescheduling."""
    interrupted: int
    """How many more have none until then."""
    missing: int
    """How many replicas do not come back."""
    wait_seconds: int
    """The longest that a pod which is replaced first stays on its dead node."""
    launched_nodes: int


class Outage(Record, frozen=True):
    ok: bool
    each: str
    scenarios: tuple[Scenario, ...]
    """The worst first."""
    short: tuple[str, ...]
    """Workloads that a what-if has scaled, and that lack replicas before any outage."""
    warnings: tuple[str, ...]

"""What a replay comes to. These records are its JSON. Times are seconds since the start."""

from collections.abc import Mapping

from bayplan._controllers.kubelet import NodeEvent
from bayplan._world.journal import LaunchedNode, PodEvent, Record

from ..results import Placement


class ReplayEvent(Record, frozen=True):
    time: float
    event: PodEvent | NodeEvent
    pod: str | None
    node: str | None
    message: str


class Waits(Record, frozen=True):
    """From a pod's arrival to its bind, over the pods that the scheduler placed."""

    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Sample(Record, frozen=True):
    """Means over one slice of the replay, which begins at `time`."""

    time: float
    nodes_up: float
    nodes_used: float
    pods_bound: float
    pods_pending: float
    allocatable: Mapping[str, int]
    requested: Mapping[str, int]
    memory_used: int


class ReplaySummary(Record, frozen=True):
    seconds: float
    nodes: int
    peak_nodes_used: int
    mean_nodes_used: float
    pods: int
    """All that arrived, replacements too."""
    finished: int
    pending: int
    preempted: int
    evicted: int
    rejected: int
    oom_killed: int
    lost: int
    failed_jobs: int
    waits: Waits | None
    """None if the scheduler placed no pod."""
    utilization: Mapping[str, float]
    """Requested over allocatable, over the whole time."""


class ReplayResult(Record, frozen=True):
    summary: ReplaySummary
    pending: tuple[Placement, ...]
    timeline: tuple[Sample, ...]
    events: tuple[ReplayEvent, ...]
    warnings: tuple[str, ...]
    launched: tuple[LaunchedNode, ...] = ()

    @property
    def fits(self) -> bool:
        return not self.pending

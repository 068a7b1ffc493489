"""What a replay comes to. These records are its JSON. Times are seconds since the start."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Literal

from bayplan._controllers.kubelet import NodeEvent
from bayplan._world.journal import LaunchedNode, PodEvent, Record

from ..results import Placement

STOPS = ("evicted", "preempted", "oom-killed", "rejected", "lost", "restarted", "timed-out")
JobState = Literal["pending", "running", "finished", "failed", "deleted"]


class ReplayJob(Record, frozen=True):
    """A task of a CSV, a Job, or any other owner of pods that have a duration."""

    namespace: str
    name: str
    state: JobState
    priority: int
    pods: int
    gpus: float
    """These two are the most that it had at one time."""
    arrival: float
    start: float | None
    """When all its pods first had a node."""
    end: float | None
    wait: float | None
    completion_time: float | None
    """From its arrival to its end, if it has finished."""
    restarts: int
    gpu_hours: float
    gpu_hours_lost: float
    """The part of `gpu_hours` whose work was thrown away."""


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
    """Means and peaks over one slice of the replay, which begins at `time`."""

    time: float
    nodes_up: float
    nodes_used: float
    pods_bound: float
    pods_pending: float
    allocatable: Mapping[str, int]
    requested: Mapping[str, int]
    memory_used: int
    peak_nodes_used: int
    peak_pods_bound: int
    peak_pods_pending: int
    peak_utilization: Mapping[str, float]
    longest_wait: float
    """The longest that any pod had been Pending, at any moment of the slice."""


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
    restarted: int
    timed_out: int
    peak_pending: int
    longest_wait: float
    """Unlike `waits`, this counts pods that were never placed."""


class ReplayResult(Record, frozen=True):
    summary: ReplaySummary
    pending: tuple[Placement, ...]
    timeline: tuple[Sample, ...]
    events: tuple[ReplayEvent, ...]
    warnings: tuple[str, ...]
    launched: tuple[LaunchedNode, ...] = ()
    jobs: tuple[ReplayJob, ...] = ()
    stops: Mapping[str, Mapping[str, int]] = {}
    """By workload and event, how often its pods were stopped before their time."""

    @property
    def fits(self) -> bool:
        return not self.pending


def columns(record: type[Record], rows: Sequence[Record]) -> dict[str, list[Any]]:
    return {name: list(map(attrgetter(name), rows)) for name in record.__struct_fields__}

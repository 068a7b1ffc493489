"""What a pod's controller does when the pod has ended."""

from collections import Counter
from typing import NamedTuple

from bayplan._manifests import CRON_JOB, DEFAULT_BACKOFF_LIMIT, JOB, Input, Made, Workload
from bayplan._objects import Pod

from .results import PodEvent

_JOB_BACKOFF = 10, 600
_DAEMON_BACKOFF = 1, 900
"""The first and the longest delay, in seconds."""


class Reaction(NamedTuple):
    made: Made
    delay: float = 0
    job_failed: bool = False


class Controllers:
    def __init__(self, loaded: Input) -> None:
        self._input = loaded
        self._failures = Counter[str]()
        self._completions_begun = Counter[Workload]()

    def pod_ended(self, pod: Pod, end: PodEvent, generation: int) -> Reaction:
        """`generation` counts the pods that have failed in this one's place before it."""
        owner = pod.metadata.controller
        if end == "finished":
            return Reaction(self._next_completion(pod))
        if owner is not None and owner.kind == "Job":
            self._failures[owner.uid] += 1
            if (failures := self._failures[owner.uid]) > self._backoff_limit(pod):
                return Reaction([], job_failed=True)
            return Reaction(self._input.replacement(pod), _doubled(_JOB_BACKOFF, failures - 1))
        # A ReplicaSet has no backoff, but a loop of rejections must take some time.
        slowed = end == "rejected" or (owner is not None and owner.kind == "DaemonSet")
        delay = _doubled(_DAEMON_BACKOFF, generation) if slowed else 0
        return Reaction(self._input.replacement(pod), delay)

    def _job(self, pod: Pod) -> Workload | None:
        workload = self._input.workload_of(pod)
        return workload if workload and workload.kind in (JOB, CRON_JOB) else None

    def _next_completion(self, pod: Pod) -> Made:
        if (job := self._job(pod)) is None or job.spec.completions is None:
            return []
        if len(job.pods) + self._completions_begun[job] >= job.spec.completions:
            return []
        self._completions_begun[job] += 1
        return self._input.copies(job, 1)

    def _backoff_limit(self, pod: Pod) -> int:
        job = self._job(pod)
        return job.spec.backoff_limit if job else DEFAULT_BACKOFF_LIMIT


def _doubled(backoff: tuple[int, int], times: int) -> float:
    return min(backoff[0] << min(times, 32), backoff[1])

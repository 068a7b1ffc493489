"""Follows each job of a replay through its pods, for one row of results."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from bayplan._kubelet.annotations import DURATION
from bayplan._manifests.catalog import JOB
from bayplan._objects import Pod
from bayplan._objects.pod_facts import pod_group_of
from bayplan._objects.times import parse_seconds
from bayplan._world.journal import PodEvent

from .results import JobState, ReplayJob

_HOUR = 3600


@dataclass(slots=True, eq=False)
class _Job:
    arrival: float
    priority: int
    pods: int = 0
    pending: int = 0
    gpus: float = 0
    most_pods: int = 0
    most_gpus: float = 0
    start: float | None = None
    end: float | None = None
    ending: JobState = "deleted"
    """Its state once it has no pod."""
    restarts: int = 0
    gpu_seconds: float = 0
    gpu_seconds_lost: float = 0


class Jobs:
    def __init__(self, gpu_shares: str | None, saved_work: dict[str, float]) -> None:
        self._gpu_shares, self._saved_work = gpu_shares, saved_work
        self._jobs: dict[tuple[str, str, str], _Job] = {}
        self._job_of: dict[str, _Job] = {}
        self._bound: dict[str, tuple[float, float]] = {}
        """By uid, when the pod got its node and how many GPUs it holds."""
        self._finished: set[str] = set()

    def arrived(self, pod: Pod, time: float) -> None:
        if (key := _key(pod)) is None:
            return
        job = self._jobs.get(key) or self._jobs.setdefault(key, _Job(time, pod.priority))
        self._job_of[pod.uid] = job
        job.restarts += job.ending == "pending"
        job.ending, job.end = "deleted", None
        job.pods, job.pending, job.gpus = job.pods + 1, job.pending + 1, job.gpus + self._gpus(pod)
        job.most_pods, job.most_gpus = max(job.most_pods, job.pods), max(job.most_gpus, job.gpus)
        if job.start == time == job.arrival:  # Its pods come one by one.
            job.start = None

    def bound(self, pod: Pod, time: float) -> None:
        if job := self._job_of.get(pod.uid):
            self._bound[pod.uid] = time, self._gpus(pod)
            job.pending -= 1
            if job.start is None and not job.pending:
                job.start = time

    def ended(self, event: PodEvent, pod: Pod, time: float) -> None:
        """For any event of a pod that has ended, or whose containers or Job have."""
        if (key := _key(pod)) is None or (job := self._jobs.get(key)) is None:
            return
        if event == "finished":
            self._finished.add(pod.uid)
            job.ending = "finished" if job.ending == "deleted" else job.ending
        elif event == "oom-killed" and pod.spec.restart_policy != "Never":
            job.restarts += 1
        elif event == "job-failed" or not pod.metadata.controller:
            job.ending, job.end = "failed", time
        elif job.ending != "failed":
            job.ending = "pending"

    def removed(self, pod: Pod, time: float) -> None:
        saved = self._saved_work.pop(pod.uid, 0)
        if (job := self._job_of.pop(pod.uid, None)) is None:
            return
        job.pods, job.gpus, job.end = job.pods - 1, job.gpus - self._gpus(pod), time
        if pod.uid not in self._bound:
            job.pending -= 1
            return
        since, gpus = self._bound.pop(pod.uid)
        if pod.uid in self._finished:
            self._finished.remove(pod.uid)
            saved = parse_seconds(pod.metadata.annotations[DURATION]) if gpus else inf
        job.gpu_seconds += gpus * (time - since)
        job.gpu_seconds_lost += gpus * max(time - since - saved, 0)

    def rows(self, time: float) -> Iterator[ReplayJob]:
        running = defaultdict[_Job, float](float)
        for uid, (since, gpus) in self._bound.items():
            running[self._job_of[uid]] += gpus * (time - since)
        for (namespace, _, name), job in self._jobs.items():
            state = ("pending" if job.pending else "running") if job.pods else job.ending
            end = None if state in ("pending", "running") else job.end
            yield ReplayJob(
                namespace=namespace,
                name=name,
                state=state,
                priority=job.priority,
                pods=job.most_pods,
                gpus=round(float(job.most_gpus), 3),
                arrival=round(job.arrival, 3),
                start=_since(0, job.start),
                end=_since(0, end),
                wait=_since(job.arrival, job.start),
                completion_time=_since(job.arrival, end if state == "finished" else None),
                restarts=job.restarts,
                gpu_hours=round((job.gpu_seconds + running[job]) / _HOUR, 6),
                gpu_hours_lost=round(job.gpu_seconds_lost / _HOUR, 6),
            )

    def _gpus(self, pod: Pod) -> float:
        return sum(
            size / 1000 if name == self._gpu_shares else size
            for name, size in pod.requests.items()
            if name == self._gpu_shares or name.endswith("/gpu")
        )


def _key(pod: Pod) -> tuple[str, str, str] | None:
    """Namespace, kind and name. None for a pod that is no Job's and is to run for ever."""
    owner = pod.metadata.controller
    if not (DURATION in pod.metadata.annotations or (owner and owner.kind == JOB.kind)):
        return None
    if owner:
        return pod.namespace, owner.kind, owner.name
    group = pod_group_of(pod)
    return pod.namespace, "PodGroup" if group else "Pod", group or pod.name


def _since(start: float, time: float | None) -> float | None:
    return None if time is None else round(time - start, 3)

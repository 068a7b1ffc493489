"""A Job in a replay, where time passes: its deadline, and restarts from checkpoints.

A pod with a checkpoint interval saves its work that often, and its replacement has only the rest to
do. If it is in a gang, the Job's pods work as one. When any of them stops, all are deleted, and
they are made again together once the last is gone.
"""

from functools import partial
from math import inf
from typing import Any

from bayplan._kubelet.annotations import CHECKPOINT_INTERVAL, DURATION, PodScript, parse_interval
from bayplan._objects import Kind, Pod
from bayplan._objects.pod_facts import pod_group_of
from bayplan._scheduler import Timer
from bayplan._world.journal import Ending
from bayplan._world.world import EndedPod

from .job import JobController
from .replica_set import Vacancy

TASK_UID = "task/"
"""Begins the uid of the Job that a CSV's row stands for."""


class TimedJobController(JobController):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._started: dict[str, float] = {}
        self._stopped: dict[str, Pod] = {}
        """By uid, the pods that work no more but still exist, each with the pod that caused it."""
        self._held: list[Vacancy] = []
        self._delay = 0.0
        self._opening = 0
        """How many vacancies wait for their backoff."""
        self._deadline: Timer | None = None
        for pod in self.pods.values():
            self._set_deadline(pod)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        super().changed(kind, old, new)
        if new is not None:
            return self._set_deadline(new)
        self._started.pop(old.uid, None)
        if self._stopped.pop(old.uid, None) and not self._stopped:
            while self._held:
                self.open(self._held.pop(0), self._delay)
        return self._clear_deadline_if_over()

    # Checkpoints

    def pod_started(self, pod: Pod) -> None:
        if pod.uid in self._stopped:  # Its node is back, but its process is not.
            self.world.end_pod_soon(pod, "restarted", "its node has failed")
        else:
            self._started[pod.uid] = self.world.time

    def pod_stopped(self, pod: Pod) -> None:
        """It has ended before its time, or its node has failed."""
        if CHECKPOINT_INTERVAL not in pod.metadata.annotations or pod.uid in self._stopped:
            return
        now, peers = self.world.time, list(self.pods.values()) if pod_group_of(pod) else [pod]
        starts = (self._started.get(each.uid, now) for each in peers if each.node_name)
        worked = now - max(starts, default=now)
        saved = worked - worked % parse_interval(pod.metadata.annotations[CHECKPOINT_INTERVAL])
        for each in peers:
            self._stopped[each.uid] = pod
            self.world.journal.saved_work[each.uid] = saved
            if each.uid != pod.uid:  # Not at once, since a preemptor may be evicting it too.
                self.world.end_pod_soon(each, "restarted", f"its gang lost {pod.name}")

    def pod_ended(self, ended: EndedPod) -> None:
        pod = ended.pod
        if ended.how != "finished":
            self.pod_stopped(pod)
        if ended.how != "finished" and self._stopped.get(pod.uid, pod).uid != pod.uid:
            self.replace(ended, 0)  # A restart counts as one failure.
        else:
            super().pod_ended(ended)

    def replace(self, ended: EndedPod, delay: float) -> None:
        pod, arrivals = ended.pod, self.world.arrivals
        failures = self.failures_before.get(pod.uid, 0) + 1
        # So that a replay ends, it waits for only a few failures after its last arrival.
        if _is_excused(pod, ended.how) and arrivals and self.world.time <= arrivals[-1]:
            failures -= 1
        saved, duration = self.world.journal.saved_work.get(pod.uid), PodScript.of(pod).duration
        left = {DURATION: f"{max(duration - saved, 0):f}"} if saved and duration < inf else {}
        vacancy = Vacancy(pod, self.place_of(pod), failures, annotations=left)
        if pod.uid in self._stopped and pod_group_of(pod):
            self._delay = max(self._delay, delay) if self._held else delay
            self._held.append(vacancy)
        else:
            self.open(vacancy, delay)

    def _count_failure(self, pod: Pod, how: Ending) -> str:
        if not _is_excused(pod, how):
            return super()._count_failure(pod, how)
        self.excused += 1
        return ""

    # activeDeadlineSeconds

    def open(self, vacancy: Vacancy, delay: float = 0) -> None:
        self._opening += 1
        super().open(vacancy, delay)

    def add_vacancy(self, vacancy: Vacancy) -> None:
        self._opening -= 1
        super().add_vacancy(vacancy)
        self._clear_deadline_if_over()

    def _set_deadline(self, pod: Pod) -> None:
        seconds = self.workload.spec.active_deadline_seconds if self.workload else None
        if seconds is not None and self._deadline is None:
            time = self.world.deadlines[self.name] = self.world.time + seconds
            # A second timer lets the pods finish that are due at that very moment.
            expire = partial(self.world.after, 0, partial(self._expire, pod))
            self._deadline = self.world.timers.at(time, expire)

    def _expire(self, pod: Pod) -> None:
        if self.world.deadlines.pop(self.name, None) is not None:
            self._give_up(pod.on(""), "its Job has reached its activeDeadlineSeconds")

    def _clear_deadline_if_over(self) -> None:
        if self._deadline and not (self.pods or self.vacancies or self._opening):
            self._deadline.cancel()
            self.world.deadlines.pop(self.name, None)


def _is_excused(pod: Pod, how: Ending) -> bool:
    """A task is tried again however often the cluster takes its room away."""
    owner = pod.metadata.controller
    is_task = owner is not None and owner.uid.startswith(TASK_UID)
    return is_task and how in ("preempted", "lost", "restarted")

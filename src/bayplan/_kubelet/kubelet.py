"""One node's kubelet. Its driver calls `advance` up to the present, and then changes its pods."""

from collections import Counter
from math import inf
from operator import attrgetter

from bayplan._objects import NodeObject, Pod

from .admission import Rejection, failed_predicate, out_of_room, under_pressure
from .annotations import PodScript
from .events import KubeletEvent
from .eviction import EvictionManager
from .machine import Machine
from .pod_run import PodRun
from .signals import Condition

_due = attrgetter("due")


class Kubelet:
    def __init__(self, machine: Machine, now: float) -> None:
        self.machine = machine
        self.runs: dict[str, PodRun] = {}
        """By the pod's uid."""
        self._now = now
        self._held = Counter[str]()
        self._eviction = EvictionManager(machine, now)
        self._next_check: float | None = None
        """The eviction manager's `due`, kept until the pods change."""

    @property
    def conditions(self) -> list[Condition]:
        return list(self._eviction.conditions)

    @property
    def due(self) -> float:
        """Until then nothing happens unless pods come or go. It may be never."""
        if self._next_check is None:
            self._next_check = self._eviction.due(self.runs.values(), self._now)
        return min(self._next_check, min(map(_due, self.runs.values()), default=inf))

    def rejection(self, pod: Pod, node: NodeObject) -> Rejection | None:
        return (
            under_pressure(pod, self._eviction.conditions)
            or out_of_room(pod, node, self._held)
            or failed_predicate(pod, node, (run.pod for run in self.runs.values()))
        )

    def start(self, pod: Pod, script: PodScript) -> PodRun:
        run = self.runs[pod.uid] = PodRun(pod, script, bool(self.machine.image_disk), self._now)
        self._held.update(pod.demand.held)
        self._next_check = None
        return run

    def stop(self, uid: str) -> PodRun | None:
        """Containers exit the moment they are asked to."""
        if (run := self.runs.pop(uid, None)) is not None:
            self._held.subtract(run.pod.demand.held)
            self._next_check = None
        return run

    def advance(self, now: float) -> list[KubeletEvent]:
        """All that happens up to and including `now`, in order."""
        events: list[KubeletEvent] = []
        while (due := self.due) <= now:
            is_eviction_check = due == self._next_check
            self._next_check, self._now = None, due
            if is_eviction_check:
                events += self._evict()
            else:
                events.append(self._advance_pod(min(self.runs.values(), key=_due)))
        self._now = max(self._now, now)
        return events

    def _evict(self) -> list[KubeletEvent]:
        events = self._eviction.synchronize(self.runs.values(), self._now)
        for each in events:
            if each.run is not None:
                self.stop(each.run.pod.uid)
        return events

    def _advance_pod(self, run: PodRun) -> KubeletEvent:
        if not run.running:
            run.restart(self._now)
            return KubeletEvent(self._now, "restarted", run=run)
        if run.completes:
            self.stop(run.pod.uid)
            return KubeletEvent(self._now, "finished", run=run)
        run.crash(self._now)
        if run.pod.spec.restart_policy == "Never":
            self.stop(run.pod.uid)
        return KubeletEvent(self._now, "oom-killed", run=run)

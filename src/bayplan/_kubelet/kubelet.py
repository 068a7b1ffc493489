"""One node's kubelet. Its driver calls `advance` up to the present, and then changes its pods."""

from collections import Counter
from math import inf
from operator import attrgetter

from bayplan._objects import NodeObject, Pod

from .admission import Rejection, misplaced, out_of_room, under_pressure
from .eviction import EvictionManager
from .machine import Machine
from .news import News
from .run import Run
from .script import PodScript
from .signals import Condition

_due = attrgetter("due")


class Kubelet:
    def __init__(self, machine: Machine, now: float) -> None:
        self.machine = machine
        self.runs: dict[str, Run] = {}
        """By the pod's uid."""
        self._now = now
        self._held = Counter[str]()
        self._eviction = EvictionManager(machine, now)
        self._look: float | None = None

    @property
    def conditions(self) -> list[Condition]:
        return list(self._eviction.conditions)

    @property
    def due(self) -> float:
        """Until then nothing happens unless pods come or go. It may be never."""
        if self._look is None:
            self._look = self._eviction.due(self.runs.values(), self._now)
        return min(self._look, min(map(_due, self.runs.values()), default=inf))

    def rejection(self, pod: Pod, node: NodeObject) -> Rejection | None:
        return (
            under_pressure(pod, self._eviction.conditions)
            or out_of_room(pod, node, self._held)
            or misplaced(pod, node, (run.pod for run in self.runs.values()))
        )

    def start(self, pod: Pod, script: PodScript) -> Run:
        run = self.runs[pod.uid] = Run(pod, script, bool(self.machine.image_disk), self._now)
        self._held.update(pod.demand.held)
        self._look = None
        return run

    def stop(self, uid: str) -> Run | None:
        """Containers exit the moment they are asked to."""
        if (run := self.runs.pop(uid, None)) is not None:
            self._held.subtract(run.pod.demand.held)
            self._look = None
        return run

    def advance(self, now: float) -> list[News]:
        """All that happens up to and including `now`, in order."""
        news: list[News] = []
        while (due := self.due) <= now:
            looks, self._look, self._now = due == self._look, None, due
            news += self._evict() if looks else [self._turn(min(self.runs.values(), key=_due))]
        self._now = max(self._now, now)
        return news

    def _evict(self) -> list[News]:
        news = self._eviction.look(self.runs.values(), self._now)
        for each in news:
            if each.run is not None:
                self.stop(each.run.pod.uid)
        return news

    def _turn(self, run: Run) -> News:
        if not run.running:
            run.restart(self._now)
            return News(self._now, "restarted", run=run)
        if run.completes:
            self.stop(run.pod.uid)
            return News(self._now, "finished", run=run)
        run.crash(self._now)
        if run.pod.spec.restart_policy == "Never":
            self.stop(run.pod.uid)
        return News(self._now, "oom-killed", run=run)

"""One node's kubelet, with the kernel under it.

The caller first calls `advance` up to the present, and then admits, starts or stops pods.
"""

from collections import Counter
from collections.abc import Mapping
from math import inf
from operator import attrgetter

from msgspec.structs import replace

from bayplan._objects import NodeObject, Pod
from bayplan._release import DEFAULT_RELEASE, Release

from .admission import PREEMPTED, Rejection, admit, under_pressure
from .annotations import PodScript
from .config import Pressure
from .eviction import EvictionManager
from .images import ImageManager
from .machine import Machine
from .pod_run import Crossing, KubeletEvent, PodRun, next_crossing, storage_limits
from .qos import oom_score

_due = attrgetter("due")


class Kubelet:
    def __init__(self, machine: Machine, now: float, release: Release = DEFAULT_RELEASE) -> None:
        self.machine = machine
        self.runs: dict[str, PodRun] = {}
        """By the pod's uid."""
        self._now = now
        self._held = Counter[str]()
        self._limits_sidecars = release.has("SidecarStorageLimits")
        self._images = ImageManager(machine, now)
        self._eviction = EvictionManager(machine, self._images, now, release)
        self._terminating: KubeletEvent | None = None
        """The eviction whose pod is in its grace period. No check is made until it has stopped."""
        # These are worked out when they are needed, and kept until something changes.
        self._periodic: tuple[float, float] | None = None
        """When the signals are next checked, and when images are next collected."""
        self._out_of_memory: Crossing | None = None

    @property
    def conditions(self) -> list[Pressure]:
        return list(self._eviction.conditions)

    @property
    def images(self) -> Mapping[str, int]:
        return self._images.present

    @property
    def due(self) -> float:
        """When the next thing happens, unless pods come or go first. It may be infinity."""
        pods = min(map(_due, self.runs.values()), default=inf)
        return min(*self._next_periodic(), self._next_out_of_memory().at, pods)

    def admit(self, pod: Pod, node: NodeObject) -> tuple[Rejection | None, list[KubeletEvent]]:
        """Why the pod may not start. Or else the pods that were stopped to make room for it."""
        if rejection := under_pressure(pod, self._eviction.conditions):
            return rejection, []
        rejection, victims = admit(pod, node, self._held, (run.pod for run in self.runs.values()))
        stopped = (self.stop(victim.uid) for victim in victims)
        return rejection, [KubeletEvent(self._now, "preempted", "", r, PREEMPTED) for r in stopped]

    def start(self, pod: Pod, script: PodScript) -> PodRun:
        limits = storage_limits(pod, script, bool(self.machine.image_disk), self._limits_sidecars)
        run = self.runs[pod.uid] = PodRun(pod, script, tuple(limits), self._now)
        self._held.update(pod.demand.held)
        self._images.pull(pod, self._now)
        self._periodic = self._out_of_memory = None
        return run

    def stop(self, uid: str) -> PodRun | None:
        """Stop a pod at once."""
        if (run := self.runs.pop(uid, None)) is not None:
            self._held.subtract(run.pod.demand.held)
            self._images.release(run.pod, self._now)
            self._periodic = self._out_of_memory = None
            if self._terminating and self._terminating.run is run:
                self._terminating = None
                self._eviction.resume(self._now)
        return run

    def advance(self, now: float) -> list[KubeletEvent]:
        """Move the clock to `now`, and return what has happened on the way, in order."""
        events: list[KubeletEvent] = []
        while (due := self.due) <= now:
            check, collection = self._next_periodic()
            self._periodic, self._now = None, due
            if due == check:
                events += self._evict()
            if due == collection:
                events += self._images.collect(self.runs.values(), due)
            if due not in (check, collection):
                events += self._advance_pods()
        self._now = max(self._now, now)
        return events

    def _next_periodic(self) -> tuple[float, float]:
        if self._periodic is None:
            runs = self.runs.values()
            check = inf if self._terminating else self._eviction.due(runs, self._now)
            self._periodic = check, self._images.due(runs, self._now)
        return self._periodic

    def _next_out_of_memory(self) -> Crossing:
        if self._out_of_memory is None:
            room = self.machine.memory_for_pods
            self._out_of_memory = next_crossing(self.runs.values(), "memory", room, self._now)
        return self._out_of_memory

    def _evict(self) -> list[KubeletEvent]:
        events = []
        for event in self._eviction.synchronize(self.runs.values(), self._now):
            if event.run and event.grace:
                self._terminating = event
                event.run.due = min(event.run.due, self._now + event.grace)
                continue
            if event.run:
                self.stop(event.run.pod.uid)
            events.append(event)
        return events

    def _advance_pods(self) -> list[KubeletEvent]:
        """At one moment, pods first finish or meet their own limits, and restart last."""
        full, self._out_of_memory = self._next_out_of_memory(), None
        run = min(self.runs.values(), key=lambda run: (run.due, not run.running))
        if run.running and run.due == self._now:
            return [self._exit(run, "" if run.completes else "it went over its memory limit")]
        if full.at == self._now and full.sure:
            return [self._exit(self._oom_victim(), "its node ran out of memory")]
        if full.at == self._now:
            return []
        run.restart(self._now)
        return [KubeletEvent(self._now, "restarted", run=run)]

    def _oom_victim(self) -> PodRun:
        memory = max(self.machine.size["memory"], 1)
        running = (run for run in self.runs.values() if run.running)
        return max(running, key=lambda r: oom_score(r.pod, r.used("memory", self._now), memory))

    def _exit(self, run: PodRun, why_killed: str) -> KubeletEvent:
        if (eviction := self._terminating) and eviction.run is run:
            self.stop(run.pod.uid)
            return replace(eviction, at=self._now)
        if not why_killed:
            self.stop(run.pod.uid)
            return KubeletEvent(self._now, "finished", run=run)
        run.crash(self._now)
        if run.pod.spec.restart_policy == "Never":
            self.stop(run.pod.uid)
        return KubeletEvent(self._now, "oom-killed", run=run, message=why_killed)

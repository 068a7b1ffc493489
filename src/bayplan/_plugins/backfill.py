"""Holds nodes for the first waiting gang or large pod, so that small work cannot starve it.

Later work may use those nodes only if it will have ended by the time that they are all free.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

import bayplan as bp
from bayplan.objects import parse_seconds

from .helpers import Arrivals, Cache

DURATION = "bayplan/duration"
_OVERDUE_SECONDS = 300
"""A pod that runs this much longer than it said it would has no known end."""
_RETRY_SECONDS = 300

Turn = tuple[int, float, int]


@dataclass(eq=False)
class Job:
    """A gang or a pod that has failed to get room, and still waits."""

    name: str
    pod: bp.Pod
    turn: Turn
    passed_over_until: float = 0
    """It got no reservation, and is not looked at again before then."""


@dataclass(eq=False)
class Reservation:
    job: Job
    nodes: frozenset[str]
    start: float
    """When the nodes will be free. If that is not known, how long they stay busy at least."""
    is_start_known: bool
    may_move_up: bool = False
    is_void: bool = False

    @property
    def latest(self) -> float:
        return self.start + _OVERDUE_SECONDS

    def __str__(self) -> str:
        if not self.is_start_known:
            return f"once pods end that have neither activeDeadlineSeconds nor {DURATION}"
        return f"at {datetime.fromtimestamp(round(self.start), UTC):%Y-%m-%dT%H:%M:%SZ}"


class Backfill(bp.Plugin):
    wakes_on = {}

    def __init__(self) -> None:
        self._arrivals = self.handle.shared(Arrivals)
        self._durations = Cache(_duration)
        self._waiting: dict[str, Job] = {}
        self._job_of: dict[str, Job] = {}
        """By the uid of the pod that stands for it."""
        self._held: Reservation | None = None
        self._kept_off: dict[str, None] = {}
        """The names of the jobs that have had to do without the reserved nodes."""
        self._last_start = 0.0
        self.handle.watch(bp.POD, self._on_pod)
        self.handle.watch(bp.NODE, self._on_node)

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Skip | None:
        return None if self._is_kept_off(cycle.pod) else bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        if (held := self._held) is None:
            return None
        if (where := nodes.remember(bp.Nodes.named, held.nodes)).any():
            self._kept_off[self._name(cycle.pod)] = None
        why = "node(s) were reserved for a job that has waited longer"
        return bp.Reject(why, where=where, resolvable=False, code="ReservedForEarlierJob")

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        held = self._held
        return f"is reserved for {held.job.name}, which starts {held}" if held else None

    async def after_failure(self, cycle: bp.Cycle) -> str | None:
        pod, held, now = cycle.pod, self._held, self._now()
        gang = self.handle.gang_of(pod)
        if gang and len(gang.members) < gang.min_count:
            return None
        name = gang.name if gang else pod.key
        if (job := self._waiting.get(name)) is None:
            arrival = min(map(self._arrivals.of, gang.members if gang else [pod]))
            job = Job(name, pod, (-pod.priority, *arrival))
        if cycle.dry_run:
            if held and held.job is job and not held.is_void:
                return f"Its nodes are reserved, and it is expected to start {held}"
            found = await self._reserve(job)
            return f"As the first in line, it is expected to start {found}" if found else None
        self._waiting[name] = self._job_of[job.pod.uid] = job
        if held and held.job is job:
            held.is_void |= held.is_start_known and now >= held.latest
            if held.is_void or held.may_move_up:
                held.may_move_up, found = False, await self._reserve(job)
                if held.is_void or (found and _is_sooner(found, held)):
                    self._hold(found)
        elif not (held and held.job.turn < job.turn) and now >= job.passed_over_until:
            if found := await self._reserve(job):
                self._hold(found)
            else:
                job.passed_over_until = now + _RETRY_SECONDS
                self._activate_next()
        if (held := self._held) and held.job is job:
            return f"Its nodes are reserved, and it is expected to start {held}"
        return None

    async def _reserve(self, job: Job) -> Reservation | None:
        """The nodes that it gets first as pods end. Pods that never end, as servers, stay."""
        now = self._now()
        pods = (pod for node in self.handle.nodes for pod in node.pods)
        ends = {pod: self._end(pod) for pod in pods}
        ending = [p for p, end in ends.items() if end < inf or p.spec.restart_policy != "Always"]
        ending.sort(key=lambda pod: (ends[pod], _started(pod, now), pod.key))
        # Doubling and then halving finds how few must end, at a cost that follows that number.
        too_few, enough, count = -1, len(ending) + 1, 0
        placed: Sequence[bp.Pod] = ()
        while too_few + 1 < enough:
            if found := await self.handle.would_place(job.pod, without=ending[:count]):
                enough, placed = count, found
            else:
                too_few = count
            count = (too_few + enough) // 2 if placed else min(2 * count + 1, len(ending))
        if not placed or not (self.handle.gang_of(job.pod) or self._is_large(placed[0])):
            return None
        times = [now, *(ends[pod] for pod in ending[:enough])]
        nodes = frozenset(pod.node_name for pod in placed)
        return Reservation(job, nodes, max(t for t in times if t < inf), times[-1] < inf)

    def _hold(self, new: Reservation | None) -> None:
        """Whatever was kept off the old nodes is tried again, and the next in line gets its own."""
        old, self._held = self._held, new
        if old is not None:
            kept_off, self._kept_off = self._kept_off, {}
            self.handle.activate(job.pod for job in map(self._waiting.get, kept_off) if job)
            self._activate_next()

    def _activate_next(self) -> None:
        now, jobs = self._now(), self._waiting.values()
        hopeful = (job for job in jobs if job.passed_over_until <= now)
        if self._held is None and (first := min(hopeful, key=lambda job: job.turn, default=None)):
            self.handle.activate([first.pod])

    def _is_large(self, placed: bp.Pod) -> bool:
        """A small pod finds room whenever any other ends, and is not worth an idle node."""
        node = self.handle.node(placed.node_name)
        requests = placed.requests.items()
        return bool(node and any(2 * n >= node.allocatable(r) > 0 for r, n in requests))

    def _is_kept_off(self, pod: bp.Pod) -> bool:
        if (held := self._held) is None or self._now() + self._runs_for(pod) <= held.start:
            return False
        if (owner := pod.metadata.controller) and owner.kind == "DaemonSet":
            return False
        job = self._waiting.get(self._name(pod))
        return held.job.turn < (job.turn if job else (-pod.priority, *self._arrivals.of(pod)))

    def _name(self, pod: bp.Pod) -> str:
        return gang.name if (gang := self.handle.gang_of(pod)) else pod.key

    def _on_pod(self, event: bp.Event[bp.Pod]) -> None:
        old, new, held = event.old, event.new, self._held
        if self.handle.dry_run:
            return
        if new is not None:
            self._last_start = max(self._last_start, _started(new, 0))
        if (new is None or new.node_name) and (job := self._job_of.pop(event.object.uid, None)):
            del self._waiting[job.name]
            if held and held.job is job:
                self._hold(None)
        elif held and old and old.node_name:
            held.may_move_up |= new is None and self._end(old) > self._now() + 1
        elif held and new and new.node_name in held.nodes and self._end(new) > held.latest:
            self._void(held)

    def _on_node(self, event: bp.Event[bp.NodeObject]) -> None:
        old, new, held = event.old, event.new, self._held
        if held and not self.handle.dry_run and not (old and new and new.schedules_like(old)):
            held.may_move_up = True
            if event.object.name in held.nodes:
                self._void(held)

    def _void(self, held: Reservation) -> None:
        held.is_void = True
        self.handle.activate([held.job.pod])

    def _now(self) -> float:
        """Offline, the clock may be behind the pods of a dump."""
        now = self.handle.now()
        return max(now, self._last_start) if self.handle.offline else now

    def _runs_for(self, pod: bp.Pod) -> float:
        said = self._durations[pod.metadata.annotations.get(DURATION)]
        return min(said, pod.spec.active_deadline_seconds or inf)

    def _end(self, pod: bp.Pod) -> float:
        now = self._now()
        end = now if pod.terminating else _started(pod, now) + self._runs_for(pod)
        return end if end > now - _OVERDUE_SECONDS else inf


def _is_sooner(new: Reservation, old: Reservation) -> bool:
    return new.is_start_known and (new.start < old.start or not old.is_start_known)


def _started(pod: bp.Pod, default: float) -> float:
    return pod.status.start_time.timestamp() if pod.status.start_time else default


def _duration(text: str | None) -> float:
    """One that cannot be read promises nothing."""
    with suppress(ValueError):
        return inf if text is None else parse_seconds(text)
    return inf

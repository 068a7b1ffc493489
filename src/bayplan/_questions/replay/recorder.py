"""Writes down what happens in a replay, and makes a `ReplayResult` of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np

from bayplan._controllers.kubelet import NodeAgent, NodeEvent
from bayplan._kubelet import Curve
from bayplan._objects import POD, Kind, NodeObject, Pod
from bayplan._objects.pod_facts import stays_with_node
from bayplan._wording import counted, some
from bayplan._world.journal import PodEvent
from bayplan._world.world import START, World

from ..results import Placement
from .gauge import Gauge
from .jobs import Jobs
from .results import STOPS, ReplayEvent, ReplayJob, ReplayResult, ReplaySummary, Sample, Waits

SLICES = 120


class Recorder:
    def __init__(self, world: World, gpu_shares: str | None) -> None:
        self._world, world.journal.on_event = world, self.pod_event
        world.api.watch([POD], self.changed)
        self.events: list[ReplayEvent] = []
        self._jobs = Jobs(gpu_shares, world.journal.saved_work)
        self._failed_jobs: dict[str, str] = {}
        self._closing_at: float | None = None
        self._arrivals: dict[str, float] = {}
        """Of the pods that wait, by uid."""
        self._failed_before: set[str] = set()
        self._waits: list[tuple[float, float, bool]] = []
        """When each pod began and ceased to wait, and whether it was bound then."""
        self._pods_on = Counter[str]()
        """The count on each node, without daemons: they alone would not keep a node in use."""
        self._nodes, self._nodes_used, self._bound, self._pending = (Gauge() for _ in range(4))
        self._memory_used = Gauge()
        self._allocatable = defaultdict[str, Gauge](Gauge)
        self._requested = defaultdict[str, Gauge](Gauge)
        self._utilization = defaultdict[str, Gauge](Gauge)
        self._stops = defaultdict[str, Counter[str]](Counter)

    @property
    def _time(self) -> float:
        return self._world.time - START if self._closing_at is None else self._closing_at

    @property
    def last_event_at(self) -> float:
        """On the World's clock, and at most a millisecond early."""
        return START + (self.events[-1].time - 0.001 if self.events else 0)

    def pod_event(self, event: PodEvent, pod: Pod, message: str = "") -> None:
        """Only a pod's first failure is an event."""
        if event == "unschedulable" and pod.uid in self._failed_before:
            return
        if event == "unschedulable":
            self._failed_before.add(pod.uid)
        elif event not in ("arrived", "bound"):
            self._jobs.ended(event, pod, self._time)
        if event in STOPS:
            self._stops[self._world.workloads.name_of(pod)][event] += 1
        elif event == "job-failed":
            self._failed_jobs[self._world.workloads.name_of(pod)] = message
        node = pod.node_name or None
        self.events.append(ReplayEvent(round(self._time, 3), event, pod.key, node, message))

    def node_event(self, event: NodeEvent, name: str, message: str = "") -> None:
        self.events.append(ReplayEvent(round(self._time, 3), event, None, name, message))

    def changed(self, kind: Kind[Any], old: Pod | None, new: Pod | None) -> None:
        if old and new and old.node_name == new.node_name:
            return
        if old:
            self._count(old, -1)
        if new:
            self._count(new, 1)
            self.pod_event("bound" if old else "arrived", new)
        time = self._time
        if old and not old.node_name:
            self._waits.append((self._arrivals.pop(old.uid), time, bool(new)))
            self._failed_before.discard(old.uid)
        elif new and not new.node_name:
            self._arrivals[new.uid] = time
        if new and not old:
            self._jobs.arrived(new, time)
        if new and new.node_name:
            self._jobs.bound(new, time)
        elif old:
            self._jobs.removed(old, time)

    def node_working(self, node: NodeObject, working: bool) -> None:
        sign = 1 if working else -1
        self._nodes.change(self._time, sign)
        for resource, size in node.allocatable.items():
            if size and resource != "pods":
                self._allocatable[resource].change(self._time, sign * size)
                self._note_utilization(resource)

    def memory_used(self, curve: Curve, since: float) -> None:
        self._memory_used.add_curve(curve, since - START, self._time)

    def memory_still_used(self, curve: Curve, since: float) -> None:
        """As `memory_used`, for a pod that is still running at the end."""
        self.memory_used(curve, since)
        self._memory_used.change(self._time, round(curve.at(START + self._time - since)))

    def warnings(self) -> Iterator[str]:
        by_cause = defaultdict[str, list[str]](list)
        for name, why in self._failed_jobs.items():
            by_cause[why].append(name)
        for why, names in by_cause.items():
            yield f"{counted(len(names), 'Job')} failed ({why}): {some(names)}"

    def jobs(self, end: float) -> tuple[ReplayJob, ...]:
        return tuple(self._jobs.rows(end - START))

    def result(
        self,
        end: float,
        nodes: int,
        agents: Iterable[NodeAgent],
        pending: Sequence[Placement],
        warnings: tuple[str, ...],
    ) -> ReplayResult:
        """The replay can go on afterwards."""
        memory_used, self._closing_at = deepcopy(self._memory_used), end - START
        for agent in agents:
            agent.close()
        timeline, counts = self._timeline(), Counter(each.event for each in self.events)
        self._memory_used, self._closing_at = memory_used, None
        summary = ReplaySummary(
            seconds=round(end - START, 3),
            nodes=nodes,
            peak_nodes_used=max(each.peak_nodes_used for each in timeline),
            mean_nodes_used=round(self._nodes_used.means(end - START, 1)[0], 3),
            pods=counts["arrived"],
            finished=counts["finished"],
            pending=len(pending),
            preempted=counts["preempted"],
            evicted=counts["evicted"],
            rejected=counts["rejected"],
            oom_killed=counts["oom-killed"],
            lost=counts["lost"],
            failed_jobs=counts["job-failed"],
            waits=_percentiles([stop - start for start, stop, bound in self._waits if bound]),
            utilization=_utilization(timeline),
            restarted=counts["restarted"],
            timed_out=counts["timed-out"],
            peak_pending=max(each.peak_pods_pending for each in timeline),
            longest_wait=max(each.longest_wait for each in timeline),
        )
        return ReplayResult(
            summary,
            tuple(pending),
            timeline,
            tuple(self.events),
            warnings,
            tuple(self._world.journal.launched),
            self.jobs(end),
            {name: dict(counts) for name, counts in self._stops.items()},
        )

    def _count(self, pod: Pod, sign: int) -> None:
        time = self._time
        if not pod.node_name:
            return self._pending.change(time, sign)
        self._bound.change(time, sign)
        for resource, size in pod.requests.items():
            self._requested[resource].change(time, sign * size)
            self._note_utilization(resource)
        if not stays_with_node(pod):
            before = self._pods_on[pod.node_name]
            self._pods_on[pod.node_name] += sign
            self._nodes_used.change(time, bool(before + sign) - bool(before))
        return None

    def _note_utilization(self, resource: str) -> None:
        total = gauge.level if (gauge := self._allocatable.get(resource)) else 0
        self._utilization[resource].set(
            self._time, total and self._requested[resource].level / total
        )

    def _timeline(self) -> tuple[Sample, ...]:
        end = self._time
        slices = SLICES if end else 1
        counts = [
            gauge.means(end, slices)
            for gauge in (self._nodes, self._nodes_used, self._bound, self._pending)
        ]
        used = self._memory_used.means(end, slices)
        allocatable, requested = (
            {name: gauges[name].means(end, slices) for name in sorted(self._allocatable)}
            for gauges in (self._allocatable, self._requested)
        )
        peaks = [each.peaks(end, slices) for each in (self._nodes_used, self._bound, self._pending)]
        fullest = {name: self._utilization[name].peaks(end, slices) for name in allocatable}
        longest = self._longest_waits(end, slices)
        samples = []
        for index in range(slices):
            nodes, nodes_used, bound, pending = (round(means[index], 3) for means in counts)
            time = round(end * index / slices, 3)
            sample = Sample(
                time=time,
                nodes_up=nodes,
                nodes_used=nodes_used,
                pods_bound=bound,
                pods_pending=pending,
                allocatable=_slice(allocatable, index),
                requested=_slice(requested, index),
                memory_used=round(used[index]),
                peak_nodes_used=int(peaks[0][index]),
                peak_pods_bound=int(peaks[1][index]),
                peak_pods_pending=int(peaks[2][index]),
                peak_utilization={name: round(each[index], 6) for name, each in fullest.items()},
                longest_wait=longest[index],
            )
            samples.append(sample)
        return tuple(samples)

    def _longest_waits(self, end: float, slices: int) -> list[float]:
        waits = [*self._waits, *((start, end, False) for start in self._arrivals.values())]
        start, stop, _ = np.array(waits, float).reshape(-1, 3).T.copy()
        return [
            round(float((np.minimum(stop, right) - start)[stop > left].max(initial=0)), 3)
            for left, right in pairwise(np.linspace(0, end, slices + 1))
        ]


def _slice(series: Mapping[str, list[float]], index: int) -> dict[str, int]:
    return {name: round(means[index]) for name, means in series.items()}


def _percentiles(waits: Sequence[float]) -> Waits | None:
    """By nearest rank, so each is a wait that some pod really had."""
    if not waits:
        return None
    values = np.array(waits)
    ranked = np.percentile(values, [50, 90, 99, 100], method="inverted_cdf")
    return Waits(*(round(float(value), 3) for value in (values.mean(), *ranked)))


def _utilization(timeline: Sequence[Sample]) -> dict[str, float]:
    return {
        name: round(sum(each.requested[name] for each in timeline) / total, 6)
        for name in timeline[0].allocatable
        if (total := sum(each.allocatable[name] for each in timeline))
    }

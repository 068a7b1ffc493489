"""Writes down what happens in a replay, and makes a `ReplayResult` of it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayplan._controllers.kubelet import NodeEvent
from bayplan._kubelet import Curve
from bayplan._objects import POD, Kind, NodeObject, Pod
from bayplan._objects.pod_facts import stays_with_node
from bayplan._world.journal import PodEvent
from bayplan._world.world import START, World

from ..results import Placement
from .gauge import Gauge
from .results import ReplayEvent, ReplayResult, ReplaySummary, Sample, Waits

SLICES = 120


class Recorder:
    def __init__(self, world: World) -> None:
        self._world, world.journal.on_event = world, self.pod_event
        world.api.watch([POD], self.changed)
        self._events: list[ReplayEvent] = []
        self._arrivals: dict[str, float] = {}
        """Of the pods that wait, by uid."""
        self._failed_before: set[str] = set()
        self._waits: list[float] = []
        self._pods_on = Counter[str]()
        """The count on each node, without daemons: they alone would not keep a node in use."""
        self._nodes, self._nodes_used, self._bound, self._pending = (Gauge() for _ in range(4))
        self._memory_used = Gauge()
        self._allocatable = defaultdict[str, Gauge](Gauge)
        self._requested = defaultdict[str, Gauge](Gauge)

    @property
    def _time(self) -> float:
        return self._world.time - START

    def pod_event(self, event: PodEvent, pod: Pod, message: str = "") -> None:
        """Only a pod's first failure is an event."""
        if event == "unschedulable" and pod.uid in self._failed_before:
            return
        if event == "unschedulable":
            self._failed_before.add(pod.uid)
        node = pod.node_name or None
        self._events.append(ReplayEvent(round(self._time, 3), event, pod.key, node, message))

    def node_event(self, event: NodeEvent, name: str, message: str = "") -> None:
        self._events.append(ReplayEvent(round(self._time, 3), event, None, name, message))

    def changed(self, kind: Kind[Any], old: Pod | None, new: Pod | None) -> None:
        if old and new and old.node_name == new.node_name:
            return
        if old:
            self._count(old, -1)
        if new:
            self._count(new, 1)
            self.pod_event("bound" if old else "arrived", new)
        if old and not old.node_name:
            arrival = self._arrivals.pop(old.uid)
            self._failed_before.discard(old.uid)
            if new:
                self._waits.append(self._time - arrival)
        elif new and not new.node_name:
            self._arrivals[new.uid] = self._time

    def node_working(self, node: NodeObject, working: bool) -> None:
        sign = 1 if working else -1
        self._nodes.change(self._time, sign)
        for resource, size in node.allocatable.items():
            if size and resource != "pods":
                self._allocatable[resource].change(self._time, sign * size)

    def memory_used(self, curve: Curve, since: float) -> None:
        self._memory_used.add_curve(curve, since - START, self._time)

    def memory_still_used(self, curve: Curve, since: float) -> None:
        """As `memory_used`, for a pod that is still running at the end."""
        self.memory_used(curve, since)
        self._memory_used.change(self._time, round(curve.at(self._world.time - since)))

    def result(self, nodes: int, pending: Sequence[Placement]) -> ReplayResult:
        timeline, counts = self._timeline(), Counter(each.event for each in self._events)
        summary = ReplaySummary(
            seconds=round(self._time, 3),
            nodes=nodes,
            peak_nodes_used=self._nodes_used.peak,
            mean_nodes_used=round(self._nodes_used.means(self._time, 1)[0], 3),
            pods=counts["arrived"],
            finished=counts["finished"],
            pending=len(pending),
            preempted=counts["preempted"],
            evicted=counts["evicted"],
            rejected=counts["rejected"],
            oom_killed=counts["oom-killed"],
            lost=counts["lost"],
            failed_jobs=counts["job-failed"],
            waits=_percentiles(self._waits),
            utilization=_utilization(timeline),
        )
        return ReplayResult(
            summary,
            tuple(pending),
            timeline,
            tuple(self._events),
            self._world.all_warnings(),
            tuple(self._world.journal.launched),
        )

    def _count(self, pod: Pod, sign: int) -> None:
        time = self._time
        if not pod.node_name:
            return self._pending.change(time, sign)
        self._bound.change(time, sign)
        for resource, size in pod.requests.items():
            self._requested[resource].change(time, sign * size)
        if not stays_with_node(pod):
            before = self._pods_on[pod.node_name]
            self._pods_on[pod.node_name] += sign
            self._nodes_used.change(time, bool(before + sign) - bool(before))
        return None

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
        samples = []
        for index in range(slices):
            nodes, nodes_used, bound, pending = (round(means[index], 3) for means in counts)
            time = round(end * index / slices, 3)
            amounts = _slice(allocatable, index), _slice(requested, index), round(used[index])
            samples.append(Sample(time, nodes, nodes_used, bound, pending, *amounts))
        return tuple(samples)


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

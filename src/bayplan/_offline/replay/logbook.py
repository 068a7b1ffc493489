"""Writes down what happens in a replay, and makes an `Outcome` of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bayplan._kubelet.curve import Curve
from bayplan._objects import NodeObject, Pod
from bayplan._offline.layout import stays_with_node

from ..engine import START, Engine
from ..results import Placement
from .gauge import Gauge
from .results import Event, NodeEvent, Outcome, PodEvent, Sample, Summary, Waits

SLICES = 120


class Logbook:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.events: list[Event] = []
        self._arrivals: dict[str, float] = {}
        """Of the pods that wait, by uid."""
        self._waits: list[float] = []
        self._tenants = Counter[str]()
        """By node, without daemons: they alone would not keep a node in use."""
        self._nodes, self._nodes_used, self._bound, self._pending = (Gauge() for _ in range(4))
        self._memory_used = Gauge()
        self._allocatable = defaultdict[str, Gauge](Gauge)
        self._requested = defaultdict[str, Gauge](Gauge)

    @property
    def _time(self) -> float:
        return self._engine.time - START

    def of_pod(self, event: PodEvent, pod: Pod, message: str = "") -> None:
        self.events.append(Event(round(self._time, 3), event, pod.key, pod.node_name, message))

    def of_node(self, event: NodeEvent, name: str, message: str = "") -> None:
        self.events.append(Event(round(self._time, 3), event, "", name, message))

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and old.node_name == new.node_name:
            return
        if old:
            self._count(old, -1)
        if new:
            self._count(new, 1)
        if old and not old.node_name:
            arrival = self._arrivals.pop(old.uid)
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

    def used_memory(self, curve: Curve, since: float) -> None:
        self._memory_used.add_curve(curve, since - START, self._time)

    def using_memory(self, curve: Curve, since: float) -> None:
        """As `used_memory`, for a pod that is still running at the end."""
        self.used_memory(curve, since)
        self._memory_used.change(self._time, round(curve.at(self._engine.time - since)))

    def outcome(self, nodes: int, pending: Sequence[Placement], warnings: Iterable[str]) -> Outcome:
        timeline, counts = self._timeline(), Counter(each.event for each in self.events)
        summary = Summary(
            seconds=round(self._time, 3),
            nodes=nodes,
            peak_nodes_used=self._nodes_used.peak,
            mean_nodes_used=round(self._nodes_used.means(self._time, 1)[0], 3),
            pods=counts["arrived"],
            finished=counts["finished"],
            pending=len(pending),
            preemptions=counts["preempted"],
            evictions=counts["evicted"],
            rejections=counts["rejected"],
            oom_kills=counts["oom-killed"],
            lost=counts["lost"],
            abandoned=counts["abandoned"],
            waits=_percentiles(self._waits),
            utilisation=_utilisation(timeline),
        )
        return Outcome(summary, tuple(pending), timeline, tuple(self.events), tuple(warnings))

    def _count(self, pod: Pod, sign: int) -> None:
        time = self._time
        if not pod.node_name:
            return self._pending.change(time, sign)
        self._bound.change(time, sign)
        for resource, size in pod.requests.items():
            self._requested[resource].change(time, sign * size)
        if not stays_with_node(pod):
            before = self._tenants[pod.node_name]
            self._tenants[pod.node_name] += sign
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


def _percentiles(waits: Sequence[float]) -> Waits:
    """By nearest rank, so each is a wait that some pod really had."""
    values = np.array(waits or [0.0])
    ranked = np.percentile(values, [50, 90, 99, 100], method="inverted_cdf")
    return Waits(*(round(float(value), 3) for value in (values.mean(), *ranked)))


def _utilisation(timeline: Sequence[Sample]) -> dict[str, float]:
    return {
        name: round(sum(each.requested[name] for each in timeline) / total, 6)
        for name in timeline[0].allocatable
        if (total := sum(each.allocatable[name] for each in timeline))
    }

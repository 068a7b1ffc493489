"""What the scheduler reports of its work: log lines, and metrics under kube-scheduler's names."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, repeat
from operator import mul
from typing import Any

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from bayplan import _logs as logs
from bayplan._cluster import Nodes
from bayplan._framework import Scores
from bayplan._kube import Client
from bayplan._objects import Pod
from bayplan._scheduler import Observer, Scheduler

from .environment import LiveEnvironment

log = logging.getLogger(__name__)

_MOST_ATTEMPTS = 15  # Higher counts share one label, which limits the number of series.
_SCORES = logs.level(10)
READ_SECONDS = 1


class DecisionLog(Observer):
    """Logs the scheduler's decisions, as far as -v asks for them."""

    def __init__(self) -> None:
        self.wants_scores = log.isEnabledFor(_SCORES)

    def scored(
        self,
        pod: Pod,
        nodes: Nodes,
        scores: Sequence[tuple[str, Scores]],
        weights: Mapping[str, int],
    ) -> None:
        weighted = {
            plugin: (np.broadcast_to(column, len(nodes)).astype(np.int64) * weights[plugin])
            for plugin, column in scores
        }
        for index, node in enumerate(nodes):
            parts = " ".join(f"{plugin}={column[index]}" for plugin, column in weighted.items())
            total = sum(column[index] for column in weighted.values())
            log.log(_SCORES, "scored %s on %s: total=%d %s", pod.key, node.name, total, parts)

    def bound(self, pod: Pod, attempts: int, seconds: float) -> None:
        log.log(logs.level(2), "bound %s/%s to %s", pod.namespace, pod.name, pod.node_name)


def _buckets(first: float, factor: float, count: int) -> list[float]:
    """By repeated multiplication, so that the rounding errors match Go's in the `le` labels."""
    return list(accumulate(repeat(factor, count - 1), mul, initial=first))


class Metrics(DecisionLog):
    timed_share = 0.1

    def __init__(self) -> None:
        super().__init__()
        self.registry = CollectorRegistry()
        milliseconds = _buckets(0.001, 2, 15)
        self._attempts = self._counter(
            "schedule_attempts_total", "Attempts to place a pod.", "profile", "result"
        )
        self._incoming = self._counter(
            "queue_incoming_pods_total", "Pods that entered a queue, and why.", "queue", "event"
        )
        self._preemptions = self._counter("preemption_attempts_total", "Runs of PostFilter.")
        self._attempt_seconds = self._histogram(
            "scheduling_attempt_duration_seconds",
            "Time for one attempt, binding included.",
            milliseconds,
            "profile",
            "result",
        )
        self._search_seconds = self._histogram(
            "scheduling_algorithm_duration_seconds", "Time to filter and score.", milliseconds
        )
        self._pod_seconds = self._histogram(
            "pod_scheduling_sli_duration_seconds",
            "Time from a pod's first entering the active queue to its binding.",
            _buckets(0.01, 2, 20),
            "attempts",
        )
        self._pod_attempts = self._histogram(
            "pod_scheduling_attempts", "Attempts that a bound pod took.", _buckets(1, 2, 5)
        )
        self._victims = self._histogram(
            "preemption_victims", "Pods chosen in one preemption.", _buckets(1, 2, 7)
        )
        self._permit_seconds = self._histogram(
            "permit_wait_duration_seconds", "Time spent waiting at Permit.", milliseconds, "result"
        )
        self._point_seconds = self._histogram(
            "framework_extension_point_duration_seconds",
            "Time for all plugins at an extension point, in a sample of cycles.",
            _buckets(0.0001, 2, 12),
            "profile",
            "extension_point",
            "status",
        )
        self._plugin_seconds = self._histogram(
            "plugin_execution_duration_seconds",
            "Time for one call of a plugin, over all nodes, in a sample of cycles.",
            _buckets(0.00001, 1.5, 20),
            "plugin",
            "extension_point",
        )

    def queued(self, queue: str, event: str) -> None:
        self._incoming(queue, event).inc()

    def searched(self, seconds: float) -> None:
        self._search_seconds().observe(seconds)

    def attempted(self, profile: str, result: str, seconds: float) -> None:
        self._attempts(profile, result).inc()
        self._attempt_seconds(profile, result).observe(seconds)

    def bound(self, pod: Pod, attempts: int, seconds: float) -> None:
        super().bound(pod, attempts, seconds)
        self._pod_attempts().observe(attempts)
        label = str(attempts) if attempts < _MOST_ATTEMPTS else f"{_MOST_ATTEMPTS}+"
        self._pod_seconds(label).observe(seconds)

    def preempted(self, victims: int) -> None:
        self._preemptions().inc()
        if victims:
            self._victims().observe(victims)

    def waited(self, result: str, seconds: float) -> None:
        self._permit_seconds(result).observe(seconds)

    def ran_point(self, profile: str, point: str, status: str, seconds: float) -> None:
        self._point_seconds(profile, point, status).observe(seconds)

    def ran_plugin(self, plugin: str, hook: str, seconds: float) -> None:
        self._plugin_seconds(plugin, _point_of(hook)).observe(seconds)

    # These return a function from label values to a series, cached because `labels` is slow.

    def _counter(self, name: str, about: str, *labels: str) -> Callable[..., Counter]:
        family = Counter(name, about, labels, "scheduler", registry=self.registry)
        return cache(family.labels) if labels else lambda: family

    def _histogram(
        self, name: str, about: str, buckets: list[float], *labels: str
    ) -> Callable[..., Histogram]:
        family = Histogram(
            name, about, labels, "scheduler", registry=self.registry, buckets=buckets
        )
        return cache(family.labels) if labels else lambda: family


@cache
def _point_of(hook: str) -> str:
    if hook == "normalize_score":
        return "ScoreExtensionNormalize"
    return hook.title().replace("_", "")


class MetricsPage:
    """The /metrics page. It is made on the scheduling loop, and served from another thread."""

    def __init__(
        self,
        registry: CollectorRegistry,
        read: Callable[[], Iterable[Metric]],
        disabled: Collection[str],
    ) -> None:
        ProcessCollector(registry=registry)
        self._registry, self._read, self._disabled = registry, read, disabled
        self._loop = asyncio.get_running_loop()
        self._state: list[Metric] = []

    async def page(self) -> bytes:
        """Only the loop may read its state. While it is stuck, the last values are served."""
        with contextlib.suppress(TimeoutError):
            reading = asyncio.run_coroutine_threadsafe(self._read_state(), self._loop)
            async with asyncio.timeout(READ_SECONDS):
                await asyncio.wrap_future(reading)
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for family in (*self._registry.collect(), *self._state):
            if family.name + ("_total" if family.type == "counter" else "") in self._disabled:
                continue
            # As Go writes them: no creation times, and le="1" rather than le="1.0".
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
            for sample in family.samples:
                if "le" in sample.labels:
                    sample.labels["le"] = sample.labels["le"].removesuffix(".0")
            yield family

    async def _read_state(self) -> None:
        self._state = list(self._read())


def read_state(scheduler: Scheduler, environment: LiveEnvironment, lease: str) -> Iterator[Metric]:
    """The metrics that are read off the scheduler when asked for, and not counted as it works."""
    cluster, queue, recorder = scheduler.cluster, scheduler.queue, environment.recorder
    sizes = {"nodes": cluster.nodes, "pods": cluster.pods, "assumed_pods": cluster.assumed}
    yield _gauge("scheduler_pending_pods", "Pods in each queue.", queue.counts(), "queue")
    about = "Waiting pods, under each plugin that rejected them."
    yield _gauge("scheduler_unschedulable_pods", about, queue.rejected_by(), "plugin", "profile")
    about = "Nodes, pods that hold room, and those of them not yet seen bound."
    yield _gauge("scheduler_cache_size", about, {k: len(v) for k, v in sizes.items()}, "type")
    about = "1 on the replica that schedules."
    yield _gauge("leader_election_master_status", about, {lease: environment.leading}, "name")
    about = "Binds with no outcome yet."
    yield GaugeMetricFamily("bayplan_binds_in_flight", about, scheduler.binds_in_flight)
    about = "Pods whose status is yet to be written."
    yield GaugeMetricFamily("bayplan_status_backlog", about, environment.statuses.backlog)
    yield GaugeMetricFamily("bayplan_event_backlog", "Events yet to be written.", recorder.backlog)
    yield CounterMetricFamily("bayplan_events_dropped", "Events given up on.", recorder.dropped)
    yield _requests(environment.client, recorder.client)


def _requests(client: Client, event_client: Client) -> Metric:
    family = CounterMetricFamily(
        "rest_client_requests",
        "Requests to the API server, apart from watches and the lease.",
        labels=["code", "host", "method"],
    )
    host = client.url.partition("://")[2]
    for (method, status), count in (client.replies + event_client.replies).items():
        family.add_metric([str(status or "<error>"), host, method], count)
    return family


def _gauge(name: str, about: str, series: Mapping[Any, float], *labels: str) -> Metric:
    family = GaugeMetricFamily(name, about, labels=labels)
    for values, value in series.items():
        family.add_metric(values if len(labels) > 1 else [values], value)
    return family

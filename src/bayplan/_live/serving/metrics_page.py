"""The /metrics page: counters and histograms, and gauges read from the scheduler's state."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from bayplan._live.client.events import EventRecorder
from bayplan._live.client.rest import Client
from bayplan._live.world import LiveWorld
from bayplan._scheduler import Scheduler

READ_SECONDS = 1


class MetricsPage:
    """Made on the scheduling loop, and served from another thread."""

    def __init__(
        self,
        registry: CollectorRegistry,
        read: Callable[[], Iterable[Metric]],
        disabled: Collection[str],
    ) -> None:
        ProcessCollector(registry=registry)
        self._registry = registry
        self._read = read
        self._disabled = disabled
        self._loop = asyncio.get_running_loop()
        self._state: list[Metric] = []

    async def page(self) -> bytes:
        """Only the loop may read its state. While it is stuck, the last values are served."""
        with contextlib.suppress(TimeoutError):
            reading = asyncio.run_coroutine_threadsafe(self._read_state(), self._loop)
            await asyncio.wait_for(asyncio.wrap_future(reading), READ_SECONDS)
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


def read_state(
    scheduler: Scheduler,
    world: LiveWorld,
    recorder: EventRecorder,
    clients: Collection[Client],
    lease_name: str,
) -> Iterator[Metric]:
    cluster = scheduler.cluster
    sizes = {"nodes": cluster.nodes, "pods": cluster.pods, "assumed_pods": cluster.assumed}
    yield _gauge(
        "scheduler_pending_pods",
        "Pods in each queue.",
        ["queue"],
        {(queue,): count for queue, count in scheduler.queue.counts().items()},
    )
    yield _gauge(
        "scheduler_unschedulable_pods",
        "Waiting pods, under each plugin that rejected them.",
        ["plugin", "profile"],
        scheduler.queue.rejected_by(),
    )
    yield _gauge(
        "scheduler_cache_size",
        "Nodes, pods that hold room, and those of them not yet seen bound.",
        ["type"],
        {(name,): len(objects) for name, objects in sizes.items()},
    )
    yield _gauge(
        "leader_election_master_status",
        "1 on the replica that schedules.",
        ["name"],
        {(lease_name,): world.leading.is_set()},
    )
    yield GaugeMetricFamily(
        "bayplan_binds_in_flight", "Binds with no outcome yet.", scheduler.binds_in_flight
    )
    yield GaugeMetricFamily(
        "bayplan_status_backlog", "Pods whose status is yet to be written.", world.statuses.backlog
    )
    yield GaugeMetricFamily("bayplan_event_backlog", "Events yet to be written.", recorder.backlog)
    yield CounterMetricFamily("bayplan_events_dropped", "Events given up on.", recorder.dropped)
    yield _requests(clients)


def _requests(clients: Collection[Client]) -> Metric:
    family = CounterMetricFamily(
        "rest_client_requests",
        "Requests to the API server, apart from watches and the lease.",
        labels=["code", "host", "method"],
    )
    for method, status in {key for client in clients for key in client.replies}:
        count = sum(client.replies[method, status] for client in clients)
        host = next(iter(clients)).url.partition("://")[2]
        family.add_metric([str(status or "<error>"), host, method], count)
    return family


def _gauge(name: str, about: str, labels: list[str], series: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(name, about, labels=labels)
    for values, value in series.items():
        family.add_metric(values, value)
    return family

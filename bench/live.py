"""Measures a scheduler on a real API server: working off a backlog, and one pod at a time."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

from bench.livecluster import LiveCluster, live_cluster
from bench.objects import Workload, key
from bench.process import cpu_seconds, peak_mib
from bench.versions import Version
from tools.apiclient import Json

QUIET_SECONDS = 2
WARM_UP_PODS = 5
IDLE_SECONDS = 0.05  # between single pods, for the last one's event to be written


class Race(NamedTuple):
    pods: int
    first_seconds: float
    last_seconds: float
    longest_gap_seconds: float
    """Between two bindings. It shows a run in which the scheduler stalled."""
    events: int
    cpu_seconds_per_pod: float
    peak_mib: float

    @property
    def pods_per_second(self) -> float:
        return self.pods / self.last_seconds


def race(workload: Workload, scheduler: str | Version) -> Race:
    """Time runs from the launch; CPU runs on until the scheduler has written its events too."""
    pods = len(workload.pending)
    with live_cluster(workload, workload.pending) as cluster:
        launched = time.monotonic()
        pid = cluster.launch(scheduler)
        cluster.wait_for_bindings(pods)
        bound = [moment - launched for moment, _ in cluster.bindings[:pods]]
        gap = max(later - earlier for earlier, later in pairwise(bound))
        events = _settled_events(cluster)
        costs = cpu_seconds(pid) / pods, peak_mib(pid)
        result = Race(pods, bound[0], bound[-1], gap, events, *costs)
        cluster.validate()
    return result


def blind_rate(workload: Workload) -> float:
    """Pods a second for a binder that decides nothing: what the API server allows."""
    with live_cluster(workload, workload.pending) as cluster, ThreadPoolExecutor(16) as pool:

        def bind(index: int, pod: Json) -> None:
            target = workload.nodes[index % len(workload.nodes)]["metadata"]["name"]
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": target}}
            cluster.plane.call("POST", f"{cluster.plane.path(pod)}/binding", binding)

        pods, launched = len(workload.pending), time.monotonic()
        list(pool.map(bind, range(pods), workload.pending))
        cluster.wait_for_bindings(pods)
        return pods / (cluster.bindings[-1][0] - launched)


def latencies(workload: Workload, scheduler: str) -> list[float]:
    """Seconds from sending each pod to seeing it bound, on an otherwise idle cluster."""
    sent = {}
    with live_cluster(workload, []) as cluster:
        cluster.launch(scheduler)
        for count, pod in enumerate(workload.pending, 1):
            sent[key(pod)] = time.monotonic()
            cluster.plane.create(pod)
            cluster.wait_for_bindings(count)
            time.sleep(IDLE_SECONDS)
        cluster.validate()
        bound = cluster.bound_at()
    return [bound[pod] - moment for pod, moment in sent.items()][WARM_UP_PODS:]


def _settled_events(cluster: LiveCluster) -> int:
    before, count = -1, 0
    while count > before:
        time.sleep(QUIET_SECONDS)
        page = cluster.plane.call("GET", "/api/v1/events?limit=1")
        before, count = count, len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
    return count

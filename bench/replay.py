"""The CPU time of `bayplan replay` on made-up traces that ask for more than the cluster can do."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from random import Random
from typing import Literal

from bench.table import heading, row, times
from bench.versions import THIS_TREE

Trace = Literal["equal", "mixed", "gangs"]

NODES, GPUS, LOAD, MEAN_SECONDS = 64, 8, 1.5, 3600
# The GPUs of each pod, and the pods of each job
_SIZES: dict[Trace, list[tuple[int, int]]] = {
    "equal": [(8, 1)],
    "mixed": [(1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (4, 1), (8, 1)],
    "gangs": [(1, 1), (1, 1), (2, 1), (4, 1), (8, 1), (8, 2), (8, 4)],
}


def report(jobs: int, most: int, traces: Collection[Trace], folder: Path) -> None:
    """Start-up is left out of the ratio, which it would flatter."""
    heading(
        f"Replay at {LOAD:.0%} load on {NODES} nodes of {GPUS} GPUs",
        *("trace", "jobs", "most pods Pending", "CPU s", "without start-up", "ratio", "peak MiB"),
    )
    start_up = _replay("equal", 1, folder)[1]
    for trace in traces:
        costs = []
        for count in (jobs, 10 * jobs):
            pending, seconds, mib = _replay(trace, count, folder)
            costs.append(seconds - start_up)
            ratio = times(costs[1] / costs[0]) if count > jobs else ""
            row(trace, count, pending, seconds, costs[-1], ratio, mib)
    pending, seconds, mib = _replay("mixed", most, folder)
    row("mixed", most, pending, seconds, seconds - start_up, "", mib)


def _replay(trace: Trace, jobs: int, folder: Path) -> tuple[int, float, float]:
    (tasks := folder / "tasks.csv").write_text("\n".join(rows(trace, jobs)))
    (cluster := folder / "racks.json").write_text(json.dumps(racks()))
    plugins = ["--plugin", "Coscheduling"] if trace == "gangs" else []
    run = THIS_TREE.bayplan("replay", "-f", cluster, "-f", tasks, *plugins, "-o", "json")
    summary = (result := json.loads(run.output))["summary"]
    if sum(job["state"] == "finished" for job in result["jobs"]) != jobs or result["warnings"]:
        raise RuntimeError(f"not all {jobs:,} jobs finished: {summary} {result['warnings']}")
    return summary["peakPending"], run.cpu_seconds, run.peak_mib


def rows(trace: Trace, jobs: int) -> Iterator[str]:
    random, sizes, time = Random(0), _SIZES[trace], 0.0
    gpus_a_job = sum(gpus * pods for gpus, pods in sizes) / len(sizes)
    yield "name,arrival,duration,cpu,memory,gpu,gang_size,topology"
    for number in range(jobs):
        time += random.expovariate(LOAD * NODES * GPUS / (gpus_a_job * MEAN_SECONDS))
        (gpus, pods), seconds = random.choice(sizes), 1 + random.expovariate(1 / MEAN_SECONDS)
        yield f"job-{number},{time:.0f},{seconds:.0f},{8 * gpus},{64 * gpus}Gi,{gpus},{pods},rack"


def racks() -> dict[str, object]:
    capacity = {"cpu": 96, "memory": "1024Gi", "nvidia.com/gpu": GPUS}
    pools = [
        {
            "apiVersion": "bayplan/v1",
            "kind": "NodePool",
            "metadata": {"name": rack},
            "spec": {"count": NODES // 4, "capacity": capacity, "labels": {"rack": rack}},
        }
        for rack in "abcd"
    ]
    return {"apiVersion": "v1", "kind": "List", "items": pools}

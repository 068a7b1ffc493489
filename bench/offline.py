"""Times the engine alone, through `bayplan simulate`, and the start of a command."""

from __future__ import annotations

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.objects import Workload
from bench.process import BAYPLAN, configuration
from bench.validate import validate
from bench.versions import THIS_TREE, Run, Version


class Simulation(NamedTuple):
    seconds_per_pod: float
    cpu_seconds: float
    peak_mib: float


def simulate(
    workload: Workload, repeat: int, percentage: int = 100, version: Version = THIS_TREE
) -> Simulation:
    """The median of `repeat` runs."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        cluster, config = Path(folder, "cluster.json"), Path(folder, "config.json")
        cluster.write_text(json.dumps(workload.as_list()))
        config.write_text(json.dumps(configuration(percentage)))
        args = ["simulate", "-f", str(cluster), "--config", str(config), "-o", "json"]
        runs = [
            _checked(workload, version.bayplan(*args, "--seed", str(seed)))
            for seed in range(repeat)
        ]
    return Simulation(*map(statistics.median, zip(*runs, strict=True)))


def command_seconds(args: Sequence[str], status: int, repeat: int) -> float:
    """The median wall time of a bayplan command, after one run that warms the caches."""
    times = []
    for _ in range(repeat + 1):
        started = time.monotonic()
        run = subprocess.run([BAYPLAN, *args], capture_output=True, text=True)
        times.append(time.monotonic() - started)
        if run.returncode != status or not run.stdout:
            raise RuntimeError(
                f"bayplan {' '.join(args)} exited with {run.returncode}:\n{run.stderr}"
            )
    return statistics.median(times[1:])


def _checked(workload: Workload, run: Run) -> Simulation:
    result = json.loads(run.output)
    placed = {f"{pod['namespace']}/{pod['name']}": pod["node"] for pod in result["pods"]}
    validate(workload, placed, result["preempted"])
    seconds = result["summary"]["schedulingSeconds"] / len(workload.pending)
    return Simulation(seconds, run.cpu_seconds, run.peak_mib)

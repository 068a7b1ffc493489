"""Times the engine alone, through `bayplan simulate`, and the start of a command."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.objects import Workload
from bench.process import BAYPLAN, configuration
from bench.validate import validate

# A child's peak memory starts at its parent's, and this process holds whole workloads. So a small
# process in between starts the command and prints its peak, in KiB, as the last line of stderr.
REPORT_PEAK = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


class Simulation(NamedTuple):
    seconds_per_pod: float
    peak_mib: float


def simulate(workload: Workload, repeat: int, percentage: int = 100) -> Simulation:
    """The median of `repeat` runs."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        cluster, config = Path(folder, "cluster.json"), Path(folder, "config.json")
        cluster.write_text(json.dumps(workload.as_list()))
        config.write_text(json.dumps(configuration(percentage)))
        argv = [BAYPLAN, "simulate", "-f", str(cluster), "--config", str(config), "-o", "json"]
        runs = [_simulate_once(workload, [*argv, "--seed", str(seed)]) for seed in range(repeat)]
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


def _simulate_once(workload: Workload, argv: list[str]) -> Simulation:
    run = subprocess.run([sys.executable, "-c", REPORT_PEAK, *argv], capture_output=True, text=True)
    if run.returncode not in (0, 1) or not run.stdout:
        raise RuntimeError(f"bayplan simulate exited with {run.returncode}:\n{run.stderr[-2000:]}")
    result = json.loads(run.stdout)
    placed = {f"{pod['namespace']}/{pod['name']}": pod["node"] for pod in result["pods"]}
    validate(workload, placed, result["preempted"])
    seconds = result["summary"]["schedulingSeconds"] / len(workload.pending)
    return Simulation(seconds, int(run.stderr.split()[-1]) / 1024)

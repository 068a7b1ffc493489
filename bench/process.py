"""Starts schedulers, and reads what they cost from Linux's /proc."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from tools.apiclient import Json

BAYPLAN = str(Path(sys.executable).with_name("bayplan"))


def configuration(percentage: int, **fields: object) -> Json:
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": percentage,
        **fields,
    }


def cpu_seconds(pid: int) -> float:
    stats = [Path(f"/proc/{p}/stat").read_text().rpartition(")")[2].split() for p in _family(pid)]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    statuses = "".join(Path(f"/proc/{member}/status").read_text() for member in _family(pid))
    return sum(int(kib) for kib in re.findall(r"VmHWM:\s+(\d+)", statuses)) / 1024


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else os.uname().machine}"


def _family(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    return [pid, *(member for child in children for member in _family(child))]

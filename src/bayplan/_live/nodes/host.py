"""This machine as a NodePool of one."""

import os
import platform
from collections.abc import Iterator
from math import inf
from pathlib import Path, PurePosixPath

import psutil

from bayplan._manifests.catalog import NODE_POOL
from bayplan._manifests.nodepool import NodePool

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def host_pool(root: Path = Path("/")) -> NodePool:
    """In a container it gets the container's limits. Its kubelet has the default settings."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    cores = min(usable or psutil.cpu_count() or 1, cpu_limit(root))
    capacity = {
        "cpu": f"{round(cores * 1000)}m",
        "memory": int(min(psutil.virtual_memory().total, memory_limit(root))),
        "ephemeral-storage": psutil.disk_usage(str(root)).total,
    }
    machine = platform.machine().lower()
    labels = {"kubernetes.io/arch": _ARCHITECTURES.get(machine, machine)}
    return NodePool.of(
        {
            "apiVersion": NODE_POOL.api_version,
            "kind": NODE_POOL.kind,
            "metadata": {"name": "host"},
            "spec": {"capacity": capacity, "labels": labels, "kubelet": {}},
        }
    )


def memory_limit(root: Path) -> float:
    files = ("memory.max", "memory.limit_in_bytes")
    limits = (_numbers(folder / name) for folder in _cgroups(root, "memory") for name in files)
    return min((limit[0] for limit in limits if limit), default=inf)


def cpu_limit(root: Path) -> float:
    quotas = (
        _numbers(folder / "cpu.max")
        or _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for folder in _cgroups(root, "cpu")
    )
    return min((quota[0] / quota[1] for quota in quotas if len(quota) == 2), default=inf)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it, in version 2's one tree or in version 1's."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / each


def _numbers(path: Path) -> list[int]:
    """None of them if the file says that there is no limit, with `max` or -1."""
    words = _text(path).split()
    return [int(word) for word in words] if all(map(str.isdecimal, words)) else []


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""

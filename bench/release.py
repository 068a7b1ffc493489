"""This tree against a release, in turn: the race's workloads, and `explain` on a large dump."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean, median

from bench import explain, live
from bench.objects import Workload
from bench.offline import simulate
from bench.table import heading, row
from bench.versions import THIS_TREE, Version

Workloads = Iterable[tuple[str, Workload]]


def compare_offline(release: Version, workloads: Workloads, repeat: int) -> None:
    title, columns = f"Offline, against {release.name}", ("µs a pod", "CPU s in all", "peak MiB")
    _compare(title, columns, workloads, _offline_costs, release, repeat)


def compare_live(release: Version, workloads: Workloads, repeat: int) -> None:
    title, columns = f"Live, against {release.name}", ("last s", "CPU ms a pod", "peak MiB")
    _compare(title, columns, workloads, _live_costs, release, repeat)


def compare_explain(release: Version, nodes: int, repeat: int, folder: Path) -> None:
    path = folder / f"explain-{nodes}.json"
    if not path.exists():
        explain.write_dump(unfinished := path.with_suffix(".part"), nodes, explain.POD_BYTES)
        unfinished.rename(path)
    dumps = [(f"{explain.PODS_PER_NODE * nodes:,} pods", path)]
    title, columns = f"`bayplan explain`, against {release.name}", ("CPU s", "peak MiB")
    _compare(title, columns, dumps, _explain_costs, release, repeat)


def _offline_costs(cluster: Workload, version: Version) -> tuple[float, ...]:
    run = simulate(cluster, 1, version=version)
    return 1e6 * run.seconds_per_pod, run.cpu_seconds, run.peak_mib


def _live_costs(cluster: Workload, version: Version) -> tuple[float, ...]:
    run = live.race(cluster, version)
    return run.last_seconds, 1e3 * run.cpu_seconds_per_pod, run.peak_mib


def _explain_costs(dump: Path, version: Version) -> tuple[float, ...]:
    run = explain.explain_stuck_pod(dump, version)
    return run.cpu_seconds, run.peak_mib


def _compare(title, columns, inputs, measure, release: Version, repeat: int) -> None:
    """Each figure is the median of `repeat` runs. A ratio under 1 is in this tree's favour."""
    heading(title, "input", "version", *columns)
    ratios = []
    for name, given in inputs:
        turns = [[measure(given, each) for each in (release, THIS_TREE)] for _ in range(repeat)]
        old, new = ([*map(median, zip(*runs, strict=True))] for runs in zip(*turns, strict=True))
        ratios.append([ours / theirs for theirs, ours in zip(old, new, strict=True)])
        row(name, release.name, *old)
        row(name, THIS_TREE.name, *new)
        row(name, "ratio", *ratios[-1])
    if len(ratios) > 1:
        row("geometric mean", "ratio", *map(geometric_mean, zip(*ratios, strict=True)))

"""What a what-if costs beyond loading its input, in this tree and in a release if one is given."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from bench import dump
from bench.table import heading, row, times
from bench.versions import THIS_TREE, Version
from tools.apiclient import Json

Question = Literal["drain", "capacity", "fork"]

_TIME_FORK = """
import sys, time
from bayplan import Simulation
started = time.process_time()
simulation = Simulation(sys.argv[1])
built = time.process_time()
fork = simulation.fork()
print(built - started, time.process_time() - built)
"""


class _Command(NamedTuple):
    title: str
    args: list[str | Path]
    summary: Callable[[Json], str]


def report(
    release: Version | None, nodes: int, questions: Collection[Question], repeat: int, folder: Path
) -> None:
    cluster, pool = _dumped(nodes, folder), folder / "pool.json"
    pool.write_text(json.dumps(dump.NEW_POOL))
    commands = {
        "drain": _Command(
            "drain 30% of the nodes",
            ["drain", "-l", dump.THREE_NODES_IN_TEN],
            lambda answer: f"{len(answer['pods']):,} pods move",
        ),
        "capacity": _Command(
            "size a pool to replace 25% of the nodes",
            ["capacity", "--pool", "new", "-f", pool, "--remove-nodes", dump.OLD_POOL],
            lambda answer: f"{answer['nodeCount']:,} nodes",
        ),
    }
    size = f"{nodes:,} nodes and {dump.PODS_PER_NODE * nodes:,} pods"
    if chosen := [command for name, command in commands.items() if name in questions]:
        heading(
            f"What if, on {size}: CPU seconds",
            *("question", "version", "answer", "loading", "beyond loading", "peak MiB"),
        )
        for command in chosen:
            _ask([release, THIS_TREE] if release else [THIS_TREE], command, cluster, repeat)
    if "fork" in questions:
        runs = [THIS_TREE.python("-c", _TIME_FORK, cluster).output.split() for _ in range(repeat)]
        built, forked = (median(map(float, each)) for each in zip(*runs, strict=True))
        heading(f"A `Simulation` of {size}: CPU seconds", "building", "`fork()`", "ratio")
        row(built, forked, times(forked / built))


def outage(sizes: Collection[int], repeat: int, folder: Path) -> None:
    """Whole commands, loading included."""
    heading(
        "The outage of each node: CPU seconds",
        *("nodes", "pods", "one `drain`", "`outage`", "ratio", "peak MiB"),
    )
    for size in sizes:
        flags = "-f", _dumped(size, folder), "-o", "json"
        drains, outages = [], []
        for _ in range(repeat):
            drains.append(THIS_TREE.bayplan("drain", "node-00001", *flags).cpu_seconds)
            outages.append(last := THIS_TREE.bayplan("outage", "--each", "node", *flags))
        _check_outage(json.loads(last.output), size)
        one, every = median(drains), median(each.cpu_seconds for each in outages)
        row(size, dump.PODS_PER_NODE * size, one, every, times(every / one), last.peak_mib)


def _check_outage(answer: Json, nodes: int) -> None:
    """Each pod but the daemons is lost once. The cluster has room, so only StatefulSets wait."""
    hit = [workload for each in answer["scenarios"] for workload in each["workloads"]]
    lost = sum(each["replicas"] - each["atOnce"] for each in hit)
    waits = all(("/sts/" in each["name"]) == bool(each["causes"]) for each in hit)
    if lost != (dump.PODS_PER_NODE - len(dump.DAEMONS)) * nodes or not waits:
        raise RuntimeError(f"the outage of each of {nodes:,} nodes has a wrong answer")


def _dumped(nodes: int, folder: Path) -> Path:
    if not (cluster := folder / f"cluster-{nodes}.json").exists():
        text = json.dumps(dump.settled_cluster(nodes).as_list())
        cluster.write_text(text)
    return cluster


def _ask(versions: list[Version], command: _Command, cluster: Path, repeat: int) -> None:
    """The versions take turns. Loading is `simulate`, which finds no pod to place in this input."""
    flags = "-f", cluster, "-o", "json"
    runs = {version: [] for version in versions}
    for _ in range(repeat):
        for version, results in runs.items():
            loading = version.bayplan("simulate", *flags)
            asked = version.bayplan(*command.args, *flags)
            if loading.status or json.loads(loading.output)["pods"]:
                raise RuntimeError(f"{version.name} finds pods to place in the settled cluster")
            if asked.status:
                raise RuntimeError(
                    f"{command.title}: the answer should be yes, but {version.name} says no:\n"
                    + asked.output[-2000:]
                )
            results.append((loading.cpu_seconds, asked))
    costs = []
    for version, results in runs.items():
        loaded = median(seconds for seconds, _ in results)
        costs.append(median(asked.cpu_seconds for _, asked in results) - loaded)
        last = results[-1][1]
        answer = command.summary(json.loads(last.output))
        row(command.title, version.name, answer, loaded, costs[-1], last.peak_mib)
    if len(costs) == 2:
        row(command.title, "ratio", "", "", times(costs[1] / costs[0]), "")

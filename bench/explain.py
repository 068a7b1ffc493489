"""`bayplan explain` on a dump as large as Kubernetes allows: 30 full-size pods for each node."""

from __future__ import annotations

import json
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bayplan import Simulation
from bench.dump import PODS_PER_NODE
from bench.objects import ZONE, apart, pod, spread_over
from bench.realistic import RUNNING_PER_APP, realistic
from bench.table import heading, row, times
from bench.versions import THIS_TREE, Run, Version
from tools.apiclient import Json

POD_BYTES = 4096
QUESTIONS = {
    "stuck": "fits nowhere, for several reasons",
    "urgent": "would preempt",
    "small": "fits",
}


def report(nodes: int) -> None:
    heading(
        f"`bayplan explain` on {nodes:,} nodes and {PODS_PER_NODE * nodes:,} pods",
        *("bytes a pod", "file MB", "seconds", "peak MiB", "peak, as a ratio"),
    )
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        usual, padded = Path(folder, "usual.json"), Path(folder, "padded.json")
        size = write_dump(usual, nodes, POD_BYTES)
        *_, seconds, peak = explain_stuck_pod(usual)
        row(size, usual.stat().st_size / 1e6, seconds, peak, "")
        size = write_dump(padded, nodes, 2 * POD_BYTES)
        *_, seconds, more = explain_stuck_pod(padded)
        row(size, padded.stat().st_size / 1e6, seconds, more, times(more / peak))
        print("\nThe second row's extra bytes are all in fields that scheduling does not read.")
        heading("Once it is loaded", "a pod that", "seconds")
        simulation = Simulation(usual, namespace="team-0")
    for name, what in QUESTIONS.items():
        started = time.perf_counter()
        simulation.explain(name)
        row(what, time.perf_counter() - started)


def write_dump(path: Path, nodes: int, pod_bytes: int) -> int:
    """Returns the mean size of a pod."""
    pods = written = 0
    with path.open("w") as file:
        file.write('{"apiVersion":"v1","kind":"List","items":[')
        for index, each in enumerate(_objects(nodes, pod_bytes)):
            size = file.write("," * bool(index) + _compact(each))
            if each["kind"] == "Pod":
                pods, written = pods + 1, written + size
        file.write("]}")
    return written // pods


def _objects(nodes: int, pod_bytes: int) -> Iterator[Json]:
    cluster = realistic(nodes)
    copies = PODS_PER_NODE * nodes // len(cluster.running)
    for each in cluster.others:
        if "replicas" in each.get("spec", {}):
            each["spec"]["replicas"] = RUNNING_PER_APP * copies
    yield from (*cluster.others, *cluster.nodes)
    # Larger nodes get more pods.
    cores = [int(node["status"]["capacity"]["cpu"]) for node in cluster.nodes]
    names = [node["metadata"]["name"] for node in cluster.nodes]
    homes = iter(random.Random(1).choices(names, cores, k=copies * len(cluster.running)))
    for number, original in enumerate(cluster.running):
        meta = original["metadata"]
        meta["managedFields"] = [
            {"manager": "x" * max(pod_bytes - len(_compact(original)) - 35, 0)}
        ]
        for copy in range(copies):
            ordinal = copy * RUNNING_PER_APP + number % RUNNING_PER_APP
            name = f"{meta['ownerReferences'][0]['name']}-{ordinal}"
            yield original | {
                "metadata": meta | {"name": name, "uid": f"{meta['uid']}-{copy}"},
                "spec": original["spec"] | {"nodeName": next(homes)},
            }
    yield from _questions()


def _questions() -> Iterator[Json]:
    picky = {
        "nodeSelector": {"example.com/capacity-type": "on-demand"},
        "affinity": apart("app-1"),
        "topologySpreadConstraints": spread_over("app-0", ZONE, "DoNotSchedule", 1),
    }
    for each in (
        pod("stuck", "app-0", 60_000, 8192, **picky),
        pod("urgent", "urgent", 60_000, 8192, priority=1000),
        pod("small", "small"),
    ):
        each["metadata"]["namespace"] = "team-0"
        yield each


def _compact(each: Json) -> str:
    return json.dumps(each, separators=(",", ":"))


def explain_stuck_pod(dump: Path, version: Version = THIS_TREE) -> Run:
    run = version.bayplan("explain", "team-0/stuck", "-f", dump)
    if run.status != 1 or "fits on the new node" not in run.output:
        raise RuntimeError(f"{version.name} explains the stuck pod wrongly:\n{run.output}")
    return run

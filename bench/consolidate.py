"""`consolidate` against what the real Karpenter did, and where the best packing is known."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from random import Random

from bench.table import heading, row
from bench.versions import ROOT, THIS_TREE
from tools.apiclient import Json

_CPU, _MEMORY = 16_000, 60_000
_HOSTNAME = "kubernetes.io/hostname"


def against_karpenter(seconds: float, folder: Path) -> None:
    heading(
        "`consolidate --steer --autoscale` on clusters that Karpenter has consolidated",
        *("case", "price before", "Karpenter's price", "its pods evicted"),
        *("price", "lower bound", "evictions"),
    )
    rows = []
    for path in sorted((ROOT / "tests/consolidate/cases").glob("*.json.gz")):
        case = json.loads(gzip.decompress(path.read_bytes()))
        (types := folder / "types.json").write_text(json.dumps(case["instanceTypes"]))
        flags = "--steer", "--autoscale", "--instance-types", str(types)
        plan, *_ = _plan(case["cluster"], seconds, folder, *flags)
        theirs = case["before"]["price"], case["after"]["price"], case["podsEvicted"]
        rows.append(
            (*theirs, plan["price"]["after"], plan["price"]["lowerBound"], len(plan["moves"]))
        )
        row(path.name[:3], *rows[-1])
    row("all", *map(sum, zip(*rows, strict=True)))


def on_planted(nodes: int, seconds: float, folder: Path) -> None:
    best = nodes * 5 // 8
    pods = len((cluster := planted(best, nodes))["items"]) - nodes
    heading(
        f"`consolidate` on {nodes:,} nodes, whose {pods:,} pods fit on {best:,}",
        *("plan", "nodes that stay", "moves", "CPU s", "peak MiB"),
    )
    for name, flags in (("plain", ()), ("steered", ("--steer",))):
        plan, *costs = _plan(cluster, seconds, folder, *flags)
        row(name, plan["nodes"]["after"], len(plan["moves"]), *costs)


def planted(full: int, nodes: int) -> Json:
    """Pods that fill `full` nodes to 99%, scattered over all. A third keep replicas apart."""
    random, pods = Random(0), list[tuple[int, int, str]]()
    cpus = random.choices((250, 500, 750, 1000, 1500, 2000, 4000), k=max(full // 2, 40))
    apps = [(c, c * random.choice((1, 2, 4, 8)), f"app-{i}") for i, c in enumerate(cpus)]
    for number in range(full):
        cpu, memory = _CPU * 99 // 100, _MEMORY * 99 // 100
        for app in random.sample(apps, 40):
            if app[0] + 1000 < cpu and app[1] + 4000 < memory:
                pods.append(app)
                cpu, memory = cpu - app[0], memory - app[1]
        pods.append((cpu, memory, f"rest-{number}"))
    on: list[list[tuple[int, int, str]]] = [[] for _ in range(nodes)]
    for pod in sorted(pods, key=lambda pod: -max(4 * pod[0], pod[1])):
        while True:
            *sizes, names = zip(pod, *(there := random.choice(on)), strict=True)
            if sum(sizes[0]) <= _CPU and sum(sizes[1]) <= _MEMORY and pod[2] not in names[1:]:
                there.append(pod)
                break
    room = {"cpu": f"{_CPU}m", "memory": f"{_MEMORY}Mi", "pods": "110"}
    items: list[Json] = []
    for number, held in enumerate(on):
        metadata = {"name": (name := f"node-{number}"), "uid": name, "labels": {_HOSTNAME: name}}
        items.append({"kind": "Node", "metadata": metadata, "status": {"allocatable": room}})
        items += (_pod(name, *each) for each in held)
    return {"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", **i} for i in items]}


def _pod(node: str, cpu: int, memory: int, app: str) -> Json:
    requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    container = {"name": "main", "image": "app", "resources": {"requests": requests}}
    spec: Json = {"nodeName": node, "containers": [container]}
    if int(app.partition("-")[2]) % 3 == 0:
        term = {"topologyKey": _HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": required}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app}
    metadata = {"name": f"{app}-{node}", "uid": f"{app}-{node}", "labels": {"app": app}}
    owners = {"ownerReferences": [owner | {"controller": True}]}
    return {"kind": "Pod", "metadata": metadata | owners, "spec": spec}


def _plan(cluster: Json, seconds: float, folder: Path, *flags: str) -> tuple[Json, float, float]:
    (path := folder / "cluster.json").write_text(json.dumps(cluster))
    run = THIS_TREE.bayplan(
        "consolidate", "-f", path, f"--time-limit={seconds}", "-o", "json", *flags
    )
    return json.loads(run.output), run.cpu_seconds, run.peak_mib

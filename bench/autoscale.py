"""The autoscalers' models and `capacity --pool`, on a large backlog and a large catalogue."""

from __future__ import annotations

import json
from itertools import product
from pathlib import Path
from random import Random

from bench.table import heading, row
from bench.versions import THIS_TREE
from tools.apiclient import Json

ZONE, CAPACITY_TYPE = "topology.kubernetes.io/zone", "karpenter.sh/capacity-type"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_OFFERED = list(product(("zone-a", "zone-b", "zone-c"), ("on-demand", "spot")))


def report(pods: int, types: int, folder: Path) -> None:
    heading(
        f"Karpenter: {pods:,} pending pods and {types:,} instance types, from launch to exit",
        *("replicas a workload", "nodes launched", "CPU s", "wall s", "peak MiB"),
    )
    catalogue, cluster = folder / "types.json", folder / "pending.json"
    catalogue.write_text(json.dumps(instance_types(types)))
    for replicas in (50, 1):
        items = [*pools_and_daemons(), *workloads(pods // replicas, replicas)]
        cluster.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        flags = "-f", cluster, "--instance-types", catalogue, "-o", "json"
        run = THIS_TREE.bayplan("simulate", "--autoscale", *flags)
        answer = json.loads(run.output)
        if run.status:
            raise RuntimeError(f"{answer['summary']['unschedulable']} pods got no node")
        row(replicas, len(answer["launched"]), run.cpu_seconds, run.wall_seconds, run.peak_mib)
    _report_pools(pods, types, folder)


def _report_pools(pods: int, types: int, folder: Path) -> None:
    heading("Pools, from launch to exit", "question", "pods", "nodes", "CPU s", "peak MiB")
    daemons, cluster = pools_and_daemons()[-2:], folder / "pending.json"
    ranking = "capacity", "--pool", "g16-2/*", "--instance-types", folder / "types.json"
    for question, count, groups, command in (
        ("Cluster Autoscaler, 6 groups", pods, _groups(), ("simulate", "--autoscale")),
        (f"{types:,} types ranked", max(pods // 10, 50), _groups()[:1], ranking),
    ):
        items = [*groups, *daemons, *workloads(count // 50, 50)]
        cluster.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        run = THIS_TREE.bayplan(*command, "-f", cluster, "-o", "json")
        answer = json.loads(run.output)
        if run.status:
            raise RuntimeError(f"{question}: some pods got no node")
        nodes = answer["nodeCount"] if command is ranking else len(answer["launched"])
        row(question, count, nodes, run.cpu_seconds, run.peak_mib)


def _groups() -> list[Json]:
    def group(cores: int, gibibytes: int) -> Json:
        spec = {
            "count": 0,
            "capacity": {"cpu": cores, "memory": f"{cores * gibibytes}Gi"},
            "zones": ["zone-a", "zone-b", "zone-c"],
            "labels": {CAPACITY_TYPE: "on-demand"},
            "autoscaling": {"max": 5000},
        }
        return _object("bayplan/v1", "NodePool", f"g{cores}-{gibibytes}", spec)

    return [group(*size) for size in product((16, 32), (2, 4, 8))]


def instance_types(count: int) -> list[Json]:
    """In kwok's format: each in three zones, as spot and on demand."""
    rng, types = Random(0), []
    for index in range(count):
        cores, gibibytes = (2, 4, 8, 16, 32, 48, 64, 96)[index % 8], rng.choice((2, 4, 8))
        price = cores * (0.03 + 0.005 * gibibytes) * rng.uniform(0.9, 1.1)
        offerings = [
            {
                "Price": round(price * (rng.uniform(0.3, 0.5) if kind == "spot" else 1), 5),
                "Requirements": [_one_of(ZONE, zone), _one_of(CAPACITY_TYPE, kind)],
            }
            for zone, kind in _OFFERED
        ]
        memory = int(cores * gibibytes * 1024 * rng.uniform(0.92, 0.97))
        types.append(
            {
                "name": f"family{index // 8}-{cores}",
                "architecture": "arm64" if index // 8 % 4 == 3 else "amd64",
                "resources": {"cpu": str(cores), "memory": f"{memory}Mi", "pods": "58"},
                "offerings": offerings,
            }
        )
    return types


def pools_and_daemons() -> list[Json]:
    def pool(name: str, weight: int, **spec: object) -> Json:
        node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
        template = {"spec": {"nodeClassRef": node_class, **spec}}
        fields = {"template": template, "weight": weight, "limits": {"cpu": 1_000_000}}
        return _object("karpenter.sh/v1", "NodePool", name, fields)

    everywhere = {"tolerations": [{"operator": "Exists"}]}
    return [
        pool("batch", 50, taints=[{"key": "batch", "effect": "NoSchedule"}]),
        pool("spot", 20, requirements=[_one_of(CAPACITY_TYPE, "spot")]),
        pool("general", 10),
        *(_workload("DaemonSet", name, 100, 128, everywhere) for name in ("logs", "network")),
    ]


def workloads(count: int, replicas: int) -> list[Json]:
    """Of many sizes. Five in eight have a spread, an anti-affinity, a selector or a toleration."""
    rng, made = Random(1), []
    for index in range(count):
        name, cpu = f"app-{index}", rng.randrange(100, 4000)
        own = {"labelSelector": {"matchLabels": {"app": name}}}
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", **own}
        apart = {REQUIRED: [{"topologyKey": "kubernetes.io/hostname", **own}]}
        rules: list[Json] = [
            {"topologySpreadConstraints": [spread]},
            {"affinity": {"podAntiAffinity": apart}},
            {"nodeSelector": {CAPACITY_TYPE: "on-demand"}},
            {"nodeSelector": {"kubernetes.io/arch": "amd64"}},
            {"tolerations": [{"key": "batch", "operator": "Exists"}]},
            *[{}] * 3,
        ]
        memory = cpu * rng.choice((1, 2, 4))
        made.append(_workload("Deployment", name, cpu, memory, rules[index % 8], replicas=replicas))
    return made


def _workload(kind: str, name: str, cpu: int, memory: int, rules: Json, **more: int) -> Json:
    resources = {"requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}}
    spec = {"containers": [{"name": "main", "image": "app", "resources": resources}], **rules}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    fields = {"selector": {"matchLabels": {"app": name}}, "template": template, **more}
    return _object("apps/v1", kind, name, fields)


def _object(api_version: str, kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _one_of(key: str, value: str) -> Json:
    return {"key": key, "operator": "In", "values": [value]}

"""Builders for the objects that workloads are made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tools.apiclient import Json

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Workload:
    nodes: list[Json]
    running: list[Json]
    pending: list[Json]
    others: list[Json] = field(default_factory=list)
    heartbeat_seconds: float | None = None
    """How often each node updates its status during a live run."""

    def objects(self) -> list[Json]:
        return [*self.others, *self.nodes, *self.running, *self.pending]

    def as_list(self) -> Json:
        return {"apiVersion": "v1", "kind": "List", "items": self.objects()}


def key(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def node_name(index: int) -> str:
    return f"node-{index:05}"


def node(index: int, cpu: int = 4, memory_gi: int = 32, pool: str = "general") -> Json:
    room = {"cpu": str(cpu), "memory": f"{memory_gi}Gi", "pods": "110"}
    labels = {HOST: node_name(index), ZONE: f"zone-{index % 3}", "pool": pool}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node_name(index), "labels": labels},
        "spec": {},
        "status": {"capacity": room, "allocatable": room},
    }


def pod(name: str, app: str, milli_cpu: int = 100, memory_mi: int = 500, **spec: Any) -> Json:
    requests = {"cpu": f"{milli_cpu}m", "memory": f"{memory_mi}Mi"}
    container = {"name": "main", "image": "pause:3.10", "resources": {"requests": requests}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": app}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0, **spec},
    }


def term(app: str, topology: str) -> Json:
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology}


def spread_over(app: str, topology: str, when: str, skew: int) -> list[Json]:
    return [{**term(app, topology), "maxSkew": skew, "whenUnsatisfiable": when}]


def apart(app: str) -> Json:
    return {"podAntiAffinity": {REQUIRED: [term(app, HOST)]}}


def near(app: str) -> Json:
    return {"podAffinity": {REQUIRED: [term(app, ZONE)]}}


def prefer(kind: str, app: str) -> Json:
    return {kind: {PREFERRED: [{"weight": 10, "podAffinityTerm": term(app, HOST)}]}}

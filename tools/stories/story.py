"""A story: a small cluster, how it came to be, and one action on it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from random import Random

from tools.apiclient import Json

ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
DRIVER = "disk.example.com"


@dataclass
class Story:
    """The fields are in the order in which they are played."""

    seed: int
    pools: list[Json] = field(default_factory=list)
    setting: list[Json] = field(default_factory=list)
    """What is there before any pod, such as namespaces and classes."""
    workloads: list[Json] = field(default_factory=list)
    later: list[Json] = field(default_factory=list)
    """Created, or merged into what exists, once the pods run."""
    deleted: list[Json] = field(default_factory=list)
    unready: list[tuple[str, int]] = field(default_factory=list)
    """Pods whose readiness probe starts to fail, by workload and place among its pods."""
    quotas: list[Json] = field(default_factory=list)
    """Each `hard` is a whole number of `unit`s, to be added to what is in use."""
    action: Json = field(default_factory=dict)

    def name(self, short: str) -> str:
        """Stories share a control plane. Namespaces, nodes and classes are named after theirs."""
        return f"s{self.seed}-{short}"

    @property
    def node_selector(self) -> dict[str, str]:
        """Only this story's nodes match it, and each of its pods has it."""
        return {"story": f"s{self.seed}"}

    @property
    def nodes(self) -> list[str]:
        return [
            f"{pool['metadata']['name']}-{index}"
            for pool in self.pools
            for index in range(pool["spec"]["count"])
        ]


def seed_of(obj: Json) -> int | None:
    """The story that an object belongs to. None if all share it."""
    meta = obj["metadata"]
    is_attachment = obj["kind"] == "VolumeAttachment"
    name = obj["spec"]["nodeName"] if is_attachment else meta.get("namespace") or meta["name"]
    return int(found[1]) if (found := re.match(r"s(\d+)-", name)) else None


def manifest(version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def as_list(objects: list[Json]) -> Json:
    return {"apiVersion": "v1", "kind": "List", "items": objects}


def unit(resource: str) -> str:
    """The suffix of the whole numbers in which stories count a resource."""
    return {"cpu": "m", "memory": "Mi", "storage": "Mi"}.get(resource.rpartition(".")[2], "")


class Dice(Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def weighted(self, **weights: float) -> str:
        return self.choices(list(weights), list(weights.values()))[0]

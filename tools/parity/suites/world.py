"""The plain cluster that every suite starts from, and the dice that the themes share."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from tools.parity.casefile import Json
from tools.parity.store import KINDS

T = TypeVar("T")

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
RACK = "example.com/rack"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TIERS = {"web": "front", "api": "front", "db": "back", "cache": "back", "batch": "jobs"}
APPS = list(TIERS)
SIZES = [4, 5, 6, 7, 8, 9, 10, 12, 14, 17, 24, 40]
NAMESPACES = {"default": {}, "shop": {"team": "red", "env": "prod"}, "bank": {"team": "blue"}}


def expression(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def node_selector(key: str, *values: str) -> Json:
    return {"nodeSelectorTerms": [{"matchExpressions": [expression(key, "In", *values)]}]}


def owned_by(owner: Json) -> list[Json]:
    meta = owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    return [reference | {"name": meta["name"], "uid": meta["uid"]}]


def rules(pod: Json, kind: str) -> Json:
    """The pod's nodeAffinity, podAffinity or podAntiAffinity, made if absent."""
    return pod["spec"].setdefault("affinity", {}).setdefault(kind, {})


def timestamp(second: int) -> str:
    return datetime.fromtimestamp(1_750_000_000 + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class World:
    def __init__(self, suite: str, seed: int, fewest_nodes: int, crowded: bool) -> None:
        self.rng = random.Random(f"{suite}/{seed}")
        self.objects: list[Json] = []
        self.config: Json | None = None
        self._serials: Counter[str] = Counter()
        self._dealt: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for name, labels in NAMESPACES.items():
            self.add("Namespace", name)["metadata"]["labels"] = dict(labels)
        self.zones = [f"zone-{letter}" for letter in "abcd"[: self.pick(2, 3, 3, 4)]]
        size = self.pick(*(n for n in SIZES if n >= fewest_nodes))
        self.nodes = [self._node(f"node-{index:02}") for index in range(size)]
        density = self.pick(4, 5, 7) if crowded else self.pick(0, *[1, 2, 3, 3, 4, 5, 7] * 3)
        hosts = self.nodes * 2 if crowded else []
        hosts += self.rng.choices(self.nodes, k=min(150, density * size) - len(hosts))
        starts = self.rng.sample(range(100_000), len(hosts))
        self.residents = [self._resident(*pair) for pair in zip(hosts, starts, strict=True)]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, *options: T) -> T:
        return self.rng.choice(options)

    def deal(self, *options: T) -> T:
        """Like `pick`, but from a shuffled deck, so that every option comes up in turn."""
        deck = self._dealt[options]
        if not deck:
            deck += self.rng.sample(range(len(options)), len(options))
        return options[deck.pop()]

    def some(self, options: Sequence[T], least: int, most: int) -> list[T]:
        return self.rng.sample(options, min(len(options), self.rng.randint(least, most)))

    def portion(self, options: Sequence[T], share: float) -> Iterator[T]:
        return (option for option in options if self.chance(share))

    def name(self, prefix: str) -> str:
        self._serials[prefix] += 1
        return f"{prefix}-{self._serials[prefix]}"

    def add(self, kind: str, name: str, namespace: str | None = None, **fields: object) -> Json:
        """Add an object. Its uid is a placeholder for references; the recorder replaces it."""
        meta = {"name": name, "uid": f"{kind}/{namespace}/{name}"}
        if namespace:
            meta["namespace"] = namespace
        obj = {"apiVersion": KINDS[kind], "kind": kind, "metadata": meta, **fields}
        self.objects.append(obj)
        return obj

    def all(self, kind: str) -> list[Json]:
        return [obj for obj in self.objects if obj["kind"] == kind]

    def node_name(self) -> str:
        return self.pick(*self.nodes)["metadata"]["name"]

    def residents_of(self, node: Json) -> list[Json]:
        return [p for p in self.residents if p["spec"]["nodeName"] == node["metadata"]["name"]]

    def pod(self, name: str | None = None) -> Json:
        app = self.pick("web", "web", *APPS)
        requests = {
            "cpu": f"{self.pick(50, 100, 150, 250, 400, 500)}m",
            "memory": f"{self.pick(64, 128, 256, 500, 768, 1024)}Mi",
        }
        container = {"name": "main", "image": f"{app}:1", "resources": {"requests": requests}}
        namespace = self.pick(*["default"] * 5, *NAMESPACES)
        pod = self.add("Pod", name or self.name(app), namespace, spec={"containers": [container]})
        pod["metadata"]["labels"] = {"app": app, "tier": TIERS[app]}
        if self.chance(0.85):
            pod["metadata"]["labels"]["version"] = self.pick("v1", "v1", "v2")
        return pod

    def selector(self, pod: Json) -> Json:
        """A label selector, which more often than not matches the pod itself."""
        app = pod["metadata"]["labels"]["app"] if self.chance(0.6) else self.pick(*APPS)
        by_app = {"matchLabels": {"app": app}}
        return self.pick(
            *[by_app] * 7,
            {"matchLabels": {"tier": TIERS.get(app, "front")}},
            {"matchExpressions": [expression("app", "In", app, self.pick(*APPS))]},
            {"matchExpressions": [expression("app", "NotIn", *self.some(APPS, 2, 4))]},
            by_app | {"matchExpressions": [expression("version", "Exists")]},
            by_app | {"matchExpressions": [expression("version", "NotIn", "v1")]},
            {"matchExpressions": [expression("version", "DoesNotExist")]},
        )

    def drop_topology_labels(self, share: float) -> None:
        for key in (ZONE, RACK):
            for node in self.portion(self.nodes, self.pick(0, 0.15, 0.2, 0.3) * share):
                node["metadata"]["labels"].pop(key, None)

    def _node(self, name: str) -> Json:
        cores = self.pick(2, 4, 4, 8, 8, 16)
        memory = cores * self.pick(2, 4, 4, 8) * 2**20
        capacity = {"cpu": str(cores), "memory": f"{memory}Ki", "pods": "110"}
        allocatable = capacity | {
            "cpu": f"{cores * 1000 - self.pick(0, 70, 200)}m",
            "memory": f"{memory - self.rng.randrange(600_000)}Ki",
        }
        node = self.add("Node", name, spec={})
        node["status"] = {"capacity": capacity, "allocatable": allocatable}
        zone = self.pick(*self.zones)
        node["metadata"]["labels"] = {
            HOST: name,
            ZONE: zone,
            REGION: "east" if zone <= "zone-b" else "west",
            RACK: f"{zone}-{self.pick(1, 2)}",
            "disk": self.pick("ssd", "ssd", "hdd"),
        }
        return node

    def _resident(self, node: Json, started: int) -> Json:
        pod = self.pod()
        pod["spec"]["nodeName"] = node["metadata"]["name"]
        phase = self.pick(*["Running"] * 25, "Pending", "Succeeded", "Failed")
        pod["status"] = {"phase": phase, "startTime": timestamp(started)}
        if phase == "Running" and self.chance(0.06):
            pod["metadata"]["deletionTimestamp"] = timestamp(200_000)
        return pod

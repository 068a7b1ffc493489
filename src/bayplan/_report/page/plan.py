"""The bay plan: nodes by pool and zone, filled by their pods. `plan.js` draws it from this data."""

import json
from collections import defaultdict
from collections.abc import Hashable
from itertools import count
from typing import TypeVar

import msgspec

from bayplan._questions.layout import pool_of, zone_of
from bayplan._questions.scene import Scene
from bayplan._wording import printable

from ..overview import Owners
from .markup import Markup, section, tag

K = TypeVar("K", bound=Hashable)


class _PlannedPod(msgspec.Struct, array_like=True, gc=False):
    name: str
    owner: int
    size: int
    new: int


class _PlannedNode(msgspec.Struct):
    name: str
    pool: str
    zone: str
    allocatable: list[int]
    labels: list[int]
    taints: list[str]
    cordoned: bool
    pods: list[_PlannedPod]


def bay_plan(scene: Scene, title: str = "Bay plan") -> Markup:
    """The cluster as it is now. If the scene has placed pods, those get the colours."""
    cluster, owner_of = scene.engine.scheduler.cluster, Owners(scene)
    demands = {pod.demand for pod in cluster.pods.values()}
    others = {name for demand in demands for name in demand.asked} - {"cpu", "memory", "pods"}
    resources = ["cpu", "memory", "pods", *sorted(others)]
    size_of = {each: tuple(each.held.get(name, 0) for name in resources) for each in demands}
    # Replicas share these, so each is written once and referred to by its number.
    owners: dict[str, int] = _numbering()
    labels: dict[str, int] = _numbering()
    sizes: dict[tuple[int, ...], int] = _numbering()
    nodes = [
        _PlannedNode(
            printable(node.name),
            printable(pool_of(node.labels)),
            printable(zone_of(node.labels)),
            [node.allocatable(resource) for resource in resources],
            [labels[f"{key}={value}"] for key, value in sorted(node.labels.items())],
            [printable(str(taint)) for taint in node.taints],
            node.object.unschedulable,
            [
                _PlannedPod(
                    printable(pod.name),
                    owners[owner_of(pod)],
                    sizes[size_of[pod.demand]],
                    int(pod.uid in scene.journal.decided),
                )
                for pod in node.pods
            ],
        )
        for node in cluster.nodes
    ]
    data = {
        "resources": list(map(printable, resources)),
        "owners": list(map(printable, owners)),
        "labels": list(map(printable, labels)),
        "sizes": list(sizes),
        "nodes": nodes,
    }
    return section(title, tag("div", _script_data(data), _NO_SCRIPT, class_="plan"))


_NO_SCRIPT = tag("noscript", "The plan is drawn by this page's script, which is turned off.")


def _numbering() -> dict[K, int]:
    return defaultdict(count().__next__)


def _script_data(data: object) -> Markup:
    """A script element decodes no entities, and only `<` can end it."""
    text = msgspec.json.encode(data).decode()
    if not text.isascii():
        text = json.dumps(json.loads(text), separators=(",", ":"))
    return tag("script", Markup(text.replace("<", "\\u003c")), type="application/json")

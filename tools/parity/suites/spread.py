"""Topology spread: a pod's own constraints, and the defaults it gets through its owners."""

from __future__ import annotations

from tools.parity.casefile import Json

from .world import (
    APPS,
    HOST,
    RACK,
    REGION,
    REQUIRED,
    ZONE,
    World,
    expression,
    node_selector,
    owned_by,
    rules,
)

HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"


def cluster(world: World, share: float) -> None:
    world.drop_topology_labels(share)
    for node in world.portion(world.nodes, world.pick(0.1, 0.2, 0.35) * share):
        node["spec"].setdefault("taints", []).append({"key": "reserved", "effect": "NoSchedule"})
    selectors = [{"app": app} for app in world.some(APPS, 1, 3)]
    for selector in selectors + world.some([{"tier": "front"}, {"version": "v2"}, None], 1, 2):
        spec = {"clusterIP": "None", "selector": selector}
        world.add("Service", world.name("service"), world.pick(*["default"] * 4, "shop"), spec=spec)


def probe(world: World, pod: Json) -> None:
    actions = world.deal(
        *[(HARD,)] * 4, *[(SOFT,)] * 2, (HARD, HARD), (SOFT, SOFT), (HARD, SOFT, SOFT), *[()] * 3
    )
    if world.chance(0.15 if actions else 0.75):
        _adopt(world, pod)
    if actions:
        keys = world.rng.sample([ZONE, HOST, world.pick(RACK, REGION)], len(actions))
        if ZONE not in keys and world.chance(0.5):
            keys[0] = ZONE
        pod["spec"]["topologySpreadConstraints"] = [
            _constraint(world, pod, key, action) for key, action in zip(keys, actions, strict=True)
        ]
    if world.chance(0.2):
        pod["spec"]["nodeSelector"] = {"disk": world.pick("ssd", "hdd")}
    elif world.chance(0.5 if HARD in actions else 0.2):
        rules(pod, "nodeAffinity")[REQUIRED] = node_selector(ZONE, *world.some(world.zones, 1, 2))
    if world.chance(0.2):
        pod["spec"].setdefault("tolerations", []).append({"key": "reserved", "operator": "Exists"})


def _constraint(world: World, pod: Json, key: str, action: str) -> Json:
    constraint: Json = {
        "topologyKey": key,
        "whenUnsatisfiable": action,
        "maxSkew": world.pick(1, 1, 1, 2, 3),
        "labelSelector": world.selector(pod),
    }
    if world.chance(0.08):
        constraint["labelSelector"] = world.pick({}, None)
    elif action == HARD and world.chance(0.55):  # wide enough to have a match in every domain
        constraint["labelSelector"] = {"matchExpressions": [expression("tier", "Exists")]}
    elif "matchExpressions" not in constraint["labelSelector"] and world.chance(0.3):
        constraint["matchLabelKeys"] = world.pick(["version"], ["version", "absent"])
    if action == HARD and world.chance(0.45):
        constraint["minDomains"] = world.pick(len(world.zones), len(world.zones) + 1, 50)
    constraint["nodeAffinityPolicy"] = world.pick(None, "Honor", "Ignore", "Ignore")
    constraint["nodeTaintsPolicy"] = world.pick(None, "Ignore", "Honor", "Honor")
    return constraint


def _adopt(world: World, pod: Json) -> None:
    """Give the pod an owner, whose selector the default constraints then use."""
    meta = pod["metadata"]
    kind = world.pick("ReplicaSet", "ReplicaSet", "StatefulSet", "ReplicationController")
    labels = {key: meta["labels"][key] for key in world.pick(["app"], ["tier"], meta["labels"])}
    template = {"containers": [{"name": "main", "image": "any"}]}
    spec = {
        "selector": labels if kind == "ReplicationController" else {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": template},
    }
    owner = world.add(kind, world.name(kind.lower()), meta["namespace"], spec=spec)
    meta["ownerReferences"] = owned_by(owner)
    if world.chance(0.1):
        meta["ownerReferences"][0]["controller"] = False

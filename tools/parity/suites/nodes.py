"""Taints, cordons, node selectors and affinity, host ports and cached images."""

from __future__ import annotations

from tools.parity.casefile import Json

from .world import HOST, PREFERRED, REQUIRED, ZONE, World, expression, rules

EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
TAINTS = [("dedicated", "infra"), ("dedicated", "ml"), ("spot", ""), ("example.com/old", "true")]
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
ADDRESSES = ["", "0.0.0.0", "192.0.2.1", "192.0.2.2", "::"]
# One size per name: with differing sizes, the scheduler keeps whichever node it saw first.
IMAGES = [
    (["registry.example.com/big:1", "registry.example.com/big@sha256:" + "ab" * 32], 2_900_000_000),
    (["registry.example.com:5000/tool:latest"], 940_000_000),
    (["model:latest", "model:2"], 1_400_000_000),
    (["docker.io/library/nginx:1.27"], 700_000_000),
    (["web:1"], 410_000_000),
    (["tiny:1"], 30_000_000),
]
# Other spellings: the first two find a cached image, the others do not.
SPELLINGS = ["model", "registry.example.com:5000/tool", "nginx:1.27", "registry.example.com/big"]


def cluster(world: World, share: float) -> None:
    hard = world.pick(0.2, 0.35, 0.7) * share
    for node in world.nodes:
        taints = [_taint(world, e) for e in world.portion(EFFECTS[:2], hard * 0.6)]
        taints += [_taint(world, EFFECTS[2]) for _ in range(world.pick(0, 0, 1, 2, 3))]
        if world.chance(0.12 * share):
            node["spec"]["unschedulable"] = True
            taints += world.pick([dict(CORDON)], [])
        world.rng.shuffle(taints)
        node["spec"]["taints"] = list({(t["key"], t["effect"]): t for t in taints}.values())
        labels = node["metadata"]["labels"]
        if world.chance(0.85):
            labels["generation"] = world.pick("1", "2", "3", "04", "10", "25", "old")
        if world.chance(0.4):
            labels["accelerator"] = world.pick("", "tpu", "gpu")
        cached = world.portion(IMAGES, 0.45)
        node["status"]["images"] = [{"names": n, "sizeBytes": size} for n, size in cached]
    for pod in world.portion(world.residents, 0.5 * share):
        _ports(world, pod)


def probe(world: World, pod: Json) -> None:
    spec = pod["spec"]
    spec["tolerations"] = [_toleration(world) for _ in range(world.pick(0, 1, 2, 3, 4))]
    if world.chance(0.2):
        wanted = [("disk", "ssd"), (ZONE, world.pick(*world.zones)), ("accelerator", "")]
        spec["nodeSelector"] = dict(world.some(wanted, 1, 2))
    match world.deal(*["free"] * 6, *["labels"] * 4, "names", "names"):
        case "labels":
            terms = [_term(world) for _ in range(world.pick(1, 1, 2, 3))]
            rules(pod, "nodeAffinity")[REQUIRED] = {"nodeSelectorTerms": terms}
        case "names":
            terms = [_name_term(world) for _ in range(world.pick(1, 1, 2, 4))]
            rules(pod, "nodeAffinity")[REQUIRED] = {"nodeSelectorTerms": terms}
    if world.chance(0.6):
        rules(pod, "nodeAffinity")[PREFERRED] = preferences(world)
    if world.chance(0.25):
        spec.setdefault("initContainers", []).append({"name": "fetch", "image": "tiny:1"})
    if world.chance(0.25):
        spec["containers"].append({"name": "logger", "image": "tiny:1"})
    names = [name for names, _ in IMAGES for name in names] + SPELLINGS
    for container in world.portion(spec["containers"] + spec.get("initContainers", []), 0.8):
        container["image"] = world.pick(*names)
    if world.chance(0.1):
        _contend(world, pod)
    elif world.chance(0.45):
        _ports(world, pod)


def preferences(world: World) -> list[Json]:
    return [
        {"weight": world.rng.randint(1, 100), "preference": _term(world)}
        for _ in range(world.pick(1, 2, 3, 4))
    ]


def _taint(world: World, effect: str) -> Json:
    key, value = world.pick(*TAINTS)
    return {"key": key, "value": value, "effect": effect}


def _toleration(world: World) -> Json:
    key, value = world.pick(*TAINTS)
    effect = world.pick("", "", *EFFECTS)
    return world.pick(
        *[{"key": key, "operator": "Equal", "value": value, "effect": effect}] * 2,
        *[{"key": key, "operator": "Exists", "effect": effect}] * 3,
        {"key": key, "value": value},
        {"key": key, "effect": effect},
        {"operator": "Exists", "effect": effect},
        CORDON | {"operator": "Exists"},
    )


def _term(world: World) -> Json:
    if world.chance(0.06):
        return {}
    expressions = [
        expression(ZONE, "In", *world.some(world.zones, 1, 3)),
        expression(ZONE, "NotIn", world.pick(*world.zones)),
        expression("disk", "In", world.pick("ssd", "hdd")),
        expression("accelerator", "NotIn", "tpu", "gpu"),
        expression("accelerator", world.pick("Exists", "DoesNotExist")),
        expression("generation", "Gt", world.pick("1", "3", "9")),
        expression("generation", "Lt", world.pick("3", "10", "11")),
    ]
    term = {"matchExpressions": world.some(expressions, 1, 2)}
    if world.chance(0.15):
        term["matchFields"] = [expression("metadata.name", "NotIn", world.node_name())]
    return term


def _name_term(world: World) -> Json:
    """Like a DaemonSet's term. It may name two nodes at once, or one that does not exist."""
    names = [world.node_name() for _ in range(world.pick(1, 1, 1, 2))]
    names = ["node-gone"] if world.chance(0.12) else names
    term = {"matchFields": [expression("metadata.name", "In", name) for name in names]}
    return term | (_term(world) if world.chance(0.15) else {})


def _contend(world: World, pod: Json) -> None:
    """Pin the pod to a node where its port is in use, though maybe on another address."""
    holders = [p["spec"] for p in world.residents if "ports" in p["spec"]["containers"][0]]
    for holder in world.some(holders, 1, 1):
        port = holder["containers"][0]["ports"][0] | {"hostIP": world.pick(*ADDRESSES)}
        pod["spec"]["containers"][0]["ports"] = [port | {"hostPort": port["containerPort"]}]
        pod["spec"]["nodeSelector"] = {HOST: holder["nodeName"]}
        pod["spec"]["tolerations"] = [{"operator": "Exists"}]
        rules(pod, "nodeAffinity").pop(REQUIRED, None)


def _ports(world: World, pod: Json) -> None:
    spec = pod["spec"]
    holder = spec["containers"][0]
    if world.chance(0.25):  # a sidecar holds its ports; an ordinary init container does not
        holder = {"name": "proxy", "image": "tiny:1", "restartPolicy": world.pick("Always", None)}
        spec.setdefault("initContainers", []).append(holder)
    spec["hostNetwork"] = world.chance(0.12)
    holder["ports"] = [
        {
            "containerPort": port,
            "hostPort": 0 if spec["hostNetwork"] or world.chance(0.1) else port,
            "protocol": world.pick("TCP", "TCP", "TCP", "UDP", "SCTP"),
            "hostIP": world.pick(*ADDRESSES),
        }
        for port in world.some([80, 443, 8080], 1, 2)
    ]

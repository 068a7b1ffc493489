"""Full nodes, priorities, disruption budgets and nominations."""

from __future__ import annotations

from tools.parity.casefile import Json

from .world import APPS, HOST, REQUIRED, ZONE, World, rules, timestamp

CLASSES = {"idle": -10, "low": 100, "mid": 1000, "high": 10_000, "top": 1_000_000_000}
PORT = [{"containerPort": 9100, "hostPort": 9100}]
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


def cluster(world: World, share: float) -> None:
    for name, value in CLASSES.items():
        world.add("PriorityClass", name, value=value)
    world.add("PriorityClass", "polite", value=20_000, preemptionPolicy="Never")
    # Few distinct priorities push the choice of node down to the later tie-breaks.
    classes = world.pick(["", *CLASSES], ["idle", "", "low", "mid"], ["low", "low", "mid"], ["low"])
    for pod in world.residents:
        pod["spec"]["priorityClassName"] = world.pick(*classes)
        pod["status"]["phase"] = "Running"
        if "deletionTimestamp" in pod["metadata"] and world.chance(0.7):
            pod["status"]["conditions"] = [PREEMPTED]
    in_step = world.chance(0.15)
    for node in world.nodes:
        pods = world.residents_of(node)
        _fill(world, node, pods, world.pick(0.9, 1, 1) if world.chance(share) else 0.5)
        pods[0]["metadata"]["labels"]["daemon"] = "true"
        pods[0]["spec"]["containers"][0]["ports"] = PORT
        if world.chance(0.95 * share):
            rules(world.pick(*pods), "podAntiAffinity")[REQUIRED] = [_term({"noisy": "true"}, HOST)]
        if world.chance(0.12 * share):
            node["status"]["allocatable"]["pods"] = str(len(pods))
        if world.chance(0.08 * share):
            node["spec"]["taints"] = [{"key": "draining", "effect": "NoSchedule"}]
        for index, pod in enumerate(pods if in_step else []):  # whole nodes can then tie
            pod["status"]["startTime"] = timestamp(index)
    for _ in range(world.pick(0, 2, 4, 6, 8)):
        _budget(world)


def probe(world: World, pod: Json) -> None:
    spec, main = pod["spec"], pod["spec"]["containers"][0]
    spec["priorityClassName"] = world.deal(
        "", "low", "mid", "mid", *["high"] * 4, "top", "top", "polite", "system-cluster-critical"
    )
    cpu, memory = world.pick("1500m", "2", "3", "3500m", "7"), world.pick("6Gi", "12Gi", "28Gi")
    match world.deal(*["room"] * 5, "port", "apart", "noisy", "spread", "near", *["nominated"] * 2):
        case "room":
            main["resources"]["requests"] |= world.some([("cpu", cpu), ("memory", memory)], 1, 2)
        case "port":
            main["ports"] = PORT
        case "apart":
            term = world.pick(_term({"daemon": "true"}, HOST), _term({"tier": "front"}, ZONE))
            rules(pod, "podAntiAffinity")[REQUIRED] = [term]
        case "noisy":
            pod["metadata"]["labels"]["noisy"] = "true"
        case "spread":  # with too few domains the minimum counts as 0, so each one is too full
            tier = {"tier": pod["metadata"]["labels"]["tier"]}
            constraint = {
                "topologyKey": world.pick(ZONE, ZONE, HOST),
                "labelSelector": {"matchLabels": tier},
                "whenUnsatisfiable": "DoNotSchedule",
                "maxSkew": world.pick(1, 2),
                "minDomains": world.pick(1, 50, 50),
            }
            spec["topologySpreadConstraints"] = [constraint]
        case "near":  # the pod it needs may be among those it would evict
            main["resources"]["requests"]["cpu"] = cpu
            term = _term({"app": world.pick(*APPS)}, world.pick(HOST, ZONE))
            rules(pod, "podAffinity")[REQUIRED] = [term]
        case "nominated":
            main["resources"]["requests"]["cpu"] = world.pick("100m", cpu, cpu)
            pod["status"] = {"nominatedNodeName": _nominee(world)}


def _term(labels: dict[str, str], key: str) -> Json:
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": key, "namespaceSelector": {}}


def _fill(world: World, node: Json, pods: list[Json], fraction: float) -> None:
    """Divide that fraction of the node's cpu, and most of its memory, among its pods."""
    for resource, unit, used in (("cpu", "m", fraction), ("memory", "Ki", fraction * 0.9)):
        total = int(node["status"]["allocatable"][resource].removesuffix(unit)) * used
        parts = [world.pick(1, 1, 2, 3) for _ in pods]
        for pod, part in zip(pods, parts, strict=True):
            requests = pod["spec"]["containers"][0]["resources"]["requests"]
            requests[resource] = f"{int(total * part / sum(parts))}{unit}"


def _budget(world: World) -> None:
    covered = world.pick(*world.residents)
    selector = world.pick(*[world.selector(covered)] * 6, {}, None)
    status: Json = {"disruptionsAllowed": world.pick(0, 0, 0, 1, 1, 2)}
    if world.chance(0.6):
        disrupted = world.portion(world.residents, 0.4)
        status["disruptedPods"] = {pod["metadata"]["name"]: timestamp(0) for pod in disrupted}
    spec = {"selector": selector, "maxUnavailable": 1}
    namespace = covered["metadata"]["namespace"]
    world.add("PodDisruptionBudget", world.name("budget"), namespace, spec=spec, status=status)


def _nominee(world: World) -> str:
    """Often a node where an earlier preemption's victim is still shutting down."""
    busy = [p["spec"]["nodeName"] for p in world.residents if "deletionTimestamp" in p["metadata"]]
    return world.pick(*busy) if busy and world.chance(0.5) else world.node_name()

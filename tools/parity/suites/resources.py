"""Every way that a pod asks for resources and a node offers them."""

from __future__ import annotations

from tools.parity.casefile import Json

from .world import World

GPU, FPGA, DISK = "example.com/gpu", "vendor.io/fpga", "ephemeral-storage"
OFFERS = {
    DISK: (0.85, ["20Gi", "50G", "95551679124", "100Gi"]),
    "hugepages-2Mi": (0.6, ["0", "256Mi", "512Mi", "1Gi"]),
    "hugepages-1Gi": (0.3, ["1Gi", "4Gi"]),
    GPU: (0.6, ["0", "2", "4", "8"]),
    FPGA: (0.4, ["1", "3", "1k"]),
}
CPU = ["0", "1m", "0.1", "100m", "137m", "250m", "0.3333", "500m", "750m", "1", "1100m", "2e-1"]
MEMORY = ["0", "64Mi", "129e6", "0.1Gi", "200M", "333333k", "512Mi", "123456789", "1G", "1.5Gi"]
OVERHEAD = {"sandbox": {"cpu": "250m", "memory": "120Mi"}, "vm": {"memory": "1Gi"}}


def cluster(world: World, share: float) -> None:
    for name, overhead in OVERHEAD.items():
        world.add("RuntimeClass", name, handler=name, overhead={"podFixed": overhead})
    for node in world.nodes:
        _offer(world, node, share)
    for pod in world.portion(world.residents, 0.7 * share):
        _shape(world, pod)
        if "resources" not in pod["spec"] and world.chance(0.3):
            _resize(world, pod)
    for pod in world.portion(world.residents, 0.015 * share):
        pod["spec"]["nodeName"] = "node-gone"


def probe(world: World, pod: Json) -> None:
    _shape(world, pod)
    if "resources" in pod["spec"]:
        return
    main = pod["spec"]["containers"][0]
    offered = world.pick(*world.nodes)["status"]["allocatable"]
    match world.deal(*["as is"] * 5, "whole node", "large", "large", "scarce", "huge", "none"):
        case "whole node":
            main["resources"] = {"requests": {"cpu": offered.get("cpu", "1")}}
            pod["spec"] = {"containers": [main]}
        case "large":
            cpu, memory = world.pick("1.5", "3", "7", "14"), world.pick("3Gi", "14G", "60Gi")
            main["resources"] = {"requests": {"cpu": cpu, "memory": memory}}
        case "scarce":
            scarce = {GPU: "4", FPGA: "2", DISK: "45Gi", "hugepages-1Gi": "2Gi"}
            scarce |= {"hugepages-2Mi": "512Mi", "example.com/absent": "1"}
            limits = dict(world.some(list(scarce.items()), 1, 3))
            main["resources"] = {"limits": limits | {"cpu": world.pick("100m", "2")}}
        case "huge":
            requests = {"memory": world.pick("1Ti", "5T", "11Ti"), DISK: world.pick("1Gi", "40Ti")}
            main["resources"] = {"requests": requests}
        case "none":
            pod["spec"]["containers"] = [{"name": "main", "image": main["image"]}]


def _offer(world: World, node: Json, share: float) -> None:
    extra = {name: world.pick(*sizes) for name, (p, sizes) in OFFERS.items() if world.chance(p)}
    if world.chance(0.2 * share):
        extra["pods"] = str(max(0, len(world.residents_of(node)) + world.pick(-1, 0, 0, 1)))
    if world.chance(0.2 * share):
        memory, disk = world.pick("6Ti", "12Ti", "25769803771Ki"), world.pick("60Ti", "0.3Pi")
        extra |= {"cpu": world.pick("224", "448"), "memory": memory, DISK: disk}
    elif world.chance(0.15 * share):  # often less than its pods already use
        extra |= {"cpu": world.pick("0.5", "1", "1500m"), "memory": world.pick("1e9", "2G", "3Gi")}
    node["status"]["capacity"] |= extra
    node["status"]["allocatable"] |= extra
    if world.chance(0.03 * share):
        del node["status"]["allocatable"][world.pick("cpu", "memory")]


def _shape(world: World, pod: Json) -> None:
    spec = pod["spec"]
    pod_level = world.chance(0.18)

    def container(name: str) -> Json:
        resources = _modest(world) if pod_level else _resources(world)
        return {"name": name, "image": spec["containers"][0]["image"], "resources": resources}

    spec["containers"] = [container(n) for n in ("main", "b", "c")[: world.pick(1, 1, 2, 3)]]
    if world.chance(0.4):
        spec["initContainers"] = [container(f"init-{i}") for i in range(world.pick(1, 2, 3))]
        for sidecar in world.portion(spec["initContainers"], 0.45):
            sidecar["restartPolicy"] = "Always"
    if world.chance(0.15):
        spec["runtimeClassName"] = world.pick(*OVERHEAD)
    if pod_level:
        amounts = {"cpu": world.pick("700m", "1", "2"), "memory": world.pick("1Gi", "2500M")}
        chosen = dict(world.some(list(amounts.items()), 1, 2))
        spec["resources"] = {world.pick("requests", "requests", "limits"): chosen}
        if world.chance(0.2):
            spec["resources"].setdefault("limits", {})["hugepages-2Mi"] = "128Mi"


def _modest(world: World) -> Json:
    """Container requests whose sum stays below any pod-level amount."""
    return {"requests": dict(world.some([("cpu", "80m"), ("memory", "100Mi")], 0, 2))}


def _resources(world: World) -> Json:
    amounts = {"cpu": world.pick(*CPU), "memory": world.pick(*MEMORY)}
    amounts = {name: amounts[name] for name in world.portion(list(amounts), 0.8)}
    if world.chance(0.25):
        amounts[DISK] = world.pick("500Mi", "2Gi", "7G", "15Gi")
    limits = {name: world.pick("0", "1", "1", "2") for name in world.portion([GPU, FPGA], 0.1)}
    if "memory" in amounts and world.chance(0.1):
        limits["hugepages-2Mi"] = world.pick("64Mi", "200Mi")
    if world.chance(0.15):
        return {"limits": amounts | limits}
    return {"requests": amounts, "limits": limits}


def _resize(world: World, pod: Json) -> None:
    """An in-place resize under way: spec, allocated and actual requests all differ."""

    def amounts() -> Json:
        return {"cpu": world.pick(*CPU[1:]), "memory": world.pick(*MEMORY[1:])}

    for field, group in (("container", "containers"), ("initContainer", "initContainers")):
        for container in pod["spec"].get(group, []):
            status = {"name": container["name"], "image": container["image"]}
            if world.chance(0.85):
                status["resources"] = {"requests": amounts()}
            if world.chance(0.7):
                status["allocatedResources"] = amounts()
            pod["status"].setdefault(f"{field}Statuses", []).append(status)
    if reason := world.pick("Infeasible", "Deferred", None):
        condition = {"type": "PodResizePending", "status": "True", "reason": reason}
        pod["status"]["conditions"] = [condition]

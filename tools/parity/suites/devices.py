"""Dynamic resource allocation: slices of devices, classes, and claims on them."""

from __future__ import annotations

from tools.parity.casefile import Json

from .world import ZONE, World, expression, node_selector, owned_by

GPU, NIC, FABRIC = "gpu.example.com", "nic.example.com", "fabric.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
ATTRIBUTES, MEMORY = f'device.attributes["{GPU}"]', f'device.capacity["{GPU}"].memory'
MODELS = {"small": "16Gi", "medium": "40Gi", "large": "80Gi"}
CLASSES = {
    "gpu": [f'device.driver == "{GPU}"'],
    "big-gpu": [f'device.driver == "{GPU}"', f'{MEMORY}.compareTo(quantity("40Gi")) >= 0'],
    "nic": [f"device.driver == '{NIC}'"],
    "fabric": ['device.driver.startsWith("fabric.")'],
}
SELECTORS = [
    f'{ATTRIBUTES}.model == "large"',
    f'{ATTRIBUTES}.model in ["small", "medium"]',
    f'{ATTRIBUTES}.model.matches("^(l|m)") && {ATTRIBUTES}.numa != 1',
    f'{ATTRIBUTES}["index"] % 2 == 0 || {ATTRIBUTES}.numa > 0',
    f'{MEMORY}.isGreaterThan(quantity("20G"))',
    f'{MEMORY}.isLessThan(quantity("80Gi"))',
    f'{ATTRIBUTES}.driverVersion.isGreaterThan(semver("1.9.0"))',
    f"{ATTRIBUTES}.driverVersion.major() == 1",
    f"has({ATTRIBUTES}.ecc) && {ATTRIBUTES}.ecc",
    f'!("ecc" in {ATTRIBUTES})',
    f'cel.bind(gpu, {ATTRIBUTES}, gpu.numa == 0 ? gpu.model != "small" : gpu.index < 3)',
    'device.attributes["resource.kubernetes.io"].pcieRoot.endsWith("0")',
]


def cluster(world: World, share: float) -> None:
    for name, expressions in CLASSES.items():
        world.add("DeviceClass", name, spec={"selectors": _cel(expressions)})
    for node in world.nodes:
        name = node["metadata"]["name"]
        if world.chance(0.85):
            _gpu_pool(world, name)
        if world.chance(0.6):
            nics = [_device(world, f"nic-{i}") for i in range(world.pick(1, 2))]
            _slice(world, NIC, {"name": name}, nics, nodeName=name)
    reach = {"nodeSelector": node_selector(ZONE, world.pick(*world.zones))}
    _slice(world, FABRIC, {"name": "zonal"}, [{"name": "link-0"}, {"name": "link-1"}], **reach)
    if world.chance(0.5):
        _slice(world, FABRIC, {"name": "global"}, [{"name": "link-0"}], allNodes=True)
    for node in world.nodes:
        _occupy(world, node, share)


def probe(world: World, pod: Json) -> None:
    match world.deal(
        *["count", "selector", "match", "first"] * 2, "all", "two claims", "fabric", "odd", "held"
    ):
        case "count":
            _claim(world, pod, [_exactly(_gpus(world, world.pick(1, 2, 3, 4, 6), 0))])
        case "selector":
            _claim(world, pod, [_exactly(_gpus(world, world.pick(1, 1, 2), world.pick(1, 1, 2)))])
        case "all":
            every = _gpus(world, 0, world.pick(0, 1)) | {"allocationMode": "All"}
            _claim(world, pod, [_exactly(every)])
        case "match":
            _matching(world, pod)
        case "first":
            _alternatives(world, pod)
        case "two claims":  # the first must leave what only the second can use
            _claim(world, pod, [_exactly(_gpus(world, world.pick(1, 2), 0))])
            _claim(world, pod, [_exactly(_gpus(world, 1, 1))])
        case "fabric":
            links = {"deviceClassName": "fabric", "count": world.pick(1, 1, 2, 3)}
            _claim(world, pod, [_exactly(links)])
        case "odd":
            _claim(world, pod, world.pick([_exactly({"deviceClassName": "unknown"})], []))
        case "held":
            namespace = pod["metadata"]["namespace"]
            held = [
                claim["metadata"]["name"]
                for claim in world.all("ResourceClaim")
                if "status" in claim and claim["metadata"]["namespace"] == namespace
            ]
            for name in world.some(held, 1, world.pick(1, 2)):
                _use(pod, {"resourceClaimName": name})


def _cel(expressions: list[str]) -> list[Json]:
    return [{"cel": {"expression": text}} for text in expressions]


def _gpus(world: World, count: int, selectors: int) -> Json:
    return {
        "deviceClassName": world.pick("gpu", "gpu", "gpu", "big-gpu"),
        "count": count,
        "selectors": _cel([world.deal(*SELECTORS) for _ in range(selectors)]),
    }


def _exactly(request: Json, name: str = "gpu") -> Json:
    return {"name": name, "exactly": request}


def _matching(world: World, pod: Json) -> None:
    requests = [_exactly(_gpus(world, world.pick(2, 2, 3), 0))]
    attribute = world.pick(ROOT, ROOT, f"{GPU}/numa", f"{GPU}/model", f"{GPU}/ecc")
    constraint: Json = {"matchAttribute": attribute}
    if attribute == ROOT or world.chance(0.3):
        requests.append(_exactly({"deviceClassName": "nic"}, "nic"))
        if attribute != ROOT and world.chance(0.8):
            constraint["requests"] = ["gpu"]
    _claim(world, pod, requests, [constraint])


def _alternatives(world: World, pod: Json) -> None:
    options = [
        {"name": f"option-{i}"} | _gpus(world, world.pick(1, 2, 4), world.pick(0, 1))
        for i in range(world.pick(2, 3))
    ]
    requests: list[Json] = [{"name": "any", "firstAvailable": options}]
    if world.chance(0.4):
        requests.append(_exactly(_gpus(world, 1, 1)))
    constraint = {"matchAttribute": f"{GPU}/numa", "requests": [world.pick("any", "any/option-0")]}
    _claim(world, pod, requests, world.pick([], [constraint]))


def _use(pod: Json, source: Json) -> str:
    entries = pod["spec"].setdefault("resourceClaims", [])
    entries.append({"name": f"claim-{len(entries)}"} | source)
    return entries[-1]["name"]


def _claim(
    world: World, pod: Json, requests: list[Json], constraints: list[Json] | None = None
) -> Json:
    name = world.name("claim")
    spec = {"devices": {"requests": requests, "constraints": constraints}}
    claim = world.add("ResourceClaim", name, pod["metadata"]["namespace"], spec=spec)
    if world.chance(0.3):  # as if a controller had made it from a template
        entry = _use(pod, {"resourceClaimTemplateName": "template"})
        statuses = pod.setdefault("status", {}).setdefault("resourceClaimStatuses", [])
        statuses.append({"name": entry, "resourceClaimName": name})
        claim["metadata"]["ownerReferences"] = owned_by(pod)
    else:
        _use(pod, {"resourceClaimName": name})
    return claim


def _device(world: World, name: str) -> Json:
    return {"name": name, "attributes": {ROOT: {"string": world.pick("pci0", "pci0", "pci1")}}}


def _slice(world: World, driver: str, pool: Json, devices: list[Json], **reach: object) -> None:
    pool = {"generation": 2, "resourceSliceCount": 1} | pool
    spec = {"driver": driver, "pool": pool, "devices": devices, **reach}
    world.add("ResourceSlice", world.name("slice"), spec=spec)


def _gpu_pool(world: World, node: str) -> None:
    models, version = world.some(list(MODELS), 1, 2), world.pick("1.2.3", "1.10.0", "2.0.0")
    gpus = [_device(world, f"gpu-{i}") for i in range(world.pick(1, 2, 4, 4, 6))]
    for index, gpu in enumerate(gpus):
        model = world.pick(*models)
        gpu["capacity"] = {"memory": {"value": MODELS[model]}}
        gpu["attributes"] |= {
            "model": {"string": model},
            "index": {"int": index},
            f"{GPU}/numa": {"int": world.pick(0, 1)},
            "driverVersion": {"version": version},
        }
        if world.chance(0.6):
            gpu["attributes"]["ecc"] = {"bool": world.chance(0.7)}
    parts = [gpus[:2], gpus[2:]] if len(gpus) > 2 and world.chance(0.4) else [gpus]
    for part in parts:
        _slice(world, GPU, {"name": node, "resourceSliceCount": len(parts)}, part, nodeName=node)
    if world.chance(0.2):  # left over from an earlier generation of the pool
        stale = [gpus[0] | {"name": f"stale-{i}"} for i in range(4)]
        _slice(world, GPU, {"name": node, "generation": 1}, stale, nodeName=node)


def _occupy(world: World, node: Json, share: float) -> None:
    """Allocate some of the node's GPUs to the pods that run there."""
    name = node["metadata"]["name"]
    free = [
        device["name"]
        for spec in (s["spec"] for s in world.all("ResourceSlice"))
        if spec["driver"] == GPU and spec["pool"]["name"] == name and spec["pool"]["generation"] > 1
        for device in spec["devices"]
    ]
    world.rng.shuffle(free)
    for pod, device in zip(
        world.portion(world.residents_of(node), 0.3 * share), free, strict=False
    ):
        result = {"request": "gpu", "driver": GPU, "pool": name, "device": device}
        here = {"nodeSelectorTerms": [{"matchFields": [expression("metadata.name", "In", name)]}]}
        user = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        _claim(world, pod, [_exactly({"deviceClassName": "gpu"})])["status"] = {
            "allocation": {"devices": {"results": [result]}, "nodeSelector": here},
            "reservedFor": [user],
        }

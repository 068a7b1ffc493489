"""Pods with bound, waiting, shared, ephemeral, inline and broken volumes."""

from __future__ import annotations

from tools.parity.casefile import Json

from . import storage
from .world import HOST, REGION, ZONE, World, node_selector, owned_by, timestamp

OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
FAULTS = (
    *("missing", "immediate", "no class", "lost", "deleting", "half bound", "no volume"),
    *("ephemeral missing", "ephemeral foreign"),
)


def cluster(world: World, share: float) -> None:
    storage.install(world)
    for node in world.portion(world.nodes, 0.12 * share):
        for key in world.pick([ZONE], [ZONE, REGION]):
            node["metadata"]["labels"].pop(key, None)
    for pod in world.portion(world.residents, 0.35 * share):
        pvc = _mount(pod, storage.claim(world, pod, "instant", "1Gi"))
        pv = storage.bind(world, pvc, world.pick(storage.ONCE, "ReadWriteMany", "ReadWriteOncePod"))
        if world.chance(0.3):
            storage.attach(world, pv, pod["spec"]["nodeName"])
    for pod in world.portion(world.residents, 0.2 * share):
        _inline(world, pod)


def probe(world: World, pod: Json) -> None:
    if world.chance(0.11):
        _fault(world, pod, world.pick(*FAULTS))
    for _ in range(world.pick(1, 1, 1, 2, 2, 3)):
        size = f"{world.pick(1, 3, 5, 10, 20, 30)}Gi"
        match world.deal(
            *["bound", "labelled", "static", "capacity"] * 2,
            *("static", "zonal", "zonal", "started", "reserved", "shared", "ephemeral", "inline"),
        ):
            case "bound":
                _bound(world, pod, size)
            case "labelled":
                _labelled(world, pod, size)
            case "static":
                _static(world, pod, size)
            case "capacity":
                _mount(pod, storage.claim(world, pod, "lvm", size))
            case "zonal":
                _mount(pod, storage.claim(world, pod, "zonal", size))
            case "started":  # provisioning has begun for one node
                pvc = _mount(pod, storage.claim(world, pod, world.pick("zonal", "lvm"), size))
                selected = {"volume.kubernetes.io/selected-node": world.node_name()}
                pvc["metadata"]["annotations"] = selected
            case "reserved":
                pv = storage.volume(world, "local", "50Gi")
                pv["spec"]["nodeAffinity"] = _somewhere(world)
                storage.reserve(pv, _mount(pod, storage.claim(world, pod, "local", size)))
            case "shared":
                _share(world, pod)
            case "ephemeral":
                _ephemeral(world, pod, size)["metadata"]["ownerReferences"] = owned_by(pod)
            case "inline":
                _inline(world, pod)


def _add(pod: Json, source: Json) -> str:
    volumes = pod["spec"].setdefault("volumes", [])
    volumes.append({"name": f"v{len(volumes)}"} | source)
    return volumes[-1]["name"]


def _mount(pod: Json, pvc: Json) -> Json:
    _add(pod, {"persistentVolumeClaim": {"claimName": pvc["metadata"]["name"]}})
    return pvc


def _somewhere(world: World) -> Json:
    zones = node_selector(ZONE, *world.some(world.zones, 1, 2))
    return {"required": world.pick(zones, zones, node_selector(HOST, world.node_name()))}


def _bound(world: World, pod: Json, size: str) -> None:
    pv = storage.bind(world, _mount(pod, storage.claim(world, pod, "instant", size)))
    if world.chance(0.8):
        pv["spec"]["nodeAffinity"] = _somewhere(world)


def _labelled(world: World, pod: Json, size: str) -> None:
    pv = storage.bind(world, _mount(pod, storage.claim(world, pod, "instant", size)))
    labels = {world.pick(ZONE, ZONE, OLD_ZONE): "__".join(world.some(world.zones, 1, 2))}
    pv["metadata"]["labels"] = labels | world.pick({}, {}, {REGION: world.pick("east", "west")})


def _static(world: World, pod: Json, size: str) -> None:
    spec = _mount(pod, storage.claim(world, pod, "local", size))["spec"]
    spec |= world.pick(
        *[{}] * 3,
        {"selector": {"matchLabels": {"speed": "fast"}}},
        {"volumeMode": "Block"},
        {"accessModes": [storage.ONCE, "ReadOnlyMany"]},
    )


def _share(world: World, pod: Json) -> None:
    """Mount a claim made for another pod; a third of those allow only one pod."""
    claims = [
        pvc
        for pvc in world.all("PersistentVolumeClaim")
        if pvc["metadata"]["namespace"] == pod["metadata"]["namespace"] and "status" in pvc
    ]
    exclusive = [pvc for pvc in claims if pvc["spec"]["accessModes"] == ["ReadWriteOncePod"]]
    if claims:
        _mount(pod, world.pick(*claims, *exclusive))


def _ephemeral(world: World, pod: Json, size: str) -> Json:
    """A generic ephemeral volume, and the claim made for it, as yet without an owner."""
    template: Json = {}
    name = _add(pod, {"ephemeral": {"volumeClaimTemplate": template}})
    storage_class = world.pick("lvm", "zonal", "local")
    pvc = storage.claim(world, pod, storage_class, size, f"{pod['metadata']['name']}-{name}")
    template["spec"] = pvc["spec"]
    return pvc


def _inline(world: World, pod: Json) -> None:
    shared = {"readOnly": world.chance(0.4)}
    iscsi = {"targetPortal": "192.0.2.9:3260", "iqn": "iqn.2025-01.com.example:a", "lun": 0}
    gce = {"gcePersistentDisk": {"pdName": "disk"} | shared}
    ebs = {"awsElasticBlockStore": {"volumeID": "vol-1"} | shared}
    _add(pod, world.pick(*[{"iscsi": iscsi | shared}] * 2, gce, ebs))


def _fault(world: World, pod: Json, fault: str) -> None:
    if fault.startswith("ephemeral"):
        pvc = _ephemeral(world, pod, "1Gi")
    else:
        pvc = _mount(pod, storage.claim(world, pod, "instant", "1Gi"))
    match fault:
        case "missing" | "ephemeral missing":
            world.objects.remove(pvc)
        case "no class":
            pvc["spec"]["storageClassName"] = world.pick("", "unknown")
        case "lost" | "no volume":
            world.objects.remove(storage.bind(world, pvc))
            pvc["status"]["phase"] = "Lost" if fault == "lost" else "Bound"
        case "deleting":
            pvc["metadata"]["finalizers"] = ["kubernetes.io/pvc-protection"]
            pvc["metadata"]["deletionTimestamp"] = timestamp(0)
        case "half bound":
            storage.bind(world, pvc)
            del pvc["metadata"]["annotations"]

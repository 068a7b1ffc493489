"""Storage classes, drivers, volumes and claims: the objects that the volumes theme hands out."""

from __future__ import annotations

from tools.parity.casefile import Json

from .world import HOST, REGION, ZONE, World, node_selector

DISKS, LVM = "disk.csi.example.com", "lvm.csi.example.com"
WAIT = "WaitForFirstConsumer"
ONCE = "ReadWriteOnce"


def install(world: World) -> None:
    """Class "local" has only static volumes; "zonal" and "lvm" provision; "instant" cannot wait."""
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": world.some(world.zones, 1, 2)}]}]
    if world.chance(0.5):
        both = [{"key": REGION, "values": ["east"]}, {"key": "disk", "values": ["hdd"]}]
        zones.append({"matchLabelExpressions": both})
    for name, fields in {
        "local": {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": WAIT},
        "zonal": {"provisioner": DISKS, "volumeBindingMode": WAIT, "allowedTopologies": zones},
        "lvm": {"provisioner": LVM, "volumeBindingMode": WAIT},
        "instant": {"provisioner": DISKS},
    }.items():
        world.add("StorageClass", name, **fields)
    world.add("CSIDriver", DISKS, spec={})
    world.add("CSIDriver", LVM, spec={"storageCapacity": world.chance(0.9)})
    # No two volumes are the same size, as the scheduler picks at random among equals.
    sizes = iter(world.rng.sample(range(1000, 40_000, 100), 3 * len(world.nodes)))
    for node in world.nodes:
        name = node["metadata"]["name"]
        _attach_limits(world, name)
        if world.chance(0.75):
            _capacity(world, name)
        for _ in range(world.pick(0, 1, 1, 2, 3)):
            _local_volume(world, name, f"{next(sizes)}Mi")


def volume(world: World, storage_class: str, size: str, mode: str = ONCE) -> Json:
    name = world.name("pv")
    spec: Json = {"storageClassName": storage_class, "capacity": {"storage": size}}
    spec |= {"accessModes": [mode], "csi": {"driver": DISKS, "volumeHandle": name}}
    return world.add("PersistentVolume", name, spec=spec, status={"phase": "Available"})


def claim(world: World, pod: Json, storage_class: str, size: str, name: str | None = None) -> Json:
    spec: Json = {"storageClassName": storage_class, "accessModes": [ONCE]}
    spec["resources"] = {"requests": {"storage": size}}
    namespace = pod["metadata"]["namespace"]
    return world.add("PersistentVolumeClaim", name or world.name("data"), namespace, spec=spec)


def reserve(pv: Json, pvc: Json) -> None:
    pv["spec"]["claimRef"] = {key: pvc["metadata"][key] for key in ("namespace", "name", "uid")}


def bind(world: World, pvc: Json, mode: str = ONCE) -> Json:
    """Bind the claim to a new volume, and return the volume."""
    spec = pvc["spec"]
    pv = volume(world, spec["storageClassName"], spec["resources"]["requests"]["storage"], mode)
    reserve(pv, pvc)
    spec |= {"volumeName": pv["metadata"]["name"], "accessModes": [mode]}
    pvc["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    pv["status"], pvc["status"] = {"phase": "Bound"}, {"phase": "Bound"}
    return pv


def attach(world: World, pv: Json, node: str) -> None:
    source = {"persistentVolumeName": pv["metadata"]["name"]}
    spec = {"attacher": DISKS, "nodeName": node, "source": source}
    world.add("VolumeAttachment", world.name("attachment"), spec=spec)


def _attach_limits(world: World, node: str) -> None:
    if world.chance(0.9):
        limit = {"allocatable": {"count": world.pick(1, 2, 2, 3, 4)}} if world.chance(0.9) else {}
        drivers = [{"name": DISKS, "nodeID": node} | limit, {"name": LVM, "nodeID": node}]
        world.add("CSINode", node, spec={"drivers": drivers})
    if world.chance(0.2):  # still attached, though no pod uses it
        attach(world, volume(world, "instant", "1Gi"), node)


def _capacity(world: World, node: str) -> None:
    fields: Json = {"storageClassName": "lvm", "capacity": world.pick("5Gi", "20Gi", "50G", "1Ti")}
    if world.chance(0.9):
        fields["nodeTopology"] = {"matchLabels": {HOST: node}}
    if world.chance(0.3):
        fields["maximumVolumeSize"] = world.pick("4Gi", "10Gi")
    world.add("CSIStorageCapacity", world.name("capacity"), "default", **fields)


def _local_volume(world: World, node: str, size: str) -> None:
    pv = volume(world, world.pick(*["local"] * 6, "lvm"), size)
    spec = pv["spec"]
    del spec["csi"]
    spec["local"] = {"path": f"/mnt/{pv['metadata']['name']}"}
    spec["nodeAffinity"] = {"required": node_selector(HOST, node)}
    spec["accessModes"] += world.pick([], [], ["ReadOnlyMany"])
    spec["volumeMode"] = world.pick(*["Filesystem"] * 4, "Block")
    pv["metadata"]["labels"] = {"speed": world.pick("fast", "slow")}
    if world.chance(0.08):
        spec["claimRef"] = {"namespace": "default", "name": "deleted"}
        pv["status"]["phase"] = "Released"
    elif world.chance(0.06):
        pv["status"]["phase"] = "Pending"

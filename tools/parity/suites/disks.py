"""Storage's rarer corners: in-tree disks and their migration, claims that compete for volumes,
disks that pods share, and profiles without some of the volume plugins."""

from __future__ import annotations

from tools.parity.casefile import Json

from . import storage
from .volumes import OLD_ZONE
from .world import HOST, RACK, REGION, ZONE, World, expression, owned_by

OLD_REGION = "failure-domain.beta.kubernetes.io/region"
OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
# Each in-tree plugin, with its CSI driver and that driver's zone label.
IN_TREE = {
    "aws-ebs": ("ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone"),
    "gce-pd": ("pd.csi.storage.gke.io", "topology.gke.io/zone"),
    "cinder": ("cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"),
    "azure-disk": ("disk.csi.azure.com", "topology.disk.csi.azure.com/zone"),
    "portworx-volume": ("pxd.portworx.com", RACK),
}
PLUGINS = ("VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone")


def cluster(world: World, share: float) -> None:
    for plugin in world.some(list(IN_TREE), 2, 2):
        _class(world, plugin, f"kubernetes.io/{plugin}")
    _class(world, "pool", "kubernetes.io/no-provisioner")
    _class(world, "lvm", storage.LVM)["allowedTopologies"] = [
        {"matchLabelExpressions": [{"key": "disk", "values": ["ssd"]}]},
        {"matchLabelExpressions": [{"key": ZONE, "values": [world.pick(*world.zones)]}]},
    ]
    world.add("StorageClass", "instant", provisioner=storage.DISKS)
    world.add("CSIDriver", storage.LVM, spec={"storageCapacity": True})
    for node in world.nodes:
        _equip(world, node)
    for _ in range(5):
        topology = world.pick({}, *({"matchLabels": {ZONE: zone}} for zone in world.zones * 2))
        sizes = world.pick({}, *({key: "4Gi"} for key in ("capacity", "maximumVolumeSize")))
        fields = {"storageClassName": "lvm", "nodeTopology": topology} | sizes
        world.add("CSIStorageCapacity", world.name("room"), world.pick("default", "shop"), **fields)
    # No two volumes are the same size, as the scheduler picks at random among equals.
    for size in world.rng.sample(range(500, 9000, 10), 8 + len(world.nodes)):
        _free_volume(world, f"{size}Mi")
    for pod in world.portion(world.residents, 0.5 * share):
        world.pick(_inline, _inline, _bound, _bound, _shared, _to_provision)(world, pod)
    if world.chance(0.4):
        off = [{"name": name} for name in world.some(PLUGINS, 1, 2)]
        world.config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [{"plugins": {"multiPoint": {"disabled": off}}}],
        }


def probe(world: World, pod: Json) -> None:
    for _ in range(world.pick(1, 1, 2, 3)):
        world.deal(_inline, _inline, _bound, _bound, _shared, _to_provision, _rivals)(world, pod)
    if world.chance(0.12):
        name, storage_class = world.pick(("nowhere", None), (None, "instant"), (None, "unknown"))
        _mount(pod, name or _name(storage.claim(world, pod, storage_class or "", "1Gi")))


def _class(world: World, name: str, provisioner: str) -> Json:
    return world.add("StorageClass", name, provisioner=provisioner, volumeBindingMode=storage.WAIT)


def _plugins(world: World) -> list[str]:
    return [name for name in map(_name, world.all("StorageClass")) if name in IN_TREE]


def _name(obj: Json) -> str:
    return obj["metadata"]["name"]


def _equip(world: World, node: Json) -> None:
    labels, plugins = node["metadata"]["labels"], _plugins(world)
    for key in (OLD_ZONE, *(IN_TREE[plugin][1] for plugin in plugins)):
        if world.chance(0.6):
            labels[key] = world.pick(labels[ZONE], labels[ZONE], *world.zones)
    if world.chance(0.4):
        labels[OLD_REGION] = world.pick("east", "west")
    if world.chance(0.9):
        drivers = [
            {
                "name": name,
                "nodeID": _name(node),
                "allocatable": {"count": world.pick(0, 1, 2, 2, 3)},
            }
            for name in (storage.DISKS, storage.LVM, *(IN_TREE[plugin][0] for plugin in plugins))
            if world.chance(0.8)
        ]
        migrated = ",".join(f"kubernetes.io/{plugin}" for plugin in world.portion(plugins, 0.6))
        csi_node = world.add("CSINode", _name(node), spec={"drivers": drivers})
        csi_node["metadata"]["annotations"] = {
            "storage.alpha.kubernetes.io/migrated-plugins": migrated
        }


def _source(world: World) -> Json:
    """One of a few disks, so that pods meet on them."""
    disk, plugin = f"vol-{world.pick(1, 2, 3)}", world.pick(*_plugins(world))
    ebs = world.pick(disk, f"aws://zone-a/{disk}", f"aws:///{disk}")
    azure = {"diskName": disk, "diskURI": f"/subscriptions/{disk}", "kind": "Managed"}
    handle = f"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/{disk}" if plugin == "gce-pd" else disk
    return {
        "aws-ebs": {"awsElasticBlockStore": {"volumeID": ebs}},
        "gce-pd": {"gcePersistentDisk": {"pdName": disk, "readOnly": world.chance(0.7)}},
        "cinder": {"cinder": {"volumeID": disk}},
        "azure-disk": {"azureDisk": azure},
        "portworx-volume": {"portworxVolume": {"volumeID": disk}},
    }[plugin] | {"csi": {"driver": IN_TREE[plugin][0], "volumeHandle": handle}}


def _affinity(world: World) -> Json:
    def requirement() -> Json:
        return world.pick(
            expression(world.pick(ZONE, OLD_ZONE), "In", *world.some(world.zones, 1, 2)),
            expression(world.pick(ZONE, OLD_ZONE), "In", *world.some(world.zones, 1, 2)),
            expression(world.pick(REGION, OLD_REGION), "In", "east"),
            expression(HOST, world.pick("In", "In", "NotIn"), world.node_name()),
            expression(OLD_ZONE, world.pick("Exists", "DoesNotExist")),
        )

    def term() -> Json:
        if world.chance(0.08):
            return {"matchFields": [expression("metadata.name", "In", world.node_name())]}
        return {"matchExpressions": [requirement() for _ in range(world.pick(1, 1, 1, 2))]}

    return {"required": {"nodeSelectorTerms": [term() for _ in range(world.pick(1, 1, 2))]}}


def _free_volume(world: World, size: str) -> None:
    pv = storage.volume(world, world.pick("pool", "pool", "pool", "lvm"), size)
    if world.chance(0.9):
        pv["spec"]["nodeAffinity"] = _affinity(world)
    if world.chance(0.15):
        pv["spec"]["volumeAttributesClassName"] = "gold"
    if world.chance(0.1):
        pv["metadata"]["annotations"] = {OLD_CLASS: world.pick("pool", "lvm")}
    if world.chance(0.1):
        pv["metadata"] |= {"finalizers": ["example.com/hold"], "deletionTimestamp": "soon"}


def _add(pod: Json, source: Json) -> str:
    volumes = pod["spec"].setdefault("volumes", [])
    volumes.append({"name": f"v{len(volumes)}"} | source)
    return volumes[-1]["name"]


def _mount(pod: Json, claim: str) -> None:
    _add(pod, {"persistentVolumeClaim": {"claimName": claim}})


def _inline(world: World, pod: Json) -> None:
    source = _source(world)
    del source["csi"]
    rbd = {
        "monitors": world.some(["192.0.2.1:6789", "192.0.2.2:6789", "192.0.2.3:6789"], 1, 2),
        "image": "data",
        "readOnly": world.chance(0.5),
    } | world.pick({}, {"pool": "rbd"}, {"pool": "other"})
    _add(pod, world.pick(source, source, {"rbd": rbd}))


def _bound(world: World, pod: Json) -> None:
    pvc = storage.claim(world, pod, "instant", "1Gi")
    _mount(pod, _name(pvc))
    pv = storage.bind(world, pvc, world.pick(storage.ONCE, storage.ONCE, "ReadWriteOncePod"))
    if world.chance(0.75):
        source = _source(world)
        csi, _ = source.pop("csi"), pv["spec"].pop("csi")
        pv["spec"] |= world.pick(source, source, source, {"csi": csi})
    if world.chance(0.5):
        pv["spec"]["nodeAffinity"] = _affinity(world)
    if world.chance(0.4):
        zones = world.some(world.zones, 1, 1 if "gcePersistentDisk" in pv["spec"] else 2)
        pv["metadata"]["labels"] = {
            key: "__".join(zones) for key in world.some([ZONE, OLD_ZONE], 1, 2)
        }
    if world.chance(0.3):
        storage.attach(world, pv, pod["spec"].get("nodeName") or world.node_name())


def _shared(world: World, pod: Json) -> None:
    """Only a probe asks for a ReadWriteOncePod claim that is in use."""
    claims = [
        _name(pvc)
        for pvc in world.all("PersistentVolumeClaim")
        if pvc["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and not ("nodeName" in pod["spec"] and "ReadWriteOncePod" in pvc["spec"]["accessModes"])
    ]
    if claims:
        _mount(pod, world.pick(*claims))


def _to_provision(world: World, pod: Json) -> None:
    storage_class, size = world.pick("lvm", *_plugins(world)), world.pick("2Gi", "4Gi", "6Gi")
    if world.chance(0.7):
        _mount(pod, _name(storage.claim(world, pod, storage_class, size)))
        return
    template: Json = {}
    name = _add(pod, {"ephemeral": {"volumeClaimTemplate": template}})
    pvc = storage.claim(world, pod, storage_class, size, f"{_name(pod)}-{name}")
    template["spec"], pvc["metadata"]["ownerReferences"] = pvc["spec"], owned_by(pod)


def _rivals(world: World, pod: Json) -> None:
    """Several claims on the same free volumes."""
    for _ in range(world.pick(2, 3, 4)):
        size = f"{world.pick(1, 1, 2, 3, 5)}Gi"
        pvc = storage.claim(world, pod, world.pick("pool", "pool", "pool", "lvm"), size)
        for _ in range(2 if world.chance(0.1) else 1):
            _mount(pod, _name(pvc))
        if world.chance(0.1):
            pvc["spec"]["volumeAttributesClassName"] = "gold"
        elif world.chance(0.15):
            pv = storage.volume(world, world.pick("pool", "lvm"), "2222Mi", "ReadOnlyMany")
            pv["spec"]["nodeAffinity"] = _affinity(world)
            storage.reserve(pv, pvc)
            pv["spec"]["claimRef"] |= world.pick({}, {"uid": ""}, {"uid": "of-an-older-claim"})

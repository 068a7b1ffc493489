"""Terse storage objects, and a cluster in memory that takes them exactly as written."""

from bayplan._framework import Cycle
from bayplan._objects import HOSTNAME, KINDS, POD, ZONE
from bayplan._questions.simulate import simulate
from tests.live import builders
from tests.worlds import world_of

DRIVER = "disk.example.com"
STORAGE = "storage.k8s.io/v1"
_KINDS = {kind.kind: kind for kind in KINDS}


def _object(api_version, kind, name, namespace=None, annotations=None, labels=None, **fields):
    meta = {"name": name, "annotations": annotations or {}, "labels": labels or {}}
    meta |= {"namespace": namespace} if namespace else {}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **fields}


def node(name, zone=None, cpu=4):
    return builders.node(name, cpu, {ZONE: zone} if zone else None)


def pod(name, *volumes, namespace="default", **spec):
    """A volume is a claim's name, or a volume source."""
    sources = [
        {"persistentVolumeClaim": {"claimName": v}} if isinstance(v, str) else v for v in volumes
    ]
    made = builders.pod(
        name, volumes=[{"name": f"v{i}"} | v for i, v in enumerate(sources)], **spec
    )
    made["metadata"]["namespace"] = namespace
    return made


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"} | fields
    return _object(STORAGE, "StorageClass", name, **fields)


def claim(name, size=1, of="local", mode="ReadWriteOnce", namespace="default", **spec):
    spec |= {"accessModes": [mode], "resources": {"requests": {"storage": f"{size}Gi"}}}
    return _object(
        "v1", "PersistentVolumeClaim", name, namespace, spec=spec | {"storageClassName": of}
    )


def volume(name, size=1, on=None, zone=None, of="local", mode="ReadWriteOnce", labels=None, **spec):
    if not spec.keys() - {"claimRef"}:
        spec["csi"] = {"driver": DRIVER, "volumeHandle": name}
    spec |= {"accessModes": [mode], "capacity": {"storage": f"{size}Gi"}, "storageClassName": of}
    if on or zone:
        here = {"key": HOSTNAME if on else ZONE, "operator": "In", "values": [on or zone]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    status = {"phase": "Available"}
    return _object("v1", "PersistentVolume", name, labels=labels, spec=spec, status=status)


def bound(name, mode="ReadWriteOnce", namespace="default", **fields):
    """A claim and its volume, which is named after it."""
    volume_name = f"pv-{name}" if namespace == "default" else f"pv-{namespace}-{name}"
    made = claim(name, mode=mode, namespace=namespace, volumeName=volume_name)
    made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    held = volume(volume_name, mode=mode, claimRef={"namespace": namespace, "name": name}, **fields)
    return [made | {"status": {"phase": "Bound"}}, held | {"status": {"phase": "Bound"}}]


def csi_node(name, limit=None, driver=DRIVER, migrated="", **fields):
    fields |= {} if limit is None else {"allocatable": {"count": limit}}
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": migrated}
    drivers = [{"name": driver, "nodeID": name, **fields}]
    return _object(STORAGE, "CSINode", name, annotations=annotations, spec={"drivers": drivers})


def csi_driver(capacity=True):
    return _object(STORAGE, "CSIDriver", DRIVER, spec={"storageCapacity": capacity})


def capacity(on, size, of="dynamic"):
    fields = {"storageClassName": of, "nodeTopology": {"matchLabels": {HOSTNAME: on}}}
    return _object(STORAGE, "CSIStorageCapacity", on, "default", capacity=f"{size}Gi", **fields)


def attachment(volume_name, on):
    spec = {"attacher": DRIVER, "nodeName": on, "source": {"persistentVolumeName": volume_name}}
    return _object(STORAGE, "VolumeAttachment", f"{volume_name}-{on}", spec=spec)


class Memory:
    def __init__(self, *objects, plugins=(), **profile):
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [profile, {"schedulerName": "second"}],
        }
        config["profiles"][0].setdefault("schedulerName", "default-scheduler")
        self.world = world_of(config=config, plugins=plugins)
        self.api, self.scheduler = self.world.api, self.world.scheduler
        self.profile = self.scheduler.profiles["default-scheduler"]
        self.put(*objects)

    def put(self, *objects):
        for kind, each in _decoded(objects):
            self.api.put(kind, each)
        self.world.wait(self.world.catch_up())

    def remove(self, *objects):
        for kind, each in _decoded(objects):
            self.api.remove(kind, each)
        self.world.wait(self.world.catch_up())

    def find(self, kind, name):
        return self.api.find(kind, name, "default" if kind.namespaced else "")

    def run(self):
        """Where each pod that needed a node went, or why it did not."""
        return {each.name: each.node or each.message for each in simulate(self.world).pods}

    def cycle(self, probe):
        """After PreFilter, with its answer."""
        cycle = Cycle(POD.convert(probe), dry_run=True)
        return cycle, self.profile.pre_filter(cycle, self.nodes)

    @property
    def nodes(self):
        return self.profile.plugins["PrioritySort"].handle.nodes

    def obstacles(self, probe, view=None):
        """What the plugins say to people about each node that they reject."""
        cycle, refusal = self.cycle(probe)
        assert refusal is None, refusal
        verdict, said = self.profile.filter(cycle, self.nodes if view is None else view), {}
        for rejection in verdict.rejections:
            for each in verdict.nodes.take(rejection.first):
                plugin = self.profile.plugins[rejection.plugin]
                said.setdefault(each.name, []).append(
                    plugin.describe(cycle, each, rejection.reason)
                )
        return {name: "; ".join(texts) for name, texts in said.items()}

    def fits(self, probe, view=None):
        cycle, refusal = self.cycle(probe)
        view = self.nodes if view is None else view
        return (
            set()
            if refusal
            else {n.name for n in view.take(self.profile.filter(cycle, view).feasible)}
        )

    def woken(self):
        """Runs, and names the pods that were tried again."""
        entries = list(self.scheduler.queue.entries.values())
        before = [entry.attempts for entry in entries]
        self.run()
        return {e.pod.name for e, tried in zip(entries, before, strict=True) if e.attempts > tried}


def _decoded(objects):
    for each in objects:
        if isinstance(each, list):
            yield from _decoded(each)
        else:
            kind, meta = _KINDS[each["kind"]], each["metadata"]
            uid = {"uid": f"{meta.get('namespace', '')}/{meta['name']}"}
            yield kind, kind.convert(each | {"metadata": uid | meta})

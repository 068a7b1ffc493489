"""Terse manifests, and dumps as a cluster would give them."""

from collections import defaultdict
from types import SimpleNamespace

import yaml

from bayplan import Plugin
from bayplan._objects import POD
from tests.worlds import world_of

VERSIONS = {
    "apps/v1": "Deployment StatefulSet DaemonSet ReplicaSet",
    "batch/v1": "Job CronJob",
    "bayplan/v1": "NodePool",
    "policy/v1": "PodDisruptionBudget",
    "storage.k8s.io/v1": "StorageClass",
    "scheduling.k8s.io/v1": "PriorityClass",
    "node.k8s.io/v1": "RuntimeClass",
    "autoscaling/v2": "HorizontalPodAutoscaler",
}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def y(text):
    return yaml.safe_load(text)


def obj(kind, name, meta=None, **fields):
    version = next((v for v, kinds in VERSIONS.items() if kind in kinds.split()), "v1")
    metadata = {"name": name, **(meta or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def container(name="main", **resources):
    return {"name": name, "image": f"{name}:1", "resources": resources}


def spec(cpu="100m", **fields):
    return {"containers": [container(requests={"cpu": cpu})], **fields}


def pod(name="p", meta=None, **fields):
    return obj("Pod", name, meta, spec=spec(**fields))


def workload(kind="Deployment", name="web", pods=None, meta=None, **fields):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pods or spec()}
    if kind in ("Job", "CronJob"):
        template["spec"] = template["spec"] | {"restartPolicy": "Never"}
    else:
        fields["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    fields["template"] = template
    if kind == "CronJob":
        fields = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": fields}}
    return obj(kind, name, meta, spec=fields)


def claim_spec(size="1Gi", **fields):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}} | fields


def stateful(name="db", claims=None, **fields):
    templates = [{"metadata": {"name": "data"}, "spec": claims or claim_spec()}]
    return workload("StatefulSet", name, volumeClaimTemplates=templates, **fields)


def autoscaler(least):
    target = {"kind": "Deployment", "name": "web"}
    bounds = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 9}
    return obj("HorizontalPodAutoscaler", "web", spec=bounds)


def pool(name="general", **fields):
    return obj("NodePool", name, spec={"capacity": {"cpu": 4, "memory": "16Gi"}} | fields)


def node(name, meta=None, **fields):
    room = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    return obj("Node", name, meta, spec=fields, status={"capacity": room, "allocatable": room})


def dumped(manifest, **status):
    metadata = manifest["metadata"] | {"uid": f"{manifest['kind']}-{manifest['metadata']['name']}"}
    if manifest["kind"] not in ("Node", "StorageClass", "PersistentVolume", "Namespace"):
        metadata.setdefault("namespace", "default")
    return manifest | {"metadata": metadata, "status": manifest.get("status", {}) | status}


def owned_by(kind, name):
    version = obj(kind, name)["apiVersion"]
    reference = {"apiVersion": version, "kind": kind, "name": name, "uid": f"{kind}-{name}"}
    return {"ownerReferences": [reference | {"controller": True}]}


def running_web(replicas=3, injected=()):
    """A Deployment with its ReplicaSet and pods, one on each node."""
    labels = {"app": "web", "pod-template-hash": "abc"}
    objects = [
        dumped(workload(replicas=replicas), replicas=replicas, observedGeneration=1),
        dumped(workload("ReplicaSet", "web-abc", meta=owned_by("Deployment", "web"))),
    ]
    for i in range(replicas):
        each = pod(f"web-abc-{i}", owned_by("ReplicaSet", "web-abc") | {"labels": labels})
        each["spec"] |= {"nodeName": f"n{i}", "containers": [*spec()["containers"], *injected]}
        objects += [dumped(node(f"n{i}")), dumped(each, phase="Running")]
    return objects


class WholePods(Plugin):
    def __init__(self):
        self.handle.watch(POD, whole=True)

    def filter(self, cycle, nodes):
        return None


def load(sources, cluster=(), **options):
    """The World of an input before any pod is scheduled, with its objects as lists."""
    world = world_of(*sources, cluster=(lambda kinds: cluster) if cluster else None, **options)
    objects = {kind: list(found.values()) for kind, found in world.api.objects.items()}
    return SimpleNamespace(
        world=world, objects=defaultdict(list, objects), warnings=list(world.all_warnings())
    )


def pods_of(*sources, **options):
    return load(sources, **options).objects[POD]


def placed_and_pending(*sources, **options):
    pods = pods_of(*sources, **options)
    return sum(bool(p.node_name) for p in pods), sum(not p.node_name for p in pods)


def names(objects):
    return [each.metadata.name for each in objects]

"""Terse workloads and policies. Nodes and bare pods come from `bayplan.testing`."""

from bayplan._objects import HOSTNAME, ZONE
from bayplan.testing import pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def thing(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def workload(kind, name, replicas=None, more=None, **fields):
    """`fields` are those of `pod`, and `more` is added to the workload's own spec."""
    labels = {"app": name}
    spec = {"template": {"metadata": {"labels": labels}, "spec": pod(name, **fields)["spec"]}}
    if kind == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        return thing("batch/v1", kind, name, spec=spec | (more or {}))
    spec["selector"] = {"matchLabels": labels}
    if replicas is not None:
        spec["replicas"] = replicas
    return thing("apps/v1", kind, name, spec=spec | (more or {}))


def deployment(name, replicas, **fields):
    return workload("Deployment", name, replicas, **fields)


def dumped(obj, **metadata):
    """As if an API server had stored it."""
    uid = f"{obj['kind']}-{obj['metadata']['name']}"
    stored = {"namespace": "default", "uid": uid, "resourceVersion": "1", **metadata}
    return obj | {"metadata": obj["metadata"] | stored}


def running(name, node, *, kind="ReplicaSet", ready=True, metadata=None, **fields):
    """A dumped pod. `web-1` belongs to the controller `web`, and has the label `app: web`."""
    app = name.rpartition("-")[0]
    group = {"Job": "batch/v1", "Widget": "example.com/v1"}.get(kind, "apps/v1")
    owner = {"apiVersion": group, "kind": kind, "name": app, "uid": app, "controller": True}
    made = pod(name, node=node, labels={"app": app, **fields.pop("labels", {})}, **fields)
    condition = {"type": "Ready", "status": str(ready)}
    status = {"phase": "Running", "conditions": [condition]} if node else {}
    return dumped(made, ownerReferences=[owner], **metadata or {}) | {"status": status}


def pool(name, count, cpu=4, **spec):
    capacity = {"cpu": cpu, "memory": "16Gi"}
    return thing(
        "bayplan/v1", "NodePool", name, spec={"count": count, "capacity": capacity, **spec}
    )


def budget(name, app, **spec):
    selector = {"matchLabels": {"app": app}} if app else {}
    return thing("policy/v1", "PodDisruptionBudget", name, spec={"selector": selector, **spec})


def quota(name, hard):
    return thing("v1", "ResourceQuota", name, spec={"hard": hard})


def claim(name, volume=None, **spec):
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    named = {"volumeName": volume, "storageClassName": ""} if volume else {}
    return thing("v1", "PersistentVolumeClaim", name, spec=size | named | spec)


def volume(name, key=None, value=None):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disks.example.com", "volumeHandle": name},
    }
    if key:
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return thing("v1", "PersistentVolume", name, spec=spec)


def mounting(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def apart(app, key=HOSTNAME):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def over_zones(app):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return [rule | {"labelSelector": {"matchLabels": {"app": app}}}]


def packing_configuration():
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    only_fit = {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [fit], "plugins": {"score": only_fit}}],
    }


def copies_by_node(capacity):
    return {each["name"]: each["copies"] for each in capacity["nodes"]}

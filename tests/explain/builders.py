"""Short ways to write the rules and workloads that get in a pod's way."""

import json

from bayplan._cli import main
from bayplan._objects import HOSTNAME, ZONE
from tests.worlds import explained, world_of

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def explain(*objects, name="p", **options):
    return explained(world_of(*objects, **options), name)[0]


def run(capsys, tmp_path, objects, *argv):
    """The exit status, standard output and standard error of a command on these objects."""
    path = tmp_path / "input.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    status = main([*argv, "-f", str(path)])
    return status, *capsys.readouterr()


def term(app, key=HOSTNAME):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def apart(app, key=HOSTNAME):
    return {"podAntiAffinity": {REQUIRED: [term(app, key)]}}


def near(app, key=ZONE):
    return {"podAffinity": {REQUIRED: [term(app, key)]}}


def spread(app, key=ZONE):
    return term(app, key) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}


def on_nodes(**node_term):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [node_term]}}}


def pinned(name):
    return on_nodes(matchFields=[{"key": "metadata.name", "operator": "In", "values": [name]}])


def workload(kind, like, replicas=None):
    """A workload named after the pod that is its template."""
    labels = {"app": like["metadata"]["name"]}
    template = {"metadata": {"labels": labels}, "spec": like["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": like["metadata"],
        "spec": spec if replicas is None else spec | {"replicas": replicas},
    }


def budget(app):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": app}}},
    }


MOUNT = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


def disk(key, zone):
    """The claim of MOUNT, and the volume that it is bound to."""
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    place = {"matchExpressions": [{"key": key, "operator": "In", "values": [zone]}]}
    volume = {
        "capacity": size,
        "accessModes": modes,
        "csi": {"driver": "disks", "volumeHandle": "1"},
        "claimRef": {"namespace": "default", "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [place]}},
    }
    claim = {"accessModes": modes, "resources": {"requests": size}, "volumeName": "pv"}
    bound = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": "pv"},
            "spec": volume,
        },
        dumped(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": bound, "spec": claim},
            phase="Bound",
        ),
    ]


def dumped(manifest, owner=None, **status):
    """The object as a cluster would have stored it."""
    name = manifest["metadata"]["name"]
    metadata = {"namespace": "default", "uid": name, "resourceVersion": "1"}
    if owner:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        name = owner["metadata"]["name"]
        metadata["ownerReferences"] = [reference | {"name": name, "uid": name}]
    return manifest | {"metadata": manifest["metadata"] | metadata, "status": status}

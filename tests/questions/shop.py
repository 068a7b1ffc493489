"""A small real cluster: the controller manager makes its pods and kube-scheduler places them."""

import json

from bayplan._objects import HOSTNAME
from bayplan.testing import node
from tests.questions.builders import budget, claim, deployment, thing, volume, workload
from tools.controlplane import binary, wait_for

SECRET = "hunter2"
CONTROLLERS = [
    "deployment",
    "replicaset",
    "statefulset",
    "daemonset",
    "job",
    "disruption",
    "persistentvolume-binder",
]
# There is no kubelet to see a deletion through.
AT_ONCE = {"termination_grace_period_seconds": 0}


def web(replicas=3, cpu=1, image="app"):
    made = deployment("web", replicas, cpu=cpu, **AT_ONCE)
    made["metadata"]["annotations"] = {"kubernetes.io/change-cause": f"set env P={SECRET}"}
    made["spec"]["template"]["spec"]["containers"][0] |= {
        "image": image,
        "env": [{"name": "PASSWORD", "value": SECRET}],
        "command": ["login", SECRET],
        "livenessProbe": {"exec": {"command": ["probe", SECRET]}},
    }
    return made


def build(plane):
    """Three nodes of 4 cpu, each with a daemon of 0.5 and one `web` pod of 1.

    `db-0`, of 1, has a volume that ties it to a. `solo`, of 1, is on b and its budget allows
    nothing. `idle` has no replicas.
    """
    plane.start_controller_manager(CONTROLLERS)
    scheduler = [f"--kubeconfig={plane.kubeconfig()}", "--leader-elect=false", "--secure-port=0"]
    plane.spawn("scheduler", [binary("kube-scheduler"), *scheduler, "--bind-address=127.0.0.1"])
    disk = volume("disk", HOSTNAME, "a")
    disk["spec"]["csi"]["volumeAttributes"] = {"password": SECRET}
    nodes = [node(name, zone=name, labels={"bayplan/pool": "general"}) for name in "abc"]
    plane.apply([thing("v1", "Namespace", "shop"), disk, *nodes])
    first = [web(), workload("DaemonSet", "logs", cpu="500m", **AT_ONCE)]
    apply(plane, *first, thing("v1", "Secret", "key", stringData={"key": SECRET}))
    start_pods(plane, 6)
    on_b = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["b"]}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_b}]
    }
    idle = web(0) | {"metadata": {"name": "idle"}}
    idle["spec"]["selector"] = {"matchLabels": {"app": "idle"}}
    idle["spec"]["template"]["metadata"] = {"labels": {"app": "idle"}}
    apply(
        plane,
        workload(
            "StatefulSet", "db", 1, {"volumeClaimTemplates": [claim("data")]}, cpu=1, **AT_ONCE
        ),
        deployment("solo", 1, cpu=1, affinity={"nodeAffinity": preferred}, **AT_ONCE),
        idle,
        budget("solo", "solo", minAvailable=1),
        budget("web", "web", maxUnavailable=1),
    )
    start_pods(plane, 8)
    wait_for(lambda: healthy(plane, "shop") == {"solo": 1, "web": 3})
    assert sorted(homes(plane, "web")) == ["a", "b", "c"]


def apply(plane, *objects):
    """With kubectl, which leaves a copy of each object in an annotation."""
    plane.kubectl("apply", "-n", "shop", "-f", "-", stdin="\n".join(map(json.dumps, objects)))


def start_pods(plane, count):
    """Wait until so many have a node, and then do the kubelet's part."""

    def bound():
        pods = [pod for pod in plane.items("Pod", "shop") if pod["spec"].get("nodeName")]
        return pods if len(pods) == count else None

    for pod in wait_for(bound):
        plane.call("PATCH", f"{plane.path(pod)}/status", {"status": status(ready=True)})


def status(ready, phase="Running"):
    return {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}


def healthy(plane, namespace=None):
    """By budget, for those that the controller has looked at."""
    return {
        each["metadata"]["name"]: each["status"]["currentHealthy"]
        for each in plane.items("PodDisruptionBudget", namespace)
        if each["status"].get("observedGeneration")
    }


def homes(plane, app):
    """Each pod's node: "" if it is unschedulable, and None until that is known."""

    def home(pod):
        refused = any(
            c.get("reason") == "Unschedulable" for c in pod["status"].get("conditions", ())
        )
        return pod["spec"].get("nodeName") or ("" if refused else None)

    return [home(p) for p in plane.items("Pod", "shop") if p["metadata"]["labels"]["app"] == app]


def kubeconfig(plane, path, user="admin"):
    """Its current context is in the namespace shop, and the context `local` in none."""
    config = json.loads(plane.kubeconfig(user).read_text())
    context = config["contexts"][0]["context"] | {"namespace": "shop"}
    config["contexts"].append({"name": "shop", "context": context})
    path.write_text(json.dumps(config | {"current-context": "shop"}))
    return str(path)

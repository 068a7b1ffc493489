"""A workload with what real objects carry and the others lack.

Owners and Services (so default spreading applies), labels and token volumes that differ per pod,
many namespaces, cached images, full-size objects, and nodes that keep updating their status.
"""

from __future__ import annotations

import copy
import hashlib
import random

from bench.objects import ZONE, Workload, apart, near, node, node_name, pod, prefer, spread_over
from tools.apiclient import Json

RUNNING_PER_APP, PENDING_PER_APP, APPS_PER_NAMESPACE = 10, 5, 10
IMAGES_PER_NODE = 30
HEARTBEAT_SECONDS = 60
STARTED = "2025-06-01T00:00:00Z"
PROXY_IMAGE = "registry.example.com/mesh/proxy:1.24"


def realistic(n: int) -> Workload:
    rng, apps = random.Random(1), n // 5
    workload = Workload([full_node(i, apps, rng) for i in range(n)], [], [])
    workload.heartbeat_seconds = HEARTBEAT_SECONDS
    for number in range(apps):
        namespace = f"team-{number // APPS_PER_NAMESPACE}"
        if number % APPS_PER_NAMESPACE == 0:
            workload.others.append(api_object("v1", "Namespace", namespace, None))
        template = pod_template(number, rng)
        owner = workload_of(rng.choice(["ReplicaSet"] * 4 + ["StatefulSet"]), namespace, template)
        workload.others += [owner, service(f"app-{number}", namespace)]
        pods = [replica(owner, i) for i in range(RUNNING_PER_APP + PENDING_PER_APP)]
        for i, each in enumerate(pods[:RUNNING_PER_APP]):
            each["spec"]["nodeName"] = node_name((RUNNING_PER_APP * number + i) % n)
            each["status"] = running_status(each)
        workload.running += pods[:RUNNING_PER_APP]
        workload.pending += pods[RUNNING_PER_APP:]
    rng.shuffle(workload.pending)
    return workload


def node_conditions(heartbeat: str) -> list[Json]:
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False"}
    return [
        {
            "type": kind,
            "status": status,
            "reason": "KubeletReported",
            "message": f"the kubelet reports {kind} as {status}",
            "lastHeartbeatTime": heartbeat,
            "lastTransitionTime": STARTED,
        }
        for kind, status in (states | {"Ready": "True"}).items()
    ]


def _digest(text: str, length: int = 64) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _image(number: int) -> str:
    return f"registry.example.com/apps/app-{number}:1.{number % 20}"


def api_object(version: str, kind: str, name: str, namespace: str | None, **fields: object) -> Json:
    metadata = {"name": name, "uid": _digest(f"{kind}/{namespace}/{name}", 32)}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def full_node(index: int, apps: int, rng: random.Random) -> Json:
    cpu = rng.choice([8, 16, 32, 64])
    made = node(index, cpu, 4 * cpu, pool=f"pool-{index % 4}")
    name = made["metadata"]["name"]
    made["metadata"]["labels"] |= {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/region": "region-1",
        "node.kubernetes.io/instance-type": f"standard-{cpu}",
        "example.com/capacity-type": rng.choice(["on-demand", "spot"]),
        "example.com/instance-id": _digest(name, 17),
    }
    made["metadata"]["annotations"] = {"node.alpha.kubernetes.io/ttl": "0"}
    made["spec"]["providerID"] = f"example:///{_digest(name, 17)}"
    if index % 4 == 0:
        made["spec"]["taints"] = [{"key": "dedicated", "value": "yes", "effect": "NoSchedule"}]
    capacity = made["status"]["capacity"] | {"ephemeral-storage": "100Gi", "hugepages-2Mi": "0"}
    reserved = {"cpu": f"{1000 * cpu - 110}m", "memory": f"{4096 * cpu - 1536}Mi"}
    cached = {
        _image(i): 40 + i * 37 % 900 for i in rng.sample(range(apps), min(apps, IMAGES_PER_NODE))
    }
    made["status"] = {
        "capacity": capacity,
        "allocatable": capacity | reserved,
        "conditions": node_conditions(STARTED),
        "addresses": [
            {"type": "InternalIP", "address": f"10.0.{index // 250}.{index % 250 + 1}"},
            {"type": "Hostname", "address": name},
        ],
        "nodeInfo": {
            "machineID": _digest(name, 32),
            "bootID": _digest(f"boot {name}", 32),
            "kernelVersion": "6.12.0",
            "containerRuntimeVersion": "containerd://2.1.0",
            "kubeletVersion": "v1.34.3",
            "operatingSystem": "linux",
            "architecture": "amd64",
        },
        "images": [
            {
                "names": [f"{image.partition(':')[0]}@sha256:{_digest(image)}", image],
                "sizeBytes": megabytes * 10**6,
            }
            for image, megabytes in (cached | {PROXY_IMAGE: 90}).items()
        ],
    }
    return made


def pod_template(number: int, rng: random.Random) -> Json:
    app = f"app-{number}"
    lost_node = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    rules: Json = rng.choice([
        *[{}] * 5,
        {"nodeSelector": {"kubernetes.io/os": "linux", "pool": f"pool-{rng.randrange(1, 4)}"}},
        {"tolerations": [{"key": "dedicated", "operator": "Exists"}, *lost_node]},
        {"topologySpreadConstraints": spread_over(app, ZONE, "DoNotSchedule", 1)},
        {"affinity": apart(app)},
        {"affinity": near(app)},
        {"affinity": prefer("podAntiAffinity", app)},
    ])  # fmt: skip
    size = rng.choice([50, 100, 250, 500, 1000]), rng.choice([128, 256, 512, 1024, 2048])
    spec = pod(app, app, *size, **{"tolerations": lost_node} | rules)["spec"]
    probe = {"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10}
    spec["containers"][0] |= {
        "image": _image(number),
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": f"SETTING_{i}", "value": _digest(f"{app}{i}", 24)} for i in range(12)],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}},
    }
    if rng.random() < 0.3:
        resources = {"requests": {"cpu": "50m", "memory": "64Mi"}}
        spec["containers"].append({"name": "proxy", "image": PROXY_IMAGE, "resources": resources})
    spec["serviceAccountName"] = "default"
    labels = {
        "app": app,
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/version": f"1.{number % 20}",
    }
    annotations = {"example.com/config-checksum": _digest(app), "prometheus.io/scrape": "true"}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def workload_of(kind: str, namespace: str, template: Json) -> Json:
    labels = template["metadata"]["labels"]
    name, selector = labels["app"], {"app": labels["app"]}
    if kind == "ReplicaSet":
        labels["pod-template-hash"] = selector["pod-template-hash"] = _digest(name, 10)
        name += f"-{labels['pod-template-hash']}"
    replicas = RUNNING_PER_APP + PENDING_PER_APP
    spec = {"replicas": replicas, "selector": {"matchLabels": selector}, "template": template}
    return api_object("apps/v1", kind, name, namespace, spec=spec)


def service(app: str, namespace: str) -> Json:
    spec = {"selector": {"app": app}, "clusterIP": "None", "ports": [{"port": 8080}]}
    return api_object("v1", "Service", app, namespace, spec=spec)


def replica(owner: Json, index: int) -> Json:
    meta, template = owner["metadata"], copy.deepcopy(owner["spec"]["template"])
    suffix = _digest(f"{meta['name']}{index}", 5)
    stateful = owner["kind"] == "StatefulSet"
    name = f"{meta['name']}-{index}" if stateful else f"{meta['name']}-{index:x}{suffix}"
    made = api_object("v1", "Pod", name, meta["namespace"], spec=template["spec"])
    reference = {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True}
    made["metadata"] |= template["metadata"]
    made["metadata"]["ownerReferences"] = [reference | {"name": meta["name"], "uid": meta["uid"]}]
    if stateful:
        made["metadata"]["labels"] |= {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(index),
        }
        made["spec"]["hostname"] = name
    volume = f"kube-api-access-{suffix}"
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    made["spec"]["volumes"] = [{"name": volume, "projected": {"sources": sources}}]
    mount = {"name": volume, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
    for container in made["spec"]["containers"]:
        container["volumeMounts"] = [mount | {"readOnly": True}]
    return made


def running_status(running: Json) -> Json:
    stages = (
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    )
    return {
        "phase": "Running",
        "startTime": STARTED,
        "conditions": [
            {"type": s, "status": "True", "lastTransitionTime": STARTED} for s in stages
        ],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": f"sha256:{_digest(container['image'])}",
                "containerID": f"containerd://{_digest(running['metadata']['uid'])}",
                "ready": True,
                "restartCount": 0,
                "state": {"running": {"startedAt": STARTED}},
                "resources": container["resources"],
                "allocatedResources": container["resources"]["requests"],
            }
            for container in running["spec"]["containers"]
        ],
    }

"""A dump of a settled cluster, with 30 full-size pods for each node and none pending.

It has Deployments with their ReplicaSets, StatefulSets, DaemonSets and disruption budgets. Pods are
placed by this module, within their rules, so that the input does not depend on a scheduler.
"""

from __future__ import annotations

import random
from collections import Counter

from bench.objects import REQUIRED, ZONE, Workload, pod
from bench.realistic import (
    APPS_PER_NAMESPACE,
    STARTED,
    api_object,
    full_node,
    pod_template,
    replica,
    running_status,
    service,
    workload_of,
)
from tools.apiclient import Json

PODS_PER_NODE = 30
DAEMONS = ("log-agent", "node-exporter")
REPLICA_COUNTS = (2, 3, 3, 6, 6, 12, 12, 30, 60)
WAVE, GENERATION = "example.com/upgrade-wave", "example.com/generation"
THREE_NODES_IN_TEN, OLD_POOL = f"{WAVE}=first", f"{GENERATION}=old"
NEW_POOL = {
    "apiVersion": "bayplan/v1",
    "kind": "NodePool",
    "metadata": {"name": "new"},
    "spec": {
        "count": 0,
        "zones": ["zone-0", "zone-1", "zone-2"],
        "capacity": {"cpu": 16, "memory": "64Gi"},
        "labels": {"pool": "pool-1"},  # The old pool's label, which some pods select.
    },
}


def settled_cluster(node_count: int) -> Workload:
    rng = random.Random(1)
    nodes = [full_node(i, 2 * node_count, rng) for i in range(node_count)]
    for index, node in enumerate(nodes):
        labels = node["metadata"]["labels"]
        node["metadata"]["uid"] = f"uid-{index}"  # Without one, it counts as a node to be added.
        labels[WAVE] = "first" if index % 10 < 3 else "later"
        labels[GENERATION] = "old" if labels["pool"] == "pool-1" else "current"
    cluster, placer = Workload(nodes, [], []), _Placer(nodes, rng)
    for name in DAEMONS:
        _add_daemon_set(cluster, name)
    number = 0
    while missing := PODS_PER_NODE * node_count - len(cluster.running):
        # At most one replica for each ten nodes, so that anti-affinity leaves room to move.
        count = min(rng.choice(REPLICA_COUNTS), node_count // 10, missing)
        placer.place(_add_app(cluster, number, count, rng))
        number += 1
    for each in cluster.objects():
        each["metadata"] |= {"resourceVersion": "1", "creationTimestamp": STARTED}
        if each["apiVersion"] == "apps/v1":
            each["status"] = {"observedGeneration": 1}
    return cluster


def _add_daemon_set(cluster: Workload, name: str) -> None:
    spec = pod(name, name, 50, 64, tolerations=[{"operator": "Exists"}])["spec"]
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    owner = workload_of("DaemonSet", "kube-system", template)
    del owner["spec"]["replicas"]
    cluster.others.append(owner)
    for index, node in enumerate(cluster.nodes):
        daemon, home = replica(owner, index), node["metadata"]["name"]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [home]}]}
        affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        daemon["spec"] |= {"nodeName": home, "affinity": affinity}
        cluster.running.append(daemon | {"status": running_status(daemon)})


def _add_app(cluster: Workload, number: int, count: int, rng: random.Random) -> list[Json]:
    app, namespace = f"app-{number}", f"team-{number // APPS_PER_NAMESPACE}"
    if number % APPS_PER_NAMESPACE == 0:
        cluster.others.append(api_object("v1", "Namespace", namespace, None))
    template = pod_template(number, rng)
    if number % 5:
        deployment = workload_of("Deployment", namespace, template)
        deployment["spec"]["replicas"] = count
        labels = dict(template["metadata"]["labels"])
        hashed = template | {"metadata": template["metadata"] | {"labels": labels}}
        owner = workload_of("ReplicaSet", namespace, hashed)
        reference = {"apiVersion": "apps/v1", "kind": "Deployment", "controller": True}
        reference |= {"name": app, "uid": deployment["metadata"]["uid"]}
        owner["metadata"] |= {"labels": labels, "ownerReferences": [reference]}
        cluster.others.append(deployment)
    else:
        owner = workload_of("StatefulSet", namespace, template)
    owner["spec"]["replicas"] = count
    cluster.others += [owner, service(app, namespace)]
    if number % 3 == 0:
        limit = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": "25%"}
        budget = api_object("policy/v1", "PodDisruptionBudget", app, namespace, spec=limit)
        budget["status"] = {
            "expectedPods": count,
            "currentHealthy": count,
            "desiredHealthy": count - (allowed := -(-count // 4)),
            "disruptionsAllowed": allowed,
        }
        cluster.others.append(budget)
    pods = [replica(owner, index) for index in range(count)]
    for each in pods:
        each["status"] = running_status(each)
    cluster.running += pods
    return pods


class _Placer:
    """Gives each replica a node of its own, and fills nodes in proportion to their size."""

    def __init__(self, nodes: list[Json], rng: random.Random) -> None:
        self._nodes, self._rng = nodes, rng
        self._load: Counter[str] = Counter()

    def place(self, replicas: list[Json]) -> None:
        spec, first_zone = replicas[0]["spec"], self._rng.randrange(3)
        together = "podAffinity" in spec.get("affinity", {})
        tolerant = any(each["key"] == "dedicated" for each in spec["tolerations"])
        selector = spec.get("nodeSelector", {}).items()
        zones: dict[str, list[Json]] = {}
        for node in self._nodes:
            labels = node["metadata"]["labels"]
            if selector <= labels.items() and (tolerant or not node["spec"].get("taints")):
                zones.setdefault(labels[ZONE], []).append(node)
        for nodes in zones.values():
            nodes.sort(key=lambda node: self._load[node["metadata"]["name"]], reverse=True)
        requests = (each["resources"]["requests"] for each in spec["containers"])
        # A node has 4 MiB for each millicore, so count whichever a pod takes more of.
        size = sum(max(int(each["cpu"][:-1]), int(each["memory"][:-2]) / 4) for each in requests)
        for index, each in enumerate(replicas):
            node = zones[f"zone-{(first_zone + (0 if together else index)) % 3}"].pop()
            name = each["spec"]["nodeName"] = node["metadata"]["name"]
            self._load[name] += size / int(node["status"]["capacity"]["cpu"])

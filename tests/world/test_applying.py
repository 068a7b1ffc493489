"""A manifest on top of what is stored has a finding if and only if the API server refuses it."""

import json
from typing import NamedTuple

import pytest

from bayplan._objects import merge_patch
from tests.manifests.builders import claim_spec, container, node, obj, pod, workload, y
from tests.worlds import world_of
from tools.controlplane import ApiError, ControlPlane, wait_for


class Case(NamedTuple):
    stored: list
    refused: dict
    accepted: dict
    reason: str
    complaint: str
    """A part of the API server's message."""


def quota(hard):
    return obj("ResourceQuota", "q", spec={"hard": hard})


def service(name, kind="ClusterIP", ports=1, **fields):
    listed = [{"name": f"p{n}", "port": 80 + n} for n in range(ports)]
    return obj("Service", name, spec={"type": kind, "ports": listed} | fields)


def budget(name):
    return obj("PodDisruptionBudget", name, spec={"maxUnavailable": 1})


def claim(size, storage_class="elastic", phase=None):
    made = obj(
        "PersistentVolumeClaim", "data", spec=claim_spec(size, storageClassName=storage_class)
    )
    return made | ({"status": {"phase": phase, "capacity": {"storage": size}}} if phase else {})


def devices(name, **request):
    spec = {"devices": {"requests": [{"name": "gpu", **request}]}}
    return obj("ResourceClaim", name, spec=spec) | {"apiVersion": "resource.k8s.io/v1"}


def gpus(count, **fields):
    return {"deviceClassName": "gpu", "count": count, **fields}


def disk(zone, **metadata):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    spec = y("{capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /d}}")
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return obj("PersistentVolume", "disk", metadata, spec=spec | affinity)


ELASTIC = obj("StorageClass", "elastic", provisioner="a.b/c", allowVolumeExpansion=True)
RIGID = obj("StorageClass", "rigid", provisioner="a.b/c")
HIGH = obj("PriorityClass", "high", value=9)
PLAIN = obj("RuntimeClass", "plain", handler="runc")
VM = obj("RuntimeClass", "vm", handler="vm", overhead={"podFixed": {"cpu": "250m"}})
LABELLED = {"metadata": {"labels": {"a": "b"}}}
SMALL_CLAIMS = y("limits: [{type: PersistentVolumeClaim, max: {storage: 2Gi}}]")
GPU_QUOTA = quota({"gpu.deviceclass.resource.k8s.io/devices": "3"})
CASES = {
    "services": Case(
        [service("a"), quota({"services": "1"})],
        service("b"), service("a", ports=2), "Quota", "exceeded quota"),
    "load-balancers": Case(
        [service("a"), quota({"services.loadbalancers": "0"})],
        service("a", "LoadBalancer"), service("b", "NodePort"), "Quota", "exceeded quota"),
    "node-ports": Case(
        [service("a", "NodePort"), quota({"services.nodeports": "2"})],
        service("b", "LoadBalancer", 2),
        service("b", "LoadBalancer", 2, allocateLoadBalancerNodePorts=False),
        "Quota", "exceeded quota"),
    "budgets": Case(
        [budget("a"), quota({"count/poddisruptionbudgets.policy": "1"})],
        budget("b"), budget("a"), "Quota", "exceeded quota"),
    "replica-sets": Case(
        [workload("ReplicaSet", "a"), quota({"count/replicasets.apps": "1"})],
        workload("ReplicaSet", "b"), workload("ReplicaSet", "a", replicas=2),
        "Quota", "exceeded quota"),
    "devices": Case(
        [devices("a", exactly=gpus(2)), GPU_QUOTA],
        devices("b", exactly=gpus(2)), devices("b", exactly={"deviceClassName": "gpu"}),
        "Quota", "exceeded quota"),
    "all-devices": Case(
        [GPU_QUOTA],
        devices("b", exactly={"deviceClassName": "gpu", "allocationMode": "All"}),
        devices("b", firstAvailable=[gpus(3, name="many"), gpus(1, name="one")]),
        "Quota", "exceeded quota"),
    "growth-past-a-quota": Case(
        [ELASTIC, claim("2Gi", phase="Bound"), quota({"requests.storage": "3Gi"})],
        claim("4Gi"), claim("3Gi"), "Quota", "exceeded quota"),
    "growth-past-a-limit": Case(
        [ELASTIC, claim("1Gi", phase="Bound"), obj("LimitRange", "r", spec=SMALL_CLAIMS)],
        claim("3Gi"), claim("2Gi"), "LimitRange", "maximum storage usage"),
    "growth-in-a-rigid-class": Case(
        [RIGID, claim("1Gi", "rigid", "Bound")],
        claim("2Gi", "rigid"), claim("1024Mi", "rigid"), "Admission", "must support resize"),
    "growth-while-unbound": Case(
        [ELASTIC, claim("1Gi")], claim("2Gi"), claim("1Gi"), "Admission", "bound"),
    "own-priority": Case(
        [HIGH], pod(priority=9), pod(priority=9, priorityClassName="high"),
        "PriorityClass", "must not be provided"),
    "own-preemption-policy": Case(
        [HIGH], pod(priorityClassName="high", preemptionPolicy="Never"),
        pod(priorityClassName="high", preemptionPolicy="PreemptLowerPriority"),
        "PriorityClass", "must not be provided"),
    "own-overhead": Case(
        [VM], pod(runtimeClassName="vm", overhead={"cpu": "100m"}),
        pod(runtimeClassName="vm", overhead={"cpu": "0.25"}), "RuntimeClass", "Overhead"),
    "overhead-without-a-class": Case(
        [PLAIN], pod(overhead={"cpu": "100m"}), pod(runtimeClassName="plain"),
        "RuntimeClass", "Overhead"),
    "new-priority-value": Case(
        [HIGH], HIGH | {"value": 10}, HIGH | {"description": "x"}, "Invalid", "may not be changed"),
    "highest-priority": Case(
        [], obj("PriorityClass", "top", value=10**9 + 1), obj("PriorityClass", "top", value=10**9),
        "Invalid", "maximum allowed value"),
    "new-binding-mode": Case(
        [RIGID], RIGID | {"volumeBindingMode": "WaitForFirstConsumer"},
        RIGID | {"volumeBindingMode": "Immediate"}, "Invalid", "immutable"),
    "new-zone-of-a-volume": Case(
        [disk("a")], disk("b"), disk("a", labels={"a": "b"}), "Invalid", "immutable"),
    "new-size-of-a-pod": Case(
        [pod()], pod(cpu="200m"),
        pod(containers=[container(requests={"cpu": "0.1"}) | {"image": "main:2"}]),
        "Invalid", "may not change fields"),
    "new-selector-of-a-pod": Case(
        [pod()], pod(nodeSelector={"a": "b"}), merge_patch(pod(), LABELLED),
        "Invalid", "may not change fields"),
}  # fmt: skip


@pytest.fixture(scope="module")
def cluster(kubernetes_binaries):
    with ControlPlane() as plane:
        # If it hears of a quota before the object made just ahead of it, the controller counts
        # none until its next full recount, by default five minutes later.
        plane.start_controller_manager(["resourcequota"], ["--resource-quota-sync-period=1s"])
        yield plane


def complaint_about(plane, manifest):
    path = plane.path(manifest)
    is_stored = plane.get(manifest["kind"], *map(manifest["metadata"].get, ("name", "namespace")))
    method, path = ("PATCH", path) if is_stored else ("POST", path.rpartition("/")[0])
    try:
        plane.call(method, f"{path}?dryRun=All", manifest)
    except ApiError as error:
        return str(error)
    return ""


def reasons(*objects):
    return [each.reason for each in world_of(node("n"), *objects).findings()]


@pytest.mark.parametrize("name", CASES)
def test_the_same_manifests_are_refused(cluster, name):
    case, home = CASES[name], {"metadata": {"namespace": name}}
    refused, accepted, *stored = (
        merge_patch(each, home) for each in (case.refused, case.accepted, *case.stored)
    )
    cluster.apply([obj("Namespace", name), *stored])
    # Admission reads each kind from a cache of its own, and a quota's use from its controller.
    wait_for(lambda: case.complaint in complaint_about(cluster, refused))
    wait_for(lambda: complaint_about(cluster, accepted) == "")
    assert case.complaint in complaint_about(cluster, refused)
    dump = [cluster.call("GET", cluster.path(each)) for each in stored]
    assert (reasons(*dump, refused), reasons(*dump, accepted)) == ([case.reason], [])


def test_a_namespace_that_is_being_deleted_takes_no_pods(cluster):
    (namespace,) = cluster.apply(obj("Namespace", "leaving"))
    new = pod(meta={"namespace": "leaving"})
    assert (complaint_about(cluster, new), reasons(namespace, new)) == ("", [])
    namespace = cluster.call("DELETE", cluster.path(namespace))
    wait_for(lambda: "being terminated" in complaint_about(cluster, new))
    assert reasons(namespace, new) == ["Admission"]


def test_critical_pods_need_a_quota_where_gke_keeps_one(fresh_plane, tmp_path):
    classes = ["system-node-critical", "system-cluster-critical"]
    scopes = [{"scopeName": "PriorityClass", "operator": "In", "values": classes}]
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = {"limitedResources": [{"resource": "pods", "matchScopes": scopes}]}
    settings = version | {"kind": "ResourceQuotaConfiguration"} | limited
    plugins = [{"name": "ResourceQuota", "configuration": settings}]
    file = tmp_path / "admission.json"
    file.write_text(json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    plane = fresh_plane([f"--admission-control-config-file={file}"])

    def allowance(namespace):
        spec = {"hard": {"pods": "9"}, "scopeSelector": {"matchExpressions": scopes}}
        status = {"hard": {"pods": "9"}, "used": {"pods": "0"}}
        meta = {"namespace": namespace}
        return plane.apply(
            obj("ResourceQuota", "gcp-critical-pods", meta, spec=spec, status=status)
        )

    critical = pod(meta={"namespace": "default"}, priorityClassName=classes[0])
    dump = allowance("kube-system")
    wait_for(lambda: "insufficient quota" in complaint_about(plane, critical))
    assert (reasons(*dump, critical), reasons(*dump, pod()), reasons(critical)) == (
        ["Quota"],
        [],
        [],
    )
    dump += allowance("default")
    wait_for(lambda: not complaint_about(plane, critical))
    assert reasons(*dump, critical) == []

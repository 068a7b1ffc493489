"""The real API server and controller manager are the reference for what manifests become."""

import itertools
import json
import re
from types import SimpleNamespace

import msgspec
import pytest

from bayplan._manifests.catalog import CLUSTER_KINDS
from bayplan._manifests.field_checks import SHAPES, unknown_field_advice
from bayplan._objects import DISRUPTION_BUDGET, NAMESPACE, POD, REPLICA_SET, VOLUME_CLAIM, nanos
from tests.manifests.builders import (
    PREFERRED,
    REQUIRED,
    claim_spec,
    container,
    load,
    node,
    obj,
    pod,
    spec,
    stateful,
    workload,
    y,
)
from tools.controlplane import ControlPlane, wait_for

CONTROLLERS = """deployment replicaset statefulset daemonset job replicationcontroller
    ephemeral-volume disruption persistentvolume-binder"""
GENERATED = ("pod-template-hash", "controller-revision-hash", "controller-uid")
LIMITED = {"namespace": "limited"}
BY_REVISION = {"labelSelector": {}, "topologyKey": "zone", "matchLabelKeys": ["pod-template-hash"]}
APART = {"labelSelector": {}, "topologyKey": "zone", "mismatchLabelKeys": ["app", "absent"]}
DEFAULT = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}


def volume(name, size):
    fields = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
    source = {"storageClassName": "static", "hostPath": {"path": "/data"}}
    return obj("PersistentVolume", name, spec=fields | source)


def budget(name, app, **fields):
    return obj(
        "PodDisruptionBudget", name, spec={"selector": {"matchLabels": {"app": app}}} | fields
    )


def phases(objects):
    return {each["status"]["phase"] for each in objects}


POLICIES = [
    obj("Namespace", "limited"),
    obj("PriorityClass", "usual", value=5, globalDefault=True),
    obj("PriorityClass", "polite", value=9, preemptionPolicy="Never"),
    obj("RuntimeClass", "vm", handler="vm", **y("""
        overhead: {podFixed: {cpu: 250m, memory: 120Mi}}
        scheduling: {nodeSelector: {vm: "yes"}, tolerations: [{key: vm, operator: Exists}]}""")),
    obj("LimitRange", "sizes", LIMITED, spec=y("""
        limits: [{type: Container, max: {cpu: 2}, min: {ephemeral-storage: 1Gi},
                  default: {memory: 1Gi}, defaultRequest: {memory: 256Mi}}]""")),
    obj("StorageClass", "late", DEFAULT, provisioner="a.b/c",
        volumeBindingMode="WaitForFirstConsumer"),
    obj("StorageClass", "static", provisioner="kubernetes.io/no-provisioner"),
    *(volume(f"pv-{size}", f"{size}Gi") for size in (1, 9, 5)),
    node("plain", {"labels": {"disk": "ssd"}}),
    node("cordoned", unschedulable=True, taints=y(
        "[{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]")),
    node("reserved", taints=y("[{key: gpu, effect: NoSchedule}]")),
    node("shy", taints=y("[{key: gpu, effect: PreferNoSchedule}]")),
]  # fmt: skip
WORKLOADS = [
    pod("limits", containers=[container(limits={"cpu": 1, "memory": 129e6, "a.b/gpu": 2})]),
    pod("ranged", LIMITED, initContainers=[container("init", limits={"memory": "2Gi"})]),
    pod("pod-level", resources={"limits": {"cpu": 2, "memory": "1Gi"}}),
    pod("sandboxed", runtimeClassName="vm", priorityClassName="polite"),
    pod("critical", priorityClassName="system-node-critical", tolerations=[{"operator": "Exists"}]),
    pod("patient", tolerations=y("[{key: node.kubernetes.io/unreachable, operator: Exists}]")),
    pod("scratch", volumes=[
        {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}]),
    obj("PersistentVolumeClaim", "picky", spec=claim_spec("2Gi", storageClassName="static")),
    obj("PersistentVolumeClaim", "classless", spec=claim_spec(storageClassName="")),
    workload(replicas=3, pods=spec(
        topologySpreadConstraints=[
            BY_REVISION | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        affinity={"podAntiAffinity": {
            REQUIRED: [APART], PREFERRED: [{"weight": 1, "podAffinityTerm": BY_REVISION}]}},
    )),
    workload("ReplicaSet", "rs", replicas=2, pods=spec(nodeName="plain")),
    workload("ReplicationController", "rc", meta=LIMITED),
    stateful(replicas=2, ordinals={"start": 3}, podManagementPolicy="Parallel"),
    workload("DaemonSet", "agent", pods=y("""
        hostNetwork: true
        containers: [{name: main, image: agent, ports: [{containerPort: 53, protocol: UDP}]}]
        tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute,
                       tolerationSeconds: 5}]""")),
    workload("DaemonSet", "ssd", pods=spec(nodeSelector={"disk": "ssd"})),
    workload("Job", "wide", parallelism=5, completions=2),
    workload("Job", "indexed", parallelism=2, completions=4, completionMode="Indexed"),
    workload("Job", "held", suspend=True),
    budget("half", "rs", minAvailable="50%"),
    budget("one", "rs", maxUnavailable=1),
    budget("all", "rs", minAvailable=2),
    budget("unplaced", "web", maxUnavailable="100%"),
]  # fmt: skip
PODS = 7 + 3 + 2 + 1 + 2 + 3 + 1 + 2 + 2


@pytest.fixture(scope="module")
def real(kubernetes_binaries):
    """A cluster in which the controllers have done all that they can without kubelets."""
    with ControlPlane() as plane:
        plane.apply(POLICIES)
        plane.start_controller_manager(CONTROLLERS.split())
        wait_for(lambda: phases(plane.items("PersistentVolume")) == {"Available"}, 120)
        plane.apply(WORKLOADS)
        wait_for(lambda: len(plane.items("Pod")) == PODS, 120)
        wait_for(lambda: len(plane.items("PersistentVolumeClaim")) == 5)
        wait_for(lambda: plane.get("PersistentVolumeClaim", "picky")["status"]["phase"] == "Bound")
        for each in plane.items("Pod"):
            if each["spec"].get("nodeName"):
                ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                plane.call("PATCH", f"{plane.path(each)}/status", {"status": ready})

        nudges = itertools.count()

        def counted():
            # A pod's change wakes only one of its budgets, so nudge them all.
            nudge = {"metadata": {"annotations": {"nudge": str(next(nudges))}}}
            budgets = plane.items("PodDisruptionBudget")
            statuses = [plane.call("PATCH", plane.path(b), nudge)["status"] for b in budgets]
            return sorted((s["currentHealthy"], s["expectedPods"]) for s in statuses)

        wait_for(lambda: counted() == [(0, 3), (2, 2), (2, 2), (2, 2)])
        listed = [
            (kind.api_version, kind.kind, json.dumps(item).encode())
            for kind in CLUSTER_KINDS
            for item in plane.call("GET", plane.resource(kind.kind, kind.api_version).path())[
                "items"
            ]
        ]
        yield SimpleNamespace(plane=plane, listed=listed, objects=load([], cluster=listed).objects)


@pytest.fixture(scope="module")
def ours():
    return load([*POLICIES, *WORKLOADS])


def described(each):
    """All that we read of a pod, with generated values masked and quantities as numbers."""

    def plain(value, key=""):
        if key in ("requests", "limits", "overhead"):
            return {name: nanos(quantity) for name, quantity in value.items()}
        if key == "volume_claim_template":  # It is kept as written, and gets its defaults later.
            value = {"metadata": {}, **value, "spec": {"volumeMode": "Filesystem"} | value["spec"]}
        if isinstance(value, msgspec.Struct):  # with its defaults, which the server spells out
            value = msgspec.structs.asdict(value)
        if isinstance(value, dict):
            return {k: plain(v, k) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [plain(v) for v in value]
        return "generated" if value in generated else value

    generated = [value for key, value in each.labels.items() if key.endswith(GENERATED)]
    owner = each.metadata.controller
    name = each.name if not owner or owner.kind == "StatefulSet" else each.name[:-5]
    for value in generated:
        name = name.replace(value, "generated")
    fields = plain([dict(each.labels), each.spec])
    return json.dumps(
        [each.namespace, name, owner and owner.kind, *fields], sort_keys=True, indent=1
    )


def test_pods_are_what_the_cluster_makes(real, ours):
    theirs = sorted(map(described, real.objects[POD]))
    assert len(theirs) == PODS
    assert "\n".join(sorted(map(described, ours.objects[POD]))) == "\n".join(theirs)


def test_claims_get_the_same_class_and_volume(real, ours):
    def claims(objects):
        return {
            c.metadata.name: (c.class_name, c.size, c.bound, c.spec.volume_name)
            for c in objects[VOLUME_CLAIM]
        }

    assert claims(ours.objects) == claims(real.objects)
    assert claims(ours.objects)["picky"][2:] == (True, "pv-5")


def test_budgets_allow_the_same(real, ours):
    def allowed(objects):
        return {b.metadata.name: b.status.disruptions_allowed for b in objects[DISRUPTION_BUDGET]}

    assert allowed(ours.objects) == allowed(real.objects)
    assert allowed(ours.objects) == {"half": 1, "one": 1, "all": 0, "unplaced": 0}


def test_replica_sets_select_by_the_same_labels(real, ours):
    def selectors(objects):
        return sorted(sorted(each.spec.selector.match_labels) for each in objects[REPLICA_SET])

    assert selectors(ours.objects) == selectors(real.objects)


def test_applying_the_same_manifests_again_changes_nothing(real):
    again = load([*POLICIES, *WORKLOADS], cluster=real.listed).objects
    for kind in (POD, VOLUME_CLAIM, REPLICA_SET):
        uids = [
            sorted(each.metadata.uid for each in found[kind]) for found in (again, real.objects)
        ]
        assert uids[0] == uids[1]


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_an_unedited_dump_loads_as_the_cluster_does(real, form, tmp_path):
    plurals = ",".join(f"{kind.plural}.{kind.group}" for kind in CLUSTER_KINDS)
    (path := tmp_path / f"dump.{form}").write_text(
        real.plane.kubectl("get", plurals, "-A", "-o", form, "--show-managed-fields")
    )
    loaded = load([path])
    assert sorted(map(described, loaded.objects[POD])) == sorted(map(described, real.objects[POD]))
    assert {p.uid for p in loaded.objects[POD]} == {p.uid for p in real.objects[POD]}
    assert [w for w in loaded.warnings if not re.search("CSINodes|the label zone", w)] == []


def test_what_a_server_side_dry_run_prints_is_expanded(real):
    manifest = json.dumps(workload(name="unseen", replicas=2))
    printed = real.plane.kubectl(
        "create", "--dry-run=server", "-o", "json", "-f", "-", stdin=manifest
    )
    pods = load([json.loads(printed)], cluster=real.listed).objects[POD]
    assert len(pods) == len(real.objects[POD]) + 2


def test_no_real_kind_passes_for_a_misspelt_one(real):
    kinds = [obj(r.kind, "x") | {"apiVersion": r.api_version} for r in real.plane.resources()]
    read = {kind.kind for kind in CLUSTER_KINDS} | {"HorizontalPodAutoscaler"}
    others = [each for each in kinds if each["kind"] not in read]
    assert len(others) > 20
    assert not any(found for kind, found in load(others).objects.items() if kind is not NAMESPACE)


def test_no_real_field_passes_for_a_misspelt_one(real):
    def check(shape, schema, schemas):
        while "properties" not in schema:
            if "additionalProperties" in schema:
                return
            reference = schema.get("$ref", "").rpartition("/")[2]
            schema = schemas.get(reference) or schema.get("items") or schema["allOf"][0]
        fields = schema["properties"]
        assert shape.fields.keys() <= fields.keys()
        for name in fields:
            if name not in shape.fields:
                assert (name, unknown_field_advice(shape, name)) == (name, "")
            elif (inner := shape.fields[name]) and inner.values:
                listed = fields[name].get("items", fields[name]).get("enum")
                if listed and inner.complete:  # Ours may have those of later releases too.
                    assert {*listed} <= {*inner.values}
            elif inner:
                check(inner, fields[name], schemas)

    for kind in SHAPES.keys() & CLUSTER_KINDS:
        root = f"apis/{kind.api_version}" if kind.group else "api/v1"
        schemas = real.plane.call("GET", f"/openapi/v3/{root}")["components"]["schemas"]
        group, version = kind.group.partition(".")[0], kind.api_version.rpartition("/")[2]
        own = f"io.k8s.api.{group or 'core'}.{version}.{kind.kind}"
        check(SHAPES[kind], schemas[own], schemas)

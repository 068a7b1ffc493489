import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan._errors import InputError
from bayplan.testing import profile
from tests.manifests.builders import (
    REQUIRED,
    claim_spec,
    container,
    dumped,
    load,
    node,
    obj,
    owned_by,
    pod,
    pool,
    running_web,
    spec,
    stateful,
    workload,
)
from tests.manifests.test_against_cluster import POLICIES, WORKLOADS

CLAIMING = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
BY_ZONE = {"labelSelector": {}, "topologyKey": "zone"}


def sized(**requests):
    return pod(containers=[container(requests=requests)])


def limit_range(**fields):
    return obj("LimitRange", "r", spec={"limits": [{"type": "Container", **fields}]})


def quota(**hard):
    return obj("ResourceQuota", "q", spec={"hard": hard})


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (sized(memory="1GB"), "Pod default/p: spec.containers[0].resources.requests.memory: '1GB'"),
        (dumped(sized(cpu="x")), "Pod default/p: spec.containers[0].resources.requests.cpu: 'x'"),
        (sized(gpu=1), "requests.gpu: a resource is cpu, memory"),
        (pod(containers=[container(requests={"cpu": 2}, limits={"cpu": 1})]), "above its limit"),
        (pod(nodeSelector={"a": "b", "spot": True}), "spec.nodeSelector.spot: Expected `str`"),
        (pod(tolerations=[{"key": "a", "operator": "exists"}]), "operator: must be Equal or"),
        (workload(pods=spec("x")), "Deployment default/web: spec.template.spec.containers[0]"),
        (workload("CronJob", pods={"containers": []}), "spec.jobTemplate.spec.template.spec.cont"),
        (workload(replicas="3"), "spec.replicas: Expected `int | null`, got `str`"),
        (workload(replicas=10**9), "spec.replicas: Expected `int` <= 1000000"),
        (obj("Deployment", "web", spec={}), "spec.template: must be given"),
        (workload() | {"apiVersion": "extensions/v1beta1"}, "use apps/v1 and Deployment"),
        (workload() | {"kind": "deployment"}, "use apps/v1 and Deployment"),
        (workload() | {"kind": "Deploymnet"}, "use apps/v1 and Deployment"),
        (pool() | {"kind": "Pool"}, "use bayplan/v1 and NodePool"),
        (pod(""), "Pod: metadata.name: must be given"),
        (pool(cuont=3), "NodePool general: spec: Object contains unknown field `cuont`"),
        (pool(count=10**9), "spec.count: Expected `int` <= 100000"),
        (pool(capacity={"cpu": 1}), "spec.capacity.memory: must be given"),
        (pool() | {"apiVersion": "bayplan/v2"}, "which reads bayplan/v1: upgrade bayplan"),
        ({"apiVersion": "bayplan/v2", "kind": "Snapshot"}, "reads bayplan/v1: upgrade bayplan"),
        (pool() | {"apiVersion": "bayplan.io/v1"}, "use bayplan/v1"),
        (workload() | {"apiVersion": "apps.k8s.io/v1"}, "use apps/v1 and Deployment"),
        (pool("GPU_nodes"), "metadata.name: must be at most 57 of a-z"),
        (pool(capacity={"cpu": 1, "memory": "1Gi", "a.b/gpu": 0.5}), "gpu: must be a whole number"),
        (pool(labels={"bayplan/pool": "x"}), "bayplan/pool is the pool's name"),
        (pool(labels={"tier=db": "x"}), "spec.labels: 'tier=db' is not a valid key"),
        (pool(labels={"a.b/worker": None}), "spec.labels.a.b/worker: has no value"),
        (pool(zones=["a, b"]), "spec.zones: 'a, b' is not a valid value"),
        (pool(taints=[{"key": "a", "effect": "NoSchedule"}] * 2), "the same key and effect"),
        (pool(devices=[{"driver": "nvidia.com/gpu"}]), "driver: 'nvidia.com/gpu' is not a domain"),
        (obj("Status", "", status="Failure"), "a request that failed"),
        ({"apiVersion": "meta.k8s.io/v1", "kind": "Table"}, "get the objects with -o json"),
        ({"hello": "world"}, "it has no kind"),
    ],
)
def test_an_error_names_the_file_the_object_and_the_field(broken, message, tmp_path):
    (path := tmp_path / "in.yaml").write_text(f"# comment\n{json.dumps(broken)}")
    with pytest.raises(InputError) as caught:
        load([path])
    assert str(caught.value).startswith(f"{path}, line 2: ")
    assert message in str(caught.value)


def test_counts_are_limited_in_total_too():
    with pytest.raises(InputError, match=r"default/b: .* limit of 1,000,000 pods"):
        load([workload(name=name, replicas=600_000) for name in "ab"])
    with pytest.raises(InputError, match="100,000 nodes in all"):
        load([pool(name, count=60_000) for name in "ab"])


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        (
            [sized(memory="512m")],
            "memory is 512m, which is in thousandths of a byte: did you mean 512Mi?",
        ),
        ([sized(cpu=500)], "500 whole cores"),
        (
            [pool(capacity={"cpu": 4, "memory": 16})],
            "spec.capacity.memory is 16, which is in bytes",
        ),
        ([pod(nodeselector={})], "spec.nodeselector is ignored: did you mean nodeSelector?"),
        ([workload(tolerations=[])], "spec.tolerations is ignored: it belongs in the pod's spec"),
        ([pod(containers=[container(request={})])], "did you mean requests?"),
        ([pod(meta={"namespace": "Shop "})], "metadata.namespace: must be"),
        ([pod(), pod()], "Pod default/p: is given more than once"),
        ([dumped(pod()), dumped(pod())], "Pod default/p: is given more than once"),
        (
            [pod("a", priorityClassName="x"), pod("b", priorityClassName="x")],
            "a and 1 more: PriorityClass 'x'",
        ),
        ([pod(runtimeClassName="vm")], "RuntimeClass 'vm' is not in the input"),
        (
            [workload() | {"apiVersion": "argoproj.io/v1", "kind": "Rollout"}],
            "Rollout default/web: this kind cannot",
        ),
        ([workload(replicas=3), quota(cpu="250m")], "q: cpu would come to 300m of 250m"),
        ([pod(), quota(memory="1Gi")], "each container must state memory"),
        (
            [pod(), obj("LimitRange", "r", spec={"limits": [{"type": "Pod", "min": {"cpu": 1}}]})],
            "at least 1 cpu",
        ),
        ([pod(), limit_range(default={"cpu": "50m"})], "than the default limit of 50m"),
        ([pod(nodeSelector={"a.b/worker": None})], "spec.nodeSelector.a.b/worker has no value"),
        (
            [{"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}],
            "pipe `kubectl kustomize",
        ),
        ([profile()], "give a scheduler's configuration with --config"),
        (
            [obj("HelmRelease", "shop") | {"apiVersion": "helm.toolkit.fluxcd.io/v2"}],
            "HelmRelease default/shop: this kind cannot",
        ),
        ([stateful()], "the input has no StorageClasses"),
        ([stateful(), obj("StorageClass", "other")], "there is no default StorageClass"),
        ([pod(volumes=CLAIMING)], "lacks PersistentVolumeClaim default/data"),
        (
            [
                pod(volumes=CLAIMING),
                obj("PersistentVolumeClaim", "data", spec=claim_spec(volumeName="pv")),
            ],
            "lacks PersistentVolume pv",
        ),
        (
            [
                stateful(claims=claim_spec(storageClassName="s")),
                obj(
                    "StorageClass",
                    "s",
                    provisioner="a.b/c",
                    volumeBindingMode="WaitForFirstConsumer",
                ),
            ],
            "no CSINodes",
        ),
        ([pod(nodeName="gone")], "nodes that are not in the input (gone)"),
        ([dumped(node("n"))], "they count as empty"),
        ([obj("Node", "n", status={"capacity": {"cpu": 1}})], "no pod fits on n"),
        ([pod(affinity={"podAntiAffinity": {REQUIRED: [BY_ZONE]}})], "no node has the label zone"),
        ([dumped(pod(meta=owned_by("ReplicaSet", "rs")))], "leave out the default spreading"),
        ([dumped(pod(meta=owned_by("DaemonSet", "ds")))], "seem roomier than they are"),
        (running_web()[:-1], "fewer pods in the input than it wants"),
    ],
)
def test_each_mistake_or_missing_object_gets_one_warning(objects, warning):
    [only] = load([pool("room"), *objects]).warnings
    assert warning in only


def test_sound_input_gets_no_warning_even_with_unrelated_kinds():
    other = obj("NodePool", "x") | {"apiVersion": "hypershift.openshift.io/v1beta1"}
    loaded = load(
        [*running_web(), workload(replicas=4), quota(cpu="400m"), other, obj("Secret", "s")]
    )
    assert loaded.warnings == []


def paths(value, path=()):
    if not isinstance(value, dict | list):
        return
    for step in value if isinstance(value, dict) else range(len(value)):
        yield (*path, step)
        yield from paths(value[step], (*path, step))


SOUND = [*POLICIES, *WORKLOADS, *running_web(2), pool(), quota(cpu=1), workload("CronJob", "cj")]
SOUND = json.loads(json.dumps(SOUND))
JUNK = [None, True, -1, 1.5, "", "x", [], [None], ["x"], [[]], [{}], {}, {"x": 1}, {"x": None}]


@settings(max_examples=settings.default.max_examples * 4)
@given(st.sampled_from([path for path in paths(SOUND) if path[1:]]), st.sampled_from(JUNK))
def test_any_one_wrong_value_is_loaded_or_refused_without_a_crash(path, junk):
    objects = list(SOUND)
    holder = objects[path[0]] = copy.deepcopy(objects[path[0]])
    for step in path[1:-1]:
        holder = holder[step]
    holder[path[-1]] = junk
    try:
        loaded = load(objects)
    except InputError as error:
        assert str(error).startswith("object ")
    else:
        assert all(line for line in loaded.warnings)


@pytest.mark.parametrize("make", [pod, workload])
def test_a_dump_in_a_namespace_that_no_cluster_could_have_gets_a_warning(make):
    def doubts(namespace):
        warnings = load([pool(), dumped(make(meta={"namespace": namespace}))]).warnings
        return [line for line in warnings if "which no cluster has" in line]

    assert doubts("shop") == []
    (said,) = doubts("Shop ")
    assert "namespace 'Shop '" in said

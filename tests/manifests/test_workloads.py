import json

import pytest

from bayplan._controllers.disruption import DisruptionController
from bayplan._controllers.nodes import NodeController
from bayplan._errors import InputError
from bayplan._objects import (
    DISRUPTION_BUDGET,
    HOSTNAME,
    NAMESPACE,
    NODE,
    POD,
    RESOURCE_CLAIM,
    VOLUME,
    VOLUME_CLAIM,
    ZONE,
)
from bayplan._questions.capacity.copies import count_copies
from tests.devices.builders import template as claim_template
from tests.manifests.builders import (
    WholePods,
    autoscaler,
    claim_spec,
    container,
    dumped,
    load,
    names,
    node,
    obj,
    owned_by,
    placed_and_pending,
    pod,
    pods_of,
    pool,
    running_web,
    spec,
    stateful,
    workload,
)

SCRATCH = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("7Gi")}}}]


def test_a_pool_makes_labelled_nodes_round_the_zones():
    taints = [{"key": "gpu", "effect": "NoSchedule"}]
    labels = {"kubernetes.io/arch": "arm64"}
    nodes = load([pool(count=3, zones=["a", "b"], labels=labels, taints=taints)]).objects[NODE]
    assert [(n.labels[HOSTNAME], n.labels[ZONE]) for n in nodes] == [
        ("general-0", "a"),
        ("general-1", "b"),
        ("general-2", "a"),
    ]
    assert nodes[0].labels.items() >= (labels | {"kubernetes.io/os": "linux"}).items()
    assert nodes[0].allocatable == {"cpu": 4000, "memory": 16 << 30, "pods": 110}
    assert list(map(str, nodes[0].taints)) == ["gpu:NoSchedule"]


def test_pods_keep_the_order_of_the_input_behind_daemons():
    given = pod("a"), workload(replicas=2), dumped(pod("z")), workload("DaemonSet", "ds"), pool()
    pods = pods_of(*given, namespace="shop")
    assert [p.name.partition("-")[0] for p in pods] == ["ds", "a", "web", "web", "z"]
    assert [p.namespace for p in pods] == ["shop"] * 4 + ["default"]
    assert len({p.uid for p in pods}) == 5
    assert names(pods) == names(pods_of(*given, namespace="shop"))


def test_namespaces_carry_their_name_whether_given_or_not():
    loaded = load([obj("Namespace", "a", {"labels": {"k": "v"}}), pod(meta={"namespace": "b"})])
    labels = {n.metadata.name: n.metadata.labels for n in loaded.objects[NAMESPACE]}
    assert labels["a"] == {"k": "v", "kubernetes.io/metadata.name": "a"}
    assert labels["b"] == {"kubernetes.io/metadata.name": "b"}


def test_a_dumped_pod_is_not_admitted_again():
    limits = obj(
        "LimitRange", "r", spec={"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}
    )
    old, new = pods_of(limits, dumped(pod("old")), pod("new"))
    assert (old.request("memory"), old.spec.tolerations) == (0, ())
    assert new.request("memory") == 1 << 30


def test_finished_pods_go_and_terminating_ones_stay_without_counting_as_replicas():
    cluster = running_web()
    cluster[3]["status"]["phase"] = "Failed"
    cluster[5]["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    assert placed_and_pending(*cluster) == (2, 0)
    assert placed_and_pending(*cluster, workload(replicas=3)) == (2, 2)


def test_a_copied_dump_gets_a_uid_of_its_own():
    first = dumped(pod("a"))
    second = first | {"metadata": first["metadata"] | {"name": "b"}}
    assert len({p.uid for p in pods_of(first, second)}) == 2


def test_siblings_share_parts_but_keep_what_differs():
    cluster = running_web()
    cluster[5]["metadata"]["labels"] = {"canary": "yes"}
    cluster[7]["spec"]["containers"] = spec("2")["containers"]
    a, b, c = pods_of(*cluster)
    assert a.spec.containers is b.spec.containers
    assert [p.node_name for p in (a, b, c)] == ["n0", "n1", "n2"]
    assert (dict(b.labels), c.request("cpu")) == ({"canary": "yes"}, 2000)


@pytest.mark.parametrize("without", [(), ("ReplicaSet",), ("ReplicaSet", "Deployment")])
@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (workload(replicas=3), (3, 0)),
        (workload(replicas=5, pods=spec("0.1")), (3, 2)),
        (workload(replicas=1), (1, 0)),
        (workload(), (3, 0)),
        (workload(pods=spec("1")), (3, 1)),  # The first step of its rollout.
        (workload(pods=spec("1"), strategy={"type": "Recreate"}), (0, 3)),
        (workload(replicas=2, pods=spec(nodeSelector={"a": "b"})), (2, 1)),
        (workload(replicas=3, pods=spec("1"), paused=True), (3, 0)),
    ],
)
def test_a_running_workload_is_updated_not_doubled(manifest, expected, without):
    cluster = [each for each in running_web() if each["kind"] not in without]
    assert placed_and_pending(*cluster, manifest) == expected
    assert placed_and_pending(manifest, *cluster) == expected


def test_an_edited_dump_is_applied_over_the_original():
    assert placed_and_pending(*running_web(), dumped(workload(replicas=4))) == (3, 1)


@pytest.mark.parametrize(("cpu", "total"), [("100m", 150), ("1", 1050)])
def test_new_replicas_get_the_sidecars_that_running_ones_were_given(cpu, total):
    cluster = running_web(injected=[container("proxy", requests={"cpu": "50m"})])
    assert pods_of(*cluster, workload(replicas=4, pods=spec(cpu)))[-1].request("cpu") == total


def test_scaling_up_continues_the_running_revision():
    pods = pods_of(*running_web(), scale={"deployment/web": 5})
    assert [p.labels["pod-template-hash"] for p in pods] == ["abc"] * 5


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ({"web": 1}, "write KIND/NAME"),
        ({"sts/web": 1}, "no StatefulSet named 'web'"),
        ({"deploy/wbe": 1}, "did you mean web"),
        ({"rs/web-abc": 1}, "scale that instead"),
        ({"shop/deploy/web": 1}, "could mean default/deploy/web"),
        ({"deploy/web": 10**9}, "between 0 and 1,000,000"),
    ],
)
def test_bad_scaling_is_refused(scale, message):
    with pytest.raises(InputError, match=message):
        load(running_web(), scale=scale)


def test_a_dumped_workload_is_expanded_if_its_pods_were_left_out():
    assert placed_and_pending(running_web()[0]) == (0, 3)
    assert placed_and_pending(running_web()[0], dumped(pod())) == (0, 4)
    assert placed_and_pending(dumped(workload(), replicas=0), dumped(pod())) == (0, 1)


def test_an_autoscaler_sets_the_floor():
    assert len(pods_of(workload(), autoscaler(4))) == 4


def test_a_new_autoscaler_scales_a_running_workload():
    assert placed_and_pending(*running_web(), autoscaler(5)) == (3, 2)
    assert placed_and_pending(*running_web(), autoscaler(2)) == (3, 0)


def test_a_dump_from_another_cluster_is_expanded():
    here = [("v1", "Pod", json.dumps(dumped(pod(nodeName="n"))).encode())]
    elsewhere = running_web()[0]
    assert placed_and_pending(elsewhere, cluster=here) == (1, 3)
    here.append(("apps/v1", "Deployment", json.dumps(elsewhere).encode()))
    assert placed_and_pending(elsewhere, cluster=here) == (1, 0)


def test_a_snapshot_is_taken_as_whole_but_not_the_file_beside_it():
    record = {"apiVersion": "bayplan/v1", "kind": "Snapshot", "status": {"listed": []}}
    web, other = running_web()[0], dumped(pod(nodeName="n"))
    assert placed_and_pending({"kind": "List", "items": [other, web, record]}) == (1, 0)
    assert placed_and_pending({"kind": "List", "items": [other, record]}, web) == (1, 3)


def test_a_dump_without_its_uids_is_not_doubled():
    cluster = running_web()
    cluster[1]["spec"]["replicas"] = 3
    old = workload("ReplicaSet", "web-old", meta=owned_by("Deployment", "web"), replicas=1)
    for each in cluster:
        del each["metadata"]["uid"]
    assert placed_and_pending(*cluster, old) == (3, 0)
    assert placed_and_pending(*cluster[:2]) == (0, 3)


@pytest.mark.parametrize(("version", "healthy"), [("policy/v1", 1), ("policy/v1beta1", 0)])
def test_an_empty_selector_of_a_budget_means_what_its_version_says(version, healthy):
    budget = obj("PodDisruptionBudget", "b", spec={"selector": {}, "minAvailable": 1})
    [loaded] = load([pod(nodeName="n"), budget | {"apiVersion": version}]).objects[
        DISRUPTION_BUDGET
    ]
    assert loaded.status.current_healthy == healthy


def test_a_cron_job_counts_for_one_run_and_a_finished_job_for_none():
    assert len(pods_of(workload("CronJob", parallelism=2))) == 2
    done = [{"type": "Complete", "status": "True"}]
    assert pods_of(dumped(workload("Job"), conditions=done), workload("Job")) == []


def test_a_partition_holds_back_low_ordinals():
    cluster = [dumped(workload("StatefulSet", "db", replicas=2))]
    for name in ("db-0", "db-1"):
        cluster.append(dumped(pod(name, owned_by("StatefulSet", "db"), nodeName="n")))
    strategy = {"rollingUpdate": {"partition": 1}}
    update = workload("StatefulSet", "db", spec("1"), replicas=2, updateStrategy=strategy)
    pods = sorted(pods_of(*cluster, update), key=lambda p: p.name)
    assert [(p.node_name, p.request("cpu")) for p in pods] == [("n", 100), ("", 1000)]


def test_a_claim_manifest_does_not_unbind_the_running_claim():
    claim = obj("PersistentVolumeClaim", "data", spec=claim_spec())
    running = dumped(claim | {"spec": claim_spec(volumeName="pv")})
    [loaded] = load([running, claim]).objects[VOLUME_CLAIM]
    assert loaded.spec.volume_name == "pv"


def test_a_class_that_binds_at_once_gives_a_volume_in_its_topology():
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}]
    fast = obj("StorageClass", "fast", provisioner="a.b/c", allowedTopologies=zones)
    objects = load([fast, stateful(claims=claim_spec(storageClassName="fast"))]).objects
    [claim], [volume] = objects[VOLUME_CLAIM], objects[VOLUME]
    assert claim.bound and volume.names(claim)
    assert str(volume.spec.node_affinity.required.compile()) == f"{ZONE}=a"


def test_only_new_nodes_get_the_pods_of_a_dumped_daemon_set():
    agent = dumped(pod("agent-x", owned_by("DaemonSet", "agent"), nodeName="old"))
    cluster = dumped(workload("DaemonSet", "agent")), agent, dumped(node("old")), dumped(node("b"))
    loaded = load([*cluster, pool()])
    assert str(loaded.objects[POD][1].rules.required_nodes) == "metadata.name=general-0"
    assert len(loaded.objects[POD]) == 2
    nodes = loaded.world.controller(NodeController)
    nodes.join(nodes.new_nodes("general", 1))
    assert str(loaded.world.pending_pods()[-1].rules.required_nodes) == "metadata.name=general-1"


def replacement(world, pod):
    """The pod that comes in place of one that is preempted, if any does."""
    before = {each.uid for each in world.api.objects[POD].values()}
    world.end_pod(pod, "preempted")
    world.reconcile()
    return next((each for each in world.api.objects[POD].values() if each.uid not in before), None)


def test_copies_go_on_from_the_last_with_claims_of_their_own():
    world = load([pool(), stateful(replicas=2)]).world
    assert count_copies(world, "db-0").copies == 38
    assert names(world.api.objects[VOLUME_CLAIM].values())[:4] == [f"data-db-{n}" for n in range(4)]
    world = load([pool(), pod(volumes=SCRATCH)]).world
    count_copies(world, "p")
    claims, pods = (world.api.objects[kind].values() for kind in (VOLUME_CLAIM, POD))
    assert [each.metadata.controller.uid for each in claims] == [each.uid for each in pods]
    assert len({each.uid for each in pods}) == len(pods) > 40


@pytest.mark.parametrize("plugins", [(), (WholePods,)])
def test_a_stateful_pod_comes_back_under_its_name_with_fresh_scratch_space(plugins):
    loaded = load([stateful(pods=spec(volumes=SCRATCH))], plugins=plugins)
    [old] = loaded.objects[POD]
    new = replacement(loaded.world, old)
    assert (new.name, new.node_name, new.spec) == (old.name, "", old.spec)
    assert new.uid != old.uid
    claim = loaded.world.api.find(VOLUME_CLAIM, "db-0-tmp", "default")
    assert (claim.size, claim.metadata.controller.uid) == (7 << 30, new.uid)
    assert (new.raw is not None) == bool(plugins)


def test_a_replacement_has_a_device_claim_of_its_own():
    claiming = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpus"}]}
    cluster = running_web(1)
    cluster[1]["spec"]["template"]["spec"] |= claiming
    cluster[3]["spec"] |= claiming
    cluster[3]["metadata"]["resourceVersion"] = "1"
    loaded = load([*cluster, claim_template("gpus")])
    new = replacement(loaded.world, loaded.objects[POD][0])
    [claim] = loaded.world.api.objects[RESOURCE_CLAIM].values()
    assert [s.resource_claim_name for s in new.status.resource_claim_statuses] == names([claim])


def test_only_pods_with_a_controller_are_replaced():
    mirror = dumped(pod("etcd", owned_by("Node", "n0"), nodeName="n0"))
    loaded = load([*running_web(1), mirror, dumped(pod("bare", nodeName="n0"))])
    web, *others = loaded.objects[POD]
    new = replacement(loaded.world, web)
    assert (new.node_name, new.labels, new.status.phase) == ("", web.labels, "Pending")
    assert new.name != web.name
    assert [replacement(loaded.world, each) for each in others] == [None, None]


def test_a_budget_follows_its_pods_only_once_it_is_asked_to():
    fields = {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": "50%"}
    world = load([pool(), workload(replicas=3), obj("PodDisruptionBudget", "b", spec=fields)]).world
    world.settle()
    assert world.api.find(DISRUPTION_BUDGET, "b", "default").status.disruptions_allowed == 0
    world.controller(DisruptionController).follow()
    assert world.api.find(DISRUPTION_BUDGET, "b", "default").status.disruptions_allowed == 2

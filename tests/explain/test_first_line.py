"""The first line of `explain` is the cause, whatever keeps the pod from running."""

import json
from functools import partial

import pytest

from bayplan import InputError, Simulation
from bayplan._objects import ZONE
from bayplan.testing import node, nodes, pod
from tests.explain.builders import MOUNT, apart, disk, dumped, explain, run, workload

CORDON = {"unschedulable": True, "taints": ["node.kubernetes.io/unschedulable:NoSchedule"]}


@pytest.fixture
def bayplan(capsys, tmp_path):
    return partial(run, capsys, tmp_path)


def first_line(bayplan, objects, *argv):
    status, out, _ = bayplan(objects, "explain", *argv)
    return status, out.splitlines()[0]


CAUSES = {
    "no room on any of the 2 nodes (closest: needs 9 cpu, and the whole node has 8)": [
        node("a"),
        node("b", cpu=8),
        pod("p", cpu=9),
    ],
    "no room on the only node it may use (needs 1 nvidia.com/gpu, 0 free of 1)": [
        *nodes(3),
        node("gpu", gpu=1),
        node("reserved", gpu=8, taints=["team=ml:NoSchedule"]),
        pod("tenant", gpu=1, cpu=4, node="gpu"),
        pod("p", gpu=1, cpu=1),
    ],
    "each of the 3 nodes lacks the label disk=ssd, which the pod requires": [
        *nodes(3),
        pod("p", cpu=9, node_selector={"disk": "ssd"}),
    ],
    "the only node it may use has the taint a:NoSchedule, which the pod does not tolerate": [
        node("other"),
        node("n", labels={"disk": "ssd"}, taints=["a:NoSchedule"]),
        pod("p", node_selector={"disk": "ssd"}),
    ],
    "the only node it may use has the taint gpu:NoSchedule, which the pod does not tolerate": [
        *nodes(3),
        node("gpu", gpu=1, taints=["gpu:NoSchedule"]),
        pod("p", gpu=1),
    ],
    "a cordon rules out 2 of the 3 nodes, lack of room the other 1": [
        *nodes(2, **CORDON),
        node("tiny", cpu="1m"),
        pod("p", cpu=1),
    ],
    "a cordon rules out 2 of the 4 nodes, anti-affinity 1 and other causes 1": [
        *nodes(2, **CORDON),
        node("tiny", cpu="1m"),
        node("n"),
        pod("web", labels={"app": "web"}, node="n"),
        pod("p", cpu=1, affinity=apart("web")),
    ],
    "its volume rules out all 2 nodes (claim data is in zone c)": [
        *nodes(2, zone="a"),
        *disk(ZONE, "c"),
        pod("p", volumes=[MOUNT]),
    ],
    "it is held by the scheduling gate g": [node("n"), pod("p", scheduling_gates=[{"name": "g"}])],
    "no nodes available to schedule pods": [pod("p")],
    "": [node("n"), pod("p")],
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_is_about_the_nodes_that_are_meant_for_the_pod(cause):
    assert explain(*CAUSES[cause]).cause == cause


def test_brief_stops_at_the_cause_and_the_best_fix(bayplan):
    objects = [node("n", taints=["a:NoSchedule"]), workload("Deployment", pod("web"), 3)]
    status, out, _ = bayplan(objects, "explain", "web", "--brief")
    cause, fix = out.partition("\nDecided as")[0].splitlines()
    assert status == 1
    assert "(and 2 more) is Pending: the only node has the taint a:NoSchedule" in cause
    assert fix == "> Tolerate the taint a:NoSchedule: fits on n"


def test_another_schedulers_pod_is_called_that(bayplan):
    said = {"type": "PodScheduled", "status": "False", "message": "queue is full"}
    waiting = dumped(pod("p", scheduler_name="volcano"), conditions=[said])
    objects = [node("n"), waiting, pod("placed", scheduler_name="volcano", node="n")]
    _, out, _ = bayplan(objects, "explain", "p")
    assert out.startswith("default/p is Pending: it is another scheduler's pod, and waits for volc")
    assert "That scheduler last said: queue is full." in out
    assert "Set schedulerName: default-scheduler: fits on n" in out
    _, out, _ = bayplan(objects, "explain", "placed")
    assert out.startswith("default/placed runs on n. It is another scheduler's pod.\n\nDecided as")


def unstarted(reason, *false_conditions, name="p", statuses="containerStatuses", **fields):
    manifest = pod(name, node="n", **fields)
    (container,) = manifest["spec"]["containers"]
    container |= {"name": "main", "image": "app:typo"}
    waiting = [{"name": "main", "state": {"waiting": {"reason": reason}}}] if reason else []
    conditions = [{"type": each, "status": "False"} for each in ("Ready", *false_conditions)]
    return dumped(manifest, phase="Pending", conditions=conditions, **{statuses: waiting})


@pytest.mark.parametrize(
    ("stuck", "cause"),
    [
        (unstarted("ErrImagePull"), "container main cannot pull the image app:typo (ErrImagePull)"),
        (unstarted("CreateContainerConfigError"), "main cannot start (CreateContainerConfigError)"),
        (unstarted("CrashLoopBackOff", statuses="initContainerStatuses"), "(CrashLoopBackOff)"),
        (unstarted("PodInitializing", "Initialized"), "its init containers have not finished"),
        (unstarted("ContainerCreating", "PodReadyToStartContainers"), "a volume to mount"),
        (unstarted(""), "the kubelet has not reported"),
    ],
)
def test_a_pod_that_has_a_node_may_still_be_pending(bayplan, stuck, cause):
    _, line = first_line(bayplan, [node("n"), stuck], "p")
    assert line.startswith("default/p has a node, n, but is still Pending: ")
    assert cause in line


def test_a_pod_waits_for_a_disk_that_is_attached_elsewhere(bayplan):
    holder = dumped(pod("holder", node="other", volumes=[MOUNT]), phase="Running")
    stuck = unstarted("ContainerCreating", volumes=[MOUNT])
    objects = [node("n", zone="a"), node("other", zone="a"), *disk(ZONE, "a"), stuck, holder]
    assert "claim data is attached to other for holder" in first_line(bayplan, objects, "p")[1]
    assert "runs on other" in first_line(bayplan, objects, "holder")[1]


def test_a_snapshot_keeps_why_a_container_waits_and_it_is_found_without_a_name(bayplan):
    objects = [node("n"), unstarted("ImagePullBackOff"), unstarted("ContainerCreating", name="new")]
    _, snapshot, _ = bayplan(objects, "snapshot")
    _, out, _ = bayplan(json.loads(snapshot)["items"], "explain")
    (line,) = out.partition("\nDecided as")[0].splitlines()
    assert line.startswith("default/p: it is Pending on n: container main cannot pull the image")


def policy(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "team"}, "spec": spec}


QUOTA = policy("ResourceQuota", hard={"requests.cpu": "1"})
LIMITS = policy("LimitRange", limits=[{"type": "Container", "max": {"cpu": "1"}}])
WEB = workload("Deployment", pod("web", cpu=2), 2)
BYSTANDER = dumped(pod("bystander", node="n"), phase="Running")
FAILURE = {"type": "ReplicaFailure", "status": "True", "message": "the webhook says no"}


@pytest.mark.parametrize("names", [["deploy/web"], []])
@pytest.mark.parametrize(
    ("objects", "reason", "words"),
    [
        ([QUOTA, WEB], "Quota", "ResourceQuota default/team"),
        ([QUOTA, dumped(WEB, observedGeneration=1)], "Quota", "2 pods are missing: ResourceQuota"),
        ([LIMITS, dumped(WEB, observedGeneration=1)], "LimitRange", "LimitRange"),
        (
            [dumped(WEB, observedGeneration=1, conditions=[FAILURE])],
            "ReplicaFailure",
            "the webhook says no",
        ),
        ([dumped(WEB, observedGeneration=1)], "MissingPods", "does not tell why"),
    ],
)
def test_a_workload_is_told_why_its_pods_do_not_exist(bayplan, names, objects, reason, words):
    objects = [node("n"), BYSTANDER, *objects]
    status, line = first_line(bayplan, objects, *names)
    assert (status, line.split(": ")[0], words in line) == (1, "default/deploy/web", True)
    (finding,) = json.loads(bayplan(objects, "explain", *names, "-o", "json")[1])["findings"]
    assert (finding["reason"], finding["podCount"]) == (reason, 2)


def test_a_pod_that_the_api_server_refuses_can_be_named(bayplan):
    objects = [node("n"), QUOTA, pod("p", cpu=2)]
    status, line = first_line(bayplan, objects, "pod/p")
    assert (status, "ResourceQuota default/team" in line) == (1, True)
    with pytest.raises(InputError, match="ResourceQuota default/team"):
        Simulation(*objects).explain("p")


def test_a_suspended_job_has_no_pods(bayplan):
    job = workload("Job", pod("etl", restart_policy="Never")) | {"apiVersion": "batch/v1"}
    job["spec"] = {"template": job["spec"]["template"], "suspend": True}
    line = "default/job/etl: it has no pods, as it is suspended."
    assert first_line(bayplan, [node("n"), job], "job/etl") == (1, line)


def test_a_new_deployment_that_is_paused_has_no_pods(bayplan):
    paused = WEB | {"spec": WEB["spec"] | {"paused": True}}
    status, line = first_line(bayplan, [node("n"), paused], "web")
    assert (status, line.startswith("default/deploy/web: it is paused")) == (1, True)


@pytest.mark.parametrize(("cpu", "status"), [(9, 1), (1, 0)])
def test_a_statefulsets_later_pod_waits_for_the_first(bayplan, cpu, status):
    objects = [node("n"), workload("StatefulSet", pod("db", cpu=cpu), 3)]
    line = "default/db-2: it does not exist yet, as OrderedReady waits for db-0 to be ready."
    assert first_line(bayplan, objects, "db-2") == (status, line)
    assert bayplan(objects, "explain", "db-3")[0] == 2
    assert "2 pods are missing, as OrderedReady waits" in bayplan(objects, "explain", "db")[1]


@pytest.mark.parametrize("names", [["web"], []])
def test_a_changed_manifest_is_judged_by_its_new_pods(bayplan, names):
    running = dumped(workload("Deployment", pod("web", cpu=9), 1), replicas=1)
    replica_set = dumped(workload("ReplicaSet", pod("web-old", cpu=9), 1), running, replicas=1)
    old = dumped(pod("web-old-1", cpu=9, labels={"app": "web"}), replica_set, phase="Pending")
    cluster = [node("n"), running, replica_set, old]
    assert first_line(bayplan, cluster, *names)[1].startswith("default/web-old-1 is Pending")
    fixed = workload("Deployment", pod("web", cpu=1), 1)
    status, out, _ = bayplan([*cluster, fixed], "explain", *names)
    assert (status, "web-old-1" in out, "fits on 1 of 1 node" in out) == (0, False, True)

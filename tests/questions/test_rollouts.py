"""Rollouts that meet what the cluster is in the middle of: a Pending pod, or an earlier rollout."""

import pytest

from bayplan._objects import merge_patch
from bayplan.testing import node
from tests.questions.builders import budget, dumped, running, thing, workload

A = dumped(node("a", cpu=4))
REVISION = "deployment.kubernetes.io/revision"
DELETES_FIRST = {
    "StatefulSet": {},
    "DaemonSet": {},
    "Deployment": {"strategy": {"type": "Recreate"}},
}


def errors(reply):
    assert reply.status == (not reply.json["ok"])
    return [each for each in reply.json["findings"] if each["severity"] == "error"]


def owned_by(name, pod):
    pod["metadata"]["ownerReferences"][0] |= {"name": name, "uid": name}
    return pod


def update_beside_a_pending_pod(kind, policy, waiting_cpu=3):
    """`web` fills the node, before and after. The Pending pod has a lower priority."""
    high = thing("scheduling.k8s.io/v1", "PriorityClass", "high", value=9, preemptionPolicy=policy)
    named = {"spec": {"template": {"spec": {"priorityClassName": "high"}}}}
    replicas = None if kind == "DaemonSet" else 1
    old, new = (
        merge_patch(workload(kind, "web", replicas, DELETES_FIRST[kind], cpu=cpu), named)
        for cpu in (3, "3100m")
    )
    if kind == "Deployment":
        own = owned_by("web-1", running("web-0", "a", cpu=3, labels={"pod-template-hash": "1"}))
    else:
        own = running("web-0", "a", kind=kind, cpu=3)
    own["spec"] |= {"priority": 9, "priorityClassName": "high"}
    return A, dumped(high), dumped(old), own, running("next-1", None, cpu=waiting_cpu), new


@pytest.mark.parametrize("release", ["1.31", "1.34"])
@pytest.mark.parametrize("kind", DELETES_FIRST)
def test_a_pending_pod_can_take_the_room_before_the_new_pod_exists(ask, kind, release):
    reply = ask(f"check --emulated-version {release}", *update_beside_a_pending_pod(kind, "Never"))
    (error,) = errors(reply)
    assert error["object"].endswith("/web")
    assert "preemptionPolicy=Never" in error["message"]
    assert reply.json["findings"][-1]["reason"] == "Order"


@pytest.mark.parametrize("kind", DELETES_FIRST)
@pytest.mark.parametrize(("policy", "cpu"), [("PreemptLowerPriority", 3), ("Never", 5)])
def test_the_room_is_safe_if_it_is_won_back_or_too_small(ask, kind, policy, cpu):
    strict = dumped(budget("next", "next", minAvailable=1))
    assert errors(ask("check", strict, *update_beside_a_pending_pod(kind, policy, cpu))) == []


def test_winning_the_room_back_can_fail_a_job_or_lose_a_bare_pod(ask):
    *cluster, bare, release = update_beside_a_pending_pod("DaemonSet", "PreemptLowerPriority")
    del bare["metadata"]["ownerReferences"]
    assert [each["reason"] for each in errors(ask("check", *cluster, bare, release))] == [
        "Preemption"
    ]
    for retries, reasons in (0, ["JobFailed"]), (1, []):
        job = dumped(workload("Job", "task", more={"backoffLimit": retries}, cpu=3))
        reply = ask("check", *cluster, job, running("task-1", None, kind="Job", cpu=3), release)
        assert [each["reason"] for each in errors(reply)] == reasons


def stuck_stateful_set(new_cpu):
    """The update has got as far as db-2, which is not ready."""
    status = {"status": {"replicas": 3, "updatedReplicas": 1, "updateRevision": "new"}}
    pods = [
        running(
            f"db-{n}",
            "a",
            kind="StatefulSet",
            ready=n < 2,
            cpu=1,
            labels={"controller-revision-hash": "old" if n < 2 else "new"},
        )
        for n in range(3)
    ]
    return A, dumped(workload("StatefulSet", "db", 3, cpu=new_cpu)) | status, pods


@pytest.mark.parametrize(("cpu", "fits"), [(2, True), (3, False)])
def test_scaling_away_the_pod_that_an_update_waits_for_lets_it_go_on(ask, cpu, fits):
    cluster, smaller = stuck_stateful_set(cpu), workload("StatefulSet", "db", 2, cpu=cpu)
    for reply in ask("check --scale sts/db=2", *cluster), ask("check", *cluster, smaller):
        assert reply.json["workloads"] == [
            {"name": "default/sts/db", "placed": 1 + fits, "pending": 1 - fits}
        ]
        assert bool(errors(reply)) != fits


def test_a_stuck_update_is_not_held_against_a_manifest_that_changes_nothing(ask):
    reply = ask("check", *stuck_stateful_set(3), workload("StatefulSet", "db", 3, cpu=3))
    assert (errors(reply), reply.json["workloads"]) == ([], [])


def deployment_of_three_old_pods(revision, cpu):
    """They are of revision 1, and leave 1 cpu free. A new pod has to start before one goes."""
    web = dumped(workload("Deployment", "web", 3, cpu=cpu), annotations={REVISION: revision})
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "controller": True}
    replica_set = dumped(
        workload("ReplicaSet", "web-1", 3, cpu=1),
        uid="web-1",
        annotations={REVISION: "1"},
        ownerReferences=[owner | {"uid": web["metadata"]["uid"]}],
    )
    pods = [running(f"web-{n}", "a", cpu=1, labels={"pod-template-hash": "1"}) for n in range(3)]
    return A, web, replica_set, [owned_by("web-1", each) for each in pods]


@pytest.mark.parametrize(
    ("revision", "cpu", "placed", "reasons"),
    [("1", 1, [], []), ("2", "1500m", [2], []), ("2", 2, [1], ["RolloutStalled"])],
)
def test_scaling_a_deployment_finishes_its_rollout(ask, revision, cpu, placed, reasons):
    reply = ask("check --scale deploy/web=2", *deployment_of_three_old_pods(revision, cpu))
    assert [each["placed"] for each in reply.json["workloads"]] == placed
    assert [each["reason"] for each in errors(reply)] == reasons


def test_a_parallel_update_names_the_pod_that_it_waits_for(ask):
    """It does not wait for db-0."""
    more = {"podManagementPolicy": "Parallel"}
    pods = [running(f"db-{n}", "a", kind="StatefulSet", ready=n > 0, cpu=1) for n in range(3)]
    old, new = (workload("StatefulSet", "db", 3, more, cpu=cpu) for cpu in (1, 9))
    (error,) = errors(ask("check", A, dumped(old), pods, new))
    assert "as db-2 stays Pending" in error["message"]

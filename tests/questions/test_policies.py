"""How the commands answer when a policy bears on more than one new object."""

import pytest

from bayplan.testing import node
from tests.devices.builders import device_class, gpus, template, user
from tests.questions.builders import claim, deployment, dumped, quota, running, thing, workload


def findings(reply):
    return [(each["reason"], each["severity"]) for each in reply.json["findings"]]


@pytest.mark.parametrize(
    ("unavailable", "found"), [(1, []), (0, [("Quota", "error"), ("RolloutStalled", "error")])]
)
def test_a_rollout_waits_for_a_device_quota(ask, needs_cel, unavailable, found):
    def trainer(image):
        limits = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": unavailable}}
        made = deployment("train", 1, more={"strategy": limits})
        made["spec"]["template"]["spec"] = user("p", template="t")["spec"]
        made["spec"]["template"]["spec"]["containers"][0]["image"] = image
        return made

    old = running("train-1", "a")
    old["spec"] = trainer("old")["spec"]["template"]["spec"] | {"nodeName": "a"}
    entry = old["spec"]["resourceClaims"][0]["name"]
    old["status"]["resourceClaimStatuses"] = [{"name": entry, "resourceClaimName": "held"}]
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": "train-1",
        "uid": old["metadata"]["uid"],
        "controller": True,
    }
    held = thing("resource.k8s.io/v1", "ResourceClaim", "held", spec=template("t")["spec"]["spec"])
    parent = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "name": "train",
        "uid": "Deployment-train",
        "controller": True,
    }
    cluster = [
        *(node("a"), gpus("a", 2), device_class(), template("t"), old),
        dumped(held, ownerReferences=[owner]),
        dumped(trainer("old")),
        dumped(trainer("old") | {"kind": "ReplicaSet"}, ownerReferences=[parent]),
        quota(
            "q", {f"{device_class()['metadata']['name']}.deviceclass.resource.k8s.io/devices": 1}
        ),
    ]
    assert sorted(findings(ask("check", cluster, trainer("new")))) == found


@pytest.mark.parametrize(("jobs", "found"), [(0, [("Quota", "error")]), (1, [])])
def test_a_cron_job_needs_quota_for_its_job(ask, jobs, found):
    spec = {"schedule": "@daily", "jobTemplate": {"spec": workload("Job", "report")["spec"]}}
    cron_job = thing("batch/v1", "CronJob", "report", spec=spec)
    assert (
        findings(ask("check", node("a"), quota("q", {"count/jobs.batch": jobs}), cron_job)) == found
    )


@pytest.mark.parametrize(
    ("allows", "found"),
    [
        ({}, [("PartialInput", "warning")]),
        ({"allowVolumeExpansion": True}, []),
        ({"allowVolumeExpansion": False}, [("Admission", "error")]),
    ],
)
def test_a_snapshot_may_not_show_whether_a_claim_can_grow(
    ask, bayplan, saved, tmp_path, allows, found
):
    disks = dumped(
        thing("storage.k8s.io/v1", "StorageClass", "disks", provisioner="a.b/c", **allows)
    )
    stored = dumped(claim("data", storageClassName="disks")) | {"status": {"phase": "Bound"}}
    (snapshot := tmp_path / "snapshot.json").write_text(
        bayplan("snapshot", "-f", saved(node("a"), disks, stored)).out
    )
    larger = claim("data", storageClassName="disks", resources={"requests": {"storage": "2Gi"}})
    assert findings(ask(f"check -f {snapshot}", larger)) == found


@pytest.mark.parametrize(("namespace", "is_warned"), [("default", False), ("shpo", True)])
def test_a_namespace_that_the_cluster_lacks_gets_a_warning(ask, namespace, is_warned):
    marker = thing("bayplan/v1", "Snapshot", "s", status={"listed": ["namespaces"]})
    cluster = node("a"), dumped(thing("v1", "Namespace", "default")), marker
    warnings = ask(f"simulate -n {namespace}", *cluster, deployment("web", 1)).json["warnings"]
    assert any(f"Namespace {namespace}: the cluster lacks it" in w for w in warnings) == is_warned


def test_a_replacement_gets_a_default_priority_class_that_is_newer_than_its_pod(ask):
    old = running("web-1", "a")
    old["spec"]["priority"] = 0
    usual = thing("scheduling.k8s.io/v1", "PriorityClass", "usual", value=5, globalDefault=True)
    none = quota("q", {"pods": 0})
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["usual"]}
    none["spec"]["scopeSelector"] = {"matchExpressions": [scope]}
    cluster = node("a"), node("b"), dumped(workload("ReplicaSet", "web", 1)), old, none
    assert ask("drain a", *cluster).json["safe"]
    assert [each["reason"] for each in ask("drain a", *cluster, usual).json["blockers"]] == [
        "Quota"
    ]

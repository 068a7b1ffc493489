import json
import re
from xml.etree import ElementTree

import pytest

from bayplan._questions.check import REASONS
from bayplan.testing import node, pod
from tests import manual
from tests.questions.builders import (
    budget,
    claim,
    deployment,
    dumped,
    mounting,
    quota,
    running,
    thing,
    volume,
    workload,
)

A, B = (dumped(node(name, cpu=4)) for name in "ab")
HIGH = thing("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)
URGENT = deployment("urgent", 1, cpu=4)
URGENT["spec"]["template"]["spec"]["priorityClassName"] = "high"


def found(reply):
    """The findings, apart from those about how small these dumps are."""
    assert reply.status == (not reply.json["ok"])
    findings = [each for each in reply.json["findings"] if each["reason"] != "PartialInput"]
    return [(each["reason"], each["severity"], each["object"]) for each in findings]


def running_web(replicas, nodes, more=None, **fields):
    """A dumped Deployment with one pod on each of `nodes`."""
    pods = [
        running(f"web-{i}", n, labels={"pod-template-hash": "1"}, **fields)
        for i, n in enumerate(nodes)
    ]
    for each in pods:
        each["metadata"]["ownerReferences"][0]["name"] = "web-1"
    return [dumped(workload("Deployment", "web", replicas, more, **fields)), *pods]


def test_a_pod_that_was_pending_before_does_not_count(ask):
    cluster = A, running("old-1", None, cpu=9)
    reply = ask("check", *cluster, deployment("web", 2, cpu=2))
    assert (found(reply), reply.json["pendingBefore"]) == ([], 1)
    assert reply.json["workloads"] == [{"name": "default/deploy/web", "placed": 2, "pending": 0}]
    reply = ask("check", *cluster, deployment("web", 3, cpu=2))
    assert found(reply) == [("Unschedulable", "error", "default/deploy/web")]
    assert reply.json["findings"][0]["message"].startswith(
        "1 of 3 new pods would stay Pending: 0/1"
    )


@pytest.mark.parametrize(
    ("release", "reasons"),
    [
        (deployment("web", 2, cpu=1), []),
        (deployment("web", 3, cpu=1), ["Quota"]),
        (deployment("web", 2, cpu="1100m"), ["RolloutStalled"]),
    ],
)
def test_a_workload_that_is_short_of_pods_counts_only_if_it_changes(ask, release, reasons):
    cluster = A, running_web(2, "a", cpu=1), dumped(quota("q", {"pods": 1}))
    assert [each[0] for each in found(ask("check", *cluster, release))] == reasons


def test_resuming_a_paused_deployment_starts_its_rollout(ask):
    _, *pods = running_web(1, "a", cpu=1)
    paused = dumped(workload("Deployment", "web", 1, {"paused": True}, cpu=4))
    resumed = workload("Deployment", "web", 1, {"paused": False}, cpu=4)
    assert found(ask("check", A, pods, paused, resumed)) == [
        ("RolloutStalled", "error", "default/deploy/web")
    ]
    assert found(ask("check", A, B, pods, paused, resumed)) == []


def test_a_victim_fails_the_release_if_it_does_not_come_back_or_breaks_a_budget(ask):
    full, half = running("big-1", "b", cpu=2, priority=5000), running_web(1, "a", cpu=2)
    warned = ("Preemption", "warning", "default/deploy/web")
    assert found(ask("check", A, B, full, half, HIGH, URGENT)) == [warned]
    assert found(ask("check", A, half, HIGH, URGENT)) == [
        ("Unschedulable", "error", "default/deploy/web"),
        warned,
    ]
    guarded = budget("web", "web", minAvailable=1)
    assert found(ask("check", A, B, full, half, guarded, HIGH, URGENT)) == [
        ("Budget", "error", "default/pdb/web"),
        warned,
    ]
    bare = dumped(pod("debug", cpu=2, node="a"))
    assert found(ask("check", A, bare, HIGH, URGENT)) == [("Preemption", "error", "default/debug")]


def test_the_victims_of_a_pod_that_was_pending_before_do_not_count(ask):
    cluster = A, running_web(1, "a", cpu=2), running("old-1", None, cpu=3, priority=1000)
    assert found(ask("check", *cluster, deployment("tiny", 1, cpu=1))) == []


def test_scaling_down_to_what_a_budget_requires_is_a_warning(ask):
    status = {"expectedPods": 2, "currentHealthy": 2, "desiredHealthy": 1, "disruptionsAllowed": 1}
    guard = dumped(budget("web", "web", minAvailable=1)) | {"status": status}
    reply = ask("check --scale deploy/web=1", A, running_web(2, "aa", cpu=1), guard)
    assert found(reply) == [("Budget", "warning", "default/pdb/web")]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"schedulerName": "volcano"}, "OtherScheduler"),
        ({"schedulingGates": [{"name": "example.com/wait"}]}, "SchedulingGated"),
        ({"priorityClassName": "absent"}, "PriorityClass"),
        ({"runtimeClassName": "absent"}, "RuntimeClass"),
    ],
)
def test_what_cannot_be_vouched_for_fails_unless_it_is_allowed(ask, spec, reason):
    release = deployment("web", 1, cpu=1)
    release["spec"]["template"]["spec"] |= spec
    assert found(ask("check", A, release)) == [(reason, "error", "default/deploy/web")]
    allowed = ask(f"check --allow {reason}", A, release)
    assert (allowed.status, found(allowed)) == (0, [(reason, "warning", "default/deploy/web")])
    assert ask("check --allow Quota", A, release).status == 1


def test_a_manifest_of_which_no_pod_can_be_made_is_invalid_and_cannot_be_allowed(ask):
    release = deployment("web", 1, cpu=2)
    release["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"cpu": 1}
    assert found(ask("check", A, release)) == [("Invalid", "error", "default/deploy/web")]
    assert ask("check --allow Invalid", A, release).status == 2
    assert ask("simulate", A, release).status == 2


def test_bad_usage(ask, bayplan, saved):
    assert "is empty: did the" in bayplan("check", "-f", saved(A), "-f", saved()).err
    assert "did you mean Quota?" in ask("check --allow quotas", A).err
    assert "nothing to check" in bayplan("check", "--cluster").err


def test_junit_has_a_case_for_each_workload_and_keeps_text_as_text(ask):
    odd = deployment("web", 1, cpu=1)
    odd["spec"]["template"]["spec"]["schedulerName"] = "<a>&\x01"
    reply = ask("check -o junit", node("a"), odd, deployment("api", 1, cpu=1))
    (suite,) = ElementTree.fromstring(reply.out)
    assert (reply.status, suite.get("tests"), suite.get("failures")) == (1, "2", "1")
    assert suite.find("testcase[@name='default/deploy/api']/failure") is None
    assert "<a>&\\x01" in suite.find("testcase[@name='default/deploy/web']/failure").text


def test_the_manual_lists_every_reason():
    rows = re.findall(r"^\| (`.*?`) \| (?:error|warning)", manual.read("check.md"), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(rows))) == set(REASONS)


@pytest.mark.parametrize("applied", [None, 2])
def test_leaving_out_a_count_that_kubectl_applied_is_warned_of(ask, applied):
    stored, *pods = running_web(2, "aa", cpu=1)
    last = json.dumps(deployment("web", applied, cpu=1))
    stored["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": last}
    reply = ask("check", A, stored, pods, deployment("web", None, cpu=1))
    assert ("scales the workload to 1" in reply.err) == bool(applied)


def test_a_release_that_needs_a_lucky_tie_fails_and_says_so_whichever_run_comes_first(ask):
    """The new pod starts only beside the old one, and a pod as large makes b just as good."""
    disk = volume("disk"), claim("data", "disk")
    fields = {"cpu": 1, "volumes": mounting("data")}
    cluster = A, B, *disk, running_web(1, "a", **fields), running("other-1", "b", cpu=1)
    release = workload("Deployment", "web", 1, **fields | {"cpu": "1100m"})
    for seed in range(6):
        assert found(ask(f"check --seed {seed}", *cluster, release)) == [
            ("RolloutStalled", "error", "default/deploy/web"),
            ("Order", "warning", "the release"),
        ]

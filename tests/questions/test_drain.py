import re

import pytest

from bayplan._objects import HOSTNAME, ZONE
from bayplan._questions.drain import verdict
from bayplan._questions.drain.run import DrainRun
from bayplan.testing import node, pod
from tests.questions.builders import (
    budget,
    claim,
    deployment,
    dumped,
    mounting,
    over_zones,
    pool,
    quota,
    running,
    thing,
    volume,
    workload,
)

A, B, C = (node(name, zone=name) for name in "abc")


def reasons(answer, key="blockers"):
    return {
        (each["reason"], *sorted(name.partition("/")[2] for name in each["pods"]))
        for each in answer[key]
    }


def targets(answer):
    return {move["name"]: move["node"] for move in answer["pods"]}


def test_pods_move_and_daemons_stay(ask):
    mirror = pod("etcd", cpu=1, node="a", annotations={"kubernetes.io/config.mirror": "x"})
    daemon = running("logs-1", "a", kind="DaemonSet")
    reply = ask(
        "drain a", A, B, running("web-1", "a", cpu=4), running("web-2", "b"), daemon, mirror
    )
    assert (reply.status, reply.json["safe"], targets(reply.json)) == (0, True, {"web-1": "b"})
    assert sorted(reply.json["staying"]) == ["default/etcd", "default/logs-1"]
    assert "no PodDisruptionBudgets" in reply.err


def test_pods_that_fit_alone_must_fit_together(ask):
    objects = A, B, C, running("web-1", "a", cpu=3), running("web-2", "b", cpu=3)
    assert [ask(f"drain {name}", *objects).status for name in "ab"] == [0, 0]
    reply = ask("drain -l kubernetes.io/hostname!=c", *objects)
    assert (reply.status, reasons(reply.json)) == (1, {("Unschedulable", "web-2")})
    assert reply.json["blockers"][0]["message"] == "c: needs 3 cpu, 1 free of 4"


def test_a_fit_that_takes_preemption_is_not_safe(ask):
    low = running("batch-1", "b", cpu=3)
    answer = ask("drain a", A, B, running("web-1", "a", cpu=3, priority=10), low).json
    assert (targets(answer), reasons(answer)) == ({"web-1": "b"}, {("Preemption", "batch-1")})
    assert answer["preemptions"][0]["preemptor"] == "default/web-1"


def test_a_fit_that_depends_on_the_order_is_not_safe(ask):
    """The small pod prefers the emptier node, which alone can take the large one."""
    pods = running("large-1", "a", cpu=3), running("small-1", "a", cpu=1)
    answer = ask("drain a", A, node("b", cpu=3), node("c", cpu=1), *pods).json
    assert reasons(answer) == {("Unschedulable", "large-1"), ("Order",)}


def test_like_pods_that_fit_only_with_some_ties_are_not_safe(ask):
    """A pod on b shuts the other out of c and d. One on c or d leaves it the opposite node."""
    places = {"a": "00", "b": "11", "c": "12", "d": "21"}
    nodes = [node(n, labels={"rack": rack, "feed": feed}) for n, (rack, feed) in places.items()]
    selector = {"matchLabels": {"app": "web"}}
    terms = [{"topologyKey": key, "labelSelector": selector} for key in ("rack", "feed")]
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    pods = [running(f"web-{i}", "a", cpu=1, affinity=apart) for i in (1, 2)]
    answers = [ask(f"drain a --seed {seed}", nodes, pods).json for seed in range(6)]
    assert [each["safe"] for each in answers] == [False] * 6
    assert any(("Order",) in reasons(each) for each in answers)


def test_a_disk_that_only_some_orders_keep_on_one_node_is_not_safe(ask):
    """Both pods go to b, unless the large one comes first. There is room in either order."""
    nodes = node("a", cpu=16), node("b", cpu=16), node("c", cpu=12)
    disk = volume("disk"), claim("shared", "disk")
    pods = [
        running(name, "a", cpu=cpu, volumes=mounting("shared"))
        for name, cpu in (("first-1", 1), ("second-1", 8))
    ]
    answer = ask("drain a", *nodes, *disk, pods).json
    assert reasons(answer) == {("MultiAttach", "first-1"), ("Order",)}


def test_a_pod_that_is_pending_anyway_does_not_block(ask):
    answer = ask("drain a", A, B, running("web-1", "a", cpu=1), running("huge-1", "", cpu=99)).json
    assert answer["safe"]
    assert ("PendingPods", "huge-1") in reasons(answer, "cautions")


def test_the_daemons_of_added_nodes_are_not_called_pending_pods(ask):
    cluster = A, pool("new", 0), workload("DaemonSet", "logs"), running("web-1", "a", cpu=1)
    answer = ask("drain a --add-nodes new=1", *cluster, running("next-1", "", cpu=1)).json
    pending = [each for each in reasons(answer, "cautions") if each[0] == "PendingPods"]
    assert pending == [("PendingPods", "next-1")]


def test_a_pending_pod_that_fits_takes_its_room_first(ask):
    pods = running("web-1", "a", cpu=3), running("next-1", "", cpu=3)
    answer = ask("drain a", A, B, *pods).json
    assert reasons(answer) == {("Unschedulable", "web-1")}


def test_a_release_that_needs_the_drained_node_is_not_passed_over(ask):
    release = deployment("new", 1, node_selector={ZONE: "a"})
    assert [b["reason"] for b in ask("drain a", A, B, release).json["blockers"]] == [
        "Unschedulable"
    ]


def test_a_cordoned_zone_still_counts_for_spread(ask):
    pods = [running(f"web-{z}", z, topology_spread_constraints=over_zones("web")) for z in "abc"]
    assert reasons(ask("drain a", A, B, C, pods).json) == {("Unschedulable", "web-a")}


def test_a_pod_that_tolerates_the_cordon_comes_back(ask):
    pods = (
        running("any-1", "a", cpu=1, tolerations=[{"operator": "Exists"}]),
        running("x-1", "b", cpu=2),
    )
    assert reasons(ask("drain a", A, B, *pods).json) == {("ComesBack", "any-1")}


def test_bare_pods_block_and_local_data_is_named(ask):
    scratch = running("web-1", "a", volumes=[{"name": "tmp", "emptyDir": {}}])
    logs = running("logs-1", "a", volumes=[{"name": "logs", "hostPath": {"path": "/var/log"}}])
    answer = ask("drain a", A, B, pod("debug", node="a"), scratch, logs).json
    assert reasons(answer) == {("NoController", "debug")}
    assert {("LocalStorage", "web-1"), ("LocalStorage", "logs-1")} <= reasons(answer, "cautions")


def test_an_owner_that_is_being_deleted_replaces_no_pod(ask, bayplan, saved, tmp_path):
    owner = dumped(workload("ReplicaSet", "web", 1), deletionTimestamp="2026-01-01T00:00:00Z")
    cluster, snapshot = (A, B, owner, running("web-1", "a")), tmp_path / "snapshot.json"
    snapshot.write_text(bayplan("snapshot", "-f", saved(*cluster)).out)
    for reply in ask("drain a", *cluster), bayplan("drain", "a", "-f", snapshot, "-o", "json"):
        assert reasons(reply.json) == {("NoController", "web-1")}
        assert "ReplicaSet web is being deleted" in reply.out


@pytest.mark.parametrize(("key", "place"), [(HOSTNAME, "blockers"), (ZONE, "cautions")])
def test_pinned_volumes_are_named(ask, key, place):
    storage = volume("disk", key, "a"), claim("data", "disk")
    db = running("db-0", "a", kind="StatefulSet", volumes=mounting("data"))
    answer = ask("drain a", A, B, node("a2", zone="a"), *storage, db).json
    assert ("PinnedVolume", "db-0") in reasons(answer, place)
    assert targets(answer) == {"db-0": "a2" if key == ZONE else None}


def test_only_a_statefulsets_terminating_pod_needs_room_again(ask):
    gone = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    pods = (
        running("db-0", "a", kind="StatefulSet", metadata=gone),
        running("web-1", "a", metadata=gone),
    )
    assert targets(ask("drain a", A, B, *pods).json) == {"db-0": "b"}


@pytest.mark.parametrize(
    ("spec", "spare_cpu", "blocks"),
    [
        ({"minAvailable": 3}, 4, True),
        ({"minAvailable": 2}, 4, False),
        ({"minAvailable": 2}, 1, True),  # No replacement ever frees the budget.
        ({"maxUnavailable": 0}, 4, True),
        ({"maxUnavailable": "50%"}, 4, False),
    ],
)
def test_budgets(ask, spec, spare_cpu, blocks):
    pods = [running(f"web-{n}", home, cpu=1) for n, home in enumerate("aab")]
    answer = ask("drain a", A, node("b", cpu=spare_cpu), pods, budget("web", "web", **spec)).json
    assert (("Budget", "web-0", "web-1") in reasons(answer)) == blocks


def test_a_budget_counts_the_pods_that_a_release_adds(ask):
    stale = dumped(budget("web", "web", minAvailable=1)) | {"status": {"disruptionsAllowed": 0}}
    assert ask("drain a", A, B, deployment("web", 2), stale).json["safe"]
    assert not ask(
        "drain a b", A, B, C, deployment("web", 3), budget("w", "web", minAvailable=3)
    ).json["safe"]


@pytest.mark.parametrize(
    ("generation", "hash_label", "fits"), [(2, True, False), (1, True, True), (1, False, False)]
)
def test_a_replacement_follows_its_template_unless_a_webhook_shrank_the_pod(
    ask, generation, hash_label, fits
):
    labels = {"pod-template-hash": "x"} if hash_label else {}
    small = running("web-1", "a", cpu=1, labels=labels, metadata={"generation": generation})
    answer = ask(
        "drain a", A, node("b", cpu=2), dumped(workload("ReplicaSet", "web", 1, cpu=3)), small
    ).json
    assert answer["safe"] == fits
    assert (("Replacement", "web-1") in reasons(answer, "cautions")) != fits


@pytest.mark.parametrize(("partition", "target"), [(0, "c"), (1, "b")])
def test_a_statefulsets_pod_returns_in_the_revision_that_is_due(ask, partition, target):
    strategy = {"updateStrategy": {"rollingUpdate": {"partition": partition}}}
    db = dumped(workload("StatefulSet", "db", 1, strategy, node_selector={ZONE: "c"}))
    old = running("db-0", "a", kind="StatefulSet", labels={"controller-revision-hash": "old"})
    tainted = node("c", zone="c", taints=["spare:PreferNoSchedule"])
    answer = ask("drain a", A, B, tainted, db | {"status": {"updateRevision": "new"}}, old).json
    assert targets(answer) == {"db-0": target}


def test_a_limit_range_that_came_later_sizes_the_replacement(ask):
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    objects = (
        dumped(workload("ReplicaSet", "web", 1)),
        running("web-1", "a", labels={"pod-template-hash": "x"}),
    )
    answer = ask(
        "drain a", A, node("b", cpu=2), thing("v1", "LimitRange", "l", spec=limits), *objects
    ).json
    assert reasons(answer) == {("Unschedulable", "web-1")}


@pytest.mark.parametrize(("cpu", "safe"), [("2", True), ("1", False)])
def test_a_quota_that_is_overdrawn_refuses_the_replacement(ask, cpu, safe):
    pods = running("web-1", "a", cpu=1), running("web-2", "b", cpu=1)
    answer = ask("drain a", A, B, *pods, quota("team", {"requests.cpu": cpu})).json
    assert reasons(answer) == (set() if safe else {("Quota", "web-1")})


IGNORED = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "safe"),
    [
        ({}, True),
        ({"backoffLimit": 0}, False),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORED}, True),
    ],
)
def test_a_job_that_cannot_retry_blocks(ask, spec, safe):
    job = dumped(workload("Job", "sum", more=spec))
    assert ask("drain a", A, B, job, running("sum-1", "a", kind="Job")).json["safe"] == safe


def test_downtime_and_unknown_controllers_are_cautions(ask):
    pods = running("one-1", "a", kind="Widget"), running("web-1", "a"), running("web-2", "b")
    answer = ask("drain a", A, B, *pods).json
    assert reasons(answer, "cautions") == {("Downtime", "one-1"), ("Replacement", "one-1")}


def test_the_pods_of_an_unreachable_node_never_go(ask):
    dead = node("a", taints=["node.kubernetes.io/unreachable:NoSchedule"])
    assert reasons(ask("drain a", dead, B, running("web-1", "a")).json) == {
        ("Unreachable", "web-1")
    }


def test_new_nodes_make_a_drain_safe(ask):
    objects = A, running("web-1", "a", cpu=3), pool("new", 0)
    assert ask("drain a", *objects).json["blockers"][0]["message"] == "there is no other node"
    assert targets(ask("drain node/a --add-nodes new=1", *objects).json) == {"web-1": "new-0"}


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("drain", "either name the nodes"),
        ("drain a -l x=y", "either name the nodes"),
        ("drain aa", "no node 'aa'; did you mean a?"),
        ("drain -l x=y", "no node matches"),
        ("drain -l x=y=z", "cannot be read"),
    ],
)
def test_slips_are_errors(ask, command, error):
    reply = ask(command, A)
    assert (reply.status, reply.out) == (2, "")
    assert error in reply.err


@pytest.mark.parametrize(("selector", "runs"), [({"pool": "old"}, 1), ({}, 2)])
def test_other_orders_are_played_only_if_they_could_end_better(ask, monkeypatch, selector, runs):
    played = []
    monkeypatch.setattr(verdict, "DrainRun", lambda *args: played.append(args) or DrainRun(*args))
    nodes = node("a", cpu=8, labels={"pool": "old"}), node("b", cpu=4)
    pods = running("small-1", "a", cpu=1), running("big-1", "a", cpu=4, node_selector=selector)
    answer = ask("drain a", *nodes, *pods).json
    assert [each["reason"] for each in answer["blockers"]] == ["Unschedulable"]
    assert len(played) == runs


@pytest.mark.parametrize(
    "spec",
    [
        {"backoffLimit": None},
        {"backoffLimitPerIndex": None},
        {"podFailurePolicy": {"rules": [{"action": "FailJob", "onPodConditions": None}]}},
    ],
)
def test_a_jobs_null_fields_have_their_defaults(ask, spec):
    job = dumped(workload("Job", "sum", more=spec))
    pods = [running(f"sum-{n}", "a", kind="Job") for n in range(7)]
    assert ask("drain a", A, B, job, pods[:6]).status == 0
    assert [each["reason"] for each in ask("drain a", A, B, job, pods).json["blockers"]] == ["Job"]


@pytest.mark.parametrize("spec", [{"backoffLimit": "3"}, {"podFailurePolicy": {"rules": ["x"]}}])
def test_a_jobs_malformed_failure_rules_are_bad_input(ask, spec):
    job = dumped(workload("Job", "sum", more=spec))
    reply = ask("drain a", A, B, job, running("sum-1", "a", kind="Job"))
    assert reply.status == 2
    assert f"Job default/sum: spec.{next(iter(spec))}" in reply.err


def test_a_provisioned_volume_is_named_as_a_cluster_could_name_it(ask):
    mode = {"provisioner": "disks.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    disks = thing("storage.k8s.io/v1", "StorageClass", "disks", **mode)
    templates = {"volumeClaimTemplates": [claim("data", storageClassName="disks")]}
    answer = ask("drain a", A, disks, workload("StatefulSet", "db", 1, templates)).json
    [message] = [each["message"] for each in answer["blockers"] if each["reason"] == "PinnedVolume"]
    assert re.match(r"volume pvc-[a-z0-9-]+ of claim data-db-0 ", message)


@pytest.mark.parametrize("most_pods", [2000, 1])
def test_a_pod_that_can_go_anywhere_may_take_the_only_room_of_another(ask, monkeypatch, most_pods):
    """A large drain is played in one order, which must be the one that fails."""
    monkeypatch.setattr(verdict, "MOST_PODS_IN_EVERY_ORDER", most_pods)
    nodes = node("a", cpu=8), node("b", cpu=3, labels={"ssd": "yes"}), node("c", cpu=2)
    pods = running("db-1", "a", cpu=2, node_selector={"ssd": "yes"}), running("web-1", "a", cpu=2)
    answer = ask("drain a", *nodes, *pods).json
    assert not answer["safe"]
    assert ("Unschedulable", "db-1") in reasons(answer)

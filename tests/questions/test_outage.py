"""`bayplan outage`, and `--hpa max`."""

import json
from random import Random

import pytest

from bayplan._objects import HOSTNAME, ZONE
from bayplan._questions.outage.rescheduling import Rescheduling
from bayplan.testing import node, pod
from tests.gangs.builders import LABEL as GANG
from tests.gangs.builders import group
from tests.karpenter.builders import TYPES, member, node_pool

from .builders import (
    apart,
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

UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}


def nodes(names, cpu=4):
    """`a1` is in zone `a`."""
    return [node(name, cpu=cpu, labels={ZONE: name[0]}) for name in names.split()]


def scenario(reply, name):
    return next(each for each in reply.json["scenarios"] if each["name"] == name)


def fates(reply, name):
    """By workload: its replicas before, at once and afterwards, and then the reasons."""
    return {
        each["name"].rpartition("/")[2]: (
            *(each["replicas"], each["atOnce"], each["afterRescheduling"]),
            *(cause["reason"] for cause in each["causes"]),
        )
        for each in scenario(reply, name)["workloads"]
    }


def hpa(name, most):
    target = {"kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "maxReplicas": most}
    return thing("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)


def test_a_budget_does_not_protect_and_daemons_do_not_count(ask):
    pods = [running("web-1", "a1"), running("web-2", "a1"), running("web-3", "b1")]
    daemon = running("agent-1", "a1", kind="DaemonSet")
    reply = ask("outage", nodes("a1 b1"), pods, daemon, budget("web", "web", maxUnavailable=0))
    assert reply.status == 0
    assert fates(reply, "a1") == {"web": (3, 1, 3)}
    assert scenario(reply, "a1").items() >= {"nodes": ["a1"], "ok": True}.items()


@pytest.mark.parametrize(
    ("lost", "reason"),
    [
        (running("app-0", "a1", kind="StatefulSet"), "StatefulSet"),
        (running("app-0", "a1", kind="Widget"), "CustomController"),
        (running("app-0", "a1", tolerations=[UNREACHABLE]), "Tolerates"),
        (running("app-0", "a1", cpu=3), "Unschedulable"),
        (running("app-0", "a1", affinity=apart("app", ZONE)), "Unschedulable"),
        (running("app-0", "a1", volumes=mounting("data")), "MultiAttach"),
        (pod("app", node="a1"), "NoController"),
    ],
)
def test_what_keeps_a_replica_from_coming_back(ask, lost, reason):
    disk = claim("data", "disk"), volume("disk")
    reply = ask("outage", nodes("a1"), nodes("a2", cpu=2), lost, *disk)
    assert fates(reply, "a1") == {"app": (1, 0, 0, reason)}
    assert (reply.status, scenario(reply, "a1")["down"], scenario(reply, "a2")["ok"]) == (
        1,
        1,
        True,
    )


def test_a_dead_zone_still_counts_for_spread_and_keeps_its_volumes(ask):
    rules = {"topologySpreadConstraints": over_zones("web")}
    web = [running(f"web-{zone}", f"{zone}1", **rules) for zone in "abc"]
    db = running("db-0", "a1", volumes=mounting("data"))
    disk = claim("data", "disk"), volume("disk", ZONE, "a")
    reply = ask("outage --each zone", nodes("a1 a2 b1 c1"), web, db, *disk)
    assert fates(reply, "a") == {
        "web": (3, 2, 2, "Unschedulable"),
        "db": (1, 0, 0, "Unschedulable"),
    }
    assert scenario(reply, "a")["nodes"] == ["a1", "a2"]
    assert fates(ask("outage", nodes("a1 a2 b1 c1"), web), "a1") == {"web": (3, 2, 3)}


@pytest.mark.parametrize(
    ("spec", "fate"),
    [
        ({}, (2, 1, 2)),
        ({"backoffLimit": 0}, (2, 1, 0, "Job")),
        ({"podReplacementPolicy": "Failed"}, (2, 1, 1, "Job")),
    ],
)
def test_a_job_counts_the_loss_as_a_failure_or_waits(ask, spec, fate):
    job = dumped(workload("Job", "task", more={"parallelism": 2, **spec}))
    pods = [running(f"task-{name}", name, kind="Job") for name in ("a1", "b1")]
    assert fates(ask("outage", nodes("a1 b1"), job, pods), "a1") == {"task": fate}


@pytest.mark.parametrize(("hard", "after"), [("pods", (1,)), ("count/pods", (0, "Refused"))])
def test_a_stuck_pod_counts_against_a_quota_only_as_an_object(ask, hard, after):
    reply = ask("outage", nodes("a1 b1"), running("web-1", "a1"), quota("q", {hard: 1}))
    assert fates(reply, "a1") == {"web": (1, 0, *after)}


def test_a_replacement_preempts_and_the_victim_is_counted(ask):
    pods = running("web-1", "a1", cpu=3, priority=10), running("batch-1", "b1", cpu=3)
    reply = ask("outage", nodes("a1 b1"), *pods)
    assert fates(reply, "a1") == {"web": (1, 0, 1), "batch": (1, 1, 0, "Preempted")}


def test_a_gang_comes_back_whole_or_not_at_all(ask):
    gang = [running(f"train-{n}", "a1", cpu=2, labels={GANG: "train"}) for n in (1, 2)]
    reply = ask(
        "outage --plugin Coscheduling", nodes("a1"), nodes("b1", 2), gang, group("train", 2)
    )
    assert fates(reply, "a1") == {"train": (2, 0, 0, "Unschedulable")}


def test_pods_that_fit_only_in_some_orders_do_not_count_as_back(ask):
    small, large = running("small-1", "a1", cpu=1), running("large-1", "a1", cpu=3)
    reply = ask("outage", nodes("a1"), nodes("b1", cpu=3), nodes("c1", cpu=1), large, small)
    assert fates(reply, "a1")["large"] == (1, 0, 0, "Unschedulable")


@pytest.mark.parametrize(
    ("old", "others", "is_paused"), [(3, 2, True), (2, 1, False), (3, 3, False), (30, 21, False)]
)
def test_nothing_is_evicted_while_most_of_a_small_zone_is_down(ask, old, others, is_paused):
    pools = {"old": old, "new": others}
    cluster = [node(f"{p}{n}", labels={"pool": p}) for p in pools for n in range(pools[p])]
    reply = ask("outage --each pool", cluster, running("web-1", "old0"))
    assert fates(reply, "old") == {"web": (1, 0, 0, "EvictionPaused") if is_paused else (1, 0, 1)}


def test_the_worst_comes_first(ask):
    pods = [
        running("alone-1", "a1"),
        running("db-0", "b1", kind="StatefulSet"),
        *(running(f"log-{n}", f"c{n}", kind="StatefulSet") for n in (1, 2)),
    ]
    reply = ask("outage", nodes("a1 a2 b1 c1 c2"), pods)
    assert [each["name"] for each in reply.json["scenarios"]] == ["b1", "c1", "c2", "a1", "a2"]


def test_a_label_that_no_node_has_is_an_error_and_one_that_some_lack_a_warning(ask):
    cluster = node("a", labels={"rack": "1"}), node("b")
    reply = ask("outage --each rak", *cluster)
    assert (reply.status, reply.out) == (2, "")
    assert "no node has the label 'rak'; did you mean rack?" in reply.err
    assert "without the label rack are never lost: b" in ask("outage --each rack", *cluster).err


@pytest.mark.parametrize(("in_each_zone", "is_halted"), [(3, False), (4, True)])
def test_cluster_autoscaler_grows_the_other_zone_unless_it_halts(ask, in_each_zone, is_halted):
    count = 2 * in_each_zone
    grown = pool("p", count, zones=["a", "b"], autoscaling={"max": 20})
    reply = ask("outage --each zone --autoscale", grown, deployment("web", count, cpu=3))
    after = (in_each_zone, "Unschedulable") if is_halted else (count,)
    assert fates(reply, "a") == {"web": (count, in_each_zone, *after)}
    assert scenario(reply, "a")["launchedNodes"] == (0 if is_halted else in_each_zone)


@pytest.mark.parametrize(("each", "lost", "after"), [("node", "n", 1), ("zone", "a", 0)])
def test_karpenter_launches_nothing_in_a_dead_zone(ask, tmp_path, each, lost, after):
    (types := tmp_path / "types.json").write_text(json.dumps(TYPES))
    web = running("web-1", "n", cpu=3, nodeSelector={ZONE: "a"})
    cluster = node_pool(), member("n"), member("m", "b"), web
    reply = ask(f"outage --each {each} --autoscale --instance-types {types}", *cluster)
    assert fates(reply, lost)["web"][:3] == (1, 0, after)


def _random_cluster(seed):
    dice = Random(seed)
    names = [f"{'abc'[n % 3]}{n}" for n in range(dice.choice((4, 9, 14)))]
    objects = [node(n, cpu=dice.choice((2, 4, 8)), labels={ZONE: n[0]}) for n in names]
    for app in (f"app{n}" for n in range(dice.randint(2, len(names)))):
        spread = over_zones(app)[0]
        rules = dice.choice([
            {},
            {"affinity": apart(app)},
            {"affinity": apart(dice.choice((app, "app0")), ZONE)},
            {"topologySpreadConstraints": [spread]},
            {"topologySpreadConstraints": [spread | {"topologyKey": HOSTNAME}]},
            {"topologySpreadConstraints": [spread | {"nodeTaintsPolicy": "Honor"}]},
            {"nodeSelector": {ZONE: "a"}},
        ])  # fmt: skip
        objects.append(deployment(app, dice.randint(1, 4), cpu=dice.choice((0.5, 1, 2)), **rules))
    return objects


@pytest.mark.parametrize("seed", range(25))
def test_the_short_cuts_give_the_answer_of_a_whole_simulation(ask, monkeypatch, seed):
    def counts():
        reply = ask("outage", _random_cluster(seed))
        assert not reply.err.count("error")
        return {each["name"]: each["missing"] for each in reply.json["scenarios"]}

    quick = counts()
    monkeypatch.setattr(Rescheduling, "_only_the_scheduler_decides", lambda *_: False)
    assert quick == counts()


def test_hpa_max_scales_what_has_an_autoscaler_unless_scale_names_it(ask):
    cluster = nodes("a1 b1"), deployment("web", 2, cpu=1), deployment("api", 1), hpa("web", 6)
    assert len(ask("simulate --hpa max", *cluster).json["pods"]) == 7
    assert len(ask("simulate --hpa max --scale deploy/web=3", *cluster).json["pods"]) == 4
    assert ask("outage", *cluster).status == 0
    assert fates(ask("outage --hpa max", *cluster), "a1")["web"] == (6, 3, 4, "Unschedulable")


def test_no_outage_is_survived_if_the_maximum_does_not_fit_to_begin_with(ask):
    cluster = nodes("a1", cpu=1), nodes("b1", cpu=0.5), deployment("web", 1, cpu=1), hpa("web", 2)
    reply = ask("outage --hpa max", *cluster)
    assert reply.json["short"] == ["default/deploy/web"]
    assert not scenario(reply, "b1")["ok"]


def test_hpa_max_says_when_it_has_no_effect(ask):
    reply = ask("simulate --hpa max", nodes("a1"), deployment("web", 1))
    assert reply.status == 2 and "the input has no HorizontalPodAutoscalers" in reply.err
    reply = ask("simulate --hpa max", nodes("a1"), deployment("web", 0), hpa("web", 3), hpa("x", 3))
    assert reply.json["pods"] == []
    assert "--hpa max has no effect, as its target is not in the input" in reply.err

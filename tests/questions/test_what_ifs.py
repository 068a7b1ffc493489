from collections import Counter

import pytest

from bayplan._objects import ZONE
from bayplan.testing import node, pod
from tests.questions.builders import (
    apart,
    deployment,
    dumped,
    over_zones,
    pool,
    quota,
    running,
    workload,
)


def homes(answer):
    return Counter(each["node"] for each in answer["pods"])


def test_scale_and_more_nodes(ask):
    objects = pool("p", 1), deployment("web", 1, cpu=1), workload("DaemonSet", "logs", cpu=1)
    assert ask("simulate --scale deploy/web=6", *objects).status == 1
    reply = ask("simulate --scale deploy/web=6 --add-nodes p=1", *objects)
    assert (reply.status, homes(reply.json)) == (0, {"p-0": 4, "p-1": 4})


def test_a_new_nodes_daemons_come_before_other_pods(ask):
    objects = pool("p", 0), deployment("web", 4, cpu=1), workload("DaemonSet", "logs", cpu=1)
    pods = ask("simulate --add-nodes p=1", *objects).json["pods"]
    assert [each["name"][:3] for each in pods if not each["node"]] == ["web"]


@pytest.mark.parametrize("choice", ["a1,a2", "a1 --remove-nodes a2", f"{ZONE}=a", f"{ZONE}!=b"])
def test_the_pods_of_removed_nodes_are_replaced_but_not_their_daemons(ask, choice):
    cluster = node("a1", zone="a"), node("a2", zone="a"), node("b", zone="b")
    pods = running("web-1", "a1", cpu=3), running("web-2", "a2", cpu=3)
    daemon = running("logs-1", "a1", kind="DaemonSet")
    answer = ask(f"simulate --remove-nodes {choice}", *cluster, *pods, daemon).json
    assert (answer["summary"]["nodes"], homes(answer), answer["lost"]) == (1, {"b": 1, None: 1}, [])


def test_a_pod_without_a_controller_is_lost_with_its_node(ask):
    reply = ask("simulate --remove-nodes a", node("a"), node("b"), pod("debug", node="a"))
    assert (reply.status, reply.json["lost"]) == (1, ["default/debug"])


def test_deleting_a_zone_is_told_apart_from_an_outage(ask):
    spread = {"topology_spread_constraints": over_zones("web")}
    objects = [node(z, zone=z) for z in "ab"], [running(f"web-{z}", z, **spread) for z in "ab"]
    reply = ask("simulate --remove-nodes a", *objects)
    assert reply.status == 0
    assert "In an outage" in reply.err


@pytest.mark.parametrize(
    ("strategy", "stalls"),
    [
        ({}, True),
        ({"rollingUpdate": {"maxUnavailable": 1}}, False),
        ({"rollingUpdate": {"maxSurge": 0}}, False),
        ({"type": "Recreate"}, False),
    ],
)
def test_a_release_that_fits_but_cannot_roll_out_is_found_to_stall(ask, strategy, stalls):
    rule = {"affinity": apart("web")}
    pods = [running(f"web-{n}", n, labels={"pod-template-hash": "1"}, **rule) for n in "ab"]
    for each in pods:
        each["metadata"]["ownerReferences"][0]["name"] = "web-1"
    release = workload("Deployment", "web", 2, {"strategy": strategy}, cpu=1, **rule)
    objects = node("a"), node("b"), pods, dumped(deployment("web", 2, **rule)), release
    answer = ask("simulate", *objects).json
    assert homes(answer) == ({None: 1} if stalls else {"a": 1, "b": 1})
    assert [each["reason"] for each in answer["findings"]] == ["RolloutStalled"] * stalls
    assert any("0 of 2 new pods ready and 2 old" in text for text in answer["warnings"]) == stalls
    assert "stall" not in ask("simulate", *objects, node("c")).err


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--scale deploy/web", "give a name and a count"),
        ("--scale deploy/web=-1", "give a name and a count"),
        ("--scale deploy/wbe=1", "no Deployment named 'wbe'"),
        ("--scale deploy/web=1 --scale deploy/web=2", "twice"),
        ("--add-nodes q=1", "no pool named 'q'"),
        ("--add-nodes p=999999999", "between 0 and"),
        ("--remove-nodes p-7", "there is no node 'p-7'"),
        ("--remove-nodes zone=x", "no node matches"),
        ("--context=", "cannot be empty"),
    ],
)
def test_slips_are_errors(ask, flags, error):
    reply = ask(f"simulate {flags}", pool("p", 1), deployment("web", 1))
    assert (reply.status, reply.out) == (2, "")
    assert error in reply.err


def test_one_workload_cannot_be_scaled_under_two_spellings(ask):
    command = "simulate --scale deploy/web=6 --scale default/deployment/web=2"
    reply = ask(command, pool("p", 1), deployment("web", 1))
    assert (reply.status, reply.err) == (2, "error: --scale names default/deploy/web twice\n")


def test_scaling_a_job_past_its_completions_is_a_warning(ask):
    objects = pool("p", 1), workload("Job", "sum", more={"completions": 3})
    assert ask("simulate --scale job/sum=3", *objects).json["warnings"] == []
    answer = ask("simulate --scale job/sum=9", *objects).json
    assert len(answer["pods"]) == 3
    assert "is scaled to 9 but runs 3 at a time" in answer["warnings"][0]


@pytest.mark.parametrize("command", ["simulate --add-nodes p=1", "capacity --pool p"])
def test_a_pool_that_is_only_a_pattern_is_no_cause_for_a_warning(ask, command):
    reply = ask(command, pool("p", 0), deployment("web", 1))
    assert (reply.status, reply.json["warnings"]) == (0, [])


@pytest.mark.parametrize("command", ["simulate --add-nodes p=1", "capacity --pool p"])
def test_the_daemons_of_added_nodes_count_against_a_quota(ask, command):
    objects = pool("p", 1), deployment("web", 6, cpu=1), workload("DaemonSet", "logs", cpu=1)
    assert ask(command, *objects, quota("team", {"pods": "8"})).json["warnings"] == []
    [warning] = ask(command, *objects, quota("team", {"pods": "7"})).json["warnings"]
    assert "ResourceQuota default/team: pods would come to 8 of 7" in warning

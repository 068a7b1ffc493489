"""Cluster Autoscaler's model, against recordings of the real one and case by case."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

from bayplan.testing import node, pod
from tests.questions.builders import deployment, dumped, over_zones, pool, running

RECORDINGS = sorted(Path(__file__).with_name("cluster_autoscaler").glob("*.json.gz"))


def group(name, cpu=4, most=10, priority=None, **spec):
    return pool(name, 0, cpu, autoscaling={"max": most, "priority": priority}, **spec)


def launched(answer, by="pool"):
    return Counter(each[by] for each in answer["launched"])


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_it_launches_what_the_real_one_did(ask, path):
    case = json.loads(gzip.decompress(path.read_bytes()))
    pods = (each["metadata"] for each in case["cluster"]["items"] if each["kind"] == "Pod")
    owners = {each["name"]: each["ownerReferences"][0]["name"] for each in pods}
    answer, real = ask("simulate --autoscale", case["cluster"]).json, case["outcomes"][0]
    assert launched(answer) == launched(real) != {}
    unserved = (each["name"] for each in answer["pods"] if not each["node"])
    assert Counter(owners[name] for name in unserved if name in owners) == Counter(
        owners[key.partition("/")[2]] for key in real["unserved"]
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--expander least-waste", {"snug": 2, "huge": 1}),
        ("--expander most-pods,least-waste", {"huge": 1}),
        ("--expander least-nodes", {"huge": 1}),
        ("", {"favourite": 2, "huge": 1}),
    ],
)
def test_the_expander_picks_the_group(ask, flags, expected):
    groups = group("snug", 3.2), group("favourite", 5, priority=1), group("huge", 64)
    apps = deployment("small", 2, cpu=3, memory="7Gi"), pod("big", cpu=6)
    reply = ask(f"simulate --autoscale {flags}", *groups, *apps)
    assert (reply.status, launched(reply.json)) == (0, expected)


def test_a_group_without_nodes_expects_a_kube_proxy(ask):
    app = deployment("app", 4, cpu=2)
    assert launched(ask("simulate --autoscale", group("g"), app).json) == {"g": 4}
    full = dumped(node("old", labels={"bayplan/pool": "g"})), running("busy-1", "old", cpu=4)
    assert launched(ask("simulate --autoscale", group("g"), *full, app).json) == {"g": 2}


def test_a_pool_of_the_cluster_grows_to_its_maximum_and_cordoned_nodes_count(ask):
    labels = {"cloud.google.com/gke-nodepool": "web"}
    cluster = dumped(node("old", labels=labels, unschedulable=True)), deployment("app", 3, cpu=3)
    reply = ask("simulate --autoscale --node-group web=1:3", *cluster)
    assert (reply.status, launched(reply.json)) == (1, {"web": 2})
    (left,) = [each for each in reply.json["pods"] if not each["node"]]
    assert "pool web is at its maximum of 3 nodes" in left["message"]
    assert not ask("simulate --node-group web=1:9", *cluster).json["launched"]


def test_a_pool_of_several_zones_serves_a_spread_but_not_in_a_zone_that_is_lost(ask):
    app = deployment("app", 12, cpu=1.5, topology_spread_constraints=over_zones("app"))
    spec = {"zones": ["a", "b", "c"], "autoscaling": {"max": 20}, "price": 0.25}
    reply = ask("simulate --autoscale", pool("g", 3, **spec), app)
    assert (reply.status, launched(reply.json, "zone")) == (0, {"a": 1, "b": 1, "c": 1})
    assert reply.json["cost"]["hourly"] == 0.75
    lost = "--remove-nodes topology.kubernetes.io/zone=c"
    reply = ask(f"simulate --autoscale {lost}", pool("g", 3, **spec), app)
    assert (reply.status, launched(reply.json, "zone")) == (0, {"a": 2, "b": 2})


@pytest.mark.parametrize(
    ("fields", "sentence"),
    [
        ({"cpu": 2}, "would launch a node (pool plain)"),
        (
            {"cpu": 5},
            "of gpu: node(s) had untolerated taint(s); on a new node of plain: Insufficient cpu",
        ),
        ({"priority": -11}, "a pod of priority below -10 is expendable"),
    ],
)
def test_explain_says_what_it_would_do(ask, fields, sentence):
    gpu = group("gpu", 8, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    waiting = running("app-1", "", **fields)
    (answer,) = ask("explain", group("plain"), gpu, waiting).json["pods"]
    assert sentence in answer["autoscaler"]


def test_an_autoscaler_whose_groups_are_not_known_is_said_to_be_so(ask):
    runs = deployment("aws-cluster-autoscaler", 0)
    reply = ask("simulate --autoscale", node("a"), runs, pod("big", cpu=9))
    assert (reply.status, reply.json["launched"]) == (1, [])
    assert "--node-group" in reply.json["pods"][0]["message"]

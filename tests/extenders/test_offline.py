"""Extenders as the offline commands call them, well-behaved and otherwise."""

import json

import pytest

from bayplan._cli import main
from tests.extenders.service import keeping, names
from tests.live.builders import node, pod, priority_class
from tools.controlplane import free_port

NODES = [node("a"), node("b"), node("c")]
CLUSTER = [*NODES, pod("p")]
GPU = "example.com/gpu"
HIGH = priority_class("high", 9) | {"apiVersion": "scheduling.k8s.io/v1"}
CROWDED = [*NODES, HIGH, *(pod(f"on-{n}", 4, nodeName=n) for n in "abc")]
URGENT = pod("p", priorityClassName="high")


@pytest.fixture
def ask(tmp_path, capsys):
    """The command's JSON about its first pod, with what went to standard error."""

    def run(*extenders, objects=CLUSTER, command="explain", flags=("--call-extenders",)):
        files = {
            "cluster": {"apiVersion": "v1", "kind": "List", "items": list(objects)},
            "config": {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "extenders": extenders,
            },
        }
        for name, content in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        paths = ["-f", f"{tmp_path}/cluster.json", "--config", f"{tmp_path}/config.json"]
        status = main([command, *paths, "-o", "json", *flags])
        printed = capsys.readouterr()
        assert status in (0, 1), printed.err
        return json.loads(printed.out)["pods"][0] | {"stderr": printed.err}

    return run


def test_they_are_left_out_with_a_warning_unless_asked_for(serve, ask):
    service = serve(filter={})
    managed = [{"name": GPU, "ignoredByScheduler": True}]
    answer = ask(service.config(), service.config(managedResources=managed), flags=())
    assert (answer["best"], service.calls) == (["a", "b", "c"], [])
    assert "may decide otherwise; --call-extenders" in answer["stderr"]
    assert f"nothing checks {GPU}" in answer["stderr"]


def test_bind_is_never_called(serve, ask):
    service = serve(filter=lambda request: keeping(request, "b"), bind={})
    assert ask(service.config(), command="simulate")["node"] == "b"
    assert [verb for verb, _ in service.calls] == ["filter"]


def test_each_sees_whole_objects_and_only_the_nodes_that_are_left(serve, ask):
    first = serve(filter=lambda request: keeping(request, "ab"))
    lenient = serve(filter=lambda request: keeping(request, "b"))
    cluster = [node("a", providerID="x://a"), *NODES[1:], node("full", 0), pod("p", hostname="h")]
    answer = ask(
        lenient.config(ignorable=True, nodeCacheCapable=True), first.config(), objects=cluster
    )
    assert answer["best"] == ["b"]
    (request,) = first.asked("filter")
    assert names(request) == ["a", "b", "c"]
    assert request["Nodes"]["items"][0]["spec"]["providerID"] == "x://a"
    assert request["Pod"]["spec"]["hostname"] == "h"
    assert lenient.asked("filter")[0] | {"Pod": 0} == {
        "Pod": 0,
        "Nodes": None,
        "NodeNames": ["a", "b"],
    }


def test_scores_are_scaled_weighted_and_added(serve, ask):
    one = serve(prioritize=[{"Host": "a", "Score": 2}, {"Host": "elsewhere", "Score": 9}])
    two = serve(prioritize=[{"host": "b", "score": 1}, {"HOST": "b", "score": 3}, None])
    answer = ask(one.config(weight=3), one.config(), two.config(), serve(prioritize=500).config())
    totals = {each["name"]: each["total"] for each in answer["nodes"]}
    assert (totals["a"] - totals["c"], totals["b"] - totals["c"]) == (80, 40)
    assert answer["best"] == ["a"]


def test_managed_resources_choose_the_pods(serve, ask):
    service = serve(filter=lambda request: keeping(request, "c"))
    config = service.config(managedResources=[{"name": GPU, "ignoredByScheduler": True}])
    assert ask(config)["best"] == ["a", "b", "c"]
    warm_up = [{"name": "i", "image": "i", "resources": {"limits": {GPU: 1}}}]
    assert ask(config, objects=[*NODES, pod("p", initContainers=warm_up)])["best"] == ["c"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (503, "/x/filter, code 503"),
        (b"<html>", "sent a reply to filter that cannot be read"),
        (b"", "sent a reply to filter that cannot be read"),
        (b'{"Error": "\xff"}', "sent a reply to filter that cannot be read"),
        (b'{"x":' + b"[" * 100_000, "sent a reply to filter that cannot be read"),
        ({"NodeNames": "a"}, "Expected `array | null`, got `str`"),
        ({"NodeNames": ["z"]}, 'claims a filtered node "z" which is not found'),
        ({"error": "out of licences"}, "out of licences"),
        ("slow", "no reply within its httpTimeout of 0.05s"),
        ("dead", "Cannot connect to host 127.0.0.1"),
        ("no scheme", "urlPrefix must be an http:// or https:// address"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_fails_the_attempt_unless_the_extender_is_ignorable(serve, ask, reply, cause):
    service = serve(filter=reply)
    config = service.config(nodeCacheCapable=True)
    if reply == "slow":
        service.verbs["filter"], config["httpTimeout"] = service.hang, "50ms"
    elif reply in ("dead", "no scheme"):
        config["urlPrefix"] = f"{'http://' * (reply == 'dead')}127.0.0.1:{free_port()}"
    assert cause in ask(config)["message"]
    assert ask(config | {"ignorable": True})["best"] == ["a", "b", "c"]


def victims(request, on, of=None):
    (uid,) = (each["UID"] for each in request["NodeNameToMetaVictims"][of or on]["Pods"])
    return {"NodeNameToMetaVictims": {on: {"Pods": [{"UID": uid}]}}}


@pytest.mark.parametrize("on", "abc")
def test_preemption_goes_where_the_extender_leaves_it(serve, ask, on):
    config = serve(preempt=lambda request: victims(request, on)).config(nodeCacheCapable=True)
    preemption = ask(config, objects=[*CROWDED, URGENT])["preemption"]
    assert (preemption["node"], preemption["victims"]) == (on, [f"default/on-{on}"])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda request: victims(request, "a", of="b"), "the pod is not found on that node"),
        (lambda request: victims(request, "z", of="b"), 'node "z", which does not exist'),
        ({"NodeNameToMetaVictims": {"a": None}}, 'expected at least one victim pod on node "a"'),
        ({}, "preemption: no candidate node for preemption"),
    ],
)
def test_nobody_is_evicted_on_a_reply_that_makes_no_sense(serve, ask, reply, cause):
    answer = ask(serve(preempt=reply).config(nodeCacheCapable=True), objects=[*CROWDED, URGENT])
    assert cause in answer["message"]
    assert answer["preemption"] is None

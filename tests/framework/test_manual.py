"""docs/plugins.md is the promise, so it must say what the code does."""

import inspect
import re

import pytest

import bayplan
from bayplan import Plugin, PodSelector, Reject
from bayplan.testing import Sandbox, node, pod, profile
from tests import manual
from tests.surface.python_names import OBJECTS, PARTS

MANUAL = manual.read("plugins.md")
CALLS = set(re.findall(r"`(?:await |async )?(?:\w+\.)?(\w+)\(([^`]*)\)`", MANUAL))
# Calls of the reader's own functions, and one example.
NOT_SIGNATURES = {"rule", "keys_of", "on_change", "work", "SchedulingError"}
NOT_SIGNATURES |= {"follower", "rule_for_node"}


def signatures(name):
    """Of everything public that has this name, written as the manual does."""
    public = [getattr(bayplan, each) for each in bayplan.__all__]
    public += [getattr(bayplan.objects, each) for each in OBJECTS]
    for owner in (bayplan, bayplan.objects, *filter(inspect.isclass, public), *PARTS.values()):
        if callable(member := getattr(owner, name, None)):
            parameters = [
                each.replace(annotation=each.empty)
                for each in inspect.signature(member).parameters.values()
                if each.name not in ("self", "finish")
            ]
            yield str(inspect.Signature(parameters))[1:-1].replace("'", '"')


def test_every_signature_is_the_real_one():
    shown = {(n, p) for n, p in CALLS if n not in NOT_SIGNATURES and not p.startswith("POD")}
    assert len(shown) > 70
    assert {(name, text) for name, text in shown if text not in signatures(name)} == set()


def test_the_example_of_preemption():
    code = manual.block("plugins.md", "python", "Preemption of your own")
    exec(code, names := {})
    running = [
        pod("high", cpu=4, priority=9, node="a"),
        pod("low-1", cpu=2, node="b"),
        pod("low-2", cpu=2, node="b"),
    ]
    sim = Sandbox(
        [node("a"), node("b"), *running, pod("urgent", cpu=1, priority=5), pod("vast", cpu=9)],
        plugins=[names["ClearANode"]],
        config=profile(plugins={"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}),
    )
    assert sim.explain("urgent").preemption.node == "b"
    assert len(sim.where()) == 5
    sim.run()
    assert sim.where() == {"high": "a", "urgent": "b", "vast": None}


def test_a_verdict_says_which_plugin_was_first_to_reject_each_node():
    seen = {}

    class Picky(Plugin):
        cheap_filter = True

        def filter(self, cycle, nodes):
            return [Reject("hot", where=nodes.named(["hot", "small"])), Reject("any")]

        async def post_filter(self, cycle, verdict):
            for asked in [("Picky",), ("Picky", "hot"), ("NodeResourcesFit",)]:
                seen[asked] = {n.name for n in verdict.nodes.take(verdict.rejected_by(*asked))}

    Sandbox(node("small", cpu=1), node("hot"), node("c"), pod("p", cpu=2), plugins=[Picky]).run()
    assert seen == {
        ("Picky",): {"hot", "c"},
        ("Picky", "hot"): {"hot"},
        ("NodeResourcesFit",): {"small"},
    }


def test_what_nodes_and_domains_answer():
    zoned = [node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"), node("none")]
    sim = Sandbox(zoned, pod("web", cpu=1, labels={"app": "web"}, node="a1"))
    nodes, zone = sim.nodes, "topology.kubernetes.io/zone"
    domains = nodes.domains(zone)
    assert (len(domains), len(nodes.domains(zone, unlabelled=True))) == (2, 3)
    assert len(nodes.domains(zone, among=nodes.named(["a2"]))) == 1
    assert domains.per_node(domains.sum(nodes.free("cpu"))).tolist() == [7000, 7000, 4000, 0]
    assert domains.per_node(domains.count(PodSelector.of({"app": "web"}))).tolist() == [1, 1, 0, 0]
    assert nodes.only(["a1"]).pick(nodes.free("cpu")).tolist() == [3000]
    assert nodes.matches(sim.pod("web").rules.required_nodes).all()
    assert not nodes.free("CPU").any()
    assert repr(nodes) == "<Nodes: 4>"
    with pytest.raises(TypeError, match=r"nodes\.only"):
        nodes["a1"]


def test_a_hypothesis_answers_without_the_pods_and_leaves_the_nodes_as_they_are():
    running = pod("low", cpu=1, node="a"), pod("high", cpu=2, priority=9, node="a")
    nodes = Sandbox(node("a"), node("b"), running).nodes
    assert len(nodes.pods(below_priority=0)) == 0
    lower = nodes.pods(below_priority=1)
    assert (lower.node.tolist(), lower.requested("cpu").tolist()) == ([0], [1000])
    without = nodes.without(lower)
    assert without.requested("cpu").tolist() == [2000, 0]
    assert [each.name for each in without[0].pods] == ["high"]
    assert without.actual.requested("cpu").tolist() == [3000, 0]
    assert nodes.without(lower, lower.priority > 0).requested("cpu").tolist() == [3000, 0]


def test_the_example_of_a_quota():
    exec(manual.block("plugins.md", "python", "A quota"), names := {})
    jobs = [pod(f"job-{n}", gpu=4, namespace="a") for n in range(3)]
    big = [node(name, gpu=16) for name in "xy"]
    sim = Sandbox(big, jobs, pod("other", gpu=8, namespace="b"), plugins=[names["GpuQuota"]])
    (stuck,) = [each for each in sim.run().pods if not each.node]
    assert (stuck.name, stuck.namespace) == ("job-2", "a")
    assert "2 node(s) would exceed the GPU quota" in stuck.message
    sim.remove("Pod", "a/job-0")
    assert sim.run().fits
    sim.add(pod("urgent", gpu=4, namespace="a", priority=5))
    (victim,) = sim.explain("a/urgent").preemption.victims
    assert victim.startswith("a/job-")

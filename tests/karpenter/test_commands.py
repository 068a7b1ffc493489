"""An autoscaler in the answer of each command."""

import pytest

from bayplan._config import read_configuration
from bayplan._controllers.karpenter import Karpenter
from bayplan._objects import NODE, ZONE
from bayplan._questions.setup import Setup
from bayplan.testing import node, pod
from tests.karpenter.builders import (
    EC2,
    launched,
    limited,
    member,
    node_claim,
    node_class,
    node_pool,
)
from tests.questions.builders import budget, deployment, pool, running, thing

FULL = [member("n"), running("web-0", "n", cpu=3)]
LEFT_OUT = "the cluster has an autoscaler, Karpenter, and this answer does not count on new nodes"


@pytest.mark.parametrize("command", ["simulate", "explain", "drain n", "replay"])
def test_only_the_flag_changes_the_status(ask, grow, command):
    cluster = node_pool(), FULL, [] if "drain" in command else pod("p", cpu=3)
    without, grown = ask(command, *cluster), grow(command, *cluster)
    assert (without.status, without.json["launched"], grown.status) == (1, [], 0)
    assert LEFT_OUT in without.err
    assert LEFT_OUT not in grown.err


def test_check_counts_on_an_autoscaler_unless_told_not_to(ask):
    cluster = node_pool(), FULL, deployment("new", 1, cpu=3)
    assert (ask("check", *cluster).status, launched(ask("check", *cluster))) == (0, ["medium"])
    assert ask("check --no-autoscale", *cluster).status == 1
    error = ask("check", limited(cpu=4), *cluster[1:]).json["findings"][0]
    assert "its NodePool general would exceed its limit of 4 cpu" in error["message"]
    assert "autoscale" not in ask("check", node("n"), pod("p")).err
    assert "the input has no autoscaler" in ask("simulate --autoscale", node("n"), pod("p")).err


@pytest.mark.parametrize("output", ["text", "markdown", "html"])
@pytest.mark.parametrize("command", ["simulate", "check", "drain n", "explain --simulate"])
def test_each_format_lists_the_nodes_and_their_price(grow, command, output):
    pending = [] if "drain" in command else deployment("new", 1, cpu=3)
    reply = grow(f"{command} -o {output}", node_pool(), FULL, pending)
    assert "Karpenter would launch 1 node" in reply.out
    assert "2.00 an hour, or 1,460 a month" in reply.out


def test_explain_says_what_would_be_launched_without_the_flag(ask, types_file):
    pending = [deployment("new", 2, cpu=3, node_selector={ZONE: "b"}), pod("huge", cpu=9)]
    reply = ask(f"explain --instance-types {types_file}", node_pool(), FULL, pending)
    first, second, huge = (each["autoscaler"] for each in reply.json["pods"])
    assert first == second
    assert first == "Karpenter would launch a medium in b (pool general, on-demand, 2.125 an hour)"
    assert huge.startswith("Karpenter cannot launch a node for it: its NodePool general has no")
    for flags in ("", "--brief"):
        text = ask(f"explain {flags} -o text", node_pool(), FULL, pod("p", cpu=3)).out
        assert "Karpenter would launch a medium in a" in text


def test_explain_names_the_node_that_is_on_its_way(ask):
    reply = ask("explain", node_pool(), FULL, node_claim("next"), pod("p", cpu=3))
    assert reply.json["pods"][0]["autoscaler"] == "Karpenter waits for next, which is on its way"


def test_a_drained_node_still_counts_against_the_limit(grow):
    reply = grow("drain n", limited(cpu=7), FULL)
    (blocker,) = reply.json["blockers"]
    assert "would exceed its limit of 7 cpu, with 4 in use" in blocker["message"]
    assert grow("drain n", limited(cpu=8), FULL).status == 0


def _spare(priority, image="registry.k8s.io/pause:3.10"):
    made = running("spare-0", "m", cpu=3, priority=priority)
    made["spec"]["containers"][0]["image"] = image
    return [member("m"), made]


@pytest.mark.parametrize(
    ("others", "is_safe"),
    [
        ([node_pool(), *_spare(-10)], True),
        ([limited(cpu=8), *_spare(-10)], True),
        ([node_pool(), *_spare(-10, "etl")], True),
        ([limited(cpu=8), *_spare(-10, "etl")], False),
        ([node_pool(), *_spare(0)], False),
        ([node_pool(), *_spare(-10), budget("spare", "spare", minAvailable=1)], False),
    ],
)
def test_a_drain_may_preempt_placeholders(ask, grow, others, is_safe):
    cluster = member("n"), running("web-0", "n", cpu=3, priority=5), others
    answer = grow("drain n", *cluster).json
    listed = answer["cautions" if is_safe else "blockers"]
    assert answer["safe"] == is_safe
    assert [each["pods"] for each in listed if each["reason"] == "Preemption"] == [
        ["default/spare-0"]
    ]
    assert ask("drain n", *cluster).status == 1


def test_copies_are_counted_up_to_the_limit(grow):
    one = pod("p", cpu=3)
    reply = grow("capacity p", limited(cpu=20), one)
    assert (reply.json["copies"], launched(reply)) == (4, ["large", "large", "medium"])
    reply = grow("capacity p", limited(**{"nvidia.com/gpu": 8}), one)
    assert reply.status == 2
    assert "has no limit" in reply.err


def test_a_pools_size_names_the_nodes_that_make_up_for_it(grow):
    reply = grow("capacity --pool own", pool("own", 0), limited(cpu=4), deployment("web", 3, cpu=3))
    assert (reply.json["nodeCount"], launched(reply)) == (2, ["medium"])
    assert "leave out the nodes that an autoscaler launches" in reply.err


def test_a_plan_changes_nothing(saved, types_file):
    sources = [saved(limited(cpu=12), FULL, deployment("new", 3, cpu=3))]
    setup = Setup(sources=sources, instance_types=[str(types_file)])
    (world := setup.world(read_configuration(None))).settle()
    karpenter, pending = world.controller(Karpenter), world.pending_pods()
    first, second = (world.wait(karpenter.plan(pending)) for _ in range(2))
    assert [each.record.instance_type for each in second.launches] == ["large"]
    assert (first.nodes, first.refusals) == (second.nodes, second.refusals)
    assert (len(world.api.objects[NODE]), world.journal.launched) == (1, [])


def test_an_older_snapshot_says_what_it_lacks(ask):
    older = thing("bayplan/v1", "Snapshot", "cluster", status={"listed": ["pods", "nodes"]})
    (only,) = ask("explain", FULL, pod("p", cpu=3), older).json["pods"]
    assert "nodepools.karpenter.sh could not be read (not in the snapshot)" in only["autoscaler"]


def _definition(made, plural):
    group, version = made["apiVersion"].split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": made["kind"], "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return thing(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec
    )


def test_a_live_cluster_and_its_snapshot_give_the_same_nodes(
    bayplan, saved, fresh_plane, types_file, tmp_path
):
    plane = fresh_plane()
    secrets = {"userData": "SECRET", "role": "SECRET", "tags": {"token": "SECRET"}}
    claim = node_claim("next")
    claim["metadata"] = {"name": "next", "labels": claim["metadata"]["labels"]}
    objects = {
        "nodepools": node_pool(nodeClassRef=EC2, spec={"limits": {"cpu": 12}}),
        "nodeclaims": claim,
        "ec2nodeclasses": node_class(["b"], kubelet={"maxPods": 1}, **secrets),
    }
    plane.kubectl("create", "-f", saved([_definition(v, k) for k, v in objects.items()]))
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plane.kubectl("create", "-f", saved(*objects.values()))
    live = "--kubeconfig", plane.kubeconfig()
    (snapshot := tmp_path / "snapshot.json").write_text(bayplan("snapshot", *live).out)
    assert "SECRET" not in snapshot.read_text()
    question = "check", "-f", saved(deployment("web", 4, cpu=3)), "--instance-types", types_file
    for source in (live, ("-f", snapshot)):
        reply = bayplan(*question, *source, "-o", "json")
        assert launched(reply, "instanceType", "zone") == [("medium", "b")] * 2
        assert reply.json["workloads"] == [
            {"name": "default/deploy/web", "placed": 3, "pending": 1}
        ]

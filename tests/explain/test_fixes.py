"""What would make a pod fit, and what preemption would do."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayplan import Plugin, Reject
from bayplan._objects import HOSTNAME, ZONE
from bayplan._questions.simulate import simulate
from bayplan.testing import node, nodes, pod, pods
from tests.explain.builders import MOUNT, apart, budget, disk, explain, on_nodes, spread, workload
from tests.worlds import explained, world_of

WEB = {"app": "web"}
SOFTENED = f"make the pod's anti-affinity to app={{}} by {ZONE} preferred instead of required"
SSD = {"key": "disk", "operator": "In", "values": ["ssd"]}


def fixes(*objects, **options):
    return [list(fix.changes) for fix in explain(*objects, **options).fixes]


def with_port(manifest):
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return manifest


FIRST_FIXES = {
    "tolerate the taint a=b:NoSchedule": [node("n", taints=["a=b:NoSchedule"]), pod("p")],
    "uncordon n": [
        node("n", unschedulable=True, taints=["node.kubernetes.io/unschedulable:NoSchedule"]),
        pod("p"),
    ],
    "bring n back to health, so that it loses the taint node.kubernetes.io/not-ready:NoSchedule": [
        node("n", taints=["node.kubernetes.io/not-ready:NoSchedule"]),
        pod("p"),
    ],
    "lower the pod's cpu request from 2 to 1.9": [
        *nodes(2),
        pod("a", cpu="2100m", node="node-0"),
        pod("b", cpu="2200m", node="node-1"),
        pod("p", cpu=2),
    ],
    "drop disk=ssd from the pod's nodeSelector": [
        node("n", labels={"os": "linux"}),
        pod("p", node_selector={"disk": "ssd", "os": "linux"}),
    ],
    "drop disk=ssd from the pod's required node affinity": [
        node("n"),
        pod("p", affinity=on_nodes(matchExpressions=[SSD])),
    ],
    "remove the scheduling gate quota": [node("n"), pod("p", scheduling_gates=[{"name": "quota"}])],
    "do without host port 80": [node("n"), with_port(pod("a", node="n")), with_port(pod("p"))],
    f"make the pod's anti-affinity to app=web by {HOSTNAME} preferred instead of required": [
        node("n"),
        pod("a", labels=WEB, node="n"),
        pod("p", affinity=apart("web")),
    ],
    f"set nodeTaintsPolicy: Honor on the pod's spread over {HOSTNAME}": [
        node("n"),
        node("control", taints=["node-role.kubernetes.io/control-plane:NoSchedule"]),
        pod("a", labels=WEB, node="n"),
        pod("p", labels=WEB, topology_spread_constraints=[spread("web", HOSTNAME)]),
    ],
    f"set maxSkew: 3 on the pod's spread over {HOSTNAME}": [
        node("n"),
        node("tiny", cpu="1m"),
        *pods(2, labels=WEB, node="n"),
        pod("p", cpu=1, labels=WEB, topology_spread_constraints=[spread("web", HOSTNAME)]),
    ],
    "move default/small from a to b": [
        node("a"),
        node("b"),
        pod("small", cpu=1, node="a"),
        pod("other", cpu="2500m", node="b"),
        pod("tiny", cpu="100m", node="a"),
        pod("large", cpu="2900m", node="a", node_selector={HOSTNAME: "a"}),
        pod("p", cpu=1, node_selector={HOSTNAME: "a"}),
    ],
    "add a node like n, but with 2 nvidia.com/gpu allocatable": [node("n"), pod("p", gpu=2)],
}


@pytest.mark.parametrize("change", FIRST_FIXES)
def test_the_smallest_change_comes_first(change):
    assert fixes(*FIRST_FIXES[change])[0] == [change]


def test_changes_are_combined_when_one_is_not_enough():
    gated = pod("p", cpu=5, scheduling_gates=[{"name": "g"}])
    assert fixes(node("n", taints=["a:NoSchedule"]), gated) == [
        [
            "remove the scheduling gate g",
            "tolerate the taint a:NoSchedule",
            "lower the pod's cpu request from 5 to 4",
        ]
    ]


def test_a_surge_that_both_pods_refuse_needs_a_node_or_the_old_pod_gone():
    old, new = (
        pod(n, labels=WEB, affinity=apart("web"), node=on) for n, on in [("a", "n"), ("p", "")]
    )
    assert fixes(node("n"), old, new) == [["add a node like n"], ["stop default/a on n"]]


def test_a_pod_of_higher_priority_is_not_to_be_stopped():
    assert fixes(node("n"), pod("a", cpu=4, priority=9, node="n"), pod("p", cpu=1)) == [
        ["add a node like n"]
    ]


def test_a_replica_gets_a_node_in_another_zone_and_not_its_siblings_place():
    replicas = pod("db", node_selector={"tier": "db"}, affinity=apart("db", ZONE))
    loaded = world_of(
        node("db-node", zone="a", labels={"tier": "db"}),
        node("other", zone="b"),
        workload("StatefulSet", replicas, 2),
    )
    simulate(loaded)
    assert [fix.changes for fix in explained(loaded, "db")[0].fixes] == [
        ("drop tier=db from the pod's nodeSelector",),
        (f"{SOFTENED.format('db')}, in its running replicas too",),
        ("add a node like db-node, but in zone b",),
    ]


@pytest.mark.parametrize("key", [ZONE, "topology.ebs.csi.aws.com/zone"])
@pytest.mark.parametrize("zone_has_a_node", [True, False])
def test_a_node_is_offered_in_the_volumes_zone(key, zone_has_a_node):
    wanted = node("gpu", zone="a", labels={"role": "gpu", key: "a"})
    others = [node("plain", zone="c", labels={key: "c"})] * zone_has_a_node
    mounting = pod("p", node_selector={"role": "gpu"}, volumes=[MOUNT])
    offered = fixes(wanted, *others, *disk(key, "c"), mounting)
    assert ["add a node like gpu, but in zone c"] in offered


def test_a_new_node_must_hold_its_daemons_too():
    loaded = world_of(node("n"), workload("DaemonSet", pod("logs", cpu=1)), pod("p", cpu=6))
    simulate(loaded)
    added = explained(loaded, "p")[0].fixes[-1]
    assert added.changes == ("add a node like n, but with 7 cpu allocatable",)


class NoTolerations(Plugin):
    def filter(self, cycle, nodes):
        tolerant = any(each.key == "a" for each in cycle.pod.spec.tolerations)
        return Reject("tolerations are forbidden") if tolerant else None


def test_a_change_that_the_engine_turns_down_is_not_offered():
    objects = node("n", taints=["a:NoSchedule"]), pod("p")
    assert fixes(*objects)
    assert fixes(*objects, plugins=[NoTolerations]) == []


class OneTenant(Plugin):
    def filter_node(self, cycle, node):
        mixed = any(p.labels.get("tenant") != cycle.pod.labels.get("tenant") for p in node.pods)
        return Reject("node(s) had another tenant") if mixed else None


def test_a_users_blocker_is_lifted_by_moving_pods():
    theirs = [pod(f"theirs-{i}", labels={"tenant": "x"}, node=f"node-{i}") for i in range(2)]
    assert fixes(*nodes(2), *theirs, pod("p"), plugins=[OneTenant])[0] == [
        "move default/theirs-0 from node-0 to node-1"
    ]


@given(free=st.integers(1, 2**36), containers=st.integers(1, 3))
def test_the_request_that_is_offered_fits_as_it_is_spelt(free, containers):
    greedy = pod("p", memory="100Gi")
    (only,) = greedy["spec"]["containers"]
    greedy["spec"]["containers"] = [only | {"name": f"c{i}"} for i in range(containers)]
    offered = [fix for fix in fixes(node("n", memory=free), greedy) if "lower" in fix[0]]
    quantity = re.fullmatch(r"lower .* to (\S+)", offered[0][0])[1]
    assert explain(node("n", memory=free), pod("p", memory=quantity)).fits


def test_trials_change_nothing():
    objects = [
        *nodes(3, cpu=2),
        node("cordoned", unschedulable=True),
        *(pod(f"old-{i}", cpu=1, node=f"node-{i}") for i in range(3)),
        pod("p", cpu="1500m"),
        *pods(3, cpu="500m"),
    ]
    tried, untouched = world_of(*objects), world_of(*objects)
    assert len(explained(tried, "p", "old-0")[0].fixes) == 4
    ours, theirs = simulate(tried), simulate(untouched)
    assert (ours.pods, ours.nodes) == (theirs.pods, theirs.nodes)


def test_preemption_names_victims_and_broken_budgets():
    victim = pod("low", cpu=3, labels=WEB, priority=5, node="n")
    found = explain(node("n"), victim, budget("web"), pod("p", cpu=2, priority=9)).preemption
    assert (found.node, found.priorities) == ("n", {"default/low": 5})
    assert found.broken_budgets == ("default/web",)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"cpu": 2}, "no pod has a lower priority"),
        ({"cpu": 2, "priority": 3}, "evicting all pods of lower priority is not enough"),
        ({"cpu": 2, "priority": 9, "preemption_policy": "Never"}, "preemptionPolicy is Never"),
        ({"cpu": 5, "priority": 9}, "a blocker that no eviction would lift"),
    ],
)
def test_why_preemption_would_not_help(fields, why):
    running = pod("high", cpu=3, priority=5, node="n"), pod("low", cpu=1, priority=1, node="n")
    assert why in explain(node("n"), *running, pod("p", **fields)).no_preemption_reason


def test_replicas_that_repel_each_other_are_loosened_together():
    replicas = workload("Deployment", pod("zk", affinity=apart("zk", ZONE)), 3)
    loaded = world_of(node("a", zone="a"), node("b", zone="b"), replicas)
    before = simulate(loaded)
    (fix,) = explained(loaded, "zk")[0].fixes
    assert fix.changes == (f"{SOFTENED.format('zk')}, in its running replicas too",)
    assert fix.feasible_count == 2
    assert not explained(loaded, "zk")[0].fits
    assert simulate(loaded).nodes == before.nodes

"""`explain` names every blocker on every node, where a cycle stops at the first."""

import pytest

from bayplan import Only, Plugin, Reject
from bayplan._objects import HOSTNAME
from bayplan.testing import node, nodes, pod
from tests.explain.builders import apart, explain, near, on_nodes, pinned, spread, workload
from tests.worlds import explained, world_of
from tools.parity import casefile


def details(answer):
    return {n.name: [b.detail or b.reason for b in n.blockers] for n in answer.nodes}


def test_all_blockers_of_a_node_come_with_numbers_and_names():
    answer = explain(
        node("n", cpu=4, taints=["gpu=yes:NoSchedule"], unschedulable=True),
        pod("rival", cpu="2600m", labels={"app": "web"}, node="n"),
        pod("p", cpu=2, memory="20Gi", node_selector={"disk": "ssd"}, affinity=apart("web")),
    )
    assert answer.message.startswith("0/1 nodes are available: 1 node(s) were unschedulable.")
    assert details(answer)["n"] == [
        "is cordoned",
        "has the taint gpu=yes:NoSchedule, which the pod does not tolerate",
        "lacks the label disk=ssd, which the pod requires",
        "needs 2 cpu, 1.4 free of 4",
        "needs 20Gi memory, and the whole node has 16Gi",
        "the pod may not share a node with default/rival",
    ]


def test_a_plugin_gives_the_reasons_that_its_first_one_hides():
    answer = explain(
        node("a", zone="x"),
        node("b"),
        pod("old", labels={"app": "web"}, node="b", affinity=apart("web")),
        pod(
            "p",
            labels={"app": "web"},
            affinity=near("cache") | apart("web"),
            topology_spread_constraints=[
                spread("web"),
                spread("web", HOSTNAME) | {"minDomains": 9},
            ],
        ),
    )
    assert details(answer)["b"] == [
        "lacks the label topology.kubernetes.io/zone, over which the pod is spread",
        "lacks the label topology.kubernetes.io/zone, which the pod's affinity needs",
        "the pod may not share a node with default/old",
        "default/old may not share a node with the pod",
    ]


def test_nodes_are_still_judged_after_a_prefilter_refusal():
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "lost"}}
    answer = explain(node("small", cpu=1), node("large"), pod("p", cpu=2, volumes=[claim]))
    assert [each.reason for each in answer.pod_blockers] == [
        'persistentvolumeclaim "lost" not found'
    ]
    assert details(answer) == {"small": ["needs 2 cpu, and the whole node has 1"], "large": []}
    assert answer.fixes == ()


def test_the_node_that_a_pod_is_pinned_to_comes_first_and_the_others_are_judged_too():
    answer = explain(
        *nodes(5),
        node("tiny", cpu=1),
        node("mine", cpu=1, memory="1Gi"),
        pod("p", cpu=2, memory="2Gi", affinity=pinned("mine")),
    )
    assert [(g.nodes[0], len(g.nodes), len(g.blockers)) for g in answer.node_groups] == [
        ("mine", 1, 2),
        ("node-0", 5, 1),
        ("tiny", 1, 2),
    ]


def test_a_group_counts_each_taint_and_leads_with_the_roomiest_node():
    answer = explain(
        *nodes(3, "a", taints=["a:NoSchedule"], zone="z", cpu=2),
        *nodes(2, "b", taints=["b:NoSchedule"], zone="z", cpu=3),
        pod("p", cpu=8),
    )
    (group,) = answer.node_groups
    taints, room = group.blockers
    assert (group.nodes[0], len(group.nodes), group.zone) == ("b-0", 5, "z")
    assert {text.split()[3]: n for text, n in taints.nodes_by_detail.items()} == {
        "a:NoSchedule,": 3,
        "b:NoSchedule,": 2,
    }
    assert room.detail == "needs 8 cpu, and the whole node has 3"


def test_nodes_that_lack_a_resource_are_too_small_or_are_busy_are_kept_apart():
    answer = explain(
        *nodes(5, "none"),
        *nodes(3, "small", gpu=1),
        node("busy", gpu=2),
        pod("tenant", gpu=2, node="busy"),
        pod("p", gpu=2),
    )
    assert {len(g.nodes): g.blockers[0].detail for g in answer.node_groups} == {
        1: "needs 2 nvidia.com/gpu, 0 free of 2",
        3: "needs 2 nvidia.com/gpu, and the whole node has 1",
        5: "needs 2 nvidia.com/gpu, and the node has none",
    }
    assert len(answer.node_groups[-1].nodes) == 5


@pytest.mark.parametrize(
    ("operator", "values", "said"),
    [
        ("DoesNotExist", [], "has the label spot, which the pod forbids"),
        ("NotIn", ["yes", "maybe"], "has the label spot=yes, which the pod forbids"),
        ("In", ["no", "never"], "lacks the label spot=never or no, which the pod requires"),
    ],
)
def test_node_affinity_is_told_in_words(operator, values, said):
    rule = on_nodes(matchExpressions=[{"key": "spot", "operator": operator, "values": values}])
    answer = explain(node("n", labels={"spot": "yes"}), pod("p", affinity=rule))
    assert details(answer)["n"] == [said]


def test_spread_names_the_emptiest_zone_that_counts():
    answer = explain(
        node("unselected", zone="a"),
        node("n", zone="b", labels={"pool": "x"}),
        node("tiny", zone="c", labels={"pool": "x"}, cpu="1m"),
        pod("old", labels={"app": "web"}, node="n"),
        pod(
            "p",
            cpu=1,
            labels={"app": "web"},
            node_selector={"pool": "x"},
            topology_spread_constraints=[spread("web")],
        ),
    )
    assert details(answer)["n"] == [
        "zone b has 1 pod with app=web and zone c has 0: one more exceeds maxSkew 1"
    ]


def test_room_held_for_a_nominated_pod_is_named():
    waiting = pod("first", cpu=3) | {"status": {"nominatedNodeName": "n"}}
    assert details(explain(node("n"), waiting, pod("p", cpu=2)))["n"] == [
        "needs 2 cpu, 1 free of 4, counting the room held for default/first"
    ]


def test_a_pod_with_no_profile_or_no_nodes_is_told_so():
    stray = explain(node("n"), pod("p", scheduler_name="other"))
    assert "no profile serves schedulerName 'other'" in stray.pod_blockers[0].reason
    assert explain(pod("p")).message == "no nodes available to schedule pods"


class NoSpot(Plugin):
    def filter_node(self, cycle, node):
        return Reject("node(s) were spot", resolvable=False) if "spot" in node.labels else None

    def describe(self, cycle, node, reason):
        return f"is a spot instance at {node.labels['spot']} an hour"

    def score_node(self, cycle, node):
        return 100 * (node.name == "liked")


def test_a_users_plugin_blocks_describes_and_scores():
    spot = node("spot", labels={"spot": "0.1"}, taints=["t:NoSchedule"])
    answer = explain(spot, node("plain"), node("liked"), pod("p"), plugins=[NoSpot])
    assert details(answer)["spot"][-1] == "is a spot instance at 0.1 an hour"
    assert [(n.name, n.scores["NoSpot"]) for n in answer.ranking] == [("liked", 100), ("plain", 0)]


class CountsOnEarlierFilters(Plugin):
    def filter_node(self, cycle, node):
        return Reject("node(s) were old") if int(node.labels["year"]) < 2020 else None

    def describe(self, cycle, node, reason):
        raise RuntimeError("oops")


def test_a_plugin_that_breaks_only_under_a_thorough_look_changes_no_verdict():
    answer = explain(
        node("unlabelled", taints=["t:NoSchedule"]),
        node("old", labels={"year": "2010"}),
        node("new", labels={"year": "2024"}),
        pod("p"),
        plugins=[CountsOnEarlierFilters],
    )
    assert answer.best == ("new",)
    assert details(answer)["old"] == ["node(s) were old"]
    assert "may block more nodes" in answer.notes[0]
    assert "RuntimeError: oops" in answer.notes[1]


class Shortlist(Plugin):
    def pre_filter(self, cycle, nodes):
        return Only(["node-0"] if cycle.pod.name.endswith("0") else [])


def test_a_users_narrowing_is_a_blocker():
    answer = explain(*nodes(2), pod("p0"), name="p0", plugins=[Shortlist])
    assert details(answer) == {
        "node-0": [],
        "node-1": ["node(s) didn't satisfy plugin(s) [Shortlist]"],
    }


def all_at_once(manifest):
    if manifest["kind"] == "StatefulSet":
        manifest["spec"]["podManagementPolicy"] = "Parallel"
    return manifest


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_replicas_refer_to_the_first(kind):
    replicas = all_at_once(workload(kind, pod("web", cpu=9), 4))
    first, *rest = explained(world_of(node("n"), replicas), "web")
    assert first.node_groups
    assert [(each.same_as, each.node_groups) for each in rest] == [(first.key, ())] * 3
    assert {each.message for each in rest} == {first.message}
    assert len({each.name for each in (first, *rest)}) == 4


def test_replicas_that_a_plugin_tells_apart_are_each_judged():
    objects = *nodes(2), all_at_once(workload("StatefulSet", pod("db"), 3))
    answers = explained(
        world_of(*objects, plugins=[Shortlist]),
    )
    assert [(each.fits, each.same_as) for each in answers] == [
        (True, None),
        (False, None),
        (False, "default/db-1"),
    ]


@pytest.mark.parametrize(
    "path", sorted(casefile.RECORDED.glob("*/00[12].*")), ids=lambda p: p.parent.name
)
def test_blockers_agree_with_kube_scheduler_and_leave_no_trace(path):
    case = casefile.read(path)
    loaded = world_of(case["cluster"], config=case["config"])
    answers = {
        each.key: each
        for each in explained(
            loaded,
        )
    }
    for decision in case["decisions"]:
        answer = answers[casefile.pod_key(decision)]
        assert not [note for note in answer.notes if "Describe" in note]
        if decision["feasible"] is not None and not answer.pod_blockers:
            assert sorted(n.name for n in answer.nodes if not n.blockers) == decision["feasible"]
    before = [(each.message, each.best) for each in answers.values()]
    assert [
        (each.message, each.best)
        for each in explained(
            loaded,
        )
    ] == before

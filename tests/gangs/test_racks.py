"""The choice of a domain for a whole gang, and what `explain` says of it."""

import pytest

from bayplan._objects import HOSTNAME
from bayplan._plugins import GangScheduling
from bayplan.testing import Sandbox, node, pod
from tests.gangs.builders import (
    PREFERRED,
    REQUIRED,
    affinity,
    bound,
    cluster,
    gang,
    group,
    members,
    racks,
    racks_of,
    running,
    together,
    victims,
)

WAYS = {
    "affinity": {"affinity": together("a")},
    "required": {"annotations": {REQUIRED: "rack"}},
    "preferred": {"annotations": {PREFERRED: "rack"}},
}
LEVELS = ["block", "rack", HOSTNAME]


def placed(*objects, **args):
    sim = cluster(*objects, **args)
    sim.run()
    return racks_of(sim, "a")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", WAYS)
def test_a_gang_takes_the_fullest_rack_that_holds_it(way, seed):
    assert placed(racks(3, 8, 5, 6), gang("a", 4, **WAYS[way]), seed=seed) == {"r2": 4}


def test_a_rack_that_only_looks_large_enough_is_passed_over():
    apart = affinity("podAntiAffinity", HOSTNAME)
    objects = racks(2, gpu=2), [node(f"r1-{i}", gpu=8, labels={"rack": "r1"}) for i in range(3)]
    assert placed(objects, gang("a", 3, affinity=apart, **WAYS["required"])) == {"r1": 3}


@pytest.mark.parametrize(
    ("way", "expected"), [("affinity", {}), ("required", {}), ("preferred", {"r1": 5, "r3": 4})]
)
def test_only_a_preference_lets_a_gang_span_racks_and_then_the_fewest(way, expected):
    assert placed(racks(2, 5, 3, 4), gang("a", 9, **WAYS[way])) == expected


@pytest.mark.parametrize(
    ("size", "annotations", "expected"),
    [
        (2, {REQUIRED: "block"}, 1),
        (6, {REQUIRED: "block"}, {"r1": 6}),
        (9, {PREFERRED: "rack"}, {"r2", "r3"}),
        (13, {REQUIRED: "block", PREFERRED: "rack"}, {}),
    ],
)
def test_the_tightest_level_with_room_is_taken(size, annotations, expected):
    sim = cluster(
        racks(1, 3, 2, 4, gpu=2), gang("a", size, annotations=annotations), topologyLevels=LEVELS
    )
    sim.run()
    found = {
        int: len(set(sim.where().values())),
        dict: racks_of(sim, "a"),
        set: {*racks_of(sim, "a")},
    }
    assert found[type(expected)] == expected


def test_a_launcher_without_the_annotation_may_go_outside_the_rack():
    launcher = members("a", 1, "launcher", gpu=0, node_selector={HOSTNAME: "login"})
    sim = cluster(racks(2, 3), node("login"), gang("a", 3, 4, **WAYS["required"]), launcher)
    assert sim.run().fits
    assert (racks_of(sim, "a"), sim.where()["launcher-0"]) == ({"r1": 3}, "login")


def test_workers_that_attract_each_other_do_not_span_racks_by_way_of_their_launcher():
    objects = gang("a", 3, 4, **WAYS["affinity"]), members("a", 1, "launcher", gpu=0)
    assert placed(racks(2, 2), objects) == {}
    assert placed(racks(2, 3), objects) == {"r1": 3}


@pytest.mark.parametrize("seed", range(4))
def test_a_launcher_goes_where_its_workers_can_follow(seed):
    workers = members("a", 3, affinity=affinity("podAffinity", "rack", role="launcher"))
    launcher = members("a", 1, "a-launcher", labels={"role": "launcher"}, gpu=0)
    assert placed(racks(2, 2, 3, 2), group("a", 4), workers, launcher, seed=seed) == {"r2": 4}


def test_parts_of_a_gang_that_each_keep_together_get_a_rack_each():
    parts = [
        members(
            "a",
            size,
            f"a-{part}",
            {"part": part},
            affinity=affinity("podAffinity", "rack", part=part),
        )
        for part, size in (("x", 3), ("y", 4))
    ]
    assert placed(racks(1, 4, 2, 3), group("a", 7), parts) == {"r1": 4, "r3": 3}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("least", [2, 3])
def test_a_replacement_or_a_further_member_joins_its_peers(way, least):
    up = running("a", ["r1-0", "r1-1"], least, **WAYS[way])
    assert placed(racks(1, 4, 1), up, members("a", 1, "a-new", **WAYS[way])) == {"r1": 3}


def test_a_replacement_waits_if_its_peers_rack_is_full():
    up = running("a", ["r1-0", "r1-1"], 3, **WAYS["required"])
    sim = cluster(racks(4, 2), up, members("a", 1, "a-new", **WAYS["required"]))
    assert "the closest, r1, has room for 0" in sim.run().pods[0].message


def test_a_gang_with_spare_members_takes_the_rack_that_holds_the_most():
    assert placed(racks(2, 5, 3), gang("a", 6, least=2, **WAYS["required"])) == {"r1": 5}


def test_a_label_that_no_node_has_is_named():
    result = cluster(racks(4), gang("a", 2, annotations={REQUIRED: "rak"})).run()
    assert "in one rak, and no node has such a label" in result.pods[0].message


@pytest.mark.parametrize("way", ["affinity", "required"])
def test_explain_says_which_racks_come_closest_and_by_how_much(way):
    sim = cluster(racks(3, 6, 4), pod("busy", gpu=1, node="r1-0"), gang("a", 7, **WAYS[way]))
    answer = sim.explain("a-3")
    assert (answer.outcome, answer.gang.needed, answer.gang.topology) == (
        "Unschedulable",
        7,
        ("rack",),
    )
    assert list(answer.gang.domains.items()) == [("r1", 5), ("r2", 4), ("r0", 3)]
    assert "in one rack, and the closest, r1, has room for 5" in answer.message
    assert answer.fixes == ()  # None that helps one member is enough.


def test_explain_names_the_rack_or_the_victims_and_changes_nothing():
    busy = pod("busy", gpu=1, node="r1-0")
    sim = cluster(
        racks(2, 3),
        busy,
        gang("a", 2, **WAYS["required"]),
        gang("b", 3, priority=5, **WAYS["required"]),
    )
    fitting, preempting = sim.explain("a-0"), sim.explain("b-2")
    assert (fitting.best, fitting.gang.domains) == (("r0-0", "r0-1"), {"r0": 2})
    assert (preempting.outcome, preempting.preemption.victims) == (
        "Unschedulable",
        ("default/busy",),
    )
    assert bound(sim) == {"busy": 1}


def native(name, size, least=None, homes=(), priority=0, **spec):
    made = {
        "apiVersion": "scheduling.k8s.io/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"schedulingPolicy": {"gang": {"minCount": least or size}}, **spec},
    }
    joins = {"scheduling_group": {"podGroupName": name}, "priority": priority}
    return made, [
        pod(f"{name}-{i}", gpu=1, node=homes[i] if homes else "", **joins) for i in range(size)
    ]


def with_gates(*objects, topology=True):
    gates = {"GenericWorkload": True, "TopologyAwareWorkloadScheduling": topology}
    return Sandbox(*objects, emulated_version="1.37", feature_gates=gates)


IN_A_RACK = {"schedulingConstraints": {"topology": [{"key": "rack"}]}}


def test_kubernetes_own_pod_group_is_a_gang_behind_its_gate():
    objects = racks(2, 4, 3), native("a", 3, **IN_A_RACK), native("b", 7)
    sim = with_gates(objects)
    assert sim.run().warnings == ()
    assert (racks_of(sim, "a"), bound(sim)["b"]) == ({"r2": 3}, 0)
    result = Sandbox(objects, emulated_version="1.37").run()
    assert all("the feature gate GenericWorkload" in each.message for each in result.pods)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (IN_A_RACK, "TopologyAwareWorkloadScheduling"),
        ({"resourceClaims": [{"name": "link"}]}, "resourceClaims"),
        ({"parentCompositePodGroupName": "all"}, "parent"),
    ],
)
def test_what_cannot_be_honoured_keeps_the_members_pending(spec, said):
    result = with_gates(racks(4), native("a", 2, **spec), topology=False).run()
    assert [said in each.message and each.node for each in result.pods] == [None, None]


def test_the_condition_has_a_members_reason_and_then_stays_true():
    """The API servers of the tests are older than 1.37, so this looks at the patch itself."""

    def patch(*homes, conditions=()):
        made, waiting = native("a", 2, homes=homes)
        made["status"] = {"conditions": list(conditions)}
        refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        waiting[0]["status"] = {"conditions": [refused | {"message": "no room"}]}
        sim = with_gates(racks(2), made, waiting)
        sim.explain("a-0")
        plugin = sim.plugin(GangScheduling)
        return plugin._status(*plugin._find(sim.pod("a-0"))).get("conditions")

    other = {"type": "DisruptionTarget", "status": "False"}
    kept, failed = patch(conditions=[other])
    assert (kept, failed["status"], failed["message"]) == (other, "False", "no room")
    assert patch(conditions=[failed]) is None
    (done,) = patch("r0-0", "r0-1", conditions=[failed])
    assert (done["type"], done["status"]) == ("PodGroupInitiallyScheduled", "True")
    assert patch(conditions=[done]) is None


def test_under_the_basic_policy_members_are_ordinary_pods():
    sim = with_gates(racks(2), native("a", 3, schedulingPolicy={"basic": {}}))
    assert sim.run().summary.scheduled == 2


@pytest.mark.parametrize(("mode", "lost"), [("single", 1), ("all", 3)])
def test_the_disruption_mode_says_who_goes_with_a_victim(mode, lost):
    low = native("low", 3, homes=["r0-0", "r0-1", "r0-2"], disruptionMode={mode: {}})
    result = with_gates(racks(3), low, pod("urgent", gpu=1, priority=5)).run()
    assert (result.fits, len(victims(result))) == (True, lost)

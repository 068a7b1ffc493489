"""Coscheduling on the virtual clock, where a wait for a timeout shows as time gone by."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayplan import InputError, Plugin, Reject
from bayplan._objects import HOSTNAME, ZONE
from bayplan.testing import GPU, Sandbox, node, nodes, pod, pods, profile
from tests.gangs.builders import LABEL, USUAL, alternately, group, members


class Picky(Plugin):
    """A rule that only the real filters know."""

    def filter_node(self, cycle, node):
        wanted = cycle.pod.labels.get("rack")
        return Reject("wrong rack") if wanted not in (None, node.labels.get("rack")) else None


def cluster(*objects, plugins=(Picky,), **args):
    return Sandbox(*objects, config=profile({"Coscheduling": args}, plugins=USUAL), plugins=plugins)


def bound(sim):
    return Counter(name.split("-")[0] for name, home in sim.where().items() if home)


def held(sim):
    return sim.nodes.requested(GPU).sum()


def drain(sim):
    """The attempts that are due now. They must come to an end."""
    attempts = [each for each, _ in zip(iter(sim.step, None), range(2000), strict=False)]
    assert len(attempts) < 2000
    return attempts


def affinity(kind, key, **labels):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize("one_by_one", [False, True])
def test_of_two_alternating_gangs_one_runs_whole_and_the_other_holds_nothing(one_by_one):
    sim = cluster(nodes(2, gpu=8), group("a", 10), group("b", 10))
    start = sim.now
    for each in alternately(members("a", 10), members("b", 10)):
        sim.add(each)
        if one_by_one:
            drain(sim)
    sim.run()
    assert (bound(sim), held(sim), sim.now) == ({"a": 10}, 10, start)
    assert "PodGroup default/b needs room for 10 more pod(s), and there is room for 6" in (
        sim.placement("b-3").message
    )
    for index in range(4):
        assert bound(sim)["b"] == 0
        sim.remove("Pod", f"a-{index}")
        drain(sim)
    assert bound(sim) == {"a": 6, "b": 10}


def test_a_gang_that_fails_on_another_rule_holds_nothing_and_rests_until_that_changes():
    rack = {"rack": "r1"}
    sim = cluster(node("in", gpu=2, labels=rack), node("out", gpu=8))
    sim.add(
        group("a", 4), members("a", 4, labels=rack), group("b", 3), members("b", 3, labels=rack)
    )
    drain(sim)
    assert (bound(sim), held(sim)) == ({}, 0)
    assert sim.placement("a-0").message.endswith(
        "there is room for 2. For the next: 1 Insufficient nvidia.com/gpu, 1 wrong rack."
    )
    sim.add(pod("bystander"))
    # Picky does not say what it waits for. Each gang costs one attempt all the same.
    assert [each.name for each in drain(sim)] == ["bystander", "a-2", "b-2"]
    sim.patch("Node", "out", {"metadata": {"labels": rack}})
    drain(sim)
    assert bound(sim) == {"a": 4, "b": 3, "bystander": 1}


@pytest.mark.parametrize("size", [1, 3])
def test_explain_judges_a_member_before_and_after_its_gang_is_bound(size):
    sim = cluster(node("n", gpu=3), group("a", size), members("a", size))
    assert (sim.explain("a-0").best, held(sim)) == (("n",), 0)
    sim.run()
    assert (sim.explain("a-0").best, held(sim)) == (("n",), size)


def test_members_beyond_the_minimum_are_ordinary_pods():
    sim = cluster(node("n", gpu=4), group("a", 3), members("a", 6))
    assert "Insufficient nvidia.com/gpu" in sim.run().pods[-1].message
    assert bound(sim) == {"a": 4}


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        ("has 2 of the 3 pods", lambda sim: sim.add(members("a", 1, "a-late"))),
        (
            "has 2 of the 3",
            lambda sim: sim.patch("Pod", "gated", {"spec": {"schedulingGates": []}}),
        ),
        ("has 2 of the 3", lambda sim: sim.patch("PodGroup", "a", {"spec": {"minMember": 2}})),
    ],
)
def test_a_gang_waits_for_its_members_without_holding_room(message, remedy):
    gated = pod("gated", labels={LABEL: "a"}, scheduling_gates=[{"name": "quota"}])
    sim = cluster(node("n", gpu=8), group("a", 3), members("a", 2), gated)
    sim.run()
    assert message in sim.placement("a-0").message
    assert held(sim) == 0
    remedy(sim)
    drain(sim)
    assert bound(sim)["a"] >= 2


def test_members_wait_for_their_group_and_its_min_resources():
    sim = cluster(node("n", gpu=2), members("a", 2))
    assert "PodGroup default/a not found" in sim.run().pods[0].message
    sim.add(group("a", 2, minResources={"cpu": "6"}))
    assert "needs 6 cpu, and the cluster has less free" in sim.run().pods[0].message
    sim.add(node("more"))
    assert sim.run().fits


HOPELESS = {
    "too many": members("a", 5, priority=5),
    "selector": members("a", 3, priority=5, node_selector={ZONE: "z0"}),
    "apart": members("a", 3, priority=5, affinity=affinity("podAntiAffinity", HOSTNAME)),
    "together": members("a", 3, priority=5, affinity=affinity("podAffinity", ZONE, **{LABEL: "a"})),
    "one big": members("a", 1, priority=5) + members("a", 1, "a-big", priority=5, gpu=3),
    "two roles": members("a", 3, priority=5) + members("a", 1, "a-big", priority=5, gpu=2),
}


def busy_cluster(gang):
    homes = [node(f"n{i}", gpu=2, zone=f"z{i}") for i in range(2)]
    closed = node("tainted", gpu=8, taints=["x"]), node("cordoned", gpu=8, unschedulable=True)
    low = [pods(2, f"low-{i}", gpu=1, node=f"n{i}", namespace="batch") for i in range(2)]
    return cluster(homes, closed, low, group("a", len(gang)), gang)


@pytest.mark.parametrize("case", HOPELESS)
def test_members_do_not_preempt_for_a_gang_that_cannot_complete(case):
    result = busy_cluster(HOPELESS[case]).run()
    assert (result.preempted, result.summary.scheduled) == ((), 0)


@pytest.mark.parametrize("case", HOPELESS)
def test_members_preempt_for_a_gang_that_can(case):
    gang = HOPELESS[case][:-1]
    result = busy_cluster(gang).run()
    assert (result.fits, len(result.preempted)) == (True, len(gang))


def test_workers_that_must_be_near_their_launcher_may_come_before_it():
    workers = members("a", 3, affinity=affinity("podAffinity", HOSTNAME, role="launcher"))
    launcher = members("a", 1, "a-launcher", labels={"role": "launcher"}, gpu=0)
    sim = cluster(node("n", gpu=3), group("a", 5), members("a", 1, "a-first", gpu=0))
    sim.add(workers, launcher)
    drain(sim)
    assert bound(sim) == {"a": 5}


def nearly_whole(**args):
    gang = members("a", 9), members("a", 1, "a-odd", labels={"rack": "r9"})
    sim = cluster(node("n", gpu=10), group("a", 10, scheduleTimeoutSeconds=30), gang, **args)
    drain(sim)
    return sim


@pytest.mark.parametrize("percentage", [0, 10, 100])
def test_a_gang_that_lacks_one_member_holds_nothing(percentage):
    sim = nearly_whole(podGroupRejectPercentage=percentage)
    assert (held(sim), drain(sim)) == (0, [])


def test_a_gang_sits_out_its_backoff_and_then_comes_back():
    sim = nearly_whole(podGroupRejectPercentage=0, podGroupBackoffSeconds=20)
    sim.patch("Node", "n", {"metadata": {"labels": {"rack": "r9"}}})
    sim.advance(19)
    assert held(sim) == 0
    sim.advance(2)
    assert bound(sim) == {"a": 10}


def test_a_resource_that_is_left_to_an_extender_is_not_counted():
    args = {"NodeResourcesFit": {"ignoredResources": ["example.com/vram"]}}
    gang = group("a", 2), members("a", 2, resources={"example.com/vram": 1})
    assert Sandbox(node("n", gpu=2), gang, config=profile(args, plugins=USUAL)).run().fits


def test_bad_groups_and_args_are_named():
    with pytest.raises(InputError, match=r"PodGroup default/a: spec.*'lots' is not a quantity"):
        cluster(group("a", 2, minResources={"cpu": "lots"}))
    with pytest.raises(InputError, match=r"podGroupRejectPercentage: Expected `int` <= 100"):
        cluster(podGroupRejectPercentage=101)


GANGS = st.lists(
    st.tuples(st.integers(1, 5), st.integers(1, 3), st.booleans()), min_size=1, max_size=4
)


@given(
    GANGS, st.lists(st.integers(1, 6), min_size=1, max_size=4), st.randoms(use_true_random=False)
)
def test_gangs_are_whole_or_absent_and_none_that_fits_is_left_out(gangs, sizes, random):
    homes = [node(f"n{i}", gpu=n, labels={"rack": f"r{i % 2}"}) for i, n in enumerate(sizes)]
    sim, arrivals = cluster(homes), []
    for i, (count, gpu, picky) in enumerate(gangs):
        labels = {"rack": "r0"} if picky else {}
        arrivals += [group(f"g{i}", count), *members(f"g{i}", count, gpu=gpu, labels=labels)]
    random.shuffle(arrivals)
    for each in arrivals:
        sim.add(each)
        for _ in range(random.randrange(3)):
            sim.step()
    drain(sim)
    placed = bound(sim)
    assert held(sim) == sum(placed[f"g{i}"] * gpu for i, (_, gpu, _) in enumerate(gangs))
    for i, (count, gpu, picky) in enumerate(gangs):
        room = (sim.nodes.free(GPU) // gpu)[:: 1 + picky].sum()
        assert placed[f"g{i}"] == count or (placed[f"g{i}"] == 0 and room < count)


def test_groups_of_the_same_second_keep_their_order_if_members_are_seen_first():
    """Live, PodGroups and pods come through different watches."""
    sim = cluster(nodes(2, gpu=8))
    every = alternately(members("a", 10), members("b", 10))
    groups = [group("a", 10), group("b", 10)]
    for each in groups:
        each["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    sim.add(every[:3])
    drain(sim)
    sim.add(groups, every[3:])
    sim.run()
    assert bound(sim) == {"a": 10}

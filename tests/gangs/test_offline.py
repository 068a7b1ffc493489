"""Coscheduling on the virtual clock, where a wait for a timeout shows as time gone by."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayplan import POD, Gang, InputError, Plugin, Reject, Simulation
from bayplan._objects import HOSTNAME, ZONE
from bayplan.testing import GPU, Sandbox, node, nodes, pod, pods, profile
from tests.devices import builders as devices
from tests.gangs import builders
from tests.gangs.builders import (
    LABEL,
    USUAL,
    Gatekeeper,
    affinity,
    alternately,
    attempts,
    bound,
    gang,
    group,
    members,
    running,
)
from tests.volumes import builders as volumes


class Picky(Plugin):
    """A rule that only the real filters know."""

    def filter_node(self, cycle, node):
        wanted = cycle.pod.labels.get("rack")
        return Reject("wrong rack") if wanted not in (None, node.labels.get("rack")) else None


cluster = partial(builders.cluster, plugins=[Picky])


def held(sim):
    return sim.nodes.requested(GPU).sum()


@pytest.mark.parametrize("one_by_one", [False, True])
def test_of_two_alternating_gangs_one_runs_whole_and_the_other_holds_nothing(one_by_one):
    sim = cluster(nodes(2, gpu=8), group("a", 10), group("b", 10))
    start = sim.now
    for each in alternately(members("a", 10), members("b", 10)):
        sim.add(each)
        if one_by_one:
            attempts(sim)
    sim.run()
    assert (bound(sim), held(sim), sim.now) == ({"a": 10}, 10, start)
    assert "PodGroup default/b needs room for 10 more pod(s), and there is room for 6" in (
        sim.placement("b-3").message
    )
    for index in range(4):
        assert bound(sim)["b"] == 0
        sim.remove("Pod", f"a-{index}")
        attempts(sim)
    assert bound(sim) == {"a": 6, "b": 10}


def test_a_gang_that_fails_on_another_rule_holds_nothing_and_rests_until_that_changes():
    rack = {"rack": "r1"}
    sim = cluster(node("in", gpu=2, labels=rack), node("out", gpu=8))
    sim.add(
        group("a", 4), members("a", 4, labels=rack), group("b", 3), members("b", 3, labels=rack)
    )
    attempts(sim)
    assert (bound(sim), held(sim)) == ({}, 0)
    assert sim.placement("a-0").message.endswith(
        "there is room for 2. For the next: 1 Insufficient nvidia.com/gpu, 1 wrong rack."
    )
    sim.add(pod("bystander"))
    # Picky does not say what it waits for. Each gang costs one attempt all the same.
    assert attempts(sim) == ["bystander", "a-2", "b-2"]
    sim.patch("Node", "out", {"metadata": {"labels": rack}})
    attempts(sim)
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
    attempts(sim)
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
    attempts(sim)
    assert bound(sim) == {"a": 5}


def nearly_whole(**args):
    gang = members("a", 9), members("a", 1, "a-odd", labels={"rack": "r9"})
    sim = cluster(node("n", gpu=10), group("a", 10, scheduleTimeoutSeconds=30), gang, **args)
    attempts(sim)
    return sim


@pytest.mark.parametrize("percentage", [0, 10, 100])
def test_a_gang_that_lacks_one_member_holds_nothing(percentage):
    sim = nearly_whole(podGroupRejectPercentage=percentage)
    assert (held(sim), attempts(sim)) == (0, [])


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
    attempts(sim)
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
    attempts(sim)
    sim.add(groups, every[3:])
    sim.run()
    assert bound(sim) == {"a": 10}


def test_a_waiting_gang_costs_one_attempt_each_time_that_room_comes_free():
    sim = cluster(nodes(3, gpu=8), pods(24, "busy", gpu=1), plugins=())
    sim.run()
    sim.add(gang("a", 20))
    for index in range(20):
        assert len(attempts(sim)) == 1
        assert f"there is room for {index}" in sim.placement("a-7").message
        sim.remove("Pod", f"busy-{index}")
    assert (len(attempts(sim)), bound(sim)["a"]) == (1, 20)


def test_a_gang_goes_on_waiting_without_the_member_that_listened_for_it():
    sim = cluster(node("n", gpu=3), pod("busy", gpu=2, node="n"), gang("a", 4, least=2))
    for name in ("a-0", "a-1"):
        sim.run()
        sim.remove("Pod", name)
    sim.run()
    sim.remove("Pod", "busy")
    assert (len(attempts(sim)), bound(sim)) == (1, {"a": 2})


@pytest.mark.parametrize("seed", range(8))
def test_members_of_several_sizes_are_packed_tightly_if_spreading_them_fails(seed):
    homes = node("large", gpu=4), node("small", gpu=3)
    sizes = members("a", 1, "a-big", gpu=3), members("a", 2, gpu=2)
    assert cluster(homes, group("a", 3), sizes, seed=seed).run().fits


@pytest.mark.parametrize(("disks", "placed"), [(2, 0), (3, 3)])
def test_members_do_not_count_on_the_same_volume(disks, placed):
    users = [volumes.pod(f"a-{i}", f"data-{i}") for i in range(3)]
    for each in users:
        each["metadata"]["labels"] = {LABEL: "a"}
    claims = [volumes.claim(f"data-{i}") for i in range(3)]
    local = [volumes.volume(f"disk-{i}", on="n") for i in range(disks)]
    sim = cluster(node("n"), volumes.storage_class("local"), local, claims, group("a", 3), users)
    sim.run()
    assert bound(sim)["a"] == placed
    sim.add(volumes.claim("other"), volumes.pod("other", "other"))
    sim.run()
    assert bound(sim)["other"] == (not placed)


def with_devices(*objects):
    pytest.importorskip("cel_expr_python")
    users = [devices.user(f"a-{index}", f"claim-{index}", cpu=1) for index in range(2)]
    for each in users:
        each["metadata"]["labels"] = {LABEL: "a"}
    sim = cluster(devices.device_class(), node("n"), group("a", 2), users, *objects, plugins=())
    sim.run()
    return sim


@pytest.mark.parametrize(("offered", "placed"), [(1, 0), (2, 2)])
def test_members_do_not_count_on_the_same_device(offered, placed):
    claims = devices.claim("claim-0"), devices.claim("claim-1")
    assert bound(with_devices(devices.gpus("n", offered), claims))["a"] == placed


def test_a_claim_that_ties_a_member_to_a_full_node_is_freed():
    full = node("full"), devices.gpus("full", 1), pod("hog", cpu=4, node="full")
    claims = devices.allocated("claim-0", "full"), devices.claim("claim-1")
    assert bound(with_devices(full, devices.gpus("n", 2), claims))["a"] == 2


class Spoiler(Plugin):
    def reserve(self, cycle, node):
        if cycle.pod.labels.get("spoilt") == "raise":
            raise ValueError("boom")
        return Reject("no licence") if cycle.pod.labels.get("spoilt") == "reserve" else None

    def permit(self, cycle, node):
        return Reject("no licence") if cycle.pod.labels.get("spoilt") == "permit" else None


@pytest.mark.parametrize("name", ["a", "a-last"])
@pytest.mark.parametrize(
    ("how", "said"), [("reserve", "no licence"), ("permit", "no licence"), ("raise", "boom")]
)
def test_a_gang_holds_nothing_if_a_plugin_refuses_its_first_or_last_member(name, how, said):
    odd = pod(name, gpu=1, labels={LABEL: "a", "spoilt": how})
    sim = Simulation(node("n", gpu=4), gang("a", 3, 4), odd, plugins=["Coscheduling", Spoiler])
    result = sim.run()
    assert (result.summary.scheduled, held(sim)) == (0, 0)
    assert all(said in each.message for each in result.pods)


def test_a_member_that_the_gang_can_spare_may_be_refused_at_permit():
    odd = members("a", 1, "a-odd", labels={"spoilt": "permit"})
    sim = cluster(node("n", gpu=4), gang("a", 3), odd, plugins=[Spoiler])
    sim.run()
    assert bound(sim) == {"a": 3}


@pytest.mark.parametrize(("seconds", "placed"), [(20, 3), (40, 0)])
def test_members_wait_for_one_that_another_plugin_holds_until_their_timeout(seconds, placed):
    slow = members("a", 1, "a-slow", labels={"held": str(seconds)})
    objects = group("a", 3, scheduleTimeoutSeconds=30), members("a", 2), slow
    sim = cluster(node("n", gpu=3), objects, plugins=[Gatekeeper])
    sim.advance(19)
    assert (bound(sim), held(sim)) == ({}, 3)
    sim.advance(11.5)
    assert (bound(sim)["a"], held(sim)) == (placed, placed)


@pytest.mark.parametrize(("seconds", "placed"), [(20, 3), (90, 0)])
def test_a_further_member_does_not_run_ahead_of_a_gang_at_permit(seconds, placed):
    sim = cluster(
        node("n", gpu=3), gang("a", 2, labels={"held": str(seconds)}), plugins=[Gatekeeper]
    )
    sim.advance(1)
    sim.add(members("a", 1, "a-late"))
    sim.advance(58)
    assert bound(sim)["a"] == placed


def test_members_let_go_if_one_is_deleted_at_permit():
    slow = members("a", 1, "a-slow", labels={"held": "20"})
    sim = cluster(node("n", gpu=3), gang("a", 2, 3), slow, plugins=[Gatekeeper])
    sim.advance(1)
    sim.remove("Pod", "a-0")
    sim.advance(30)
    assert (bound(sim), held(sim)) == ({}, 0)


@pytest.mark.parametrize(
    ("owner", "phase", "placed"),
    [("job", "Succeeded", 1), ("job", "Failed", 0), ("old", "Succeeded", 0)],
)
def test_a_replacement_does_not_wait_for_peers_of_its_run_that_have_succeeded(owner, phase, placed):
    made, *peers, last = running("a", ["n"] * 3)
    for each in (*peers, last):
        name = "job" if each is last else owner
        reference = {"apiVersion": "x.io/v1", "kind": "Run", "name": name, "uid": name}
        each["metadata"]["ownerReferences"] = [reference | {"controller": True}]
        each["status"] = {"phase": "Pending" if each is last else phase}
    del last["spec"]["nodeName"]
    assert cluster(node("n", gpu=8), made, peers, last).run().summary.scheduled == placed


def test_a_profile_may_name_the_plugin_at_each_point_that_scheduler_plugins_has():
    points = ("preFilter", "postFilter", "reserve", "permit")
    plugins = {point: {"enabled": [{"name": "Coscheduling"}]} for point in points}
    config = profile(plugins=plugins | {"queueSort": USUAL["queueSort"]})
    assert Sandbox(node("n", gpu=2), gang("a", 3), config=config).run().summary.scheduled == 0


def test_a_users_plugin_can_declare_gangs():
    class Teams(Plugin):
        def __init__(self):
            self.pods = self.handle.watch(POD)

        def declare_gang(self, pod):
            team = [each for each in self.pods if each.name[0] == pod.name[0]]
            return Gang(f"team {pod.name[0]}", team, len(team))

    sim = Sandbox(node("n", gpu=4), pods(5, "a", gpu=1), pods(4, "b", gpu=1), plugins=[Teams])
    sim.run()
    assert "team a needs room for 5 more" in sim.placement("a-0").message
    assert bound(sim) == {"b": 4}


@pytest.mark.parametrize("name", ["Backfill", "CapacityScheduling", "GangScheduling"])
def test_a_users_plugin_keeps_a_name_that_a_later_built_in_one_has(name):
    own = type(name, (Plugin,), {"pre_filter": lambda self, cycle, nodes: Reject("mine")})
    assert "mine" in Sandbox(node("n"), pod("p"), plugins=[own]).run().pods[0].message

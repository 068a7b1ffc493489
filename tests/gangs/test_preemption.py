"""Gangs as preemptors and as victims."""

import copy
import random
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from bayplan import POD, Nominate, Plugin
from bayplan._objects import HOSTNAME
from bayplan.testing import GPU, Sandbox, nodes, pod, pods
from tests import manual
from tests.gangs.builders import (
    PREFERRED,
    REQUIRED,
    affinity,
    bound,
    cluster,
    gang,
    members,
    racks,
    racks_of,
    running,
    victims,
)


def on_whole_nodes(*sizes):
    """Gangs `low0`, `low1` and so on, which fill the one rack."""
    homes = iter(f"r0-{index}" for index in range(sum(sizes)))
    gangs = [running(f"low{i}", [next(homes) for _ in range(n)]) for i, n in enumerate(sizes)]
    return racks(sum(sizes)), gangs


@pytest.mark.parametrize(
    ("sizes", "wanted", "lost"),
    [
        ((2, 2, 3), 3, 3),
        ((3, 2, 2), 4, 4),
        ((3, 3, 3, 8), 8, 8),
        ((32, 8, 2), 1, 2),
        ((5, 4, 4), 7, 8),
    ],
)
def test_the_gangs_that_lose_the_least_are_evicted_whole(sizes, wanted, lost):
    sim = cluster(on_whole_nodes(*sizes), gang("a", wanted, priority=5))
    result = sim.run()
    assert (result.fits, len(result.preempted)) == (True, lost)
    assert all(bound(sim)[f"low{i}"] in (0, size) for i, size in enumerate(sizes))


@pytest.mark.parametrize("seed", range(4))
def test_a_plain_pod_takes_two_small_pods_before_it_breaks_a_gang(seed):
    low = running("low", ["r0-0", "r0-1"], gpu=2), pods(2, "small", gpu=1, node="r0-2")
    result = cluster(racks(3, gpu=2), low, pod("urgent", gpu=2, priority=5), seed=seed).run()
    assert victims(result) == ["small-0", "small-1"]


def test_a_plain_pod_that_hits_no_gang_preempts_as_it_does_without_the_plugin():
    def preempted(plugins, seed):
        low = [pods(3, f"low{i}", cpu=1, priority=i % 2, node=f"node-{i}") for i in range(9)]
        urgent = pods(4, "urgent", cpu=3, priority=5)
        return Sandbox(nodes(9), low, urgent, plugins=plugins, seed=seed).run().preemptions

    for seed in range(3):
        assert preempted(["Coscheduling"], seed) == preempted([], seed) != ()


def test_priority_counts_before_loss():
    low = running("low", ["r0-0", "r0-1"]), pod("mid", gpu=1, priority=3, node="r0-2")
    assert victims(cluster(racks(3), low, gang("a", 1, priority=5)).run()) == ["low-0", "low-1"]


@pytest.mark.parametrize(("wanted", "lost"), [(1, 1), (2, 2), (3, 5)])
def test_members_beyond_the_minimum_go_alone(wanted, lost):
    elastic = running("low", [f"r0-{i}" for i in range(5)], least=3)
    assert len(cluster(racks(5), elastic, gang("a", wanted, priority=5)).run().preempted) == lost


@pytest.mark.parametrize("small", [1, 2, 3])
def test_no_spare_member_outlives_its_gang(small):
    """The two sizes of member get their victims in two rounds."""
    elastic = running("low", [f"r0-{i}" for i in range(4)], least=3, gpu=4)
    wanting = (
        gang("a", 1, 1 + small, gpu=4, priority=5),
        members("a", small, "b", gpu=1, priority=5),
    )
    sim = cluster(racks(4, gpu=4), elastic, wanting)
    assert (sim.run().fits, bound(sim)["low"]) == (True, 0)


def test_a_budget_is_broken_only_if_there_is_no_other_way():
    guarded = [pod(f"db-{i}", gpu=1, labels={"app": "db"}, node=f"r0-{i}") for i in range(2)]
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 1},
    }
    objects = racks(5), guarded, budget, running("low", ["r0-2", "r0-3", "r0-4"])
    result = cluster(objects, gang("a", 2, priority=5)).run()
    assert victims(result) == ["low-0", "low-1", "low-2"]
    result = cluster(objects, gang("a", 5, priority=5)).run()
    assert {each.broken_budgets for each in result.preemptions} == {("default/db",)}


@pytest.mark.parametrize("way", [REQUIRED, PREFERRED])
def test_victims_come_from_the_rack_where_the_fewest_are_needed(way):
    homes = ("r0-0", "r0-1", "r0-2", "r1-0", "r1-1", "r2-0", "r2-1")
    low = [pod(f"low-{home}", gpu=1, node=home) for home in homes]
    sim = cluster(racks(3, 3, 2), low, gang("a", 3, priority=5, annotations={way: "rack"}))
    assert (victims(sim.run()), racks_of(sim, "a")) == (["low-r1-0", "low-r1-1"], {"r1": 3})


@pytest.mark.parametrize("key", [HOSTNAME, "rack"])
def test_only_the_pods_that_repel_the_gang_are_evicted(key):
    others = [pods(3, f"other{i}", node=f"r0-{i}") for i in range(2)]
    noisy = [pod(f"noisy-{i}", labels={"app": "noisy"}, node=f"r0-{i}") for i in range(2)]
    shy = gang("a", 2, priority=5, affinity=affinity("podAntiAffinity", key, app="noisy"))
    result = cluster(racks(2), others, noisy, shy).run()
    assert (result.fits, victims(result)) == (True, ["noisy-0", "noisy-1"])


def test_victims_may_be_needed_for_min_resources_alone():
    made, member = gang("a", 1, priority=5)
    made["spec"]["minResources"] = {GPU: 3}
    low = [pod(f"low-{i}", gpu=1, node=f"r0-{i}") for i in range(4)]
    result = cluster(racks(5), low, made, member).run()
    assert (result.fits, len(result.preempted)) == (True, 2)


def test_one_member_that_may_not_preempt_keeps_its_gang_from_it():
    *others, last = gang("a", 2, priority=5)
    last["spec"]["preemptionPolicy"] = "Never"
    assert cluster(on_whole_nodes(2), others, last).run().preempted == ()


def test_room_stays_held_while_a_victim_leaves_and_nobody_else_is_evicted():
    objects = on_whole_nodes(2, 2)
    slow = [each for each in objects[1][0] if each["kind"] == "Pod"]
    made, *waiting = gang("a", 2, priority=5)
    sim = cluster(objects)
    sim.add(made, waiting)
    sim._world.environment.evict = linger = Lingering(sim)
    sim.advance(3000)
    assert len(linger.evicted) == len(slow)
    sim.remove("Pod", linger.evicted[0])
    sim.add(pod("opportunist", gpu=1))
    sim.advance(3000)
    assert (bound(sim)["opportunist"], bound(sim)["a"], len(linger.evicted)) == (0, 0, 2)
    sim.remove("Pod", linger.evicted[1])
    sim.advance(0)
    assert (bound(sim)["opportunist"], bound(sim)["a"]) == (0, 2)


class Lingering:
    """Victims terminate until the test removes them, as no World's do."""

    def __init__(self, sim):
        self.sim, self.evicted = sim, []
        sim._world.environment._victims = lambda failure: ()

    async def __call__(self, victim, preemptor, node_name):
        self.evicted.append(victim.name)
        deleted = {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}
        await self.sim._world.api.patch(POD, victim.name, victim.namespace, deleted)


class TakeSpotNode(Plugin):
    """Written for one pod at a time, blind to priority, and careless of dry runs."""

    async def post_filter(self, cycle, verdict):
        nodes = verdict.nodes.take(verdict.resolvable)
        every = nodes.pods(below_priority=2**31)
        spot = every.take(np.array(["spot" in each.labels for each in every], np.bool_))
        if not (fits := self.handle.filter(cycle, nodes.without(spot)).feasible).any():
            return None
        name, chosen = nodes[fits.argmax()].name, list(spot.take(spot.node == fits.argmax()))
        for victim in chosen:
            await self.handle.evict(victim, cycle.pod, name)
        return Nominate(name, chosen)


def documented_plugin():
    (text,) = [text for text in manual.blocks("plugins.md", "python") if "ReclaimSpot" in text]
    exec(text, names := {})
    return names["ReclaimSpot"]


@pytest.mark.parametrize("plugin", [TakeSpotNode, documented_plugin()])
@pytest.mark.parametrize(("size", "lost"), [(3, ["spot-r1-0", "spot-r1-1"]), (4, [])])
def test_a_users_reclaim_plugin_works_for_a_gang_and_never_in_vain(plugin, size, lost):
    spot = [
        pod(f"spot-{n}", gpu=1, labels={"spot": "yes"}, node=n) for n in ("r0-0", "r1-0", "r1-1")
    ]
    kept = [pod(f"kept-{n}", gpu=1, node=n) for n in ("r0-1", "r0-2", "r1-2")]
    wanting = gang("a", size, annotations={REQUIRED: "rack"})
    result = cluster(racks(4, 4), spot, kept, wanting, plugins=[plugin]).run()
    assert (victims(result), result.fits) == (lost, bool(lost))


def random_case(seed):
    """Racks of 4-GPU nodes, nearly full of gangs and plain pods, and a gang that wants in."""
    draw = random.Random(seed)
    homes = racks(*(draw.randint(2, 4) for _ in range(draw.randint(1, 3))), gpu=4)
    free = {each["metadata"]["name"]: 4 for each in homes}
    sizes = [4] if seed % 2 else [1, 2, 4]
    units = {}
    for index in range(9):
        gpu, on = draw.choice(sizes), []
        for _ in range(draw.randint(1, 3)):
            if roomy := [name for name, left in free.items() if left >= gpu]:
                on.append(home := draw.choice(roomy))
                free[home] -= gpu
        if on:
            units[f"low{index}"] = on, gpu, draw.choice([0, 0, 0, 9])
    return homes, free, units, draw.randint(1, 5), draw.choice(sizes), draw.random() < 0.6


@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in range(0, 160, 40)])
def test_no_gang_is_partial_or_left_out_and_no_victim_is_in_vain(seeds):
    """Against a search of every set of victims."""
    preempting = 0
    for seed in seeds:
        homes, _, units, size, gpu, in_a_rack = case = random_case(seed)
        low = [
            running(name, on, gpu=n, priority=priority)
            if len(on) > 1
            else pod(f"{name}-0", gpu=n, priority=priority, node=on[0])
            for name, (on, n, priority) in units.items()
        ]
        wishes = {REQUIRED: "rack"} if in_a_rack else {}
        sim = cluster(
            homes, low, gang("a", size, gpu=gpu, priority=5, annotations=wishes), seed=seed
        )
        sim.run()
        left, weak = bound(sim), [name for name, unit in units.items() if unit[2] < 5]
        gone = {name for name in units if not left[name]}
        ways = [
            {*some}
            for n in range(len(weak) + 1)
            for some in combinations(weak, n)
            if fits(case, some)
        ]
        assert all(left[name] in (0, len(on)) for name, (on, *_) in units.items()), seed
        assert left["a"] == (size if ways else 0), seed
        assert len(racks_of(sim, "a")) <= 1 or not in_a_rack, seed
        assert gone in ways if ways else not gone, seed
        assert not any(way < gone for way in ways), seed
        if ways and seed % 2:
            assert loss(units, gone) == min(loss(units, way) for way in ways), seed
        preempting += bool(gone)
    assert preempting > len(seeds) / 3


def fits(case, gone):
    _, free, units, size, gpu, in_a_rack = case
    free, room = copy.copy(free), Counter()
    for on, each, _ in map(units.get, gone):
        for home in on:
            free[home] += each
    for name, left in free.items():
        room[name[:2] * in_a_rack] += left // gpu
    return max(room.values()) >= size


def loss(units, names):
    return sum(len(on) * gpu for on, gpu, _ in map(units.get, names))

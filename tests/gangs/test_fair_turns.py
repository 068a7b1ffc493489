"""The order of the queue, Backfill and CapacityScheduling."""

import json
import random
from itertools import pairwise

import pytest

from bayplan import InputError
from bayplan._cli import main
from bayplan.testing import GPU, Sandbox, node, pod, pods
from tests.gangs.builders import REQUIRED, bound, cluster, gang, members, racks, running, victims

HOUR = 3600


def timed(arrival, duration):
    return {"bayplan/arrival": str(arrival), "bayplan/duration": str(duration)}


@pytest.fixture
def starts(tmp_path, capsys):
    """Replays some objects. By the first part of their names, when pods were bound."""

    def replay(*objects, plugins=("Coscheduling", "Backfill")):
        flat = [o for each in objects for o in (each if isinstance(each, list) else [each])]
        (path := tmp_path / "jobs.json").write_text("\n".join(map(json.dumps, flat)))
        main(["replay", "-f", str(path), "-o", "json", *(f"--plugin={each}" for each in plugins)])
        found = {}
        for event in json.loads(capsys.readouterr().out)["events"]:
            if event["event"] == "bound":
                name = event["pod"].partition("/")[2].partition("-")[0]
                found.setdefault(name, []).append(event["time"])
        return found

    return replay


def test_a_plain_pod_keeps_its_place_before_later_gangs(starts):
    gangs = [gang(f"g{i}", 2, annotations=timed(600 * i, HOUR)) for i in range(5)]
    plain = pod("plain", gpu=1, annotations=timed(60, HOUR))
    assert starts(racks(2), *gangs, plain, plugins=["Coscheduling"])["plain"] == [HOUR]


def test_a_second_run_of_a_group_gets_a_new_turn(starts):
    again = members("g", 1, "again", annotations=timed(200, HOUR))
    found = starts(
        racks(1),
        gang("g", 1, annotations=timed(0, 100)),
        pod("first", gpu=1, annotations=timed(10, HOUR)),
        pod("second", gpu=1, annotations=timed(150, HOUR)),
        again,
        plugins=["Coscheduling"],
    )
    assert found["second"] < found["again"]


def test_later_work_passes_only_if_it_ends_in_time_or_uses_other_nodes(starts):
    found = starts(
        racks(3, 1),
        pod("first", gpu=1, annotations=timed(0, HOUR), node_selector={"rack": "r0"}),
        gang("big", 3, annotations=timed(10, HOUR) | {REQUIRED: "rack"}),
        pod("elsewhere", gpu=1, annotations=timed(20, 9 * HOUR)),
        pod("long", gpu=1, annotations=timed(30, HOUR)),
        pod("short", gpu=1, annotations=timed(40, 600)),
    )
    assert found == {
        "first": [0],
        "elsewhere": [20],
        "short": [40],
        "big": [HOUR] * 3,
        "long": [2 * HOUR],
    }


def test_a_large_pod_gets_a_reservation_too(starts):
    small = [pod(f"small-{i}", gpu=1, annotations=timed(1000 * i, HOUR)) for i in range(20)]
    large = pod("large", gpu=8, annotations=timed(1500, 60))
    assert starts(racks(1, gpu=8), small, large, plugins=["Backfill"])["large"] == [1000 + HOUR]


def test_a_gang_that_can_never_fit_blocks_nobody(starts):
    found = starts(
        racks(3),
        pod("server", gpu=1),
        gang("huge", 3, annotations=timed(10, HOUR)),
        pod("later", gpu=1, annotations=timed(20, 9 * HOUR)),
    )
    assert found == {"server": [0], "later": [20]}


@pytest.mark.parametrize("seed", range(6))
def test_no_gang_starves_behind_small_jobs(starts, seed):
    """The first in line starts once what ran on its arrival at the front has ended."""
    draw, jobs, longest = random.Random(seed), [], 2 * HOUR
    for index in range(60):
        size = draw.choice([5, 7, 8]) if index % 12 == 5 else draw.choice([1, 1, 2])
        jobs.append((f"j{index}", size, 900 * index, draw.randint(600, longest)))
    found = starts(racks(4, 4), *(gang(n, size, annotations=timed(a, d)) for n, size, a, d in jobs))
    front = 0
    for name, size, arrival, _ in jobs:
        assert found[name] == [found[name][0]] * size
        assert found[name][0] <= max(arrival, front) + longest, name
        front = max(front, found[name][0])
    assert any(found[a][0] > found[b][0] for (a, *_), (b, *_) in pairwise(jobs))


def waiting_behind(**fields):
    first = pod("first", gpu=1, node="r0-0", **fields)
    first["status"] = {"phase": "Running", "startTime": "2026-01-01T00:00:00Z"}
    return cluster(racks(2), first, gang("big", 2), plugins=["Backfill"])


def test_explain_gives_the_expected_start():
    sim = waiting_behind(active_deadline_seconds=5400)
    assert (
        "first in line, it is expected to start at 2026-01-01T01:30:00Z"
        in sim.explain("big-0").message
    )
    sim.add(pod("later", gpu=1))
    sim.run()
    assert (
        "reserved, and it is expected to start at 2026-01-01T01:30:00Z"
        in sim.placement("big-1").message
    )
    assert (
        "is reserved for PodGroup default/big" in sim.explain("later").nodes[1].blockers[0].detail
    )


def test_nodes_are_held_behind_jobs_of_unknown_length_until_the_gang_is_deleted():
    sim = waiting_behind(restart_policy="Never")
    sim.add(pod("later", gpu=1, active_deadline_seconds=60))
    assert "once pods end that have neither" in sim.run().pods[0].message
    assert bound(sim) == {"first": 1}
    for name in ("big-0", "big-1"):
        sim.remove("Pod", name)
    assert sim.run().fits


@pytest.mark.parametrize(("seconds", "passes"), [(5400, True), (5401, False)])
def test_a_deadline_counts_as_a_duration(seconds, passes):
    sim = waiting_behind(active_deadline_seconds=5400)
    sim.add(pod("later", gpu=1, active_deadline_seconds=seconds))
    sim.run()
    assert bound(sim)["later"] == passes


def test_a_reservation_lapses_if_a_pod_does_not_end_when_it_said_it_would():
    sim = waiting_behind(annotations={"bayplan/duration": "1h"})
    sim.add(pod("later", gpu=1))
    sim.advance(HOUR)
    assert bound(sim)["later"] == 0
    sim.advance(601)
    assert bound(sim)["later"] == 1


def test_a_more_important_pod_ignores_the_reservation():
    sim = waiting_behind(active_deadline_seconds=5400)
    sim.run()
    sim.add(pod("urgent", gpu=1, priority=5))
    assert sim.run().preempted == ()
    assert sim.where()["urgent"] == "r0-1"


def quota(namespace, least, most=None):
    return {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "ElasticQuota",
        "metadata": {"name": "share", "namespace": namespace},
        "spec": {"min": {GPU: least}, **({"max": {GPU: most}} if most else {})},
    }


def with_quotas(*objects):
    return cluster(*objects, plugins=["CapacityScheduling"])


def using(namespace, homes, **fields):
    return [pod(f"on-{i}", gpu=1, node=f"r0-{i}", namespace=namespace, **fields) for i in homes]


@pytest.mark.parametrize(
    ("most", "placed", "said"), [(3, 3, "over its max of 3"), (None, 4, "all their mins")]
)
def test_a_namespace_borrows_up_to_its_max_and_to_what_others_leave(most, placed, said):
    wanting = pods(6, gpu=1, cpu=1, namespace="a")
    result = with_quotas(racks(8), quota("a", 2, most), quota("b", 2), wanting).run()
    assert (result.summary.scheduled, said in result.pods[-1].message) == (placed, True)


def test_a_gang_over_its_max_gets_nothing_until_that_is_raised():
    sim = with_quotas(racks(8), quota("a", 8, 3), gang("g", 4, namespace="a"))
    assert "after 3: ElasticQuota a/share would be over its max" in sim.run().pods[0].message
    assert bound(sim) == {}
    sim.patch("ElasticQuota", "a/share", {"spec": {"max": {GPU: 4}}})
    assert sim.run().fits


@pytest.mark.parametrize("nodes", [6, 9])
@pytest.mark.parametrize("as_gang", [False, True])
def test_an_owner_reclaims_from_borrowers_of_any_priority_but_not_their_guarantee(nodes, as_gang):
    """With nine nodes, it is not room that the owner lacks but quota."""
    quotas = quota("owner", 2), quota("x", 2), quota("y", 2)
    others = using("x", range(3), priority=9), using("y", range(3, 6))
    wanting = gang("g", 2, namespace="owner") if as_gang else pods(2, gpu=1, namespace="owner")
    result = with_quotas(racks(nodes), quotas, others, wanting).run()
    assert (result.fits, [name[0] for name in victims(result)]) == (True, ["x", "y"])


def test_a_gang_beyond_its_guarantee_evicts_no_other_namespace_whatever_its_priority():
    objects = racks(4), quota("a", 2), quota("b", 2), using("b", range(4))
    assert with_quotas(objects, gang("g", 3, namespace="a", priority=9)).run().preempted == ()
    assert with_quotas(objects, pod("outsider", gpu=1, priority=9)).run().preempted == ()


def test_beyond_its_guarantee_a_pod_evicts_less_important_ones_of_its_own():
    objects = (
        racks(4),
        quota("a", 2),
        quota("b", 2),
        using("a", [0, 1], priority=1),
        using("b", [2, 3]),
    )
    result = with_quotas(objects, pod("urgent", gpu=1, namespace="a", priority=5)).run()
    assert (result.fits, [name[0] for name in victims(result)]) == (True, ["a"])


def test_a_borrower_of_higher_priority_does_not_take_back_what_was_reclaimed():
    """The quotas promise more than there is, so only the nomination is in the borrower's way."""
    lent = running("b", ["r0-0", "r0-1"], namespace="borrower", priority=9)
    sim = with_quotas(
        racks(2), quota("owner", 8), quota("borrower", 0), lent, gang("g", 2, namespace="owner")
    )
    sim.step()
    sim.add(pods(2, "again", gpu=1, namespace="borrower", priority=9))
    assert len(sim.run().preempted) == 2
    assert bound(sim) == {"owner/g": 2}


def test_without_quotas_preemption_is_the_default_one():
    objects = node("n", gpu=1), pod("low", gpu=1, node="n"), pod("high", gpu=1, priority=1)
    assert victims(Sandbox(objects, plugins=["CapacityScheduling"]).run()) == ["low"]


def test_a_bad_quota_is_named():
    with pytest.raises(InputError, match=r"ElasticQuota a/share: spec.*'lots' is not a quantity"):
        with_quotas(quota("a", "lots"))

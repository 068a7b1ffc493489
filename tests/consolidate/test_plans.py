import signal
from itertools import product
from random import Random

import pytest

from bayplan._objects import ZONE
from bayplan._questions.consolidate.search import LayoutSearch
from bayplan.testing import node, pod
from tests.consolidate.builders import BOTH, cluster, holds, moves
from tests.questions.builders import (
    apart,
    budget,
    claim,
    dumped,
    mounting,
    over_zones,
    pool,
    quota,
    running,
    volume,
    workload,
)

A, B, C = (node(name, cpu=4) for name in "abc")


@BOTH
def test_among_equal_plans_the_one_with_the_fewest_moves_wins(ask, mode):
    answer = ask(mode, cluster([1, 1, 1], [6])).json
    assert (answer["removable"], moves(answer)) == (["n1"], [("p1x0-0", "n1", "n0")])
    assert answer["nodes"] == {"before": 2, "after": 1, "lowerBound": 1}
    assert (holds(answer), answer["search"]) == ({"n0": ["Unschedulable"]}, "Finished")


def test_a_plain_plan_does_not_count_on_the_order_of_arrival(ask):
    """The small pod prefers the emptier node, which is the only one for the large pod."""
    objects = cluster([3, 6], [4], [7])
    objects[0]["metadata"]["labels"]["old"] = "yes"
    plain, steered = (ask(f"consolidate -l old {flag}", objects).json for flag in ("", "--steer"))
    assert (plain["removable"], list(holds(plain))) == ([], ["n0"])
    assert sorted(moves(steered)) == [("p0x0-0", "n0", "n2"), ("p0x1-0", "n0", "n1")]


def test_a_plain_plan_does_not_count_on_a_tie(ask):
    nodes = [node("old", cpu=4, labels={"old": "yes"}), node("a", cpu=2, labels={"disk": "ssd"})]
    nodes += [node(f"b{i}", cpu=2) for i in range(9)]
    pods = [
        running("any-0", "old", cpu=2),
        running("ssd-0", "old", cpu=2, nodeSelector={"disk": "ssd"}),
    ]
    for seed in range(3):
        assert ask(f"consolidate -l old --seed {seed}", nodes, pods).json["removable"] == []


def test_a_steered_plan_moves_pods_of_nodes_that_stay_and_each_move_has_room(ask):
    loads = [6], [4, 2], [5, 3]
    assert ask("consolidate --max-moves 1 --steer", cluster(*loads)).json["removable"] == []
    answer = ask("consolidate --steer", cluster(*loads)).json
    used = {f"n{i}": sum(load) for i, load in enumerate(loads)}
    for name, source, target in moves(answer):
        size = loads[int(name[1])][int(name[3])]
        used[source], used[target] = used[source] - size, used[target] + size
        assert used[target] <= 10
    assert (sorted(used.values()), len(answer["moves"])) == ([0, 10, 10], 2)


@BOTH
@pytest.mark.parametrize(
    ("reason", "objects"),
    [
        ("NoController", [pod("bare", node="a")]),
        (
            "DoNotDisrupt",
            [running("w-0", "a", annotations={"karpenter.sh/do-not-disrupt": "true"})],
        ),
        (
            "DoNotDisrupt",
            [
                running(
                    "w-0", "a", kind="DaemonSet", annotations={"karpenter.sh/do-not-disrupt": "2h"}
                )
            ],
        ),
        (
            "DoNotDisrupt",
            [
                running(
                    "w-0",
                    "a",
                    annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
                )
            ],
        ),
        ("Budget", [running("w-0", "a"), budget("all", "w", minAvailable=1)]),
        ("Finalizer", [running("w-0", "a", metadata={"finalizers": ["example.com/x"]})]),
        ("ComesBack", [running("w-0", "a", tolerations=[{"operator": "Exists"}])]),
        ("Quota", [running("w-0", "a"), running("w-1", "b"), quota("q", {"pods": "1"})]),
        (
            "Job",
            [
                running("w-0", "a", kind="Job"),
                dumped(workload("Job", "w", more={"backoffLimit": 0}), uid="w"),
            ],
        ),
        (
            "Unschedulable",
            [running("w-0", "a", affinity=apart("w")), running("w-1", "b", affinity=apart("w"))],
        ),
        (
            "Unschedulable",
            [
                running("w-0", "a", volumes=mounting("c")),
                claim("c", "v"),
                volume("v", ZONE, "z"),
            ],
        ),
        ("PinnedVolume", [claim("c", "v"), volume("v", "old", "yes")]),
    ],
)
def test_what_holds_a_node(ask, mode, reason, objects):
    answer = ask(f"{mode} -l old", node("a", zone="z", labels={"old": "yes"}), B, objects).json
    assert (answer["removable"], answer["steps"], holds(answer)) == ([], [], {"a": [reason]})


@BOTH
def test_nodes_that_look_empty_but_must_stay(ask, mode):
    master = node("a", labels={"node-role.kubernetes.io/control-plane": ""})
    kept = dumped(B, annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"})
    answer = ask(mode, master, kept, pool("p", 3, autoscaling={"min": 2, "max": 5})).json
    assert sorted(holds(answer).values()) == [
        ["ControlPlane"], ["DoNotDisrupt"], ["PoolMinimum"], ["PoolMinimum"]
    ]  # fmt: skip
    assert answer["nodes"] == {"before": 5, "after": 4, "lowerBound": 4}


def test_a_snapshot_keeps_do_not_disrupt(ask, bayplan, saved, tmp_path):
    guarded = running("w-0", "a", annotations={"karpenter.sh/do-not-disrupt": "true"})
    (path := tmp_path / "s.json").write_text(
        bayplan("snapshot", "-f", saved(dumped(A), guarded)).out
    )
    answer = bayplan("consolidate", "-f", path, "-o", "json").json
    assert holds(answer) == {"a": ["DoNotDisrupt"]}


@BOTH
def test_a_budget_slows_a_plan_but_does_not_stop_it(ask, mode):
    pods = [running(f"w-{i}", name, cpu=1) for i, name in enumerate("aabc")]
    answer = ask(mode, A, B, C, pods, budget("w", "w", maxUnavailable=1)).json
    assert sorted(answer["removable"]) == ["b", "c"]


@BOTH
def test_every_zone_keeps_a_node_for_pods_that_spread(ask, mode):
    nodes = [node(f"{zone}{i}", zone=zone) for zone in "abc" for i in range(2)]
    spread = {"topologySpreadConstraints": over_zones("w")}
    pods = [running(f"w-{i}", each["metadata"]["name"], **spread) for i, each in enumerate(nodes)]
    assert sorted(name[0] for name in ask(mode, nodes, pods).json["removable"]) == ["a", "b", "c"]


@BOTH
def test_the_replacement_is_what_must_fit(ask, mode):
    grown = dumped(workload("ReplicaSet", "db", 1, cpu=3), uid="db")
    pods = running("db-0", "a", cpu=1), pod("bare", node="b", cpu=2)
    assert ask(mode, A, B, *pods).json["removable"] == ["a"]
    assert ask(mode, A, B, grown, *pods).json["removable"] == []


@BOTH
def test_a_users_plugin_has_the_last_word(ask, mode, tmp_path):
    (path := tmp_path / "two.py").write_text(
        "import bayplan as bp\n"
        "class TwoAtMost(bp.Plugin):\n"
        "    def filter(self, cycle, nodes):\n"
        "        return bp.Reject('has two pods', where=nodes.requested('pods') >= 2)\n"
    )
    answer = ask(f"{mode} --plugin {path}", cluster(*[[1]] * 6)).json
    assert (answer["nodes"]["after"], len(answer["moves"])) == (3, 3)
    assert "has two pods" in answer["staying"][0]["holds"][0]["message"]


@BOTH
def test_max_moves(ask, mode):
    answer = ask(f"{mode} --max-moves 2", cluster([1], [1], [1, 1], [1, 1, 1])).json
    assert (sorted(answer["removable"]), answer["nodes"]["lowerBound"]) == (["n0", "n1"], 2)
    assert holds(answer) == {"n2": ["MaxMoves"], "n3": ["MaxMoves"]}


@BOTH
@pytest.mark.parametrize(("unit", "left"), [("node", 3), ("zone", 4)])
def test_keep_spare(ask, mode, unit, left):
    objects = cluster(*[[3]] * 6)
    for i in range(6):
        objects[i]["metadata"]["labels"][ZONE] = "ab"[i % 2]
    answer = ask(f"{mode} --keep-spare {unit}", objects).json
    assert answer["nodes"]["after"] == left
    assert ["Spare"] in holds(answer).values()


@pytest.mark.parametrize("seed", [2, 14, 18])
def test_outage_agrees_that_a_zone_is_kept_to_spare(ask, seed):
    """On these clusters, pods fit if the largest come last, but not in every order."""
    rng, nodes = Random(seed), [node(f"n{i}", zone="abc"[i % 3], cpu=8) for i in range(12)]
    pods = {}
    for i in range(12):
        for k in range(rng.randint(1, 3)):
            size = rng.randrange(5)
            pods[f"w{size}-{i}{k}"] = running(f"w{size}-{i}{k}", f"n{i}", cpu=(size + 1) / 2)
    plan = ask("consolidate --steer --keep-spare zone --time-limit 1", *nodes, *pods.values()).json
    for name, _, target in moves(plan):
        pods[name]["spec"]["nodeName"] = target
    left = [each for each in nodes if each["metadata"]["name"] not in plan["removable"]]
    assert len(left) < 12
    assert ask("outage --each zone", *left, *pods.values()).json["ok"]


@BOTH
def test_the_dearer_node_goes(ask, mode):
    pools = pool("cheap", 1, price=1), pool("dear", 1, price=2.5)
    pods = [
        running(f"w-{i}", name, cpu=1) for i, name in enumerate(["cheap-0", "dear-0", "dear-0"])
    ]
    answer = ask(mode, *pools, pods).json
    assert answer["prices"] == {"dear-0": 2.5}
    assert answer["price"] == {"before": 3.5, "after": 1, "lowerBound": 1}
    assert "saves 2.50 an hour, or 1,825 a month" in ask(f"{mode} -o text", *pools, pods).out


def test_ctrl_c_gives_the_best_plan_so_far(ask, monkeypatch):
    offer, usual = LayoutSearch._offer, signal.getsignal(signal.SIGINT)

    def interrupted_once(search, layout):
        monkeypatch.setattr(LayoutSearch, "_offer", offer)
        signal.raise_signal(signal.SIGINT)
        return offer(search, layout)

    monkeypatch.setattr(LayoutSearch, "_offer", interrupted_once)
    reply = ask("consolidate --steer", cluster([6], [4, 2], [5, 3], []))
    assert (reply.status, reply.json["search"]) == (0, "Interrupted")
    assert "n3" in reply.json["removable"]
    assert signal.getsignal(signal.SIGINT) is usual


def test_the_page_shows_before_and_after(ask):
    page = ask("consolidate -o html", cluster([1], [1])).out
    assert page.index("<h2>Before</h2>") < page.index("<h2>After</h2>")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--time-limit 0", "above 0"),
        ("--time-limit nan", "above 0"),
        ("--max-moves -1", "below 0"),
        ("-l pool=typo", "no node matches"),
        ("--keep-spare zone", "two zones"),
    ],
)
def test_bad_flags(ask, flags, said):
    reply = ask(f"consolidate {flags}", A)
    assert reply.status == 2
    assert said in reply.err


@BOTH
def test_a_cluster_without_pods_or_without_nodes(ask, mode):
    assert ask(mode, A, B).json["removable"] == ["a", "b"]
    assert "has no nodes" in ask(mode, pod("p")).err


@BOTH
def test_keeping_a_zone_to_spare_spreads_the_nodes_that_stay(ask, mode):
    objects = cluster(*[[5]] * 12)
    for i in range(12):
        objects[i]["metadata"]["labels"][ZONE] = "abc"[i // 4]
    answer = ask(f"{mode} --keep-spare zone", objects).json
    assert answer["nodes"] == {"before": 12, "after": 9, "lowerBound": 9}


def test_a_plain_plan_does_not_count_on_where_a_pending_pod_lands(ask):
    """The pending pod ties between b and c, and only b could take the pod of a."""
    nodes = node("a", cpu=2, labels={"old": "yes", "ssd": "yes"}), node("c", cpu=2)
    nodes += (node("b", cpu=2, labels={"ssd": "yes"}),)
    held = running("db-0", "a", cpu=2, nodeSelector={"ssd": "yes"})
    for pending, seed in product([running("web-0", None, cpu=2), pod("bare", cpu=2)], range(3)):
        answer = ask(f"consolidate -l old --seed {seed}", *nodes, held, pending).json
        assert answer["removable"] == []

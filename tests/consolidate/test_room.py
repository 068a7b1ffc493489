"""`consolidate --for`, and the fix that `explain` makes of it."""

import pytest

from bayplan._questions.consolidate.search import LayoutSearch
from bayplan._questions.consolidate.search.ejection import Ejection
from bayplan.testing import node, pod
from tests.consolidate.builders import cluster, moves
from tests.devices import builders as devices
from tests.gangs.builders import LABEL, group, members
from tests.questions.builders import REQUIRED, budget, dumped, running, workload


def gpu_cluster(*counts, **labels):
    """Nodes of 8 GPUs, each with that many pods of one."""
    nodes = [
        node(f"n{i}", gpu=8, labels={key: each[i] for key, each in labels.items()})
        for i in range(len(counts))
    ]
    return nodes + [
        running(f"w{i}-{j}", f"n{i}", gpu=1) for i, count in enumerate(counts) for j in range(count)
    ]


@pytest.mark.parametrize("stored", [dumped, lambda manifest: manifest])
def test_the_node_with_the_fewest_pods_is_cleared(ask, stored):
    reply = ask("consolidate --for big", gpu_cluster(6, 4, 5, 7), stored(pod("big", gpu=8)))
    assert (reply.status, reply.json["pods"]) == (0, {"default/big": "n1"})
    assert [source for _, source, _ in moves(reply.json)] == ["n1"] * 4
    assert {step["action"] for step in reply.json["steps"]} == {"steerPod"}


def test_a_pod_that_must_move_may_need_room_made_in_its_turn(ask):
    objects = cluster([5, 2], [4, 3], [6, 3]), pod("big", cpu=7)
    answer = ask("consolidate --for big", *objects).json
    assert (answer["fits"], len(answer["moves"])) == (True, 2)
    reply = ask("consolidate --for big --max-moves 1", *objects)
    assert (reply.status, reply.json["moves"]) == (1, [])
    assert "at most 1 move" in reply.json["message"]


def test_a_budget_turns_the_plan_to_another_node(ask):
    objects = gpu_cluster(2, 3, 4), budget("all", "w0", minAvailable=2), pod("big", gpu=8)
    assert ask("consolidate --for big", *objects).json["pods"] == {"default/big": "n1"}


def test_a_finalizer_does_too(ask):
    stuck = running("f-0", "n0", gpu=1, metadata={"finalizers": ["example.com/x"]})
    answer = ask("consolidate --for big", gpu_cluster(0, 3, 4), stuck, pod("big", gpu=8)).json
    assert answer["pods"] == {"default/big": "n1"}


def test_a_pod_that_is_ahead_in_the_queue_gets_room_too(ask):
    first, second = dumped(pod("first", gpu=8)), dumped(pod("second", gpu=8))
    answer = ask("consolidate --for second", gpu_cluster(1, 2, 3), first, second).json
    assert (answer["fits"], len(answer["moves"])) == (True, 3)


def test_moves_come_before_preemption_for_a_pod_that_is_yet_to_be_created(ask):
    answer = ask("consolidate --for big", gpu_cluster(1, 2), pod("big", gpu=8, priority=9)).json
    assert moves(answer) == [("w0-0", "n0", "n1")]


@pytest.mark.parametrize("name", ["train", "podgroup/train", "default/pg/train", "t-0"])
def test_a_gang(ask, name):
    gang = group("train", 2), members("train", 2, prefix="t", gpu=8)
    answer = ask(
        f"consolidate --for {name} --plugin Coscheduling", gpu_cluster(1, 5, 2), *gang
    ).json
    assert (sorted(answer["pods"].values()), len(answer["moves"])) == (["n0", "n2"], 3)


def test_a_gang_that_keeps_to_one_rack(ask):
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {LABEL: "train"}}}
    gang = members("train", 2, gpu=8, affinity={"podAffinity": {REQUIRED: [term]}})
    objects = gpu_cluster(1, 5, 2, 2, rack="aabb"), group("train", 2), gang
    answer = ask("consolidate --for train --plugin Coscheduling", *objects).json
    assert (sorted(answer["pods"].values()), len(answer["moves"])) == (["n2", "n3"], 4)


def test_a_gang_that_asks_for_one_rack_by_annotation(ask):
    gang = members(
        "train", 2, gpu=8, annotations={"kueue.x-k8s.io/podset-required-topology": "rack"}
    )
    objects = gpu_cluster(1, 5, 2, 2, rack="aabb"), group("train", 2), gang
    answer = ask("consolidate --for train --plugin Coscheduling", *objects).json
    assert (sorted(answer["pods"].values()), len(answer["moves"])) == (["n2", "n3"], 4)


def test_a_running_gang_is_not_broken_to_make_room(ask):
    busy = [running(f"old-{i}", f"n{i}", gpu=1, labels={LABEL: "old"}) for i in range(2)]
    objects = gpu_cluster(0, 0, 3), group("old", 2), busy, pod("big", gpu=8)
    answer = ask("consolidate --for big --plugin Coscheduling", *objects).json
    assert answer["pods"] == {"default/big": "n2"}


def test_a_gated_pod_gets_room_and_a_warning(ask):
    gated = dumped(pod("big", gpu=8, schedulingGates=[{"name": "example.com/queue"}]))
    reply = ask("consolidate --for big", gpu_cluster(1, 2), gated)
    assert (len(reply.json["moves"]), "gates are taken to be removed" in reply.err) == (1, True)


def test_all_the_pods_of_a_workload(ask):
    job = workload("Job", "train", more={"parallelism": 2}, gpu=8)
    answer = ask("consolidate --for job/train", gpu_cluster(0, 3, 2), job).json
    assert (sorted(answer["pods"].values()), len(answer["moves"])) == (["n0", "n2"], 2)


def test_devices_of_a_driver(ask):
    pytest.importorskip("cel_expr_python")
    objects = [
        devices.device_class(),
        devices.template("one"),
        devices.template("two", devices.ask(2)),
    ]
    for name in "ab":
        own = [{"name": "own", "resourceClaimTemplateName": "one"}]
        user = running(f"w-{name}", name, resourceClaims=own)
        user["status"]["resourceClaimStatuses"] = [{"name": "own", "resourceClaimName": name}]
        held = devices.allocated(name, name, users=[user["metadata"]["uid"]])
        owner = {"apiVersion": "v1", "kind": "Pod", "name": "w", "controller": True}
        held["metadata"]["ownerReferences"] = [owner | {"uid": user["metadata"]["uid"]}]
        objects += node(name), devices.gpus(name, 2), user, held
    answer = ask("consolidate --for big", objects, devices.user("big", template="two")).json
    assert (answer["pods"], moves(answer)) == ({"default/big": "a"}, [("w-a", "a", "b")])
    for mode in ("consolidate", "consolidate --steer"):
        assert len(ask(mode, objects).json["removable"]) == 1


def test_no_move_is_needed_or_none_is_enough(ask):
    assert ask("consolidate --for p -o text", gpu_cluster(1), pod("p", gpu=7)).out.startswith(
        "default/p fits without a move."
    )
    reply = ask("consolidate --for p -o text", gpu_cluster(5, 4), pod("p", gpu=8))
    assert reply.status == 1
    assert "8 nvidia.com/gpu is asked for, and all nodes together have 7 free" in reply.out
    script = ask("consolidate --for p -o script", gpu_cluster(5, 4), pod("p", gpu=8))
    assert (script.status, script.out.splitlines()[-1]) == (1, "exit 1")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("w0-0", "no Pending pod"),
        ("typo", "no pod or workload typo"),
        ("podgroup/typo", "no Pending pod is of the PodGroup default/typo"),
        ("w0-0 -l a=b", "do not apply"),
    ],
)
def test_bad_names(ask, flags, said):
    reply = ask(f"consolidate --for {flags}", gpu_cluster(1))
    assert (reply.status, said in reply.err) == (2, True)


def test_explain_offers_the_moves_where_the_room_is_scattered(ask):
    fix = ask("explain big", gpu_cluster(6, 4, 5, 7), pod("big", gpu=8)).json["pods"][0]["fixes"][0]
    assert (len(fix["changes"]), fix["node"]) == (4, "n1")
    assert fix["command"] == "bayplan consolidate --for default/big"
    fixes = ask("explain big", gpu_cluster(6, 4), pod("big", gpu=8)).json["pods"][0]["fixes"]
    assert not any(each["command"] for each in fixes)


def test_explain_offers_them_for_a_gang(ask):
    objects = gpu_cluster(1, 5, 2), group("train", 2), members("train", 2, gpu=8)
    out = ask("explain train-0 --plugin Coscheduling -o text", *objects).out
    assert "(bayplan consolidate --for default/train-0)" in " ".join(out.split())


def test_column_generation_finds_room_where_pushing_pods_out_has_not(ask, monkeypatch):
    monkeypatch.setattr(Ejection, "place", lambda *_: False)
    monkeypatch.setattr(LayoutSearch, "_by_programs", lambda _: None)
    job = workload("Job", "train", more={"parallelism": 3}, gpu=8)
    answer = ask("consolidate --for job/train", gpu_cluster(1, 2, 3, 4, 5), job).json
    assert (sorted(answer["pods"].values()), len(answer["moves"])) == (["n0", "n1", "n2"], 6)

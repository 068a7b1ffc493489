import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan import Simulation
from bayplan._objects import ZONE
from bayplan._questions.capacity.pool import size_pool
from bayplan.testing import node, nodes, pod
from tests.questions.builders import (
    apart,
    claim,
    copies_by_node,
    deployment,
    mounting,
    over_zones,
    pool,
    quota,
    running,
    thing,
    volume,
    workload,
)
from tests.worlds import unstarted


def limits(answer, key="exhausted"):
    return {each["reason"]: each["nodeCount"] for each in answer[key]}


def test_copies_fill_each_node_until_something_runs_out(ask):
    cluster = node("a"), node("b", cpu=64, memory="2Gi"), node("c", taints=["gpu:NoSchedule"])
    reply = ask("capacity deploy/web", *cluster, deployment("web", 1, cpu=1, memory="1Gi"))
    answer = reply.json
    assert (reply.status, answer["existing"], answer["copies"]) == (0, 1, 5)
    assert limits(answer) == {"Insufficient cpu": 1, "Insufficient memory": 1}
    assert list(limits(answer, "ruledOut").values()) == [1]


def test_the_count_goes_on_past_one_batch(ask):
    answer = ask("capacity p", nodes(3), pod("p")).json
    assert (answer["copies"], limits(answer)) == (329, {"Too many pods": 3})


def test_copies_never_preempt(ask):
    reply = ask(
        "capacity vip", node("a"), running("low-1", "a", cpu=3), pod("vip", cpu=1, priority=9)
    )
    assert (reply.status, reply.json["copies"]) == (1, 0)


def test_copies_repel_each_other(ask):
    answer = ask("capacity deploy/web", nodes(5), deployment("web", 2, affinity=apart("web"))).json
    assert (answer["copies"], list(limits(answer).values())) == (3, [5])


def test_the_smallest_zone_limits_spread_copies(ask):
    web = deployment("web", 0, cpu=1, topology_spread_constraints=over_zones("web"))
    answer = ask("capacity web", node("a", zone="a", cpu=2), node("b", zone="b", cpu=64), web).json
    assert copies_by_node(answer) == {"a": 2, "b": 3}


def test_a_quota_runs_out_before_the_nodes_do(ask):
    objects = nodes(2), deployment("web", 2, cpu=1), quota("team", {"requests.cpu": "5"})
    answer = ask("capacity deploy/web", *objects).json
    assert (answer["copies"], answer["copiesWithoutQuota"]) == (3, 6)
    assert "default/team: requests.cpu" in answer["quotaMessage"]
    assert sorted(copies_by_node(answer).values()) == [1, 2]


def test_each_copy_of_a_statefulset_needs_a_volume(ask):
    mode = {
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    disks = [volume(f"disk-{n}") for n in range(3)]
    for disk in disks:
        disk["spec"]["storageClassName"] = "local"
    db = workload(
        "StatefulSet", "db", 1, {"volumeClaimTemplates": [claim("data", storageClassName="local")]}
    )
    local = thing("storage.k8s.io/v1", "StorageClass", "local", **mode)
    assert ask("capacity sts/db", nodes(2), local, disks, db).json["copies"] == 2


def test_copies_that_share_one_disk_get_a_warning(ask):
    web = deployment("web", 1, cpu=2, volumes=mounting("data"))
    assert (
        "ReadWriteOnce" in ask("capacity web", nodes(2), volume("v"), claim("data", "v"), web).err
    )


@pytest.mark.parametrize("count", [0, 3, 20])
def test_a_pool_is_sized_with_its_daemons_whatever_it_has(ask, count):
    objects = pool("p", count), deployment("web", 12, cpu=1), workload("DaemonSet", "logs", cpu=1)
    reply = ask("capacity --pool p", *objects)
    assert (reply.status, reply.json["nodeCount"], reply.json["currentNodeCount"]) == (0, 4, count)
    assert reply.json["requested"]["cpu"] == 16_000


def test_room_on_other_nodes_is_used_but_not_made_by_preemption(ask):
    old = node("old", cpu=5), running("low-1", "old", cpu=1)
    assert (
        ask("capacity --pool p", pool("p", 0), *old, deployment("w", 2, cpu=2)).json["nodeCount"]
        == 0
    )
    vip = pod("vip", cpu=4, priority=9)
    assert ask("capacity --pool p", pool("p", 0), node("old"), old[1], vip).json["nodeCount"] == 1


def test_pods_that_no_node_of_the_pool_can_take_are_left_over(ask):
    reply = ask("capacity --pool p", pool("p", 1), deployment("web", 5, cpu=2), pod("huge", cpu=5))
    assert (reply.status, reply.json["nodeCount"]) == (1, 3)
    assert [each["name"] for each in reply.json["unschedulable"]] == ["huge"]


def test_a_pool_must_reach_the_zone_that_a_pod_needs(ask):
    objects = pool("p", 0, zones=["a", "b", "c"]), pod("db", node_selector={ZONE: "c"})
    assert ask("capacity --pool p", *objects).json["nodeCount"] == 3


def test_a_pool_can_be_sized_to_lose_a_zone(ask):
    objects = pool("p", 2, zones=["a", "b"]), deployment("web", 12, cpu=1)
    assert ask(f"capacity --pool p --remove-nodes {ZONE}=a", *objects).json["nodeCount"] == 6


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 4), st.booleans()), min_size=1, max_size=3)
)
def test_the_size_found_fits_and_one_node_fewer_does_not(shapes):
    apps = [
        deployment(f"w{n}", replicas, cpu=cpu, affinity=apart(f"w{n}") if alone else {})
        for n, (replicas, cpu, alone) in enumerate(shapes)
    ]
    size = size_pool(unstarted(pool("p", 2), *apps), "p").node_count
    assert [Simulation(pool("p", n), apps).run().fits for n in (size - 1, size)] == [False, True]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("capacity", "either name a pod"),
        ("capacity web --pool p", "either name a pod"),
        ("capacity --pool q", "no pool named 'q': it has p"),
        ("capacity ds/logs", "is a daemon"),
        ("capacity deploy/pinned", "sets nodeName"),
        ("capacity nothing", "there is no pod or workload nothing"),
    ],
)
def test_slips_are_errors(ask, command, error):
    reply = ask(
        command, pool("p", 1), workload("DaemonSet", "logs"), deployment("pinned", 1, node="p-0")
    )
    assert (reply.status, reply.out) == (2, "")
    assert error in reply.err


def test_no_pool_size_saves_a_pod_that_is_lost_with_its_node(ask):
    objects = node("old"), pod("bare", node="old"), pool("p", 1), deployment("web", 6, cpu=1)
    reply = ask("capacity --pool p --remove-nodes old", *objects)
    assert (reply.status, reply.json["nodeCount"]) == (1, 2)
    assert [each["name"] for each in reply.json["unschedulable"]] == ["bare"]


def test_a_pool_that_helps_no_pod_says_why(ask):
    answer = ask("capacity --pool p", pool("p", 1), pod("huge", cpu=5)).json
    [left] = answer["unschedulable"]
    assert answer["nodeCount"] == 0
    assert "1 Insufficient cpu" in left["message"]


def test_a_pool_says_when_no_size_fits_in_another_order_of_arrival(ask):
    """The small pod prefers the large node, on which alone the large pod can run."""
    cluster = node("large", cpu=16), pool("general", 1, cpu=2)
    answer = ask(
        "capacity --pool general", *cluster, pod("large", cpu=16), pod("small", cpu=1)
    ).json
    assert (answer["nodeCount"], answer["unschedulable"]) == (1, [])
    [warning] = answer["warnings"]
    assert "1 more pod would be left over even with 1 node" in warning


def test_a_pool_says_when_its_size_depends_on_the_order_of_arrival(ask):
    """The small pods, if they come first, are spread over the nodes that the large ones need."""
    pods = [pod(f"large-{n}", cpu=4) for n in range(2)] + [
        pod(f"small-{n}", cpu=1) for n in range(4)
    ]
    answer = ask("capacity --pool general", pool("general", 0), pods).json
    assert (answer["nodeCount"], answer["nodeCountInUnluckyOrder"]) == (3, 6)
    assert [each for each in answer["warnings"] if "it takes 6 nodes" in each]
    alike = ask("capacity --pool general", pool("general", 0), pods[2:]).json
    assert (alike["nodeCountInUnluckyOrder"], alike["warnings"]) == (1, [])

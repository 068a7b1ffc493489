"""`consolidate --autoscale`."""

import pytest

from bayplan.testing import pod
from tests.consolidate.builders import BOTH, holds, moves
from tests.karpenter.builders import POOL, TYPE, TYPES, launched, limited, member, node_pool
from tests.questions.builders import dumped, pool, running, workload

NODES = [member("a", cpu=4), member("b", cpu=4)]
PODS = [running("w-0", "a", cpu=3.5), running("v-0", "b", cpu=1.5)]


@pytest.fixture
def types(saved):
    return f"--instance-types {saved([TYPES])}"


@BOTH
def test_a_cheaper_node_replaces_one_that_cannot_just_go(ask, types, mode):
    assert ask(f"{mode} {types}", NODES, PODS, node_pool()).json["removable"] == []
    reply = ask(f"{mode} {types} --autoscale", NODES, PODS, node_pool())
    assert (reply.json["removable"], launched(reply, "instanceType", "zone")) == (
        ["b"],
        [("small", "a")],
    )
    assert reply.json["price"] == {"before": 4, "after": 3, "lowerBound": 3}
    first, *_, last = reply.json["steps"]
    assert (first["action"], last["action"]) == ("addNodes", "drainNodes")
    assert {f"{POOL}=general", f"{TYPE}=small"} < set(first["selector"].split(","))


@BOTH
def test_a_new_node_must_have_room_for_its_daemons_too(ask, types, mode):
    agent = dumped(workload("DaemonSet", "agent", cpu=0.5), uid="agent")
    daemons = [running(f"agent-{name}", name, kind="DaemonSet", cpu=0.5) for name in "ab"]
    reply = ask(f"{mode} {types} --autoscale", NODES, PODS, node_pool(), agent, daemons)
    assert (reply.json["removable"], launched(reply)) == ([], [])


@BOTH
@pytest.mark.parametrize(("limit", "bought"), [(9, []), (10, ["small"])])
def test_the_new_node_must_fit_under_the_limit_beside_the_old(ask, types, mode, limit, bought):
    assert launched(ask(f"{mode} {types} --autoscale", NODES, PODS, limited(cpu=limit))) == bought


@BOTH
def test_many_for_many_with_cluster_autoscaler(ask, mode):
    old = pool("old", 4, cpu=4, price=3, autoscaling={"min": 1, "max": 4})
    new = pool("new", 0, cpu=3, price=1, autoscaling={"max": 5})
    pods = [running(f"w-{i}", f"old-{i}", cpu=3) for i in range(4)]
    reply = ask(f"{mode} --autoscale", old, new, pods)
    assert (launched(reply, "pool"), reply.json["price"]["after"]) == ([("new",)] * 3, 6)


def test_without_prices_it_says_why_it_adds_nothing(ask):
    assert "needs prices" in ask("consolidate --autoscale", NODES, PODS, node_pool()).err


def test_a_pool_with_a_fixed_number_of_replicas_keeps_them(ask):
    answer = ask("consolidate", NODES, node_pool(spec={"replicas": 1})).json
    assert list(holds(answer).values()) == [["PoolMinimum"]]


def test_a_plan_does_not_count_on_nodes_that_are_launched_for_pending_pods(ask, types):
    reply = ask(
        f"consolidate --steer {types} --autoscale", NODES, PODS, node_pool(), pod("p", cpu=5)
    )
    assert "1 node would first be launched" in reply.err
    assert (moves(reply.json), launched(reply)) == (
        [("v-0", "b", reply.json["launched"][0]["name"])],
        ["small"],
    )

"""Questions about pods that pass every filter and can still be left Pending."""

import pytest

from bayplan.testing import node, pod
from tests.gangs.builders import LABEL, REQUIRED, gang, group, members, racks
from tests.questions.builders import deployment, over_zones, pool

FAULTY = """
import bayplan

class Faulty(bayplan.Plugin):
    def reserve(self, cycle, node):
        raise ValueError("boom")
"""
# Each member fits alone, but the second would skew the spread: zone b takes none.
GANG = (
    node("a", gpu=4, zone="a"),
    node("b", zone="b"),
    group("train", 2),
    members("train", 2, labels={"app": "train"}, topology_spread_constraints=over_zones("train")),
)


@pytest.mark.parametrize("flag", ["", "--simulate"])
def test_explain_fails_for_a_gang_whose_members_fit_only_alone(ask, flag):
    reply = ask(f"explain {flag} --plugin Coscheduling -o text", *GANG)
    assert reply.status == 1
    assert "needs room for 2 more pod(s), and there is room for 1" in reply.out.splitlines()[0]


def test_explain_after_a_simulation_warns_of_a_plugins_fault(ask, tmp_path):
    (plugin := tmp_path / "faulty.py").write_text(FAULTY)
    reply = ask(f"explain --simulate --plugin {plugin}", node("a"), pod("web"))
    [warning] = reply.json["warnings"]
    assert reply.status == 1
    assert "ended in an error" in warning
    assert "boom" in warning
    assert "warning: 3 scheduling attempts" in reply.err


def test_a_pod_group_that_no_plugin_reads_is_a_warning(ask):
    [warning] = ask("simulate", *GANG).json["warnings"]
    assert "placed one by one" in warning
    assert ask("simulate --plugin Coscheduling", *GANG).json["warnings"] == []


def test_explain_tells_the_members_that_get_a_node_from_those_that_are_spare(ask):
    reply = ask("explain --plugin Coscheduling", racks(3), gang("a", 5, least=2))
    assert [each["outcome"] for each in reply.json["pods"]] == 3 * ["Schedulable"] + 2 * [
        "Unschedulable"
    ]


def test_explain_prints_the_racks_that_come_closest(ask):
    wanting = gang("a", 5, annotations={REQUIRED: "rack"})
    lines = ask("explain --plugin Coscheduling -o text", racks(2, 4), wanting).out.splitlines()
    assert [line.split() for line in lines if line.startswith("  r")][1:] == [
        ["r1", "4", "1"],
        ["r0", "2", "3"],
    ]


def test_an_outage_is_not_survived_by_moving_a_member_out_of_its_rack(ask):
    job = deployment("a", 2, gpu=1)
    job["spec"]["template"]["metadata"]["labels"][LABEL] = "a"
    job["spec"]["template"]["metadata"]["annotations"] = {REQUIRED: "rack"}
    reply = ask("outage --each node --plugin Coscheduling", racks(2, 1), group("a", 2), job)
    assert {each["name"] for each in reply.json["scenarios"] if not each["ok"]} == {"r0-0", "r0-1"}


@pytest.mark.parametrize("command", ["simulate", "explain"])
@pytest.mark.parametrize(("most", "status"), [(2, 1), (3, 0)])
def test_an_autoscaler_helps_a_gang_only_if_it_helps_all_of_it(ask, command, most, status):
    objects = pool("g", 0, 4, autoscaling={"max": most}), gang("a", 3, gpu=0, cpu=3)
    reply = ask(f"{command} --autoscale --plugin Coscheduling", *objects)
    assert reply.status == status
    if command == "simulate":
        assert sum(bool(each["node"]) for each in reply.json["pods"]) == (0 if status else 3)

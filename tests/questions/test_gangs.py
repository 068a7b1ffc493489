"""Questions about pods that pass every filter and can still be left Pending."""

import pytest

from bayplan.testing import node, pod
from tests.gangs.builders import group, members
from tests.questions.builders import over_zones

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

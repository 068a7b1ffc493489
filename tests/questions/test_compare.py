import io
import json
from pathlib import Path

import pytest

from bayplan.testing import node, nodes, pod
from tests.questions.builders import deployment, packing_configuration, pool, running

ONLY_FIRST = """
import bayplan

class OnlyFirst(bayplan.Plugin):
    def filter_node(self, cycle, node):
        return None if node.name.endswith("-0") else bayplan.Reject("node(s) were not first")
"""


@pytest.fixture(autouse=True)
def _variants(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("pack.json").write_text(json.dumps(packing_configuration()))
    Path("first.py").write_text(ONLY_FIRST)


def column(answer, key):
    return {variant["name"]: variant["result"][key] for variant in answer["variants"]}


def test_packing_uses_fewer_nodes_and_spreads_less(ask):
    reply = ask(
        "compare pack.json",
        pool("p", 4, zones=["a", "b"]),
        deployment("web", 4, cpu=1, memory="1Gi"),
    )
    answer = reply.json
    assert (reply.status, column(answer, "nodesUsed")) == (0, {"default": 4, "pack.json": 1})
    assert [each["cpu"] for each in column(answer, "utilization").values()] == [0.25, 1]
    assert [each["memory"] for each in column(answer, "stranded").values()] == [0, 12 * 2**30]
    assert list(column(answer, "largestNodeShare").values()) == [0.25, 1]
    assert list(column(answer, "largestZoneShare").values()) == [0.5, 1]


def test_each_variant_gets_the_whole_of_standard_input(bayplan, monkeypatch):
    text = json.dumps(pool("p", 3)) + json.dumps(deployment("web", 6, cpu=1))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    reply = bayplan("compare", "default", "first.py", "pack.json+first.py", "-f", "-", "-o", "json")
    assert (reply.status, list(column(reply.json, "scheduled").values())) == (1, [6, 4, 4])


def test_a_settled_cluster_differs_only_when_rescheduled(ask):
    objects = nodes(3), [running(f"web-{n}", f"node-{n}", cpu=1) for n in range(3)]
    assert "results cannot differ" in ask("compare pack.json", *objects).err
    answer = ask("compare pack.json --reschedule", *objects).json
    assert column(answer, "nodesUsed") == {"default": 3, "pack.json": 1}


def test_a_warning_for_one_variant_names_it(ask):
    other = packing_configuration()
    other["profiles"][0]["schedulerName"] = "other"
    Path("other.json").write_text(json.dumps(other))
    warnings = ask("compare other.json", node("a"), pod("p")).json["warnings"]
    assert [text.partition(":")[0] for text in warnings] == ["other.json"]


@pytest.mark.parametrize(
    "variants", ["", "default", "pack.json pack.json", "pack.json+pack.json", "no.yaml"]
)
def test_slips_are_errors(ask, variants):
    assert ask(f"compare {variants}", node("a")).status == 2


def test_a_file_may_have_a_plus_in_its_name(ask):
    Path("pack.json").rename("cpu+memory.json")
    answer = ask("compare cpu+memory.json", nodes(2), deployment("web", 2, cpu=1)).json
    assert [each["result"]["nodesUsed"] for each in answer["variants"]] == [2, 1]

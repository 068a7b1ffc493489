"""The tools that make and judge cases still work."""

import copy

import pytest

from tools.parity import casefile
from tools.parity.compare import compare
from tools.parity.generate import generate
from tools.parity.observer import grant_read_access
from tools.parity.record import SERVER_FLAGS

DECISION = {
    "outcome": "Schedulable",
    "feasible": ["a", "b"],
    "scores": {"a": {"Fit": 9, "Images": 0}, "b": {"Fit": 5, "Images": 0}},
    "totals": {"a": 9, "b": 5},
    "best": ["a"],
    "message": "",
    "preemption": [],
}
ANSWER = {
    "outcome": "Schedulable",
    "nodes": [
        {"name": "b", "feasible": True, "scores": {"Fit": 5}, "total": 5},
        {"name": "a", "feasible": True, "scores": {"Fit": 9}, "total": 9},
        {"name": "c", "feasible": False},
    ],
    "best": ["a"],
    "message": "",
    "preemption": None,
}


@pytest.mark.parametrize(
    ("field", "spoil"),
    [
        ("outcome", lambda answer: answer.update(outcome="Unschedulable")),
        ("feasible", lambda answer: answer["nodes"][2].update(feasible=True)),
        ("b Fit", lambda answer: answer["nodes"][0]["scores"].update(Fit=6)),
        ("b Extra", lambda answer: answer["nodes"][0]["scores"].update(Extra=1)),
        ("b total", lambda answer: answer["nodes"][0].update(total=6)),
        ("best", lambda answer: answer["best"].append("b")),
        ("message", lambda answer: answer.update(message="0/3 nodes are available")),
        ("preemption", lambda answer: answer.update(preemption={"node": "a", "victims": []})),
        ("format", lambda answer: answer.pop("best")),
    ],
)
def test_each_difference_is_reported(field, spoil):
    answer = copy.deepcopy(ANSWER)
    assert compare(DECISION, answer) == []
    spoil(answer)
    assert [mismatch.field for mismatch in compare(DECISION, answer)] == [field]


def test_generating_a_case_again_gives_the_recorded_decisions(fresh_plane):
    plane = fresh_plane(SERVER_FLAGS)
    grant_read_access(plane)
    recorded = casefile.read(casefile.RECORDED / "mixed" / "001.json.gz")
    assert generate(plane, "mixed", 1, twice=False)["decisions"] == recorded["decisions"]

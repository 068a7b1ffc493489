"""What has been released keeps working."""

import json
import pkgutil
import re
from pathlib import Path

import pytest

import bayplan
from bayplan._cli import main
from tests import manual
from tests.surface.python_names import MEMBERS, OBJECTS
from tests.surface.surface import RELEASED, surface

# Files as users saved them. Never edit one: a new format gets a new file beside it.
STORED = Path(__file__).with_name("stored")


def test_nothing_public_has_gone():
    assert sorted(set(RELEASED.read_text().splitlines()) - set(surface())) == []


def test_nothing_has_become_public_by_accident():
    added = sorted(set(surface()) - set(RELEASED.read_text().splitlines()))
    assert added == [], "if these are meant for ever, run: python -m tests.surface.surface"


def test_objects_and_testing_are_the_only_public_submodules():
    modules = [each.name for each in pkgutil.iter_modules(bayplan.__path__)]
    assert [name for name in modules if not name.startswith("_")] == ["objects", "testing"]


def test_the_manual_names_every_public_member():
    pages = manual.read("plugins.md") + manual.read("library.md")
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", pages))))
    members = {name for names in MEMBERS.values() for name in names.split()} | set(OBJECTS)
    assert {name for name in members - named if not name.startswith("__")} == set()


@pytest.fixture
def answer(capsys):
    def run(command, *files):
        stored = [f"--filename={STORED / each}" for each in files]
        status = main([*command.split(), "-o", "json", *stored])
        out, err = capsys.readouterr()
        assert status in (0, 1), err
        return json.loads(out)

    return run


def test_a_stored_snapshot_loads_whole(answer):
    result = answer("simulate", "snapshot-1.json")
    assert [node["requested"]["cpu"] for node in result["nodes"]] == [2500, 2500, 1500]
    assert (result["pods"], result["warnings"]) == ([], [])
    # These need its owners, budgets, volume and claim too.
    drain = answer("drain a b", "snapshot-1.json")
    reasons = {each["reason"] for each in drain["blockers"]}
    assert (reasons, len(drain["staying"])) == ({"Budget", "PinnedVolume", "Unschedulable"}, 2)
    assert answer("capacity deploy/idle -n shop", "snapshot-1.json")["copies"] == 4


def test_a_stored_node_pool_loads_whole(answer, needs_cel):
    result = answer("simulate", "nodepool-1.yaml")
    allocatable = result["nodes"][0]["allocatable"]
    assert [node["name"] for node in result["nodes"]] == ["gpu-0", "gpu-1"]
    assert (allocatable["cpu"], allocatable["memory"]) == (14500, 29196 * 2**20)
    assert (allocatable["pods"], allocatable["nvidia.com/gpu"]) == (64, 3)
    assert [pod["node"] for pod in result["pods"]] == ["gpu-1"]


def test_a_stored_replay_loads_whole(answer):
    events = answer("replay", "replay-1.yaml", "replay-1.csv")["events"]
    times = {(e["event"], (e["pod"] or e["node"]).split("-")[0]): e["time"] for e in events}
    assert times["arrived", "default/etl"] == 90
    assert times["finished", "default/etl"] == 90 + 20 * 60
    assert times["arrived", "default/leak"] == 3600
    assert 3600 < times["evicted", "default/leak"] < 7200
    nodes = [times[event, "spot"] for event in ("joined", "failed", "recovered")]
    assert nodes == [600, 3 * 3600, 4 * 3600]

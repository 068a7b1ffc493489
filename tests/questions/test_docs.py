"""The pages on the offline commands show real output, and name every JSON key."""

import json
import re

import pytest

from bayplan.testing import node, pod
from tests import manual
from tests.surface.surface import RELEASED


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "explain.md",
        "check.md",
        "drain.md",
        "outage.md",
        "consolidate.md",
        "capacity.md",
        "compare.md",
        "autoscaling.md",
    ],
)
def test_the_examples_print_what_the_page_shows(bayplan, monkeypatch, page):
    monkeypatch.chdir(manual.ROOT)
    examples = manual.transcript(page)
    assert examples
    for command, shown in examples:
        assert bayplan(*command.split()[1:]).out.split() == shown.split()


@pytest.mark.parametrize(
    "command",
    [
        "simulate",
        "explain",
        "check",
        "drain",
        "outage",
        "consolidate",
        "capacity",
        "compare",
        "replay",
    ],
)
def test_a_commands_page_names_its_json_keys(command):
    paths = re.findall(rf"^json {command} .*?(\..*)", RELEASED.read_text(), re.MULTILINE)
    assert paths
    # The other pages refer to simulate's for the records that they share with it.
    text = manual.read(f"{command}.md") + manual.read("simulate.md", "JSON")
    text += manual.read("drain.md") * (command == "consolidate")
    named = re.findall(r"[\w-]+", " ".join(re.findall(r"`+([^`]+)`+", text)))
    assert set(re.findall(r"[\w-]+", " ".join(paths))) - set(named) == set()


def test_the_last_item_of_a_snapshot_says_what_could_not_be_read(bayplan, saved):
    last = json.loads(manual.block("snapshot.md", "json"))
    reply = bayplan("simulate", "-f", saved(node("a"), pod("p"), last), "-o", "json")
    warnings = reply.json["warnings"]
    assert [each for each in warnings if "poddisruptionbudgets" in each and "forbidden" in each]

"""The pages on the offline commands show real output, and name every flag and JSON key."""

import json
import re

import pytest

from bayplan.testing import node, pod
from tests import manual
from tests.surface.surface import RELEASED

COMMANDS = "explain", "simulate", "check", "capacity", "drain", "outage", "consolidate", "compare"


def named_in(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`+([^`]+)`+", text))))


@pytest.mark.parametrize("page", ["README.md", "autoscaling.md", *(f"{c}.md" for c in COMMANDS)])
def test_the_examples_print_what_the_page_shows(bayplan, monkeypatch, page):
    monkeypatch.chdir(manual.ROOT)
    examples = manual.transcript(page)
    assert examples
    for command, shown in examples:
        assert bayplan(*command.split()[1:]).out.split() == shown.split()


@pytest.mark.parametrize("command", [*COMMANDS, "snapshot"])
def test_a_commands_page_has_the_usual_sections_and_all_its_flags(command):
    page = manual.read(f"{command}.md")
    first, *_, before_last, last = re.findall(r"^## (.*)", page, re.MULTILINE)
    assert (first, before_last, last) == ("Flags", "JSON", "Limits")
    flags = set(re.findall(rf"^flag {command} (\S+)$", RELEASED.read_text(), re.MULTILINE))
    named = named_in(manual.read(f"{command}.md", "Flags") + manual.read("commands.md"))
    # The manual gives the short forms of these.
    assert flags - named <= {"--filename", "--namespace", "--output", "--selector"}
    assert "-f" in flags


@pytest.mark.parametrize("command", [*COMMANDS, "replay"])
def test_a_commands_page_names_its_json_keys(command):
    paths = re.findall(rf"^json {command} .*?(\..*)", RELEASED.read_text(), re.MULTILINE)
    assert paths
    # The other pages refer to these for the records that they share.
    text = manual.read(f"{command}.md") + manual.read("commands.md", "JSON")
    text += manual.read("simulate.md", "JSON") + manual.read("drain.md") * (
        command == "consolidate"
    )
    assert set(re.findall(r"[\w-]+", " ".join(paths))) - named_in(text) == set()


def test_the_last_item_of_a_snapshot_says_what_could_not_be_read(bayplan, saved):
    last = json.loads(manual.block("snapshot.md", "json"))
    reply = bayplan("simulate", "-f", saved(node("a"), pod("p"), last), "-o", "json")
    warnings = reply.json["warnings"]
    assert [each for each in warnings if "poddisruptionbudgets" in each and "forbidden" in each]

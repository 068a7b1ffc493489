"""bayplan's verdicts against endings that were recorded on a real control plane."""

from pathlib import Path

import pytest

from tools.parity import casefile
from tools.stories.check import RIGHT, check, describe

PATHS = sorted(Path(__file__).with_name("recorded").glob("*.json.gz"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name.partition(".")[0])
def test_the_verdict_is_the_real_ending(path):
    recording = casefile.read(path)
    verdicts = list(check(recording))
    assert [describe(recording, each) for each in verdicts if each.grade != RIGHT] == []
    assert len(verdicts) == 2


def test_the_stories_end_both_well_and_badly():
    assert {casefile.read(path)["end"]["good"] for path in PATHS} == {True, False}

"""The pages for maintainers name files that exist, and every package."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/bayplan"


def paths_in(page):
    return set(re.findall(r"`((?:_|tests/)\w+/[\w./]*)`", (ROOT / page).read_text()))


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_files_exist(page):
    paths = paths_in(page)
    assert len(paths) > 3
    assert {p for p in paths if not ((SOURCE / p).exists() or (ROOT / p).exists())} == set()


def test_the_architecture_names_every_package():
    packages = {f"{each.parent.name}/" for each in SOURCE.glob("*/__init__.py")}
    assert packages - paths_in("docs/architecture.md") == set()

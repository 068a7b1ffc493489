"""The README shows what is true, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

from bayplan._cli import _app, main

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_first_screen_is_real_output(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, shown = re.search(r"\$ bayplan (.*?)\n(.*?)```", README, re.DOTALL).groups()
    assert main(command.split()) == 1
    assert capsys.readouterr().out.split() == shown.split()


def test_the_commands_in_the_table_parse():
    commands = re.findall(r"^\| `bayplan (.*?)`", README, re.MULTILINE)
    assert len(commands) > 5
    for command in commands:
        function, _, _ = _app().parse_args(command.split(), exit_on_error=False)
        assert function.__name__ == command.split()[0]


def test_the_plugin_is_the_example():
    code = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    assert code in (ROOT / "examples/pack_gpus.py").read_text()


def test_every_page_is_listed():
    assert [each.name for each in ROOT.glob("docs/*.md") if f"docs/{each.name}" not in README] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]

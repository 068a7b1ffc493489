"""The README shows what is true, and the manual's links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from bayplan._cli import _app, main
from tests import manual
from tests.manual import PAGES, ROOT

README = manual.read("README.md")


def test_make_demo():
    """With this environment in place of the one that make would set up."""
    ours = f"BIN={Path(sys.executable).parent}", "--assume-old=.venv/installed"
    (line,) = re.findall(r"^make demo.*", manual.block("README.md", "sh"), re.MULTILINE)
    command = shlex.split(line, comments=True)
    done = subprocess.run([*command, *ours], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "1 of 24 pods stays Pending" in done.stdout
    assert "What would make it fit" in done.stdout


def test_the_commands_in_the_tables_parse():
    commands = re.findall(r"\| `bayplan (.*?)` \|$", README, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        function, _, _ = _app().parse_args(command.split(), exit_on_error=False)
        assert function.__name__ == command.split()[0]


@pytest.mark.parametrize(
    ("page", "wanted"),
    [("autoscaling.md", "Cluster Autoscaler would launch"), ("versions.md", "1.36")],
)
def test_the_commands_on_the_demo_answer(page, wanted, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in manual.block(page, "sh").splitlines():
        assert main(shlex.split(line, comments=True)[1:]) == 1  # One pod of the demo never fits.
        assert wanted in capsys.readouterr().out


def test_the_plugin_is_the_example():
    code = manual.block("README.md", "python")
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


@pytest.mark.parametrize(
    ("page", "target"),
    [
        ("README.md", "."),
        ("README.md", "'.[dra]'"),
        ("devices.md", "'.[dra]'"),
        ("library.md", "."),
    ],
)
def test_pip_resolves_the_install_commands(page, target, request):
    """A dry run of what pipx hands to pip. test_install.py installs the wheel."""
    if "dra" in target:
        request.getfixturevalue("needs_cel")
    assert re.search(rf"pipx? install (--force )?{re.escape(target)}[ `\n]", manual.read(page))
    offline = "--dry-run", "--no-index", "--no-build-isolation"
    argv = [sys.executable, "-m", "pip", "install", *shlex.split(target), *offline]
    printed = subprocess.check_output(argv, cwd=ROOT, text=True)
    assert "numpy" in printed
    assert ("cel-expr-python" in printed) == ("dra" in target)

"""What all the questions' output has in common."""

import json
import os
import pty
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from bayplan.testing import node, pod
from tests.questions.builders import deployment, packing_configuration, pool, running

IMPATIENT = """
import bayplan._cli, bayplan._report.terminal
bayplan._report.terminal._PATIENCE_SECONDS = 0
raise SystemExit(bayplan._cli.main())
"""
NASTY = "<img>[red]\x1b[2J"


@pytest.mark.parametrize("output", ["text", "html"])
@pytest.mark.parametrize("command", ["drain a", "capacity p", "capacity --pool p", "compare"])
def test_users_text_stays_text_and_the_status_is_that_of_json(
    ask, bayplan, saved, tmp_path, command, output
):
    config = tmp_path / f"{NASTY}.json"
    config.write_text(json.dumps(packing_configuration()))
    argv = [*command.split(), *[config] * (command == "compare")]
    cluster = node("a", cpu=1), dict(node(NASTY), metadata={"name": NASTY}), pool("p", 0)
    pods = running("web-1", "a", cpu=1), running(f"{NASTY}-1", "", cpu=99), pod("p", cpu=1)
    file = saved(*cluster, *pods)
    reply = bayplan(*argv, "-f", file, "-o", output)
    assert reply.status == bayplan(*argv, "-f", file, "-o", "json").status != 2
    assert "\x1b" not in reply.out + reply.err
    assert ("&lt;img&gt;" if output == "html" else "<img>") + r"[red]\x1b[2J" in reply.out
    assert ("<img>" in reply.out) == (output == "text")


def test_without_files_or_a_cluster_the_error_says_what_to_do(bayplan):
    reply = bayplan("simulate")
    assert reply.status == 2
    assert "name them with -f" in reply.err


def modules_after(*argv):
    script = (
        "import sys; from bayplan._cli import main; main(); print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run([sys.executable, "-c", script, *argv], capture_output=True, text=True)
    modules = set(run.stderr.split())
    assert "bayplan._cli.drain" in modules
    return modules


def test_help_and_files_import_only_what_they_need(saved):
    assert "numpy" not in modules_after("drain", "--help")
    assert not {"aiohttp", "bayplan._live"} & modules_after("drain", "a", "-f", saved(node("a")))


def test_progress_goes_to_a_terminal_and_leaves_the_result_alone(saved):
    ours, theirs = pty.openpty()
    file = saved(pool("p", 20), deployment("web", 1500))
    argv = [sys.executable, "-c", IMPATIENT, "simulate", "-f", file, "-o", "json"]
    with Path(f"{file}.out").open("w+") as out, os.fdopen(ours, "rb", 0) as terminal:
        child = subprocess.Popen(
            argv, stdout=out, stderr=theirs, env=os.environ | {"TERM": "xterm"}
        )
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a closed terminal ends on Linux
            while chunk := terminal.read(4096):
                shown += chunk
        assert child.wait() == 0
        out.seek(0)
        assert json.load(out)["summary"]["scheduled"] == 1500
    assert b"Placing pods" in shown


def test_kubectl_finds_the_same_program():
    scripts = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())[
        "project"
    ]["scripts"]
    assert scripts["kubectl-bayplan"] == scripts["bayplan"]


@pytest.mark.parametrize("command", ["simulate", "drain a", "capacity web-1", "capacity --pool p"])
def test_a_broken_plugin_does_not_pass_for_a_full_cluster(ask, tmp_path, command):
    (plugin := tmp_path / "broken.py").write_text(
        "import bayplan\n"
        "class Broken(bayplan.Plugin):\n"
        "    def filter(self, cycle, nodes):\n"
        "        return 1 / 0\n"
    )
    objects = node("a"), node("b"), pool("p", 0), running("web-1", "a"), pod("new")
    reply = ask(f"{command} --plugin {plugin}", *objects)
    (warning,) = (each for each in reply.json["warnings"] if "ended in an error" in each)
    assert "Broken" in warning
    assert f"warning: {warning}" in reply.err

"""The commands in docs/parity.md run, and a case has the keys that the page lists."""

import json
import re
import subprocess
import sys

from tests import manual
from tests.live.builders import node, pod
from tools.parity import casefile

MANUAL = manual.read("parity.md")
CASE = casefile.RECORDED / "quirks" / "named-nodes.json.gz"


def run(name, *more, **placeholders):
    """The page's command, with its optional parts kept only where a placeholder is given."""
    [command] = re.findall(rf"`python (-m tools.parity {name} .*?)`", MANUAL)
    command = re.sub(
        r"\[(.*?)\]", lambda m: m[1] if m[1].split()[-1] in placeholders else "", command
    )
    words = [placeholders.get(word, word) for word in command.split()]
    done = subprocess.run(
        [sys.executable, *words, *more], capture_output=True, text=True, cwd=manual.ROOT
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_check_and_tally():
    count = len(casefile.read(CASE)["decisions"])
    assert f"{count} of {count} decisions match" in run("check", CASES=CASE)
    assert "outcome: " in run("tally", CASES=CASE)


def test_record(kubernetes_binaries, tmp_path):
    cluster, case = tmp_path / "cluster.json", tmp_path / "case.json.gz"
    items = [node("small", cpu=1), node("large", cpu=4), pod("web", cpu=2)]
    cluster.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    printed = run("record", **{"CLUSTER.json": cluster, "CASE.json.gz": case})
    assert printed == "default/web: large\n"
    assert "1 of 1 decisions match" in run("check", CASES=case)

    recorded = casefile.read(case)
    listed = set(re.findall(r"`(\w+)`", manual.read("parity.md", "A case")))
    assert listed == {*recorded, *recorded["decisions"][0]}


def test_generate(kubernetes_binaries, tmp_path):
    run("generate", "--suite", "spread", "--once", FOLDER=tmp_path, **{"20": "1"})
    assert casefile.find([tmp_path]) == [tmp_path / "spread" / "100.json.gz"]
    run("check", CASES=tmp_path)

"""Exit statuses, usage errors, help and completion."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bayplan.testing import node, pod

BAYPLAN = [sys.executable, "-m", "bayplan"]


def test_a_bug_is_not_taken_for_an_answer(ask, monkeypatch):
    def broken(*_):
        raise KeyError("\x1b[2J") from ValueError("\x1b[2J")

    monkeypatch.setattr("bayplan._world.world.World.settle", broken)
    status, out, err = ask("simulate", node("a"))
    assert (status, out) == (3, "")
    assert "in broken" in err
    assert "\x1b" not in err
    assert err.splitlines()[-1].startswith("error: bayplan failed, so there is no answer")


@pytest.mark.parametrize("output", ["text", "json", "markdown", "html"])
def test_a_closed_pipe_is_not_taken_for_an_answer(saved, output):
    reader, writer = os.pipe()
    os.close(reader)
    argv = [*BAYPLAN, "simulate", "-f", saved(node("a"), pod("p")), "-o", output]
    run = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, b"")


def test_a_full_disk_is_not_taken_for_an_answer(saved):
    with Path("/dev/full").open("w") as full:
        argv = [*BAYPLAN, "snapshot", "-f", saved(node("a"))]
        run = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 3
    assert run.stderr == "error: No space left on device: the output is incomplete\n"


def test_ctrl_c_in_a_scheduling_cycle_ends_quietly(saved, tmp_path):
    (plugin := tmp_path / "stuck.py").write_text(
        "import time, bayplan\n"
        "class Stuck(bayplan.Plugin):\n"
        "    def filter(self, cycle, nodes):\n"
        "        print('filtering', flush=True)\n"
        # Python misses a signal that comes just as a sleep begins, until that sleep ends.
        "        for _ in range(900): time.sleep(0.1)\n"
    )
    argv = [*BAYPLAN, "simulate", "-f", saved(node("a"), pod("p")), "--plugin", str(plugin)]
    with subprocess.Popen(
        argv,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `make &` ignores it
    ) as child:
        assert child.stdout.readline() == "filtering\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60) == ("", "interrupted\n")
    assert child.returncode == 130


@pytest.mark.parametrize(
    ("command", "error", "advice"),
    [
        ("explian", "there is no command 'explian'; did you mean explain?", "bayplan --help"),
        ("-n shop explain", "there is no command '-n'; the command comes first", "bayplan --help"),
        ("simulate .", "unexpected argument '.'; put -f before each", "bayplan simulate --help"),
        ("drain a --force", "Unknown option: --force", "bayplan drain --help"),
        ("explain -A", "Unknown option: -A. All namespaces always count.", "bayplan explain"),
        ("drain a --dry-run=client", "Unknown option: --dry-run=client. Only", "bayplan drain"),
        ("outage zone", "unexpected argument 'zone'; say what fails with --each", "bayplan outage"),
        ("consolidate a", "unexpected argument 'a'; pick nodes with -l", "bayplan consolidate"),
        ("help explian", "there is no command 'explian'; did you mean explain?", "bayplan --help"),
        ("explain -o yaml", 'Invalid value "yaml" for -o', "bayplan explain --help"),
        ("snapshot --seed 1", "Unknown option: --seed", "bayplan snapshot --help"),
    ],
)
def test_a_usage_error_looks_like_any_other(bayplan, command, error, advice):
    status, out, err = bayplan(*command.split())
    first, second = err.splitlines()
    assert (status, out) == (2, "")
    assert first.startswith(f"error: {error}")
    assert second.startswith(advice)


@pytest.mark.parametrize(
    ("words", "flags"),
    [("help", "--help"), ("help drain", "drain --help"), ("version", "--version")],
)
def test_help_and_version_work_as_kubectls_commands_do(bayplan, words, flags):
    status, out, _ = bayplan(*words.split())
    assert (status, out) == (0, bayplan(*flags.split()).out)
    assert out


@pytest.mark.parametrize("command", ["explain", "simulate", "drain", "capacity", "snapshot"])
def test_help_says_what_each_flag_takes(bayplan, command):
    shown = bayplan(command, "--help").out
    assert "--config FILE" in shown
    assert "STR" not in shown


@pytest.mark.parametrize("flag", ["-f", "--config", "--plugin", "--kubeconfig"])
def test_bash_completes_file_names(bayplan, tmp_path, flag):
    (tmp_path / "cluster.json").touch()
    script = bayplan("completion", "bash").out + (
        f"COMP_WORDS=(bayplan explain {flag} clu); COMP_CWORD=3; COMP_LINE=${{COMP_WORDS[*]}};"
        'COMP_POINT=${#COMP_LINE}; _bayplan; echo "${COMPREPLY[@]}"'
    )
    run = subprocess.run(["bash"], input=script, cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "cluster.json\n"


def test_nodes_are_named_alike_wherever_they_are_named(ask):
    nodes = node("a"), node("b"), node("c")
    assert ask("drain a,node/b", *nodes).json["nodes"] == ["a", "b"]
    assert ask("simulate --remove-nodes a,node/b", *nodes).json["summary"]["nodes"] == 1


@pytest.mark.parametrize("command", ["simulate", "explain"])
def test_json_is_utf_8_in_an_ascii_locale(saved, command):
    file = saved(node("a") | {"metadata": {"name": "né"}}, pod("p"))
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    argv = [*BAYPLAN, command, "-f", file, "-o", "json"]
    run = subprocess.run(argv, capture_output=True, env=os.environ | ascii_locale, check=True)
    assert "né" in str(json.loads(run.stdout))

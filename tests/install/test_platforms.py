"""What Linux can show of macOS and Windows: the wheels exist, and nothing of Unix is needed."""

import os
import subprocess
import sys
import tomllib

import pytest
from uv import find_uv_bin

from tests.manual import ROOT
from tools.binaries import NEWEST_PYTHON

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_PYTHON = PROJECT["requires-python"].removeprefix(">=")
PLATFORMS = ["aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc"]

# asyncio and NumPy choose their Unix parts as they are imported, so they come first.
WITHOUT_UNIX = """
import asyncio, numpy, os, signal, sys
for name in "fcntl grp pty pwd readline resource syslog termios tty uvloop".split():
    sys.modules[name] = None
for name in "fork getuid geteuid killpg memfd_create sched_getaffinity sysconf uname".split():
    vars(os).pop(name, None)
for name in "SIGALRM SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 alarm setitimer".split():
    delattr(signal, name)
del type(asyncio.new_event_loop()).add_signal_handler
from bayplan._cli import program
sys.exit(program())
"""


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    ("python", "extras"), [(OLDEST_PYTHON, ["--extra=dra"]), (NEWEST_PYTHON, [])]
)
def test_the_dependencies_resolve_as_wheels(platform, python, extras):
    """Installers prefer a newer release to a wheel, so it is not enough that some have wheels."""
    argv = [find_uv_bin(), "pip", "compile", "pyproject.toml", "--no-header", *extras]
    argv += [f"--python-platform={platform}", f"--python-version={python}"]
    argv += [f"--python={sys.executable}"]
    pins = subprocess.check_output(argv, cwd=ROOT, text=True)
    assert pins == subprocess.check_output([*argv, "--only-binary=:all:"], cwd=ROOT, text=True)
    assert "highspy==" in pins
    assert ("uvloop==" in pins) == ("windows" not in platform)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("simulate -o html", 1),
        ("explain --simulate job/reindex", 1),
        ("check -o markdown", 1),
        ("drain highmem-0", 1),
        ("consolidate --steer", 0),
        ("outage --each zone", 1),
        ("capacity deploy/web", 0),
        ("compare examples/overcommit/most-allocated.yaml", 1),
        ("replay --until 1h", 1),
        ("snapshot", 0),
    ],
)
def test_an_offline_command_needs_nothing_that_windows_lacks(command, status):
    """There, too, files and pipes are not UTF-8 unless a program says so."""
    argv = [sys.executable, "-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    argv += ["-c", WITHOUT_UNIX, *command.split(), "-f", "examples/demo"]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, encoding="cp1252")
    assert "Traceback" not in run.stderr, run.stderr
    assert run.returncode == status, run.stderr
    assert run.stdout

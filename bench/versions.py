"""Runs this tree, or a release from the git history, in a process of its own."""

from __future__ import annotations

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
LAST_RELEASE = "dcfe719"

# A child's peak memory starts at its parent's, and the benchmark holds whole workloads. So a small
# process in between starts the command, and prints what it cost as the last line of stderr.
_REPORT_USAGE = """
import resource, subprocess, sys, time
started = time.monotonic()
status = subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
seconds = time.monotonic() - started
print(used.ru_utime + used.ru_stime, seconds, used.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status)
"""


class Run(NamedTuple):
    status: int
    output: str
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float


class Version(NamedTuple):
    name: str
    source: Path

    def python_command(self, *args: str | Path) -> list[str]:
        return ["env", f"PYTHONPATH={self.source}", sys.executable, "-P", *map(os.fspath, args)]

    def python(self, *args: str | Path) -> Run:
        """Raises unless the program prints something and exits with 0 or 1, as an answer does."""
        argv = [sys.executable, "-c", _REPORT_USAGE, *self.python_command(*args)]
        run = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if run.returncode not in (0, 1) or not run.stdout:
            raise RuntimeError(f"{self.name} exited with {run.returncode}:\n{run.stderr[-2000:]}")
        return Run(run.returncode, run.stdout, *map(float, run.stderr.split()[-3:]))

    def bayplan(self, *args: str | Path) -> Run:
        return self.python("-m", "bayplan", *args)


THIS_TREE = Version("this tree", ROOT / "src")


@contextmanager
def exported(commit: str) -> Iterator[Version]:
    """The source of `commit`, in a temporary folder. It runs on this tree's dependencies."""
    argv = ["git", "-C", str(ROOT), "archive", "--end-of-options", commit, "src"]
    archive = subprocess.run(argv, capture_output=True)
    if archive.returncode:
        raise RuntimeError(
            f"cannot compare with {commit}, which is not in this folder's git history. Use a full "
            "clone (git fetch --unshallow), or name another commit with --release.\n"
            + archive.stderr.decode(errors="replace")
        )
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive.stdout, check=True)
        release = Version(commit, Path(folder, "src"))
        for version in (release, THIS_TREE):  # Neither should pay for compiling in its first run.
            compileall.compile_dir(version.source, quiet=1)
        yield release


@contextmanager
def input_folder(keep: Path | None) -> Iterator[Path]:
    """Where generated input goes: in `keep`, for later runs to reuse, or in a temporary folder."""
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        yield keep
    else:
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            yield Path(folder)

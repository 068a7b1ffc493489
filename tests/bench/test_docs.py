"""The offline benchmarks that the manual names run, at a small size. No time is asserted."""

import os
import subprocess
import sys

import pytest

from tests import manual

ONCE = "--nodes 50 --repeat 1"
needs_git = pytest.mark.skipif(not (manual.ROOT / ".git").exists(), reason="not a git clone")


@pytest.mark.parametrize(
    ("name", "flags", "last_row"),
    [
        ("explain", "--nodes 50", "| fits |"),
        ("autoscale", "--pods 100 --types 40", "| 40 types ranked | 50 |"),
        ("plugins", ONCE, "| `filter_node`"),
        ("sampling", f"{ONCE} --workload basic", "| basic |"),
        ("scaling", f"{ONCE} --grow selectors", "| selectors |"),
        ("waiting", ONCE, "| 50 |"),
        ("outage", ONCE, "| 50 | 1,500 |"),
        ("replay", "--jobs 50 --most 60 --trace gangs", "| mixed | 60 |"),
        ("consolidate", "--nodes 50 --seconds 0.01 --only planted", "| steered |"),
        ("growth", "--case namespaceSelector", "| namespaceSelector | 300 namespaces |"),
        ("gangs", ONCE, "| does not fit"),
        ("startup", "--repeat 1", "| `bayplan explain"),
        ("what-if", f"{ONCE} --question drain", "| drain 30% of the nodes | this tree |"),
        pytest.param(
            "what-if",
            f"{ONCE} --release HEAD --question drain",
            "| drain 30% of the nodes | ratio |",
            marks=needs_git,
        ),
        pytest.param(
            "release",
            f"{ONCE} --release HEAD --part explain",
            "| 1,500 pods | ratio",
            marks=needs_git,
        ),
    ],
)
def test_it_prints_its_whole_table(name, flags, last_row):
    assert f"| `{name}" in manual.read("performance.md")
    command = [sys.executable, "-m", "bench", name, *flags.split()]
    printed = subprocess.check_output(command, cwd=manual.ROOT, text=True)
    assert printed.splitlines()[-1].startswith(last_row)


@needs_git
def test_a_release_that_the_history_lacks_is_named():
    command = [sys.executable, "-m", "bench", "what-if", "--release", "0123abc"]
    run = subprocess.run(command, cwd=manual.ROOT, text=True, capture_output=True)
    assert run.returncode == 1
    assert "cannot compare with 0123abc, which is not in this folder's git history" in run.stderr


def test_a_part_that_fails_is_reported_and_the_rest_go_on(tmp_path):
    command = [sys.executable, "-m", "bench", "race", "--nodes=50"]
    command += ["--workload=basic", "--workload=spread"]
    no_binaries = os.environ | {"KUBEBUILDER_ASSETS": str(tmp_path)}
    run = subprocess.run(command, cwd=manual.ROOT, env=no_binaries, text=True, capture_output=True)
    assert run.returncode == 1
    assert "**race of spread failed**: BinaryUnavailable" in run.stdout
    assert run.stderr.splitlines()[-1] == "failed: race of basic, race of spread"

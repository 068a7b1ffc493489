"""The offline benchmarks that the manual names run, at a small size. No time is asserted."""

import subprocess
import sys

import pytest

from tests import manual

ONCE = "--nodes 50 --repeat 1"


@pytest.mark.parametrize(
    ("name", "flags", "last_row"),
    [
        ("explain", "--nodes 50", "| fits |"),
        ("plugins", ONCE, "| `filter_node`"),
        ("sampling", f"{ONCE} --workload basic", "| basic |"),
        ("scaling", f"{ONCE} --grow selectors", "| selectors |"),
        ("waiting", ONCE, "| 50 |"),
        ("startup", "--repeat 1", "| `bayplan explain"),
    ],
)
def test_it_prints_its_whole_table(name, flags, last_row):
    assert f"| `{name}" in manual.read("performance.md")
    command = [sys.executable, "-m", "bench", name, *flags.split()]
    printed = subprocess.check_output(command, cwd=manual.ROOT, text=True)
    assert printed.splitlines()[-1].startswith(last_row)

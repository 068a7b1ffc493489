"""The example in docs/devices.md does what the page says, and the devices benchmark runs."""

import json
import re
import subprocess
import sys

from bayplan.testing import Sandbox
from tests import manual
from tests.devices.builders import described


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, cwd=manual.ROOT)


def test_the_example(tmp_path):
    example = tmp_path / "example.yaml"
    example.write_text(manual.block("devices.md", "yaml"))
    run = python("-m", "bayplan", "simulate", "-f", example, "-o", "json")
    assert run.returncode == 1, run.stderr
    *placed, left = json.loads(run.stdout)["pods"]
    assert sorted(each["node"] for each in placed) == ["gpu-0", "gpu-1"]
    box = Sandbox(example)
    box.run()
    shown = manual.block("devices.md", "text").strip()
    assert described(box, left["name"]).partition(": ")[2] == shown


def test_the_benchmark(kubernetes_binaries):
    assert "`devices`" in manual.read("performance.md")
    run = python("-m", "bench", "devices", "--nodes", "2")
    assert run.returncode == 0, run.stderr
    assert re.search(r"kube-scheduler\W+16\b", run.stdout)
    assert re.search(r"bayplan\W+16\b", run.stdout)

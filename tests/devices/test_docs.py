"""The example and the commands in docs/devices.md do what the page says."""

import json
import re
import subprocess
import sys
from pathlib import Path

from bayplan.testing import Sandbox
from tests.devices.builders import described

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "devices.md").read_text()


def python(*args):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, cwd=ROOT)


def test_the_example(tmp_path):
    example = tmp_path / "example.yaml"
    example.write_text(MANUAL.split("```yaml\n")[1].split("```")[0])
    run = python("-m", "bayplan", "simulate", "-f", example, "-o", "json")
    assert run.returncode == 1, run.stderr
    *placed, left = json.loads(run.stdout)["pods"]
    assert sorted(each["node"] for each in placed) == ["gpu-0", "gpu-1"]
    box = Sandbox(example)
    box.run()
    assert f"\n{described(box, left['name']).partition(': ')[2]}\n" in MANUAL


def test_the_benchmark(kubernetes_binaries):
    [command] = re.findall(r"^python (-m bench .*)", MANUAL, re.MULTILINE)
    run = python(*command.split(), "--nodes", "2")
    assert run.returncode == 0, run.stderr
    assert re.search(r"kube-scheduler\W+16\b", run.stdout)
    assert re.search(r"bayplan\W+16\b", run.stdout)

"""What any installed bayplan must do. `run` takes its arguments, and works in a user's folder."""

import json
import shutil

from tests import manual


def write_input(folder):
    shutil.copytree(manual.ROOT / "examples/demo", folder / "demo")
    (folder / "gpus.yaml").write_text(manual.block("devices.md", "yaml", "Try it offline"))


def answers_about_the_demo(run):
    summary = json.loads(_printed(run, 1, "simulate -f demo -o json"))["summary"]
    assert (summary["scheduled"], summary["unschedulable"]) == (23, 1)
    assert "needs 20Gi memory" in _printed(run, 1, "explain -f demo --simulate job/reindex")
    nodes = json.loads(_printed(run, 0, "consolidate --steer -f demo -o json"))["nodes"]
    assert (nodes["before"], nodes["after"]) == (8, 6)
    page = _printed(run, 1, "simulate -f demo -o html")
    assert "<style" in page
    assert "highmem-1" in page


def selects_devices(run):
    assert (
        json.loads(_printed(run, 1, "simulate -f gpus.yaml -o json"))["summary"]["scheduled"] == 2
    )


def _printed(run, status, command):
    result = run(*command.split())
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result.stdout

"""The control plane that the tutorial starts, and the simulated nodes of docs/nodes.md on one."""

import shlex
import subprocess
import sys

import yaml

from bayplan.testing import pod
from tests import manual
from tests.live.running import BAYPLAN, Running, node_of
from tools.controlplane import binary
from tools.waiting import wait_for


def test_a_pod_with_the_toleration_runs_on_a_simulated_node(plane, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pools.yaml").write_text(manual.block("nodes.md", "yaml", "Allocatable"))
    (tmp_path / "test-cluster.yaml").symlink_to(plane.kubeconfig())
    plane.start_controller_manager(["nodelifecycle"])  # It lifts a new node's not-ready taint.
    plane.spawn("nodes", [BAYPLAN, *shlex.split(manual.block("nodes.md", "sh"))[1:]])
    Running(plane, [BAYPLAN, "run", f"--kubeconfig={plane.kubeconfig('scheduler')}"])

    tolerations = yaml.safe_load(manual.block("nodes.md", "yaml", "Simulated nodes"))
    plane.apply([pod("other"), pod("meant", **tolerations)])
    assert node_of(plane, "meant") == "general-0"
    wait_for(lambda: plane.get("Pod", "meant")["status"]["phase"] == "Running")
    assert "nodeName" not in plane.get("Pod", "other")["spec"]
    allocatable = plane.get("Node", "general-0")["status"]["allocatable"]
    assert f"Pods get {allocatable['cpu']}, {allocatable['memory']} " in manual.read("nodes.md")


def test_the_control_plane_prints_a_kubeconfig_that_works(kubernetes_binaries, tmp_path):
    assert "`python -m tools.controlplane`" in manual.read("tutorial.md")
    command = [sys.executable, "-m", "tools.controlplane"]
    with subprocess.Popen(command, cwd=manual.ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            kubeconfig = process.stdout.readline().strip().removeprefix("export KUBECONFIG=")
            assert kubeconfig
            flags = f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"
            listed = subprocess.check_output([binary("kubectl"), "get", "ns", *flags], text=True)
        finally:
            process.terminate()
    assert "kube-system" in listed
    assert process.returncode == 0

"""Runs the real kube-scheduler at its most verbose, and follows its log."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tools.controlplane import ControlPlane, binary
from tools.parity.casefile import Json, pod_key


class Log:
    def __init__(self, process: subprocess.Popen[bytes], file: BinaryIO) -> None:
        self._process = process
        self._file = file
        self._partial_line = b""

    def wait_for(self, message: str, pod: str | None = None, timeout: float = 60) -> list[Json]:
        """Read on to the next entry with this message; return what was logged about the pod."""
        entries = []
        for entry in self.follow(f"{message!r} for {pod}", timeout):
            if pod is None or subject(entry) == pod:
                entries.append(entry)
                if entry["msg"].startswith(message):
                    break
        return entries

    def follow(self, awaited: str, timeout: float = 60) -> Iterator[Json]:
        """The entries not yet read, as they come. It ends only by raising."""
        line, deadline = b"", time.monotonic() + timeout
        while time.monotonic() < deadline:
            exited = self._process.poll() is not None
            self._partial_line += self._file.readline()
            if self._partial_line.endswith(b"\n"):
                line, self._partial_line = self._partial_line, b""
                if line.startswith(b"{"):
                    yield json.loads(line)
            elif exited:
                raise RuntimeError(f"kube-scheduler exited: {line.decode().strip()}")
            else:
                time.sleep(0.002)
        raise TimeoutError(f"kube-scheduler did not log {awaited}")


def subject(entry: Json) -> str | None:
    """`namespace/name` of the pod that an entry is about, or else the name of its node."""
    if isinstance(pod := entry.get("pod"), dict):
        return pod_key(pod)
    return node["name"] if isinstance(node := entry.get("node"), dict) else None


@contextmanager
def kube_scheduler(plane: ControlPlane, config: Json, user: str) -> Iterator[Log]:
    """Enters once the scheduler has handled every object that exists."""
    path = plane.dir / "kube-scheduler.json"
    connection = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig(user)), "qps": -1},
        "leaderElection": {"leaderElect": False},
    }
    path.write_text(json.dumps(config | connection))
    flags = [f"--config={path}", "--secure-port=0", "--logging-format=json", "-v=10"]
    process = plane.spawn("kube-scheduler", [binary("kube-scheduler", plane.release), *flags])
    try:
        with (plane.dir / "kube-scheduler.log").open("rb") as file:
            log = Log(process, file)
            log.wait_for("Handlers synced")
            yield log
    finally:
        process.kill()
        process.wait()

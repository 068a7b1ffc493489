"""A workload on a fresh, real API server, with a record of when each pod was bound."""

from __future__ import annotations

import http.client
import json
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import cycle

from bench.objects import Workload, key
from bench.process import configuration
from bench.realistic import node_conditions
from bench.validate import validate
from bench.versions import THIS_TREE, Version
from tools.apiclient import Json
from tools.controlplane import ControlPlane, binary, wait_for

TIMEOUT_SECONDS = 1200


class LiveCluster:
    def __init__(self, plane: ControlPlane, workload: Workload, pool: ThreadPoolExecutor) -> None:
        self.plane, self.workload = plane, workload
        # Parsing waits until the race is over, since it would take CPU from the schedulers.
        self.bindings: list[tuple[float, bytes]] = []
        self._pool = pool
        self._helpers: list[Future[None]] = []
        self._scheduler: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._watch = plane.connect()

    def start(self) -> None:
        version = self.plane.call("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        self._helpers.append(self._pool.submit(self._note_bindings, self._watch_from(version)))
        if period := self.workload.heartbeat_seconds:
            self._helpers.append(self._pool.submit(self._update_nodes, period))

    def stop(self) -> None:
        self._stopping.set()
        if self._watch.sock:
            with suppress(OSError):
                self._watch.sock.shutdown(socket.SHUT_RDWR)

    def launch(self, scheduler: str | Version) -> int:
        """Start bayplan on every node, or kube-scheduler on its default sample. Returns the pid."""
        version = THIS_TREE if scheduler == "bayplan" else scheduler
        is_bayplan = isinstance(version, Version)
        kubeconfig = str(self.plane.kubeconfig("scheduler"))
        settings = configuration(
            100 if is_bayplan else 0,
            clientConnection={"kubeconfig": kubeconfig, "qps": 100_000, "burst": 100_000},
            leaderElection={"leaderElect": False},
        )
        path = self.plane.dir / "scheduler.json"
        path.write_text(json.dumps(settings))
        command = (
            version.python_command("-m", "bayplan", "run") if is_bayplan else [binary(scheduler)]
        )
        argv = [*command, "--config", str(path), "--secure-port=0"]
        self._scheduler = self.plane.spawn("scheduler", argv)
        return self._scheduler.pid

    def wait_for_bindings(self, count: int) -> None:
        def reached() -> bool:
            if self._scheduler and self._scheduler.poll() is not None:
                raise RuntimeError(f"the scheduler exited:\n{self.plane.log('scheduler')[-2000:]}")
            for helper in self._helpers:
                if helper.done():
                    helper.result()
            return len(self.bindings) >= count

        wait_for(reached, TIMEOUT_SECONDS, f"{count} bindings")

    def bound_at(self) -> dict[str, float]:
        return {key(json.loads(line)["object"]): moment for moment, line in self.bindings}

    def validate(self) -> None:
        homes = {key(pod): pod["spec"].get("nodeName") for pod in self.plane.items("Pod")}
        placed = {key(pod): homes.get(key(pod)) or "" for pod in self.workload.pending}
        evicted = {key(pod) for pod in self.workload.running} - homes.keys()
        validate(self.workload, placed, evicted, self.plane.items("ResourceClaim"))

    def _watch_from(self, version: str) -> http.client.HTTPResponse:
        query = f"watch=1&resourceVersion={version}&fieldSelector=spec.nodeName!%3D"
        headers = {"Authorization": f"Bearer {self.plane.tokens['admin']}"}
        self._watch.timeout = None
        self._watch.request("GET", f"/api/v1/pods?{query}", headers=headers)
        return self._watch.getresponse()

    def _note_bindings(self, watch: http.client.HTTPResponse) -> None:
        """The server closes a watch that falls behind a burst, so resume it."""
        while True:
            line = b"{}"
            for line in watch:
                if line.startswith(b'{"type":"ADDED"'):
                    self.bindings.append((time.monotonic(), line))
            if self._stopping.is_set():
                return
            last = json.loads(line).get("object", {})
            if last.get("kind") != "Pod":
                raise RuntimeError(f"the benchmark's own watch ended: {last}")
            watch = self._watch_from(last["metadata"]["resourceVersion"])

    def _update_nodes(self, period: float) -> None:
        due = time.monotonic()
        for node in cycle(self.workload.nodes):
            due += period / len(self.workload.nodes)
            if self._stopping.wait(due - time.monotonic()):
                return
            status = {"conditions": node_conditions(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")}
            self.plane.call("PATCH", f"{self.plane.path(node)}/status", {"status": status})


@contextmanager
def live_cluster(workload: Workload, backlog: list[Json]) -> Iterator[LiveCluster]:
    """Of the pending pods, only `backlog` is created."""
    with ControlPlane() as plane, ThreadPoolExecutor(8) as pool:
        plane.apply(workload.others)
        for _ in pool.map(plane.create, [*workload.nodes, *workload.running, *backlog]):
            pass
        cluster = LiveCluster(plane, workload, pool)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()

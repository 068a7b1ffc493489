"""`python -m bench.soak`: does `bayplan run` hold on to what has left the cluster?

Waves of pods are created, scheduled and deleted on a real API server. No wave has the labels,
selectors, requests or Services of another, and each replaces a node. Memory is read after each.
"""

from __future__ import annotations

import json
import signal
import ssl
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection
from typing import Annotated

from cyclopts import App, Parameter, validators

from bench.objects import HOST, ZONE, apart, node, pod, prefer, spread_over
from bench.process import BAYPLAN, configuration
from tools.apiclient import Json
from tools.controlplane import ControlPlane, free_port, wait_for

NODES = 100
APPS, REPLICAS = 250, 2  # so many that the caches of selectors fill early
WAVE = APPS * REPLICAS
TOO_LARGE = REPLICAS  # one app in each wave fits nowhere
FLAT = 1.03  # the last quarter against the one before: bounded caches fill during the first half
SCRAPE_SECONDS = 0.2
DEFAULT = "/api/v1/namespaces/default"

app = App(name="soak")


@app.default
def soak(
    pods: Annotated[int, Parameter(validator=validators.Number(gte=4 * WAVE))] = 50_000,
) -> int:
    """Create and delete this many pods. Exits with 1 if memory is still growing at the end."""
    with ControlPlane() as plane, ThreadPoolExecutor(8) as pool:
        plane.apply([node(index, cpu=64) for index in range(NODES)])
        port = _launch(plane)
        readings = []
        for wave in range(-(-pods // WAVE)):
            plane.delete(node(wave))
            plane.apply([_replacement(wave), _service(wave)])
            list(pool.map(plane.create, _pods(wave)))
            _wait_until_holding(port, WAVE - TOO_LARGE, TOO_LARGE)
            for resource in ("pods", "services"):
                plane.call("DELETE", f"{DEFAULT}/{resource}?labelSelector=app")
            _wait_until_holding(port, 0, 0)
            readings.append(_metrics(port)["process_resident_memory_bytes"] / 2**20)
            print(f"{(wave + 1) * WAVE:>7} pods {readings[-1]:7.1f} MiB", file=sys.stderr)
        errors = [line for line in plane.log("bayplan").splitlines() if line.startswith("E")]
    size = len(readings) // 4
    quarters = [statistics.median(readings[i * size : (i + 1) * size]) for i in range(4)]
    print("median MiB by quarter:", ", ".join(f"{each:.1f}" for each in quarters))
    print(f"errors logged: {len(errors)}", *errors[:10], sep="\n")
    return 0 if quarters[3] <= FLAT * quarters[2] else 1


def _launch(plane: ControlPlane) -> int:
    """With the lease and the metrics, as in production. Returns the port."""
    connection = {"kubeconfig": str(plane.kubeconfig("scheduler")), "qps": -1}
    config, port = plane.dir / "soak.json", free_port()
    config.write_text(json.dumps(configuration(100, clientConnection=connection)))
    plane.spawn("bayplan", [
        BAYPLAN, "run", f"--config={config}", "--bind-address=127.0.0.1", f"--secure-port={port}",
        "--authorization-always-allow-paths=/metrics",
    ])  # fmt: skip
    wait_for(lambda: "scheduling for" in plane.log("bayplan"))
    return port


def _replacement(wave: int) -> Json:
    new = node(NODES + wave, cpu=64)
    new["metadata"]["labels"][f"batch-{wave}"] = "new"
    return new


def _service(wave: int) -> Json:
    labels = {"app": f"app-{wave}-4"}
    spec = {"selector": labels, "clusterIP": "None"}
    return {"kind": "Service", "metadata": {"name": f"wave-{wave}", "labels": labels}, "spec": spec}


def _pods(wave: int) -> list[Json]:
    made = []
    for index in range(APPS):
        name = f"app-{wave}-{index}"
        spec: Json = {"tolerations": [{"key": name, "operator": "Exists"}]}
        if index % 4:
            strict = index % 2
            spec["affinity"] = apart(name) if strict else prefer("podAffinity", name)
            spread = (ZONE, "DoNotSchedule") if strict else (HOST, "ScheduleAnyway")
            spec["topologySpreadConstraints"] = spread_over(name, *spread, 1)
        if index == 2:
            spec["nodeSelector"] = {f"batch-{wave}": "new"}
        milli_cpu = 100_000 if index == 0 else 1 + index
        for replica in range(REPLICAS):
            made.append(pod(f"{name}-{replica}", name, milli_cpu, 1 + wave, **spec))
            made[-1]["metadata"]["labels"][f"replica-{wave}"] = str(replica)
    return made


def _wait_until_holding(port: int, bound: int, unschedulable: int) -> None:
    expected = {
        'scheduler_cache_size{type="pods"}': bound,
        'scheduler_cache_size{type="assumed_pods"}': 0,
        'scheduler_pending_pods{queue="unschedulable"}': unschedulable,
    }

    def holding() -> bool:
        time.sleep(SCRAPE_SECONDS)
        return expected.items() <= _metrics(port).items()

    wait_for(holding, 300, str(expected))


def _metrics(port: int) -> dict[str, float]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # it is self-signed
    with closing(HTTPSConnection("127.0.0.1", port, context=tls, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {series: float(value) for series, value in samples}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    app()

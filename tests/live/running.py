"""`bayplan run` as a process, and what must hold of it whatever has happened."""

import json
import ssl
import sys
import urllib.error
import urllib.request
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from bayplan._objects import amount
from tools.controlplane import free_port, wait_for

BAYPLAN = str(Path(sys.executable).with_name("bayplan"))
OPEN_METRICS = "--authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics"
QUICK_LEASE = {"leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "200ms"}


def configuration(kubeconfig, qps=-1, burst=100, **fields):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": qps, "burst": burst},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
        **fields,
    }


class Running:
    """A scheduler that serves HTTPS on loopback. It ends when the plane is reset."""

    def __init__(self, plane, argv, config=None, env=None):
        self.plane, self.port = plane, free_port()
        self.name = f"scheduler-{self.port}"
        argv = [*argv, "--bind-address=127.0.0.1", f"--secure-port={self.port}"]
        if config:
            path = plane.dir / f"{self.name}.json"
            path.write_text(json.dumps(config))
            argv.append(f"--config={path}")
        self.process = plane.spawn(self.name, argv, env)

    @property
    def log(self):
        return self.plane.log(self.name)

    def wait_for_log(self, text):
        def logged():
            ended = self.process.poll() is not None
            assert text in self.log or not ended, self.log
            return text in self.log

        try:
            wait_for(logged, 40)
        except TimeoutError:
            raise AssertionError(f"{text!r} is not in the log:\n{self.log[-3000:]}") from None
        return self

    def get(self, path, token=None, tls=None):
        """The status and the body. The status is 0 while nothing listens."""
        if tls is None:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(f"https://127.0.0.1:{self.port}{path}", headers=headers)
        try:
            with opener.open(request, timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code, refusal.read().decode()
        except OSError as error:
            return 0, str(error)

    def families(self, token=None):
        status, text = self.get("/metrics", token)
        assert status == 200, text
        return {family.name: family for family in text_string_to_metric_families(text)}

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        samples = [s for family in self.families().values() for s in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def stop(self):
        self.process.terminate()
        return self.process.wait(15)

    def assert_sound(self):
        """No node is overbooked, and the scheduler comes to hold exactly what the server has."""
        pods = [
            p for p in self.plane.items("Pod") if p["status"]["phase"] in ("Pending", "Running")
        ]
        bound = [pod for pod in pods if pod["spec"].get("nodeName")]
        asked = Counter()
        for pod in bound:
            requests = pod["spec"]["containers"][0]["resources"]["requests"]
            asked[pod["spec"]["nodeName"]] += amount("cpu", requests["cpu"])
        for node in self.plane.items("Node"):
            room = amount("cpu", node["status"]["allocatable"]["cpu"])
            assert asked[node["metadata"]["name"]] <= room, asked
        expected = [len(bound), len(pods) - len(bound), 0, 0]

        def holdings():
            return [
                self.metric("scheduler_cache_size", type="pods"),
                self.metric("scheduler_pending_pods"),
                self.metric("scheduler_cache_size", type="assumed_pods"),
                self.metric("bayplan_binds_in_flight"),
            ]

        try:
            wait_for(lambda: holdings() == expected, 20)
        except TimeoutError:
            assert holdings() == expected
        assert "Traceback" not in self.log


def placements(plane):
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in plane.items("Pod")}


def node_of(plane, name):
    """Waits until the pod is bound."""
    return wait_for(lambda: plane.get("Pod", name)["spec"].get("nodeName"), 30, f"{name}'s bind")


def wait_until_bound(plane, count):
    def bound():
        return sum(map(bool, placements(plane).values())) >= count

    wait_for(bound, 60, f"{count} pods to be bound")


def condition(plane, name, kind="PodScheduled"):
    conditions = plane.get("Pod", name)["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def refused(plane, name, reason="Unschedulable"):
    """Waits until the pod has that reason for being Pending, and returns the condition."""
    wait_for(lambda: condition(plane, name).get("reason") == reason, 30, f"{name} to be {reason}")
    return condition(plane, name)


def events(plane, reason):
    found = plane.items("Event", "default", "events.k8s.io/v1")
    return [event for event in found if event["reason"] == reason]

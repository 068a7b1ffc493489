"""The real control plane on which stories are played, and how to tell that one has come to rest.

Silence alone proves nothing on a busy machine. So a canary Deployment is rolled out over and over,
through the same controller manager, scheduler, nodes and watches, and a story is at rest only once
several whole rollouts have passed it by.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tools.apiclient import Json
from tools.controlplane import ControlPlane, binary, wait_for
from tools.stories.csi import Driver
from tools.stories.ending import Objects, lacks_pods
from tools.stories.mirror import Mirror
from tools.stories.story import Story, as_list, manifest

_CONTROLLERS = (
    "deployment", "replicaset", "statefulset", "daemonset", "job", "disruption", "resourcequota",
    "serviceaccount", "nodelifecycle", "persistentvolume-binder", "attachdetach",
    "taint-eviction-controller",
)  # fmt: skip
TIMEOUT = 600
_CANARY_SECONDS = 1.5
_QUIET_ROLLOUTS, _MOST_ROLLOUTS = 2, 200
_FIRST_JOB_BACKOFF = 10
_DOUBT_SECONDS = 120
"""Under a budget that has no status, kubectl retries for 100 seconds before it prints a word."""
"""How much longer a story is given if it is still, but for no reason that shows."""


@contextmanager
def staged(stories: Iterable[Story]) -> Iterator[Stage]:
    """A new control plane, with the stories' nodes."""
    flags = ["--enable-priority-and-fairness=false", "--default-unreachable-toleration-seconds=1"]
    with ControlPlane(flags, keep_admission=["ServiceAccount", "TaintNodesByCondition"]) as plane:
        yield Stage(plane, [pool for story in stories for pool in story.pools])


class Stage:
    def __init__(self, plane: ControlPlane, pools: list[Json]) -> None:
        self.plane, self.mirror = plane, Mirror(plane)
        self.driver = Driver(plane)
        self._rollouts: list[float] = []
        """When each of the canary's rollouts began. The last may be under way."""
        self._prodded: dict[int, float] = {}
        self._processes = {
            "controller-manager": plane.start_controller_manager(
                _CONTROLLERS,
                # A node must not count as lost because this machine is slow.
                ["--node-monitor-grace-period=1h", "--resource-quota-sync-period=20s",
                 "--node-eviction-rate=100"],
            ),
            "scheduler": plane.spawn("scheduler", [
                binary("kube-scheduler"), f"--kubeconfig={plane.kubeconfig('scheduler')}",
                "--leader-elect=false", "--secure-port=0", "--kube-api-qps=-1",
                # Each Pending pod is then tried at least every 30 seconds, not every 5 minutes.
                "--pod-max-in-unschedulable-pods-duration=1s",
            ]),
        }  # fmt: skip
        self._start_nodes(pools)
        self._canary = plane.path(plane.create(_canary()))

    def settle(
        self, seeds: Iterable[int], seconds: float, is_done: Callable[[int, Objects], bool]
    ) -> set[int]:
        """Wait until the stories are done and have long been still. Gives those that never are."""
        seeds, began, limit = set(seeds), time.monotonic(), len(self._rollouts) + _MOST_ROLLOUTS
        while True:
            self._keep_canary_rolling()
            undone, may_move = set(), False
            for seed in seeds:
                cluster = self.mirror.of(seed)
                self.driver.serve(cluster)
                since = max(began, self.mirror.changed[seed])
                if not (self._is_at_rest(seed, cluster, since, seconds) and is_done(seed, cluster)):
                    undone.add(seed)
                    may_move |= not self._is_at_rest(seed, cluster, since + _DOUBT_SECONDS, seconds)
            if not may_move or len(self._rollouts) > limit:
                return undone
            time.sleep(0.4)

    def _start_nodes(self, pools: list[Json]) -> None:
        """Their events and lease renewals would be half of all writes, so they may make none."""
        plane, capacity = self.plane, {"cpu": 1, "memory": "1Gi"}
        pools = [*pools, manifest("bayplan/v1", "NodePool", "canary", spec={"capacity": capacity})]
        path = plane.dir / "pools.json"
        path.write_text(json.dumps(as_list(pools)))
        _grant(plane, "nodes", ["", "storage.k8s.io"])
        leases = _grant(plane, "leases", ["coordination.k8s.io"])
        flags = [f"--filename={path}", f"--kubeconfig={plane.kubeconfig('observer')}", "--no-taint"]
        argv = [sys.executable, "-m", "bayplan", "nodes", *flags]
        self._processes["nodes"] = plane.spawn("nodes", argv)

        def are_registered() -> bool:
            self._check_processes()
            return "serving" in plane.log("nodes")

        wait_for(are_registered, TIMEOUT, "the nodes to register")
        plane.delete(leases)

    def _check_processes(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} exited:\n{self.plane.log(name)[-2000:]}")

    def _is_at_rest(self, seed: int, cluster: Objects, since: float, seconds: float) -> bool:
        if not self.has_canary_passed(since):
            return False
        controllers = cluster.of_kind("ReplicaSet", "StatefulSet", "DaemonSet", "Job")
        lacking = [each for each in controllers if lacks_pods(each, cluster)]
        if lacking and self._prodded.get(seed, 0) < since:
            # After a refusal a controller backs off for up to 17 minutes. An update ends that.
            for each in lacking:
                patch = {"metadata": {"annotations": {"example.com/retry": str(time.time())}}}
                self.plane.call("PATCH", self.plane.path(each), patch)
            self._prodded[seed] = time.monotonic()
        # Nothing cuts short a Job's wait after failed pods, which doubles with each.
        backoff = max(map(_backoff, lacking), default=0)
        return (
            time.monotonic() > since + seconds
            and self.has_canary_passed(since + backoff)
            and self.has_canary_passed(self._prodded.get(seed, 0))
        )

    def has_canary_passed(self, since: float) -> bool:
        """If so, whatever happened by then has been seen and acted on."""
        return (
            len(self._rollouts) > _QUIET_ROLLOUTS and self._rollouts[-_QUIET_ROLLOUTS - 1] > since
        )

    def _keep_canary_rolling(self) -> None:
        self._check_processes()
        if self._rollouts:
            age = time.monotonic() - self._rollouts[-1]
            if age > TIMEOUT:
                raise TimeoutError(f"the control plane has not started a pod for {age:.0f} s")
            running = [
                each for each in self.mirror.of(None).pods() if "startTime" in each["status"]
            ]
            rollouts = [each["metadata"]["labels"].get("rollout") for each in running]
            if age < _CANARY_SECONDS or rollouts != [str(len(self._rollouts))]:
                return
        self._rollouts.append(time.monotonic())
        template = {"metadata": {"labels": {"rollout": str(len(self._rollouts))}}}
        self.plane.call("PATCH", self._canary, {"spec": {"template": template}})


def _grant(plane: ControlPlane, name: str, groups: list[str]) -> Json:
    rbac, rule = (
        "rbac.authorization.k8s.io/v1",
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
    )
    plane.create(manifest(rbac, "ClusterRole", name, rules=[rule]))
    role, user = {"kind": "ClusterRole", "name": name}, {"kind": "User", "name": "observer"}
    return plane.create(manifest(rbac, "ClusterRoleBinding", name, roleRef=role, subjects=[user]))


def _backoff(controller: Json) -> float:
    """Failures that a Job's policy ignores are not in its status, but do delay it."""
    if controller["kind"] != "Job":
        return 0
    failures = controller["status"].get("failed", 0)
    if "podFailurePolicy" in controller["spec"]:
        failures = max(failures, controller["spec"]["parallelism"])
    return _FIRST_JOB_BACKOFF * 2 ** (failures - 1) if failures else 0


def _canary() -> Json:
    labels = {"app": "canary"}
    pod = {
        "containers": [{"name": "main", "image": "app:1"}],
        "nodeSelector": {"bayplan/pool": "canary"},
    }
    spec = {
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return manifest("apps/v1", "Deployment", "canary", "default", spec=spec)

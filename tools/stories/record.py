"""Plays stories side by side on one control plane, and records how each ends."""

from __future__ import annotations

import copy
import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tools.apiclient import Json
from tools.controlplane import binary, wait_for
from tools.stories.ending import (
    UNEXPLAINED,
    WORKLOADS,
    Kubectl,
    Objects,
    Problem,
    is_ready,
    is_unschedulable,
    judge,
    name,
)
from tools.stories.stage import TIMEOUT, Stage, staged
from tools.stories.story import ZONE, Story, as_list, seed_of, unit

PATIENCE = 35
"""Seconds without a change that make an ending. The scheduler retries Pending pods every 30."""
_DUMPED = (
    "Namespace", "Node", "PriorityClass", "StorageClass", "CSIDriver", "CSINode",
    "PersistentVolume", "PersistentVolumeClaim", "VolumeAttachment", "ServiceAccount", "LimitRange",
    "ResourceQuota", "PodDisruptionBudget", *WORKLOADS, "ReplicaSet", "ControllerRevision", "Pod",
)  # fmt: skip
_SUFFIXES = {"m": 0.001, "": 1, "k": 1000, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_THREADS = 8


def record(
    stories: Sequence[Story], say: Callable[[str], None], patience: float = PATIENCE
) -> list[Json]:
    """A story whose ending stays in doubt is left out, and `say` is told why."""
    with staged(stories) as stage:
        return Performance(stage, stories, say, patience).play()


class Performance:
    """Every story takes each step before any takes the next, so that they share the waits."""

    def __init__(
        self, stage: Stage, stories: Sequence[Story], say: Callable[[str], None], patience: float
    ) -> None:
        self._stage, self._plane, self._say, self._patience = stage, stage.plane, say, patience
        self._stories = {story.seed: story for story in stories}

    def prepare(self) -> list[Story]:
        """Play all that comes before the action. Gives the stories that have come to rest."""
        for step, seconds in (
            (self._set_scene, None),
            (self._start_workloads, 0),
            (self._pass_time, 0),
            (self._tighten_quotas, self._patience / 3),
        ):
            self._say(step.__name__.replace("_", " ").strip())
            with ThreadPoolExecutor(_THREADS) as threads:
                list(threads.map(step, self._stories.values()))
            if seconds is not None:
                self._settle(seconds, lambda _, cluster: nothing_is_starting(cluster))
        return list(self._stories.values())

    def play(self) -> list[Json]:
        self.prepare()
        self._say("act")
        dumped_at, dumps = time.monotonic(), self.dump()
        actions: dict[int, _Action] = {}
        for seed, story in list(self._stories.items()):
            if self._stage.mirror.changed[seed] > dumped_at:
                self._drop(seed, "it changed after its dump")
            else:
                actions[seed] = _Action(self._stage, story, dumps[seed])
        self._settle(
            self._patience, lambda seed, cluster: actions[seed].has_ended(cluster), actions
        )
        version = self._plane.call("GET", "/version")["gitVersion"]
        return [actions[seed].recording() | {"kubernetes": version} for seed in self._stories]

    def _settle(
        self,
        seconds: float,
        is_done: Callable[[int, Objects], bool],
        actions: dict[int, _Action] | None = None,
    ) -> None:
        for seed in self._stage.settle(self._stories, seconds, is_done):
            self._drop(seed, f"it did not come to rest: {actions and actions[seed].problems}")

    def _drop(self, seed: int, why: str) -> None:
        self._say(f"story {seed} is left out, as {why}")
        del self._stories[seed]

    def _set_scene(self, story: Story) -> None:
        def are_ready() -> bool:
            nodes = self._stage.mirror.of(story.seed).of_kind("Node")
            taints = [taint["key"] for node in nodes for taint in node["spec"].get("taints", ())]
            return len(nodes) == len(story.nodes) and "node.kubernetes.io/not-ready" not in taints

        self._plane.apply(story.setting)
        wait_for(are_ready, TIMEOUT, f"the nodes of story {story.seed}")
        for namespace in map(name, Objects(story.setting).of_kind("Namespace")):
            accounts = partial(
                self._plane.call, "GET", f"/api/v1/namespaces/{namespace}/serviceaccounts"
            )
            wait_for(
                lambda get=accounts: get()["items"], TIMEOUT, f"a ServiceAccount in {namespace}"
            )
        managed = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        for node in map(name, Objects(story.setting).of_kind("CSINode")):
            self._plane.call(
                "PATCH", f"/api/v1/nodes/{node}", {"metadata": {"annotations": managed}}
            )

    def _start_workloads(self, story: Story) -> None:
        for each in story.workloads:
            self._plane.create(_as_applied(each))

    def _pass_time(self, story: Story) -> None:
        cluster = self._stage.mirror.of(story.seed)
        for workload, place in story.unready:
            if ready := list(filter(is_ready, cluster.pods(workload))):
                pod = ready[place % len(ready)]
                self._plane.call("PATCH", f"{self._plane.path(pod)}/status", _failing_probe(pod))
        self._plane.apply(
            _as_applied(each) if each["kind"] in WORKLOADS else each for each in story.later
        )
        for each in story.deleted:
            self._plane.delete(each)
        for quota in story.quotas:
            ample = dict.fromkeys(quota["spec"]["hard"], "1Ti")
            self._plane.create(quota | {"spec": quota["spec"] | {"hard": ample}})

    def _tighten_quotas(self, story: Story) -> None:
        for quota in story.quotas:
            path = self._plane.path(quota)
            used = wait_for(lambda path=path: self._plane.call("GET", path)["status"].get("used"))
            hard = {
                resource: _plus(used[resource], room, unit(resource))
                for resource, room in quota["spec"]["hard"].items()
            }
            self._plane.call("PATCH", path, {"spec": {"hard": hard}})

    def dump(self) -> dict[int, Objects]:
        """Each story's own objects, and those that every cluster has."""
        dumps: dict[int, Objects] = defaultdict(Objects)
        for obj in (obj for kind in _DUMPED for obj in self._plane.items(kind)):
            obj["metadata"].pop("managedFields", None)
            if (seed := seed_of(obj)) is not None:
                dumps[seed].append(obj)
            elif obj["kind"] in ("Namespace", "PriorityClass", "CSIDriver"):
                for seed in self._stories:
                    dumps[seed].append(obj)
        return dumps


class _Action:
    """A story's action, from the start of kubectl to the ending."""

    def __init__(self, stage: Stage, story: Story, before: Objects) -> None:
        self._stage, self._seed, self._before = stage, story.seed, before
        self._action, plane = story.action, stage.plane
        self._log = plane.dir / f"kubectl-{story.seed}.log"
        self.problems: list[Problem] = []
        if "drain" in self._action:
            self._action = {"drain": _nodes_to_drain(before, **self._action["drain"])}
            args = [
                "drain",
                *self._action["drain"],
                "--ignore-daemonsets",
                "--delete-emptydir-data",
            ]
        elif scale := self._action.get("scale"):
            args = ["scale", "{kind}/{name}", "--namespace={namespace}", "--replicas={replicas}"]
            args = [each.format_map(scale) for each in args]
        else:
            path = plane.dir / f"release-{story.seed}.json"
            path.write_text(json.dumps(as_list(self._action["release"])))
            # The API server validates all the same, and fetching its schemas takes seconds.
            args = ["apply", f"--filename={path}", "--validate=false", "--openapi-patch=false"]
        own = [f"--kubeconfig={plane.kubeconfig()}", f"--cache-dir={plane.dir / 'kubectl'}"]
        self._kubectl = plane.spawn(self._log.stem, [binary("kubectl"), *own, *args])

    def has_ended(self, after: Objects) -> bool:
        mirror, status = self._stage.mirror, self._kubectl.poll()
        still_for = time.monotonic() - mirror.changed[self._seed]
        silent_for = time.time() - self._log.stat().st_mtime
        if status is None and silent_for > still_for / 2:
            return False  # A drain is blocked only once it has been refused again.
        if status is not None and not self._stage.has_canary_passed(time.monotonic() - silent_for):
            return False
        self._after, self._result = after, Kubectl(status, self._log.read_text())
        victims = list(mirror.preempted[self._seed].values())
        self.problems = judge(self._action, self._before, after, victims, self._result)
        return all(each.cause != UNEXPLAINED for each in self.problems)

    def recording(self) -> Json:
        pods = {
            name(pod): {"node": pod["spec"].get("nodeName"), "ready": is_ready(pod)}
            for pod in self._after.pods()
        }
        end = {
            "good": not self.problems,
            "problems": [each._asdict() for each in self.problems],
            "kubectl": list(dict.fromkeys(self._result.output.splitlines())),
            "pods": pods,
        }
        cluster = as_list(self._before)
        return {"seed": self._seed, "cluster": cluster, "action": self._action, "end": end}


def nothing_is_starting(cluster: Objects) -> bool:
    return all(
        "deletionTimestamp" not in pod["metadata"]
        and (pod["status"]["phase"] == "Running" or is_unschedulable(pod))
        for pod in cluster.pods()
    )


def _nodes_to_drain(cluster: Objects, workload: str, place: int, extent: str) -> list[str]:
    zones = {name(node): node["metadata"]["labels"][ZONE] for node in cluster.of_kind("Node")}
    hosts = sorted({pod["spec"].get("nodeName") for pod in cluster.pods(workload)} - {None})
    first = (hosts or sorted(zones))[place % len(hosts or zones)]
    others = sorted(zones.keys() - {first})
    if extent == "zone" and len(set(zones.values())) > 1:
        return [first, *(node for node in others if zones[node] == zones[first])]
    return [first] if extent == "node" else [first, others[place % len(others)]]


def _as_applied(obj: Json) -> Json:
    """`kubectl apply` learns from this annotation which fields a later manifest has dropped."""
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(obj)}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def _failing_probe(pod: Json) -> Json:
    status = copy.deepcopy(pod["status"])
    status["containerStatuses"][0]["ready"] = False
    for each in status["conditions"]:
        if each["type"] in ("Ready", "ContainersReady"):
            each |= {"status": "False", "reason": "ContainersNotReady"}
    return {"status": status}


def _plus(quantity: str, more: int, suffix: str) -> str:
    number, own_suffix = re.findall(r"(\d+)(\D*)", quantity)[0]
    amount = round(int(number) * _SUFFIXES[own_suffix] / _SUFFIXES[suffix])
    return f"{max(0, amount + more)}{suffix}"

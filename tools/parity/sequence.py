"""The real kube-scheduler placing pods one after another, in a cluster that keeps changing.

`run` yields what a second scheduler needs to follow along: each change, and each choice.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from tools.controlplane import ControlPlane
from tools.parity.casefile import Json, pod_key
from tools.parity.decision import scores_and_totals
from tools.parity.kubescheduler import Log, kube_scheduler, subject
from tools.parity.record import is_pending
from tools.parity.store import Store
from tools.parity.suites import affinity, nodes, resources, spread
from tools.parity.suites.world import APPS, HOST, World

THEMES = {resources: 0.3, nodes: 0.3, affinity: 0.3, spread: 0.4}
BOUND = "Successfully bound pod to node"
NO_FIT = "Unable to schedule pod; no fit; waiting"
FAILED = "Error scheduling pod; retrying"
FINISHED = ("Succeeded", "Failed")
SENTINEL = "sentinel"
# kube-scheduler logs an event before acting on it, and each of its three handlers takes its events
# in order. So these entries prove that every earlier change has taken effect.
SENTINELS_SEEN = {
    ("Update event for node", SENTINEL),
    ("Update event for scheduled pod", f"default/{SENTINEL}-bound"),
    ("Update event for unscheduled pod", f"default/{SENTINEL}-gated"),
}


class Put(NamedTuple):
    obj: Json


class Delete(NamedTuple):
    obj: Json


class Choice(NamedTuple):
    """One attempt. Scores are there only if several nodes were feasible."""

    pod: Json
    node: str | None
    message: str
    scores: dict[str, dict[str, int]]
    totals: dict[str, int]


Step = Put | Delete | Choice


def run(plane: ControlPlane, seed: int, pods: int) -> Iterator[Step]:
    """`plane` must be empty and started with `record.SERVER_FLAGS`."""
    world = _world(seed, pods)
    spare = world.nodes[::3]  # their pods are there from the start, waiting for them
    store = Store(plane)
    store.load(obj for obj in world.objects if not is_pending(obj) and obj not in spare)
    sentinels = [store.create(obj) for obj in _sentinels()]
    # kube-scheduler's watch leaves out finished pods.
    start = [o for o in store.dump() if o.get("status", {}).get("phase") not in FINISHED]
    yield from (Put(obj) for obj in start if not is_pending(obj))
    with kube_scheduler(plane, {}, "scheduler") as log:
        cluster = _Cluster(plane, store, log, world, spare, sentinels)
        cluster.running = [
            obj
            for obj in start
            if obj["kind"] == "Pod" and not is_pending(obj) and not _is_sentinel(obj)
        ]
        for pod in filter(is_pending, world.objects):
            yield from cluster.place(pod)
            if world.chance(0.6):
                yield from cluster.change()


class _Cluster:
    def __init__(
        self,
        plane: ControlPlane,
        store: Store,
        log: Log,
        world: World,
        spare: list[Json],
        sentinels: list[Json],
    ) -> None:
        self.plane, self.store, self.log, self.world = plane, store, log, world
        self.spare = list(spare)
        self.sentinels = sentinels
        self.running: list[Json] = []
        self._serial = count()

    def place(self, manifest: Json) -> Iterator[Step]:
        pod = self.store.create(manifest)
        key, attempt = pod_key(pod["metadata"]), []
        for entry in self.log.follow(f"an outcome for {key}"):
            if subject(entry) == key:
                attempt.append(entry)
                if entry["msg"] in (BOUND, NO_FIT, FAILED):
                    break
        outcome = attempt[-1]
        if outcome["msg"] == FAILED:
            raise RuntimeError(f"kube-scheduler failed on {key}: {outcome['err']}")
        node = outcome["node"] if outcome["msg"] == BOUND else None
        yield Choice(pod, node, outcome.get("err", ""), *scores_and_totals(attempt))
        if node:
            self.running.append(pod)
            yield Put(self.plane.call("GET", self.plane.path(pod)))
        else:  # left waiting, it could be placed at any later moment
            self.store.remove(pod)
            self._settle()

    def change(self) -> Iterator[Step]:
        world = self.world
        if world.chance(0.65) and self.running:
            yield self._change_pod(world.pick(*self.running))
        else:
            present = [node for node in self.plane.items("Node") if not _is_sentinel(node)]
            yield self._change_node(world.pick(*present), removable=len(present) > 5)
        self._settle()

    def _change_pod(self, pod: Json) -> Step:
        path = self.plane.path(pod)
        match self.world.deal(*["delete"] * 6, "terminate", "relabel", "relabel"):
            case "terminate":
                return Put(self.plane.call("DELETE", f"{path}?gracePeriodSeconds=3600"))
            case "relabel":
                labels = {"app": self.world.pick(*APPS), "version": self.world.pick("v2", None)}
                return Put(self.plane.call("PATCH", path, {"metadata": {"labels": labels}}))
        self.running.remove(pod)
        last = self.plane.call("GET", path)
        self.store.remove(pod)
        return Delete(last)

    def _change_node(self, node: Json, removable: bool) -> Step:
        model = self.world.pick(*self.world.nodes)
        changed = copy.deepcopy(node)
        match self.world.deal("add", "add", "remove", "relabel", "taint", "cordon", "resize"):
            case "add" if self.spare:
                added = self.store.create(self.spare.pop(0))
                self._refresh_image_counts()
                return Put(added)
            case "remove" if removable:  # its pods stay, and count again if it comes back
                self.store.remove(node)
                self.spare.append(node)
                self._refresh_image_counts()
                return Delete(node)
            case "taint":
                changed["spec"]["taints"] = model["spec"]["taints"]
            case "cordon":
                changed["spec"]["unschedulable"] = not node["spec"].get("unschedulable")
            case "resize":
                changed["status"] |= {
                    key: model["status"][key] for key in ("capacity", "allocatable")
                }
                return Put(self.plane.call("PUT", f"{self.plane.path(node)}/status", changed))
            case _:
                name = node["metadata"]["name"]
                changed["metadata"]["labels"] = model["metadata"]["labels"] | {HOST: name}
        return Put(self.plane.call("PUT", self.plane.path(node), changed))

    def _refresh_image_counts(self) -> None:
        """kube-scheduler recounts the nodes holding an image only for nodes that have changed.

        In a real cluster, status updates soon see to that.
        """
        for node in self.plane.items("Node"):
            if not _is_sentinel(node):
                self._touch(node)

    def _settle(self) -> None:
        for sentinel in self.sentinels:
            self._touch(sentinel)
        awaited = set(SENTINELS_SEEN)
        for entry in self.log.follow("the updates of the sentinels"):
            awaited.discard((entry["msg"], subject(entry)))
            if not awaited:
                return

    def _touch(self, obj: Json) -> None:
        annotations = {"example.com/touched": str(next(self._serial))}
        self.plane.call("PATCH", self.plane.path(obj), {"metadata": {"annotations": annotations}})


def _world(seed: int, pods: int) -> World:
    """Every pod is made up front, so that the owners it names exist before the scheduler starts."""
    world = World("sequence", seed, fewest_nodes=14, crowded=False)
    for theme, share in THEMES.items():
        theme.cluster(world, share)
    for index in range(pods):
        pod = world.pod(f"new-{index:03}")
        for theme, share in THEMES.items():
            if world.chance(share):
                theme.probe(world, pod)
    return world


def _sentinels() -> list[Json]:
    def pod(suffix: str, **spec: object) -> Json:
        containers = [{"name": "main", "image": "pause"}]
        metadata = {"name": f"{SENTINEL}-{suffix}", "namespace": "default"}
        return {"kind": "Pod", "metadata": metadata, "spec": {"containers": containers, **spec}}

    return [
        {"kind": "Node", "metadata": {"name": SENTINEL}},  # no room, so never chosen
        pod("bound", nodeName=SENTINEL),
        pod("gated", schedulingGates=[{"name": "example.com/never"}]),
    ]


def _is_sentinel(obj: Json) -> bool:
    return bool(obj["metadata"]["name"].startswith(SENTINEL))

"""Lets pods share GPUs. The plugin keeps the books of each device, which Kubernetes does not.

A node offers 1000 of `example.com/gpu-milli` for each GPU. A pod asks for part of one GPU (up to
1000) or for whole ones (a multiple of 1000), and finds its devices in an annotation.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from gpu_policies import POLICIES, WHOLE, Room, Shape, parts

import bayplan
from bayplan import NODE, POD, SKIP, Change, Cycle, Node, Nodes, Pod, Reject, Skip

MILLI = "example.com/gpu-milli"
DEVICES = "example.com/gpu-devices"
MODEL = "example.com/gpu-model"


@dataclass(frozen=True)
class GpuShareArgs:
    policy: Literal["best-fit", "fgd", "outlook"] = "best-fit"
    shapes: tuple[Shape, ...] = ()
    """The workload that is expected. Best-fit needs none."""

    def __post_init__(self) -> None:
        if self.policy != "best-fit" and not self.shapes:
            raise ValueError(f"shapes: the policy {self.policy} needs some")


class GpuShare(bayplan.Plugin):
    Args = GpuShareArgs
    wakes_on = {POD: Change.DELETED, NODE: Change.ADDED | Change.RESOURCES}

    def __init__(self) -> None:
        self._policy = POLICIES[self.args.policy](self.args.shapes)
        self._line_of: dict[str, int] = {}
        self._used = np.zeros((1, 1), np.int64)
        """A line for each node and a column for each device."""
        self._booked: dict[str, tuple[int, list[int], int]] = {}
        """Line, devices and the share of each, by the pod's uid."""
        self.handle.watch(NODE, self._on_node)
        self._pods = self.handle.watch(POD, self._on_pod)

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Skip | None:
        milli = cycle.pod.request(MILLI)
        if milli > WHOLE and milli % WHOLE:
            return Reject("a pod may have part of one GPU, or whole ones", resolvable=False)
        return None if milli else SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject:
        count, share = parts(cycle.pod.request(MILLI))
        roomy = (self._idle(nodes) >= share).sum(axis=1)
        return Reject("node(s) had no GPU with enough room", where=roomy < count)

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str:
        idle = self._idle(self.handle.nodes.only([node.name]))[0]
        return f"idle on each GPU: {idle[: node.allocatable(MILLI) // WHOLE].tolist()}"

    def score(self, cycle: Cycle, nodes: Nodes) -> bayplan.Scores:
        """100 for the cheapest node, 99 for the next, and so on. Ties go to the first."""
        cost = self._policy.costs(self._room(nodes), *_asked(cycle.pod))
        best = np.lexsort((nodes.remember(self._lines), cost))[:100]
        scores = np.zeros(len(nodes), np.int64)
        scores[best] = 100 - np.arange(len(best))
        return scores

    def reserve(self, cycle: Cycle, node: Node) -> Skip | None:
        if not cycle.pod.request(MILLI):
            return SKIP
        room = self._room(self.handle.nodes.only([node.name]))
        _, taken = self._policy.plan(room, *_asked(cycle.pod))
        self._book(cycle.pod, node.name, taken[0].nonzero()[0].tolist())
        return None

    def unreserve(self, cycle: Cycle, node_name: str) -> None:
        self._release(cycle.pod)
        if current := self._pods.get(cycle.pod.name, cycle.pod.namespace):
            self._adopt(current)  # in case another scheduler has bound it meanwhile

    async def pre_bind(self, cycle: Cycle, node_name: str) -> None:
        """Tell the node, and whichever scheduler comes after this one."""
        pod = cycle.pod
        annotations = {DEVICES: ",".join(map(str, self._booked[pod.uid][1]))}
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        await self.handle.api.patch(POD, pod.name, pod.namespace, patch)

    def _on_node(self, event: bayplan.Event[bayplan.NodeObject]) -> None:
        self._line(event.object.name, event.object.allocatable.get(MILLI, 0) // WHOLE)

    def _on_pod(self, event: bayplan.Event[Pod]) -> None:
        if event.new is None or event.new.finished:
            self._release(event.object)
        else:
            self._adopt(event.new)

    def _adopt(self, pod: Pod) -> None:
        """Book a pod that was bound before this scheduler started, or by another."""
        count, share = parts(pod.request(MILLI))
        if not (pod.node_name and count) or pod.uid in self._booked:
            return
        if DEVICES in pod.annotations:
            devices = [int(device) for device in pod.annotations[DEVICES].split(",")]
        else:
            line = self._line(pod.node_name, count)
            devices = _guess(WHOLE - self._used[line], count, share)
        self._book(pod, pod.node_name, devices)

    def _book(self, pod: Pod, node_name: str, devices: list[int]) -> None:
        line, (_, share) = self._line(node_name, max(devices) + 1), parts(pod.request(MILLI))
        self._used[line, devices] += share
        self._booked[pod.uid] = line, devices, share

    def _release(self, pod: Pod) -> None:
        if pod.uid in self._booked:
            line, devices, share = self._booked.pop(pod.uid)
            self._used[line, devices] -= share

    def _line(self, node_name: str, devices: int) -> int:
        line = self._line_of.setdefault(node_name, len(self._line_of))
        height, width = self._used.shape
        if line >= height or devices > width:
            more = (0, height if line >= height else 0), (0, max(devices - width, 0))
            self._used = np.pad(self._used, more)
        return line

    def _lines(self, nodes: Nodes) -> np.ndarray:
        return np.array([self._line_of[node.name] for node in nodes], np.intp)

    def _models(self, nodes: Nodes) -> np.ndarray:
        return nodes.map_label(MODEL, self._policy.code_of)

    def _idle(self, nodes: Nodes) -> np.ndarray:
        """What is left of each device of each node. A device that a node lacks has nothing."""
        present = np.arange(self._used.shape[1]) < nodes.allocatable(MILLI)[:, None] // WHOLE
        if nodes.hypothetical:  # Preemption asks "what if": the books hold only what is.
            pairs = zip(present * WHOLE, nodes, strict=True)
            return np.array([self._less(idle, node.pods) for idle, node in pairs])
        return present * (WHOLE - self._used.take(nodes.remember(self._lines), 0))

    def _less(self, idle: np.ndarray, pods: Iterable[Pod]) -> np.ndarray:
        for pod in sorted(pods, key=lambda pod: pod.uid not in self._booked):
            count, share = parts(pod.request(MILLI))
            booked = self._booked.get(pod.uid)  # A pod that is only nominated has no devices yet.
            idle[booked[1] if booked else _guess(idle, count, share)] -= share
        return idle

    def _room(self, nodes: Nodes) -> Room:
        return Room(nodes.free("cpu"), nodes.remember(self._models), self._idle(nodes))


def _asked(pod: Pod) -> tuple[int, int]:
    return pod.request("cpu"), pod.request(MILLI)


def _guess(idle: np.ndarray, count: int, share: int) -> list[int]:
    """The fullest devices that have room."""
    return np.lexsort((idle, idle < share))[:count].tolist()

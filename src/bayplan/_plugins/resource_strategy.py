"""A strategy for each resource: pack the GPUs, spread the CPU, and save GPU nodes for GPU pods.

NodeResourcesFit has one strategy for all.
"""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

import bayplan as bp

_GPU = "nvidia.com/gpu"
_KEPT_FOR = "node(s) were kept for pods that use "
_Name = Annotated[str, msgspec.Meta(min_length=1)]


class Strategy(msgspec.Struct, frozen=True):
    name: _Name
    type: Literal["LeastAllocated", "MostAllocated"]
    weight: Annotated[int, msgspec.Meta(ge=1, le=100)] = 1


class ResourceStrategyArgs(msgspec.Struct, frozen=True):
    resources: tuple[Strategy, ...] = (
        Strategy(_GPU, "MostAllocated", 8),
        Strategy("cpu", "LeastAllocated"),
        Strategy("memory", "LeastAllocated"),
    )
    scarce: tuple[_Name, ...] = (_GPU,)
    """A node that has one of these is for pods that ask for it."""
    scarce_policy: Literal["Prefer", "Require"] = "Prefer"

    def __post_init__(self) -> None:
        names = [each.name for each in self.resources]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"resources: {name} is listed twice")


class ResourceStrategy(bp.Plugin):
    Args = ResourceStrategyArgs
    weight = 5
    wakes_on = {bp.NODE: bp.Change.ADDED | bp.Change.RESOURCES}
    cheap_filter = True

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Skip | None:
        return None if self.args.scarce_policy == "Require" else bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        owner = cycle.pod.metadata.controller
        # A daemon, such as the one that offers the resource, has no other node to go to.
        if self.args.scarce_policy == "Prefer" or (owner and owner.kind == "DaemonSet"):
            return []
        return [
            bp.Reject(
                _KEPT_FOR + name,
                where=nodes.allocatable(name) > 0,
                resolvable=False,
                code="ScarceResource",
            )
            for name in self._scarce_not_requested(cycle.pod)
        ]

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str:
        name = reason.removeprefix(_KEPT_FOR)
        return f"has {node.allocatable(name)} {name}, and the pod asks for none"

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        scores = self._mean(cycle.pod, nodes)
        kept = np.zeros(len(nodes), np.bool_)
        for name in self._scarce_not_requested(cycle.pod):
            kept |= nodes.allocatable(name) > 0
        if kept.any() and not kept.all():
            # The other nodes are lifted to 50 or more, so that even the worst of them wins.
            scores = np.where(kept, 0, (bp.MAX_SCORE + scores) / 2)
        whole: bp.Scores = np.floor(scores)
        return whole

    def _scarce_not_requested(self, pod: bp.Pod) -> list[str]:
        return [name for name in self.args.scarce if not pod.request(name)]

    def _mean(self, pod: bp.Pod, nodes: bp.Nodes) -> Any:
        """Over cpu, memory, and the other resources that the pod asks for and the node has."""
        total, weights = np.zeros(len(nodes)), np.zeros(len(nodes))
        for each in self.args.resources:
            if (asked := pod.request(each.name)) or each.name in ("cpu", "memory"):
                size = nodes.allocatable(each.name)
                left = np.maximum(nodes.free(each.name, defaults=True) - asked, 0)
                part = left if each.type == "LeastAllocated" else size - left
                total += part * float(bp.MAX_SCORE * each.weight) / np.maximum(size, 1)
                weights += each.weight * (size > 0)
        return total / np.maximum(weights, 1)

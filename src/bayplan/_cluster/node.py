"""One node with the pods on it."""

from __future__ import annotations

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any, NoReturn

import msgspec

from bayplan._objects import Labels, NodeObject, Pod, Taint
from bayplan._objects.demand import DEFAULTED


class Node:
    """Read-only, and valid for the call that it is given to."""

    __slots__ = ("_pods", "_requested", "labels", "name", "object")
    name: str
    labels: Labels
    object: NodeObject
    _pods: dict[str, Pod]
    _requested: dict[str, int]

    def __init__(self, source: NodeObject, pods: Iterable[Pod] = ()) -> None:
        object.__setattr__(self, "_pods", {})
        object.__setattr__(self, "_requested", {})
        self._set_object(source)
        for pod in pods:
            self._count(pod, 1)

    @property
    def pods(self) -> tuple[Pod, ...]:
        """Those bound here and those reserved here."""
        return tuple(self._pods.values())

    @property
    def taints(self) -> tuple[Taint, ...]:
        return self.object.taints

    @property
    def annotations(self) -> Labels:
        return MappingProxyType(self.object.metadata.annotations)

    def allocatable(self, resource: str) -> int:
        return self.object.allocatable.get(resource, 0)

    def requested(self, resource: str, *, defaults: bool = False) -> int:
        return self._requested.get(DEFAULTED.get(resource, resource) if defaults else resource, 0)

    def free(self, resource: str, *, defaults: bool = False) -> int:
        return self.object.allocatable.get(resource, 0) - self.requested(
            resource, defaults=defaults
        )

    def whole(self) -> dict[str, Any]:
        """A copy of the Node object with every field."""
        if self.object.raw is None:
            raise LookupError("whole nodes are kept only after handle.watch(NODE, whole=True)")
        return msgspec.json.decode(self.object.raw, type=dict[str, Any])

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a node is read-only: cannot set {name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.object, self.pods)

    def __deepcopy__(self, memo: dict[int, Any]) -> Node:
        """For a fork, which need not count the pods again."""
        made = Node(self.object)
        made._pods.update(self._pods)
        made._requested.update(self._requested)
        return made

    def __repr__(self) -> str:
        return f"<Node {self.name}>"

    def _set_object(self, source: NodeObject) -> None:
        for name, value in (("object", source), ("name", source.name), ("labels", source.labels)):
            object.__setattr__(self, name, value)

    def _count(self, pod: Pod, sign: int) -> None:
        if sign > 0:
            self._pods[pod.uid] = pod
        else:
            del self._pods[pod.uid]
        requested = self._requested
        for resource, size in pod.demand.held.items():
            requested[resource] = requested.get(resource, 0) + sign * size

"""Two pods cannot listen on the same port of a node."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

import bayplan as bp

from .helpers import Doc, Ints, Mask, always

ANY_ADDRESS = "0.0.0.0"

PortKey = tuple[str, int, str | None]
"""Protocol, port and address. The address None stands for "on some address"."""


class NodePorts(bp.Plugin):
    wakes_on = {bp.POD: bp.Change.DELETED, bp.NODE: bp.Change.ADDED}
    cheap_filter = True
    _is_node_local = always

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        if event.kind is bp.NODE:
            return True
        return not set(_conflicting_ports(pod)).isdisjoint(_used_ports(event.object))

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return pod.demand.host_ports

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Skip | None:
        return None if cycle.pod.demand.host_ports else bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject:
        reason = "node(s) didn't have free ports for the requested pod ports"
        return bp.Reject(reason, where=_taken(cycle.pod, nodes), code="HostPortInUse")

    def count_room(self, cycle: bp.Cycle, nodes: bp.Nodes) -> Ints | None:
        if not cycle.pod.demand.host_ports:
            return None
        return (~_taken(cycle.pod, nodes)).astype(np.int64)

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        conflicting = set(_conflicting_ports(cycle.pod))
        for other in node.pods:
            for protocol, port, _ in sorted(conflicting.intersection(_used_ports(other)), key=str):
                return f"host port {port}/{protocol} is taken by {other.key}"
        return None

    def suggest_fixes(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> Iterator[bp.Suggestion]:
        for _, port, _ in cycle.pod.demand.host_ports:
            yield bp.Suggestion(f"do without host port {port}", partial(_drop_port, port), cost=2)


def _taken(pod: bp.Pod, nodes: bp.Nodes) -> Mask:
    taken = np.zeros(len(nodes), np.bool_)
    for key in _conflicting_ports(pod):
        taken |= nodes.count_by(_used_ports, key) > 0
    return taken


def _drop_port(port: int, pod: Doc) -> None:
    for container in (*pod["spec"].get("containers", ()), *pod["spec"].get("initContainers", ())):
        container["ports"] = [p for p in container.get("ports") or () if p.get("hostPort") != port]


def _used_ports(pod: bp.Pod) -> Iterator[PortKey]:
    """The keys under which a placed pod is indexed."""
    for protocol, port, address in pod.demand.host_ports:
        yield protocol, port, address
        yield protocol, port, None


def _conflicting_ports(pod: bp.Pod) -> Iterator[PortKey]:
    """The keys that no pod on the node may use. A port on 0.0.0.0 conflicts on every address."""
    for protocol, port, address in pod.demand.host_ports:
        if address == ANY_ADDRESS:
            yield protocol, port, None
        else:
            yield protocol, port, address
            yield protocol, port, ANY_ADDRESS

"""Two pods cannot listen on the same port of a node."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bayplan._cluster import Node, Nodes
from bayplan._framework import SKIP, Change, Cycle, Event, Plugin, Reject, Skip, Suggestion
from bayplan._objects import NODE, POD, Doc, Pod
from bayplan._objects.demand import ANY_ADDRESS

PortKey = tuple[str, int, str | None]
"""Protocol, port and address. The address None stands for "on some address"."""


class NodePorts(Plugin):
    wakes_on = {POD: Change.DELETED, NODE: Change.ADDED}
    cheap_filter = True

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind is NODE:
            return True
        return not set(_conflicting_ports(pod)).isdisjoint(_used_ports(event.object))

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.demand.host_ports

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Skip | None:
        return None if cycle.pod.demand.host_ports else SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject:
        taken = np.zeros(len(nodes), np.bool_)
        for key in _conflicting_ports(cycle.pod):
            taken |= nodes.count_by(_used_ports, key) > 0
        reason = "node(s) didn't have free ports for the requested pod ports"
        return Reject(reason, where=taken, code="HostPortInUse")

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        conflicting = set(_conflicting_ports(cycle.pod))
        for other in node.pods:
            for protocol, port, _ in sorted(conflicting.intersection(_used_ports(other)), key=str):
                return f"host port {port}/{protocol} is taken by {other.key}"
        return None

    def suggest_fixes(self, cycle: Cycle, node: Node, reason: str) -> Iterator[Suggestion]:
        for _, port, _ in cycle.pod.demand.host_ports:
            yield Suggestion(f"do without host port {port}", partial(_drop_port, port), cost=2)


def _drop_port(port: int, pod: Doc) -> None:
    for container in (*pod["spec"].get("containers", ()), *pod["spec"].get("initContainers", ())):
        container["ports"] = [p for p in container.get("ports") or () if p.get("hostPort") != port]


def _used_ports(pod: Pod) -> Iterator[PortKey]:
    """The keys under which a placed pod is indexed."""
    for protocol, port, address in pod.demand.host_ports:
        yield protocol, port, address
        yield protocol, port, None


def _conflicting_ports(pod: Pod) -> Iterator[PortKey]:
    """The keys that no pod on the node may use. A port on 0.0.0.0 conflicts on every address."""
    for protocol, port, address in pod.demand.host_ports:
        if address == ANY_ADDRESS:
            yield protocol, port, None
        else:
            yield protocol, port, address
            yield protocol, port, ANY_ADDRESS

"""Whether the rest of a gang could fit at all, asked before a member takes room or preempts.

The count is an upper bound. It knows resources, node selectors, taints, host ports and the
members' affinity among themselves, so a gang that passes may still fail on another rule.
"""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from bayplan import Nodes, Pod, Taint, amount

from .gang import Gang, PodGroup, Role


def why_it_cannot_fit(
    nodes: Nodes, pod: Pod, gang: Gang, group: PodGroup, wanted: int, by_devices: Container[str]
) -> str:
    """Why `wanted` more members, of which `pod` is one, cannot all be placed; or "".

    Resources that a DeviceClass can meet, `by_devices`, are not counted.
    """
    roles = gang.roles(pod)

    def check(nodes: Nodes) -> str:
        if why := _below_minimum(nodes, gang, group, by_devices):
            return why
        if (room := _room(nodes, pod, roles, by_devices)) < wanted:
            return f"{gang} needs room for {wanted} more pod(s), and there is room for {room}"
        return ""

    priorities = [role.preempts_below for role in roles if role.preempts_below is not None]
    if (
        (why := check(nodes))
        and priorities
        and len(preemptible := nodes.pods(below_priority=max(priorities)))
    ):
        return check(nodes.without(preemptible))
    return why


def _below_minimum(nodes: Nodes, gang: Gang, group: PodGroup, by_devices: Container[str]) -> str:
    for resource, quantity in group.spec.min_resources.items():
        if resource in by_devices:
            continue
        free = np.maximum(nodes.free(resource), 0).sum(dtype=float)
        if (lacking := amount(resource, quantity) - free) > 0:
            placed = (gang.members[uid] for uid in gang.members.keys() - gang.role_of.keys())
            if sum(1 if resource == "pods" else p.request(resource) for p in placed) < lacking:
                return f"{gang} needs {quantity} {resource}, and the cluster has less free"
    return ""


def _room(nodes: Nodes, pod: Pod, roles: Mapping[Role, int], by_devices: Container[str]) -> int:
    """At most how many of the unbound members fit."""
    # A resource that no node has is either managed by an extender, or the filters will name it.
    uncounted = {resource for resource in pod.requests if not nodes.allocatable(resource).any()}
    asks = [
        {r: n for r, n in role.requests if r not in uncounted and r not in by_devices}
        for role in roles
    ]
    slots = [_pods_per_node(nodes, role, ask) for role, ask in zip(roles, asks, strict=True)]
    counts = [
        min(roles[role], _max_members(nodes, role, s)) for role, s in zip(roles, slots, strict=True)
    ]
    room = sum(counts)
    if len(roles) > 1:  # Each role was counted as if it had the nodes to itself.
        used = np.any(slots, axis=0)
        for resource in {resource for ask in asks for resource in ask}:
            sizes = np.sort(np.repeat([float(ask.get(resource, 0)) for ask in asks], counts))
            free = np.maximum(nodes.free(resource)[used], 0).sum(dtype=float)
            room = min(room, int(np.count_nonzero(sizes.cumsum() <= free)))
    return room


def _pods_per_node(nodes: Nodes, role: Role, asks: Mapping[str, int]) -> Any:
    """How many such pods each node could take."""
    slots = nodes.free("pods")
    for resource, size in asks.items():
        slots = np.minimum(slots, nodes.free(resource) // size)
    slots = np.clip(slots, 0, 1 if role.has_host_ports else None)
    if role.rules.required_nodes is not None:
        slots *= nodes.matches(role.rules.required_nodes)
    return slots * nodes.remember(_tolerated, role.tolerations)


def _tolerated(nodes: Nodes, tolerations: tuple[Any, ...]) -> Any:
    """The nodes that neither a taint nor a cordon keeps such a pod off."""

    def tolerates(taint: Taint) -> bool:
        return taint.effect == "PreferNoSchedule" or any(t.tolerates(taint) for t in tolerations)

    tolerated = nodes.map_taints(lambda taints: all(map(tolerates, taints))).astype(np.bool_)
    if not tolerates(Taint("node.kubernetes.io/unschedulable", "NoSchedule")):
        tolerated &= np.array([not node.object.unschedulable for node in nodes], np.bool_)
    return tolerated


def _max_members(nodes: Nodes, role: Role, slots: Any) -> int:
    """The sum of `slots`, or less if the pods must keep apart or together."""
    most = int(slots.sum())
    for term in role.own_terms:
        domains = nodes.domains(term.topology_key)
        each = domains.sum(slots)
        if not term.attracts:
            unlabelled = int(slots[~nodes.has_label(term.topology_key)].sum())
            most = min(most, int(np.count_nonzero(each)) + unlabelled)
        elif not nodes.actual.count(term.selector).any():  # All follow the first pod.
            most = min(most, int(each.max(initial=0)))
    return most

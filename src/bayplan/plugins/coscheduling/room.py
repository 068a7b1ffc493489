"""Whether the rest of a gang could fit at all, asked before a member takes room or preempts.

The count is an upper bound. It knows resources, node selectors, taints, host ports and the
members' affinity among themselves, so a gang that passes may still fail on another rule.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayplan.cluster import Nodes
from bayplan.objects import Pod, PodSelector, amount

from .gang import Gang, PodGroup, gang_key


def shortage(nodes: Nodes, pod: Pod, gang: Gang, group: PodGroup, wanted: int) -> str:
    """Why `wanted` more members, of which `pod` is one, cannot all be placed; or ""."""
    roles = gang.roles(pod)
    why = _shortage(nodes, pod, gang, group, roles, wanted)
    strong = [p.priority for p, *_ in roles if p.spec.preemption_policy != "Never"]
    if why and strong and len(yielding := nodes.pods(below_priority=max(strong))):
        strangers = np.array([gang_key(other) != gang_key(pod) for other in yielding])
        return _shortage(nodes.without(yielding, strangers), pod, gang, group, roles, wanted)
    return why


def _shortage(
    nodes: Nodes, pod: Pod, gang: Gang, group: PodGroup, roles: Sequence[list[Pod]], wanted: int
) -> str:
    placed = [p for p in gang.members.values() if p.node_name or p.uid in gang.waiting]
    for resource, quantity in group.spec.min_resources.items():
        held = sum(1 if resource == "pods" else p.request(resource) for p in placed)
        if np.maximum(nodes.free(resource), 0).sum(dtype=float) + held < amount(resource, quantity):
            return f"{gang} needs {quantity} {resource}, and the cluster has less free"

    # Either an extender sees to such a resource, or the filters are about to say that it lacks.
    uncounted = {resource for resource in pod.requests if not nodes.allocatable(resource).any()}
    asks = [{r: n for r, n in role[0].requests.items() if r not in uncounted} for role in roles]
    slots = [_slots(nodes, role[0], ask) for role, ask in zip(roles, asks, strict=True)]
    counts = [min(len(role), _most(nodes, role, s)) for role, s in zip(roles, slots, strict=True)]
    room = sum(counts)
    if len(roles) > 1:  # Each role was counted as if it had the nodes to itself.
        used = np.any(slots, axis=0)
        for resource in {resource for ask in asks for resource in ask}:
            sizes = np.sort(np.repeat([float(ask.get(resource, 0)) for ask in asks], counts))
            free = np.maximum(nodes.free(resource)[used], 0).sum(dtype=float)
            room = min(room, int(np.count_nonzero(sizes.cumsum() <= free)))
    if room < wanted:
        return f"{gang} needs room for {wanted} more pod(s), and there is room for {room}"
    return ""


def _slots(nodes: Nodes, pod: Pod, asks: Mapping[str, int]) -> Any:
    """How many such pods each node could take."""
    slots = nodes.free("pods")
    for resource, size in asks.items():
        slots = np.minimum(slots, nodes.free(resource) // size)
    slots = np.clip(slots, 0, 1 if pod.demand.host_ports else None)
    if pod.rules.required_nodes is not None:
        slots *= nodes.matches(pod.rules.required_nodes)
    return slots * nodes.remember(_tolerated, pod.spec.tolerations)


def _tolerated(nodes: Nodes, tolerations: tuple[Any, ...]) -> Any:
    def passes(taints: tuple[Any, ...]) -> bool:
        firm = (taint for taint in taints if taint.effect != "PreferNoSchedule")
        return all(any(t.tolerates(taint) for t in tolerations) for taint in firm)

    tolerated = nodes.map_taints(passes).astype(np.bool_)
    cordon = ("", "node.kubernetes.io/unschedulable")
    if not any(t.key in cordon and t.effect in ("", "NoSchedule") for t in tolerations):
        tolerated &= np.array([not node.object.unschedulable for node in nodes], np.bool_)
    return tolerated


def _most(nodes: Nodes, role: list[Pod], slots: Any) -> int:
    """The sum of `slots`, or less if the pods must keep apart or together."""
    most = int(slots.sum())
    for term in role[0].rules.terms:
        own = term.required and role[0].namespace in term.namespaces
        if not (own and all(term.labels.matches(pod.labels) for pod in role)):
            continue
        domains = nodes.domains(term.topology_key)
        each = domains.sum(slots)
        if not term.attracts:
            unlabelled = int(slots[~nodes.has_label(term.topology_key)].sum())
            most = min(most, int(np.count_nonzero(each)) + unlabelled)
        elif not nodes.actual.count(PodSelector(term.labels)).any():  # The first picks for all.
            most = min(most, int(each.max(initial=0)))
    return most

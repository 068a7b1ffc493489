"""What kubelets would refuse, in a World that has no clock. A timed one runs kubelets instead."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayplan._kubelet.admission import PREEMPTED, AdmitResult, Rejection, admit, names_os, wrong_os
from bayplan._kubelet.qos import is_critical
from bayplan._objects import NODE, Pod
from bayplan._wording import some

from .journal import Objection

if TYPE_CHECKING:
    from .world import World


def kubelet_refusal(world: World, pod: Pod, node_name: str) -> Objection | None:
    """A pod that names its node skips the scheduler, but not the kubelet's own checks."""
    if (result := _admit(world, pod, node_name)) is None:
        return Objection("KubeletRejection", f"there is no node {node_name}")
    return _as_objection(result.rejection, node_name)


def make_room(world: World, pod: Pod, about: object, is_running: bool) -> None:
    """A kubelet preempts others to admit a critical pod that names its node."""
    if not (is_critical(pod) and (result := _admit(world, pod, pod.node_name))):
        return
    if not is_running:
        for victim in result.victims:
            world.journal.preempted(victim, pod)
            world.end_pod(victim, "preempted", PREEMPTED)
    elif names := some([victim.key for victim in result.victims]):
        doubt = f"it is taken to be running, but its kubelet would have preempted {names}"
        world.doubt("KubeletRejection", doubt, pod.key, about)


def os_rejection(world: World, pod: Pod) -> Objection | None:
    """The one check of a kubelet that a scheduled pod can fail."""
    node = world.api.find(NODE, pod.node_name) if names_os(pod) and not world.timed else None
    return _as_objection(wrong_os(pod, node), node.name) if node else None


def _as_objection(rejection: Rejection | None, node_name: str) -> Objection | None:
    if rejection is None:
        return None
    message = f"the kubelet of {node_name} rejects the pod: {rejection.cause}"
    return Objection("KubeletRejection", message)


def _admit(world: World, pod: Pod, node_name: str) -> AdmitResult | None:
    """None if there is no such node."""
    if not node_name or world.timed:
        return AdmitResult()
    world.scheduler.drain()
    if (node := world.scheduler.cluster.node(node_name)) is None:
        return None
    requested = {resource: node.requested(resource) for resource in ("pods", *pod.requests)}
    neighbours = node.pods if pod.demand.host_ports or is_critical(pod) else ()
    return admit(pod, node.object, requested, neighbours)

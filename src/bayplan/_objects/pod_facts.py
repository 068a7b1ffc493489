"""What controllers and kubectl read from a pod."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from .pod import Pod
from .pod_claims import has_claims

_MIRROR = "kubernetes.io/config.mirror"
POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


def has_started(pod: Pod) -> bool:
    """A pod that was placed in memory has, and so has one that was written without a status."""
    if not pod.node_name:
        return False
    return not (pod.spec.node_name and pod.status.phase == "Pending" and pod.status.conditions)


def pod_group_of(pod: Pod) -> str:
    """The name of its gang, or ""."""
    native = pod.spec.scheduling_group
    return pod.labels.get(POD_GROUP_LABEL) or (native.pod_group_name if native else "")


def is_ready(pod: Pod) -> bool:
    condition = pod.status.condition("Ready")
    return condition.status == "True" if condition else has_started(pod)


def is_mirror(pod: Pod) -> bool:
    """Whether it stands for a static pod, which its kubelet runs from a file."""
    owner = pod.metadata.controller
    return owner.kind == "Node" if owner else _MIRROR in pod.metadata.annotations


def stays_with_node(pod: Pod) -> bool:
    """A DaemonSet's pod, or a mirror pod."""
    owner = pod.metadata.controller
    return (owner is not None and owner.kind == "DaemonSet") or is_mirror(pod)


def daemon_node(pod: Pod) -> str:
    """The node that a DaemonSet's pod is on or is meant for."""
    required = pod.rules.required_nodes
    if pod.node_name or required is None:
        return pod.node_name
    names = (n for term in required.terms for r in term.name.requirements for n in r.values)
    return next(names, "")


def ordinal_of(pod: Pod) -> int:
    """The number that ends the name of a StatefulSet's pod, or -1."""
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() and len(suffix) < 20 else -1


def equivalent_pods(pods: Iterable[Pod]) -> list[list[Pod]]:
    """In groups that the built-in filters cannot tell apart."""
    groups = defaultdict[Hashable, list[Pod]](list)
    for pod in pods:
        spec = pod.spec
        shape = pod.namespace, pod.demand, pod.rules, spec.tolerations, spec.scheduler_name
        has_own = has_claims(pod) or spec.resource_claims or spec.scheduling_gates
        groups[pod.uid if has_own else (*shape, *pod.labels.items())].append(pod)
    return list(groups.values())

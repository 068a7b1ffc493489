"""How a kubelet and the kernel weigh a pod when something has to give."""

from enum import IntEnum

from bayplan._objects import Pod, amount
from bayplan._objects.pod_facts import is_mirror
from bayplan._objects.podspec import Resources

_SYSTEM_CRITICAL = 2_000_000_000
_COMPUTE = ("cpu", "memory")
_GUARANTEED_ADJUSTMENT = -997


class QoS(IntEnum):
    BEST_EFFORT = 0
    BURSTABLE = 1
    GUARANTEED = 2


def is_critical(pod: Pod) -> bool:
    return pod.priority >= _SYSTEM_CRITICAL or is_mirror(pod)


def qos_class(pod: Pod) -> QoS:
    spec, own = pod.spec, _pod_level(pod)
    parts = [own] if own else [each.resources for each in (*spec.containers, *spec.init_containers)]
    pairs = [
        (amount(name, part.requests.get(name, 0)), amount(name, part.limits.get(name, 0)))
        for part in parts
        for name in _COMPUTE
    ]
    if not any(map(any, pairs)):
        return QoS.BEST_EFFORT
    return QoS.GUARANTEED if all(0 < asked == limit for asked, limit in pairs) else QoS.BURSTABLE


def ranked_request(pod: Pod, resource: str) -> int:
    """The request by which victims are chosen. It differs from the scheduler's in two ways.

    Overhead is added only to a request that is not zero. And pod-level resources hide all that
    containers request, even of a resource that the pod does not name.
    """
    if resource == "pods":
        return 1
    if (own := _pod_level(pod)) and resource not in own.requests:
        return 0
    total = pod.request(resource)
    return total if total > amount(resource, pod.spec.overhead.get(resource, 0)) else 0


def oom_score(pod: Pod, used: float, memory: int) -> float:
    """Thousandths of the node's memory in use, plus the `oom_score_adj` that the kubelet sets."""
    qos = qos_class(pod)
    is_node_critical = pod.spec.priority_class_name == "system-node-critical"
    if qos is QoS.GUARANTEED or is_node_critical:
        adjustment = _GUARANTEED_ADJUSTMENT
    elif qos is QoS.BEST_EFFORT:
        adjustment = 1000
    else:
        unrequested = 1000 - 1000 * pod.request("memory") // memory
        adjustment = min(max(unrequested, 1000 + _GUARANTEED_ADJUSTMENT), 999)
    return 1000 * used / memory + adjustment


def _pod_level(pod: Pod) -> Resources | None:
    own = pod.spec.resources
    return own if own and (own.requests or own.limits) else None

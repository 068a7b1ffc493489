"""What controllers read from a pod."""

from bayplan._objects import Pod


def daemon_node(pod: Pod) -> str:
    """The node that a DaemonSet's pod is on or is meant for."""
    required = pod.rules.required_nodes
    if pod.node_name or required is None:
        return pod.node_name
    names = (n for term in required.terms for r in term.name.requirements for n in r.values)
    return next(names, "")


def is_ready(pod: Pod) -> bool:
    """A pod without a Ready condition, such as one that we placed, is ready once it is bound."""
    condition = pod.status.condition("Ready")
    return condition.status == "True" if condition else bool(pod.node_name)


def ordinal_of(pod: Pod) -> int:
    """The number that ends the name of a StatefulSet's pod, or -1."""
    suffix = pod.name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() and len(suffix) < 20 else -1

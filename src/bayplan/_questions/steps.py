"""The steps of a plan, in the order in which an operator, or `-o script`, carries them out.

Each step ends only when the pods that it evicted are gone and their replacements are as ready as
they were. Pods are named as they are before the first step, however often they move.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

from bayplan._objects import Labels, NodeObject, Pod
from bayplan._objects.taints import Taint, untolerated
from bayplan._world.journal import Record

STEERING_TAINT = Taint("bayplan/steering", "NoSchedule")
"""It closes every node but a move's destination. A softer effect could be outweighed by other
scores, and above 100 nodes the scheduler might not even look at the destination."""


class _Step(Record, frozen=True, tag_field="action", tag=lambda name: name[0].lower() + name[1:]):
    pass


class Cordon(_Step, frozen=True):
    nodes: tuple[str, ...]


class DrainNodes(_Step, frozen=True):
    """`kubectl drain`. The scheduler chooses where the pods go."""

    nodes: tuple[str, ...]
    deletes_empty_dirs: bool = False
    """kubectl refuses a pod with an emptyDir unless it is told so: see `has_empty_dir`."""


class SteerPod(_Step, frozen=True):
    """Evict a pod for which `can_be_steered` holds, and leave its replacement only one node."""

    namespace: str
    name: str
    from_node: str
    node: str


class AddNodes(_Step, frozen=True):
    """Wait until the operator or an autoscaler has added as many nodes, and they are ready."""

    nodes: tuple[str, ...]
    """The plan's names for them. Later steps may use these, whatever the real nodes are called."""
    selector: str
    """The labels that each must have."""


class RemoveNodes(_Step, frozen=True):
    """Wait until drained nodes are gone. Until then they count for topology spread."""

    nodes: tuple[str, ...]


Step: TypeAlias = Cordon | DrainNodes | SteerPod | AddNodes | RemoveNodes


def steps_to_add(
    nodes: Iterable[NodeObject], keys_of: Callable[[Labels], Iterable[str]]
) -> list[AddNodes]:
    """One for each set of nodes that agree on the labels with these keys."""
    alike = defaultdict[str, list[str]](list)
    for node in nodes:
        keys = (key for key in dict.fromkeys(keys_of(node.labels)) if key in node.labels)
        alike[",".join(f"{key}={node.labels[key]}" for key in keys)].append(node.name)
    return [AddNodes(tuple(names), selector) for selector, names in alike.items()]


def has_empty_dir(pods: Iterable[Pod]) -> bool:
    return any(volume.empty_dir is not None for pod in pods for volume in pod.spec.volumes)


def can_be_steered(pod: Pod) -> bool:
    """Not if it tolerates every taint, or if closed nodes would leave it too few domains."""
    return bool(untolerated([STEERING_TAINT], pod.spec.tolerations)) and not any(
        rule.node_taints_policy == "Honor" and rule.min_domains > 1
        for rule in pod.spec.topology_spread_constraints
    )

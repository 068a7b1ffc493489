"""For `explain`: which claim keeps a pod off a node, and why."""

from bayplan._cluster import Node, Nodes
from bayplan._objects import volume_node_affinity
from bayplan._objects.quantity import spelt
from bayplan._objects.storage import PersistentVolumeClaim

from .node_affinity import class_topology
from .pod_volumes import NOT_ENOUGH_SPACE, Conflict, VolumeFinder


def describe_unbound_immediate(finder: VolumeFinder, claim: PersistentVolumeClaim) -> str:
    who = f"claim {claim.metadata.name}"
    if claim.spec.volume_name:
        return f"{who} asks for volume {claim.spec.volume_name}, but is not bound to it"
    if not claim.class_name:
        return f"{who} has no volume and no storage class"
    if finder.classes.get(claim.class_name) is None:
        return f"{who} names class {claim.class_name}, which does not exist"
    return f"{who} has no volume yet, and class {claim.class_name} does not wait for a pod"


def describe_conflict(finder: VolumeFinder, conflict: Conflict, nodes: Nodes, index: int) -> str:
    """On the node `nodes[index]`."""
    claim, node = conflict.claim, nodes[index]
    if claim.bound:
        return _describe_bound(finder, claim, node)
    who, size = f"claim {claim.metadata.name}", spelt("storage", claim.size)
    storage_class, of_class = finder.class_of(claim), f"class {claim.class_name}"
    if conflict.reason == NOT_ENOUGH_SPACE:
        largest = finder.largest_volume(claim, nodes)
        assert largest is not None
        room = "none" if largest[index] < 0 else spelt("storage", int(largest[index]))
        return f"{who} needs {size}, and {of_class} has room for {room} here"
    if claim.selected_node not in (None, node.name):
        return f"{who} is already being provisioned for node {claim.selected_node}"
    for volume in finder.storage.prebound(claim):
        if not (affinity := volume_node_affinity(volume)).matches(node.name, node.labels):
            return f"volume {volume.metadata.name} is set aside for {who}, and needs {affinity}"
    no_match = f"no free volume of {of_class} here suits {who} ({size})"
    if storage_class.provisions:
        return f"{no_match}, and the class provisions only where {class_topology(storage_class)}"
    return f"{no_match}, and the class provisions none"


def _describe_bound(finder: VolumeFinder, claim: PersistentVolumeClaim, node: Node) -> str:
    bound = f"claim {claim.metadata.name} is bound to volume {claim.spec.volume_name}"
    if (volume := finder.volumes.get(claim.spec.volume_name)) is None:
        return f"{bound}, which does not exist"
    return f"{bound}, which needs {finder.affinity.selector(volume, node)}"

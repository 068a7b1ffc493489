"""What a pool's next node would be, worked out from the nodes that it has.

A template leaves out what belongs to one node, such as a label that was set by hand, and what
belongs to one moment, such as a cordon, a failed GPU or the images that have been pulled.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_high
from typing import Any

from msgspec import structs, to_builtins

from bayplan._manifests.instance_types import InstanceType, capacity_type_of
from bayplan._manifests.instance_types.instance_type import ARCH, OS, describes_type
from bayplan._objects import (
    CSI_NODE,
    HOSTNAME,
    NODE,
    POD,
    RESOURCE_SLICE,
    Doc,
    Kind,
    Labels,
    NodeObject,
    ObjectMeta,
    Taint,
)
from bayplan._objects.devices import ResourceSlice
from bayplan._objects.node import instance_type_of, pool_of, zone_of
from bayplan._objects.pod_facts import is_mirror, stays_with_node
from bayplan._objects.quantity import canonical, is_extended
from bayplan._objects.storage import CsiNode
from bayplan._world.world import World

from .templates import pod_like

NewNode = tuple[NodeObject, list[tuple[Kind[Any], Any]]]
"""A node, and the objects that come with it."""

_PASSING_TAINT = re.compile(
    r"node\.(cloudprovider\.)?kubernetes\.io/.*|.*ClusterAutoscaler|.*/agent-not-ready"
    r"|(startup|status|ignore)-taint\.cluster-autoscaler\.kubernetes\.io/.*"
    r"|karpenter\.sh/(disrupted|disruption|unregistered)|aws-node-termination-handler/.*"
    r"|cloud\.google\.com/impending-node-termination|eks\.amazonaws\.com/nodegroup"
    r"|kops\.k8s\.io/scheduled-for-update|weave\.works/kured-node-reboot"
)
"""The keys of taints that say that a node is starting, ill or on its way out."""
_OWN_NAME = "\0"
"""Stands for the node's name in a template's labels."""


@dataclass(frozen=True, eq=False)
class NodeTemplate:
    shared_between_forks = True

    labels: Labels
    allocatable: Mapping[str, int]
    taints: tuple[Taint, ...] = ()
    status: Doc = field(default_factory=dict)
    csi_node: CsiNode | None = None
    slices: tuple[ResourceSlice, ...] = ()
    pods: Mapping[str, Doc] = field(default_factory=dict)
    """Static pods, and daemons whose DaemonSet is not in the input, by how their names begin."""

    def new_node(self, name: str, whole: Collection[Kind[Any]]) -> NewNode:
        labels = {key: name if value == _OWN_NAME else value for key, value in self.labels.items()}
        sizes = {resource: canonical(resource, n) for resource, n in self.allocatable.items()}
        node = {
            "metadata": {"name": name, "labels": labels | {HOSTNAME: name}},
            "spec": {"taints": to_builtins(self.taints)},
            "status": self.status | {"capacity": sizes, "allocatable": sizes},
        }
        return NODE.convert(node, NODE in whole), list(self._objects_for(name, POD in whole))

    def of_type(self, instance_type: InstanceType, allocatable: Mapping[str, int]) -> NodeTemplate:
        """The same pool on other machines. The devices and labels of the old type stay behind."""
        labels = {key: value for key, value in self.labels.items() if not describes_type(key)}
        labels |= instance_type.labels
        for key, value in (("arch", labels.get(ARCH)), ("instance-type", instance_type.name)):
            if value and (older := f"beta.kubernetes.io/{key}") in labels:
                labels[older] = value
        return replace(self, labels=labels, allocatable=allocatable, slices=())

    def _objects_for(self, node: str, whole_pods: bool) -> Iterator[tuple[Kind[Any], Any]]:
        if self.csi_node:
            yield CSI_NODE, csi_node_like(self.csi_node, node)
        for number, each in enumerate(self.slices):
            name, spec = f"{node}-{each.spec.driver}-{number}", each.spec
            pool = structs.replace(spec.pool, name=f"{node}/{spec.pool.name}")
            devices = tuple(structs.replace(device, taints=()) for device in spec.devices)
            spec = structs.replace(spec, node_name=node, pool=pool, devices=devices)
            yield RESOURCE_SLICE, ResourceSlice(ObjectMeta(name=name, uid=name), spec)
        for prefix, pod in self.pods.items():
            name = f"{prefix}-{node}"
            metadata = pod["metadata"] | {
                "name": name,
                "uid": f"{pod['metadata']['namespace']}/{name}",
            }
            document = {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}
            yield POD, POD.convert(document, whole_pods)


def csi_node_like(model: CsiNode, node: str) -> CsiNode:
    metadata = ObjectMeta(name=node, uid=node, annotations=model.metadata.annotations)
    return structs.replace(model, metadata=metadata)


def shape_of(node: NodeObject) -> tuple[object, ...]:
    """Equal for the nodes of a pool that are the same machine, bought in the same way."""
    labels = node.labels
    size = instance_type_of(labels) or node.allocatable.get("cpu")
    return size, capacity_type_of(labels), labels.get(ARCH), labels.get(OS)


def commonest_by_zone(pool: Sequence[NodeObject]) -> dict[str, NodeObject]:
    """For each zone, a node of the pool's commonest shape there. The smaller wins a tie."""
    counts = Counter(map(shape_of, pool))

    def rank(node: NodeObject) -> tuple[int, ...]:
        sizes = node.allocatable
        return counts[shape_of(node)], -sizes.get("cpu", 0), -sizes.get("memory", 0)

    models = {zone_of(node.labels): node for node in sorted(pool, key=rank)}
    if len(models) > 1:
        models.pop("", None)  # A node that is still starting has no zone yet.
    return dict(sorted(models.items()))


def template_like(model: NodeObject, pool: Sequence[NodeObject], world: World) -> NodeTemplate:
    """For a node of the model's shape, in its zone. `pool` includes the model."""
    shape, zone = shape_of(model), zone_of(model.labels)
    alike = [node for node in pool if shape_of(node) == shape]
    neighbours = _settled([node for node in alike if zone_of(node.labels) == zone])
    alike = _settled(alike)
    allocatable = {}
    for name in _most_have(alike, lambda node: node.allocatable):
        sizes = [node.allocatable[name] for node in alike if name in node.allocatable]
        allocatable[name] = median_high(sizes) if is_extended(name) else min(sizes)
    taints = _most_have(alike, lambda node: node.taints)
    model, found = neighbours[-1], (world.api.find(CSI_NODE, node.name) for node in alike)
    limited = [each for each in found if each and each.limits]
    return NodeTemplate(
        _shared_labels(neighbours, alike),
        allocatable,
        tuple(taint for taint in taints if not _PASSING_TAINT.fullmatch(taint.key)),
        {
            "declaredFeatures": sorted(model.declared_features),
            "nodeInfo": {"kubeletVersion": model.kubelet_version},
        },
        min(limited, key=lambda each: (-len(each.limits), min(each.limits.values())), default=None)
        or world.api.find(CSI_NODE, model.name),
        _usual_slices(alike, world),
        _unmanaged_pods(model, world),
    )


def _settled(nodes: list[NodeObject]) -> list[NodeObject]:
    """Those that are neither starting nor leaving, if there are any."""
    return [n for n in nodes if not any(_PASSING_TAINT.fullmatch(t.key) for t in n.taints)] or nodes


def _most_have(nodes: list[NodeObject], of: Callable[[NodeObject], Collection[Any]]) -> list[Any]:
    counts = Counter(each for node in nodes for each in of(node))
    return [each for each, count in counts.items() if 2 * count > len(nodes)]


def _shared_labels(neighbours: list[NodeObject], alike: list[NodeObject]) -> dict[str, str]:
    """Those on which all the nodes agree, or that are a matter of the zone."""

    def value(node: NodeObject, key: str) -> str | None:
        found = node.labels.get(key)
        is_name = found and found in (node.name, node.labels.get(HOSTNAME))
        return (
            _OWN_NAME if is_name and "zone" not in key and found != pool_of(node.labels) else found
        )

    labels = {}
    for key in neighbours[0].labels:
        here, anywhere = ({value(node, key) for node in nodes} for nodes in (neighbours, alike))
        is_of_zone = "zone" in key or (len(neighbours) > 1 and None not in anywhere)
        if len(here) == 1 and (here == anywhere or is_of_zone):
            labels[key] = here.pop() or ""
    return labels


def _usual_slices(nodes: list[NodeObject], world: World) -> tuple[ResourceSlice, ...]:
    by_node = defaultdict[str, list[ResourceSlice]](list)
    for each in world.api.objects[RESOURCE_SLICE].values():
        by_node[each.spec.node_name].append(each)
    found = [by_node[node.name] for node in nodes]
    found.sort(key=lambda slices: sum(len(each.spec.devices) for each in slices))
    return tuple(found[len(found) // 2])


def _unmanaged_pods(model: NodeObject, world: World) -> dict[str, Doc]:
    pods = {}
    for pod in world.inventory.pods.values():
        if pod.node_name != model.name or pod.finished or not stays_with_node(pod):
            continue
        if is_mirror(pod):
            pods[pod.name.removesuffix(f"-{model.name}")] = pod_like(pod, world.admission)
        elif world.workloads.of(pod) is None and (owner := pod.metadata.controller):
            pods[owner.name] = pod_like(pod, world.admission)
            pods[owner.name]["spec"].get("affinity", {}).pop("nodeAffinity", None)
    return pods

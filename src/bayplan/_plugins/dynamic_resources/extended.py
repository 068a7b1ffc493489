"""Extended resources, such as `example.com/gpu: 2`, met with the devices of a DeviceClass.

That happens on each node whose allocatable has none of the resource.
"""

import logging
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

import bayplan.objects as k8s
from bayplan import Event, Handle, Node, Nodes, Pod

from ..helpers import Cache, Doc, Ints
from ..indexes import Indexer, NodeColumns
from .allocator import selector
from .features import EXTENDED_RESOURCE, unsupported
from .inventory import DeviceInventory

log = logging.getLogger("bayplan")

_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"


def is_extended_claim(claim: k8s.ResourceClaim) -> bool:
    return claim.metadata.annotations.get(_ANNOTATION) == "true"


def extended_resources(handle: Handle) -> "ExtendedResources | None":
    """For the plugins that count resources. None unless a DeviceClass can meet any."""
    return handle.shared(ExtendedResources) if handle.release.has(EXTENDED_RESOURCE) else None


class ExtendedResources:
    def __init__(self, handle: Handle) -> None:
        self._inventory = handle.shared(DeviceInventory)
        self.classes: dict[str, k8s.DeviceClass] = {}
        """By the resources that they meet. Empty while the feature gate is off."""
        self.met_by_classes = Cache(self._met_by_classes)
        """Those of a pod's resources that a class meets."""
        self._claims = Indexer(_pod_of_extended_claim, "key")
        self._counts: dict[str, NodeColumns] = {}
        """For each resource: a node's devices, and how many of them are in use."""
        self._device_classes = handle.watch(k8s.DEVICE_CLASS, self._class_changed)
        handle.watch(k8s.RESOURCE_CLAIM).follow(self._claims.update)

    def claim_of(self, pod: Pod) -> k8s.ResourceClaim | None:
        return next(iter(self._claims.get(pod.uid)), None)

    def claim_in_use(self, pod: Pod) -> k8s.ResourceClaim | None:
        """The allocated claim that the pod's status names."""
        named = pod.status.extended_resource_claim_status
        key = f"{pod.namespace}/{named.resource_claim_name}" if named else ""
        claim = next((each for each in self._claims.get(pod.uid) if each.key == key), None)
        return claim if claim and claim.status.allocation else None

    def with_devices(self, nodes: Nodes, demand: k8s.Demand, scored: Iterable[Any]) -> Nodes:
        """For resource scores: the nodes, as if their allocatable counted a class's devices.
        Each entry of `scored` begins with the name of a resource."""
        if not (self.classes and (met := self.met_by_classes[demand])):
            return nodes
        counts = {name: self._count(nodes, name) for name, *_ in scored if name in met}
        return cast(Nodes, _NodesWithDevices(nodes, counts)) if counts else nodes

    def _class_changed(self, event: Event[k8s.DeviceClass]) -> None:
        if not self._inventory.features.extended_resources:
            if event.new and (resource := event.new.spec.extended_resource_name):
                what = unsupported(f"device class {event.new.metadata.name}", EXTENDED_RESOURCE)
                log.warning("%s: pods that request %s get none of its devices", what, resource)
            return
        self.classes = {}
        for each in sorted(self._device_classes, key=_precedence):
            self.classes[_CLASS_PREFIX + each.metadata.name] = each
            if each.spec.extended_resource_name:
                self.classes.setdefault(each.spec.extended_resource_name, each)
        self.met_by_classes.clear()
        self._counts.clear()

    def _met_by_classes(self, demand: k8s.Demand) -> tuple[str, ...]:
        return tuple(sorted(demand.asked.keys() & self.classes.keys()))

    def _count(self, nodes: Nodes, resource: str) -> Ints:
        if resource not in self._counts:
            self._counts[resource] = NodeColumns(self._inventory.generations, 2)
        count_on = partial(self._count_on, self.classes[resource])
        return self._counts[resource].of(nodes, count_on, where=nodes.allocatable(resource) == 0)

    def _count_on(self, of: k8s.DeviceClass, node: Node) -> tuple[int, int]:
        """As upstream, it counts every slice: also those that are outdated or tainted."""
        selectors = [selector(each.cel.expression) for each in of.spec.selectors if each.cel]
        total = in_use = 0
        for slice_, reach in self._inventory.reached(node):
            for index, item in enumerate(slice_.items):
                if reach >> index & 1 and all(s.matches(item) is True for s in selectors):
                    total += 1
                    in_use += (slice_.taken | slice_.shared) >> index & 1
        return total, in_use


def _pod_of_extended_claim(claim: k8s.ResourceClaim) -> list[str]:
    return [owner.uid] if is_extended_claim(claim) and (owner := claim.metadata.controller) else []


def _precedence(each: k8s.DeviceClass) -> tuple[float, str]:
    """The newest class wins, and then the first by name. One without a date is yet to be made."""
    created = each.metadata.creation_timestamp
    return -created.timestamp() if created else -np.inf, each.metadata.name


class _NodesWithDevices:
    """As much of `Nodes` as resource scores use. Nothing is remembered, since claims change it."""

    hypothetical = True

    def __init__(self, nodes: Nodes, counts: Mapping[str, Ints]) -> None:
        self._nodes, self._counts = nodes, counts

    def __len__(self) -> int:
        return len(self._nodes)

    def allocatable(self, resource: str) -> Ints:
        return self._or_devices(resource, 0, self._nodes.allocatable(resource))

    def requested(self, resource: str, *, defaults: bool = False) -> Ints:
        return self._or_devices(resource, 1, self._nodes.requested(resource, defaults=defaults))

    def utilization(
        self, resource: str, more: float, *, defaults: bool = False, scale: float = 1
    ) -> Any:
        allocatable = self.allocatable(resource)
        used = np.minimum(self.requested(resource, defaults=defaults) + more, allocatable)
        return used * scale / np.maximum(allocatable, 1)

    def remember(self, rule: Callable[..., Any], *args: Hashable) -> Any:
        return rule(self, *args)

    def _or_devices(self, resource: str, row: int, own: Ints) -> Ints:
        if resource not in self._counts:
            return own
        return np.where(self._nodes.allocatable(resource) > 0, own, self._counts[resource][row])


class ExtendedClaim(NamedTuple):
    """The claim that the scheduler would create for a pod."""

    claim: k8s.ResourceClaim
    document: Doc
    mappings: list[Doc]
    """For the pod's status: which requests serve which container."""


def extended_claim(
    pod: Pod, resources: Sequence[str], classes: Mapping[str, k8s.DeviceClass]
) -> ExtendedClaim | None:
    requests, mappings = [], []
    for resource in resources:
        counts, users = _requests_for(pod, resource)
        ask = {"deviceClassName": classes[resource].metadata.name, "allocationMode": "ExactCount"}
        requests += [{"name": name, "exactly": ask | {"count": n}} for name, n in counts.items()]
        mappings += [
            {"containerName": container, "resourceName": resource, "requestName": request}
            for container, request in users
        ]
    if not requests:
        return None
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    metadata = {
        "namespace": pod.namespace,
        "generateName": f"{pod.name}-extended-resources-",
        "annotations": {_ANNOTATION: "true"},
        "ownerReferences": [owner | {"controller": True}],
    }
    spec = {"devices": {"requests": sorted(requests, key=lambda each: str(each["name"]))}}
    kind = k8s.RESOURCE_CLAIM
    document: Doc = {"apiVersion": kind.api_version, "kind": kind.kind, "spec": spec}
    claim = kind.convert(document | {"metadata": metadata | {"name": "<extended-resources>"}})
    return ExtendedClaim(claim, document | {"metadata": metadata}, mappings)


def _requests_for(pod: Pod, resource: str) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """The number of devices for each request, and each container with a request that it uses.

    A container that keeps running has a request of its own. An init container borrows the devices
    of those that start after it, and all init containers share a request for what they lack.
    """
    init, asks = pod.spec.init_containers, []
    for at, container in enumerate((*init, *pod.spec.containers)):
        sizes = container.resources.requests
        if count := -(-k8s.nanos(sizes.get(resource, 0)) // k8s.nanos(1)):
            name = f"container-{at}-request-{sorted(sizes).index(resource)}"
            lasts = at >= len(init) or container.restart_policy == "Always"
            asks.append((container.name, name, count, lasts))
    counts = {name: count for _, name, count, lasts in asks if lasts}
    users = [(container, name) for container, name, _, lasts in asks if lasts]
    short = []
    for position, (user, name, count, lasts) in enumerate(asks):
        if not lasts:
            for _, lent, size, lends in asks[position:]:
                if lends and count > 0:
                    users.append((user, lent))
                    count -= size
            if count > 0:
                short.append((user, name, count))
    if short:
        _, name, counts[name] = max(short, key=lambda entry: entry[2])
        users += [(user, name) for user, _, _ in short]
    return counts, users

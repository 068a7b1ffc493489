"""NodePool: identical nodes in short form.

A file that loads today must load for ever, so whatever has no clear meaning is refused.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec

from bayplan._documents import read_documents
from bayplan._errors import InputError
from bayplan._kubelet import KubeletConfig, Machine, NodeScript
from bayplan._kubelet.config import KIND, UNKNOWN
from bayplan._kubelet.status import machine_status
from bayplan._manifests.catalog import NODE_POOL
from bayplan._manifests.instance_types.json_formats import Price
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import MAX_POOL_DEVICES, MAX_POOL_NODES, Warnings, error_context
from bayplan._objects import (
    HOSTNAME,
    RESOURCE_SLICE,
    ZONE,
    Doc,
    Taint,
    as_struct,
    null_labels,
    without_nulls,
)
from bayplan._objects.devices import Attribute
from bayplan._objects.meta import StrictFields, check_label, is_subdomain
from bayplan._objects.quantity import (
    NANO,
    Quantity,
    ResourceList,
    in_nanos,
    in_units,
    is_extended,
    is_scalar,
    nanos,
)

POOL_LABEL = "bayplan/pool"
_DEFAULT_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
# With the longest suffix, "-99999", a node's name still fits the 63 characters of a label's value.
_LONGEST_NAME = 57
_NATIVE = ("cpu", "memory", "ephemeral-storage", "pods")

_MOST_PER_SLICE = 128

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class _Taint(Taint, frozen=True, forbid_unknown_fields=True):
    pass


class _Attribute(Attribute, frozen=True, forbid_unknown_fields=True):
    version: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+\.\d+([-+].+)?$")] | None = None

    def __post_init__(self) -> None:
        if (self.number, self.flag, self.string, self.version).count(None) != 3:
            raise ValueError("must have exactly one of int, bool, string and version")


class _Capacity(StrictFields, frozen=True):
    value: Quantity

    def __post_init__(self) -> None:
        nanos(self.value)


class PoolDevices(StrictFields, frozen=True):
    """Identical devices. Attributes and capacity are written as in a ResourceSlice."""

    driver: str
    count: Annotated[int, msgspec.Meta(ge=1, le=_MOST_PER_SLICE)] = 1
    attributes: dict[str, _Attribute] = {}
    capacity: dict[str, _Capacity] = {}

    def __post_init__(self) -> None:
        if not is_subdomain(self.driver.lower()):
            raise ValueError(f"driver: {self.driver!r} is not a domain, such as gpu.example.com")


class PoolMachine(StrictFields, frozen=True):
    """What a kubelet finds out about its machine, besides its size."""

    unhealthy_devices: dict[str, _Count] = {}
    image_disk: Quantity = 0
    inodes: _Count = 0
    pids: _Count = 2**22
    images: dict[str, Quantity] = {}
    runtime_handlers: tuple[_Text, ...] = ("runc",)


class Bounds(StrictFields, frozen=True, kw_only=True):
    """The sizes between which Cluster Autoscaler keeps a pool."""

    min: Annotated[int, msgspec.Meta(ge=0)] = 0
    max: Annotated[int, msgspec.Meta(ge=0, le=MAX_POOL_NODES)]
    priority: int | None = None
    """For the priority expander, which prefers the highest."""

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError(f"the minimum, {self.min}, is above the maximum, {self.max}")


class PoolSpec(StrictFields, frozen=True):
    capacity: ResourceList
    count: Annotated[int, msgspec.Meta(ge=0, le=MAX_POOL_NODES)] = 1
    zones: tuple[_Text, ...] = ()
    labels: dict[str, str] = {}
    taints: tuple[_Taint, ...] = ()
    devices: tuple[PoolDevices, ...] = ()
    kubelet: dict[str, Any] | _Text | None = None
    """KubeletConfiguration fields. `NodePool.of` reads them in if they are given as a path."""
    machine: PoolMachine = PoolMachine()
    price: Price | None = None
    """Of one node, by the hour."""
    autoscaling: Bounds | None = None

    @property
    def device_count(self) -> int:
        return sum(group.count for group in self.devices)


class PoolMeta(StrictFields, frozen=True):
    name: _Text
    # These describe the pool, not its nodes. Helm and Kustomize add them to everything.
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class NodePool(StrictFields, frozen=True, dict=True, gc=True):
    api_version: str
    kind: str
    metadata: PoolMeta
    spec: PoolSpec

    @staticmethod
    def of(document: Doc, folder: Path = Path()) -> NodePool:
        """A path in the document starts from `folder`."""
        pool = as_struct(document, NodePool)
        spec = pool.spec
        _check_capacity(spec.capacity)
        _check_names(pool.name, spec)
        if isinstance(spec.kubelet, str):
            spec = msgspec.structs.replace(spec, kubelet=_read_kubelet_file(folder / spec.kubelet))
            pool = msgspec.structs.replace(pool, spec=spec)
        _ = pool.machine, pool.script  # Refuse bad ones now, even in a pool of no nodes.
        return pool

    @cached_property
    def machine(self) -> Machine:
        assert not isinstance(self.spec.kubelet, str)
        return _machine_of(self.spec.capacity, self.spec.kubelet, self.spec.machine)

    @cached_property
    def script(self) -> NodeScript:
        return NodeScript.of(self.metadata.annotations)

    def warn(self, warnings: Warnings) -> None:
        for fault in self.machine.startup_faults():
            warnings.add(f"a real kubelet would not start: {fault}", f"NodePool {self.name}")
        for mistake in self.machine.config.misspelt:
            warnings.add(f"spec.kubelet.{mistake}", f"NodePool {self.name}")

    @property
    def name(self) -> str:
        return self.metadata.name

    def node_name(self, index: int) -> str:
        return f"{self.name}-{index}"

    def documents(self, index: int, name: str = "") -> list[Doc]:
        """The pool's node number `index`, from 0, and then any objects that come with it."""
        spec, name = self.spec, name or self.node_name(index)
        labels = _DEFAULT_LABELS | {POOL_LABEL: self.name, HOSTNAME: name} | spec.labels
        if spec.zones:
            labels[ZONE] = spec.zones[index % len(spec.zones)]
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": msgspec.to_builtins(list(spec.taints))},
            "status": machine_status(self.machine),
        }
        return [node, *_slices_for(name, spec.devices)]


def _check_capacity(capacity: ResourceList) -> None:
    for resource, size in in_nanos(capacity, "spec.capacity").items():
        if resource not in _NATIVE and not is_scalar(resource):
            raise ValueError(
                f"spec.capacity.{resource}: a resource is one of {', '.join(_NATIVE)}, "
                "hugepages-SIZE, or has a domain, as in nvidia.com/gpu"
            )
        if (resource == "pods" or is_extended(resource)) and size % NANO:
            raise ValueError(f"spec.capacity.{resource}: must be a whole number")
    for resource in ("cpu", "memory"):
        if resource not in capacity:
            raise ValueError(f"spec.capacity.{resource}: must be given")


def _check_names(name: str, spec: PoolSpec) -> None:
    """Refuse what an API server would refuse in the nodes, and labels that the pool sets itself."""
    if not is_subdomain(name) or len(name) > _LONGEST_NAME:
        raise ValueError(
            f"metadata.name: must be at most {_LONGEST_NAME} of a-z, 0-9, and within them - and ."
        )
    for key, meaning in ((HOSTNAME, "each node's own name"), (POOL_LABEL, "the pool's name")):
        if key in spec.labels:
            raise ValueError(f"spec.labels: {key} is {meaning} and cannot be set")
    if spec.zones and ZONE in spec.labels:
        raise ValueError(f"spec.labels: give either {ZONE} or spec.zones")
    for key, value in spec.labels.items():
        check_label("spec.labels", key, value)
    for zone in spec.zones:
        check_label("spec.zones", ZONE, zone)
    for taint in spec.taints:
        check_label("spec.taints", taint.key, taint.value)
    if len({(taint.key, taint.effect) for taint in spec.taints}) < len(spec.taints):
        raise ValueError("spec.taints: two have the same key and effect")


def pools_in(inventory: Inventory) -> dict[str, NodePool]:
    pools, total, devices = {}, 0, 0
    for manifest in inventory[NODE_POOL]:
        with error_context(manifest):
            if path := next(null_labels(manifest.as_written().get("spec"), "spec."), None):
                raise ValueError(f'{path}: has no value: write "" for an empty one')
            pool = pools[manifest.name] = NodePool.of(manifest.document(), manifest.folder)
            if (total := total + pool.spec.count) > MAX_POOL_NODES:
                raise ValueError(f"spec.count: pools may have {MAX_POOL_NODES:,} nodes in all")
            if (devices := devices + pool.spec.count * pool.spec.device_count) > MAX_POOL_DEVICES:
                raise ValueError(f"spec.devices: pools may have {MAX_POOL_DEVICES:,} in all")
    return pools


def node_groups(flags: Iterable[str]) -> dict[str, Bounds]:
    groups = {}
    for text in flags:
        with error_context(f"--node-group {text!r}"):
            if not (match := re.fullmatch(r"(.+)=(\d{1,9}):(\d{1,9})(?::(-?\d{1,9}))?", text)):
                raise ValueError("give a pool, its minimum and its maximum, as in general=2:10")
            if match[1] in groups:
                raise ValueError(f"{match[1]} is named twice")
            numbers = zip(("min", "max", "priority"), match.groups()[1:], strict=True)
            groups[match[1]] = as_struct({key: int(n) for key, n in numbers if n}, Bounds)
    return groups


def _slices_for(node: str, groups: Sequence[PoolDevices]) -> Iterator[Doc]:
    """One slice for each group, in one pool for each driver."""
    slices, numbered = Counter(group.driver for group in groups), Counter[str]()
    for index, group in enumerate(groups):
        alike = msgspec.to_builtins({"attributes": group.attributes, "capacity": group.capacity})
        numbers = range(numbered[group.driver], numbered[group.driver] + group.count)
        numbered[group.driver] += group.count
        yield {
            "apiVersion": RESOURCE_SLICE.api_version,
            "kind": RESOURCE_SLICE.kind,
            "metadata": {"name": f"{node}-{group.driver}-{index}"},
            "spec": {
                "driver": group.driver,
                "nodeName": node,
                "pool": {"name": node, "resourceSliceCount": slices[group.driver]},
                "devices": [{"name": f"device-{number}"} | alike for number in numbers],
            },
        }


def _machine_of(capacity: ResourceList, kubelet: Doc | None, given: PoolMachine) -> Machine:
    size = in_units(capacity, "spec.capacity")
    try:
        config = UNKNOWN if kubelet is None else KubeletConfig.of(kubelet)
    except ValueError as error:
        raise ValueError(f"spec.kubelet.{error}") from None
    if config.max_pods and size.get("pods", config.max_pods) != config.max_pods:
        raise ValueError(f"spec.capacity.pods: leave it out, as maxPods is {config.max_pods}")
    for name, count in given.unhealthy_devices.items():
        if not is_extended(name) or count > size.get(name, -1):
            field = f"spec.machine.unhealthyDevices.{name}"
            raise ValueError(f"{field}: spec.capacity does not have that many such devices")
    return Machine(
        size,
        config,
        given.unhealthy_devices,
        in_units({"imageDisk": given.image_disk}, "spec.machine")["imageDisk"],
        given.inodes,
        given.pids,
        in_units(given.images, "spec.machine.images"),
        given.runtime_handlers,
    )


def _read_kubelet_file(path: Path) -> Doc:
    """From a kubelet's own file, a kubeadm file that holds one, or the reply to `/configz`."""
    try:
        documents = read_documents(path)
    except InputError as error:
        raise ValueError(f"spec.kubelet: {error}") from None
    found = [config for config in map(_configuration_in, documents) if config is not None]
    with error_context(path):
        if len(found) != 1:
            raise ValueError(f"must hold one document of kind {KIND}, and holds {len(found)}")
        KubeletConfig.of(found[0])
    return found[0]


def _configuration_in(document: Any) -> Doc | None:
    if not isinstance(document, dict):
        return None
    if isinstance(served := document.get("kubeletconfig"), dict):
        document = {"kind": KIND} | served
    return without_nulls(document) if document.get("kind") == KIND else None

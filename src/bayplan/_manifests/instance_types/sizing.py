"""From a machine's size to a node's allocatable, by the rules that Karpenter has for AWS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Annotated, NamedTuple

import msgspec

from bayplan._kubelet.config import Level
from bayplan._kubelet.machine import DISK
from bayplan._objects import Doc, Fields, Quantity, amount, as_struct
from bayplan._objects.quantity import ResourceList, in_units

MIB, GIB = 2**20, 2**30
DEFAULT_PODS = 110
GRAVITON_FIRMWARE = 64 * MIB

_HYPERVISOR_SHARE = 0.075  # Karpenter's default --vm-memory-overhead-percent
# Millicores held back of the first core, the second, the next two, and each further one.
_RESERVED_OF_CORES = ((1000, 0.06), (1000, 0.01), (2000, 0.005), (2**40, 0.0025))
_EVICTION_HARD = {"memory.available": ("memory", "100Mi"), "nodefs.available": (DISK, "10%")}
_DATA_DEVICES = {"bottlerocket": "/dev/xvdb", "windows": "/dev/sda1"}

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Kubelet(Fields, frozen=True):
    max_pods: _Count | None = None
    pods_per_core: _Count = 0
    kube_reserved: ResourceList = {}
    system_reserved: ResourceList = {}
    eviction_hard: ResourceList = {}


class _Ebs(Fields, frozen=True):
    volume_size: Quantity = 0


class _BlockDevice(Fields, frozen=True):
    device_name: str = ""
    root_volume: bool = False
    ebs: _Ebs = _Ebs()


class _AmiTerm(Fields, frozen=True):
    alias: str = ""


class NodeClass(Fields, frozen=True):
    """The fields of an EC2NodeClass's `spec` that decide allocatable."""

    kubelet: _Kubelet = _Kubelet()
    ami_family: str = ""
    ami_selector_terms: tuple[_AmiTerm, ...] = ()
    block_device_mappings: tuple[_BlockDevice, ...] = ()
    instance_store_policy: str = ""

    @staticmethod
    def of(spec: Doc) -> NodeClass:
        """A ValueError leads with the field, under `spec`."""
        node_class = as_struct(spec, NodeClass)
        Hardware({"cpu": 1000, "memory": GIB}).under(node_class)  # Refuses bad quantities now.
        return node_class

    @property
    def family(self) -> str:
        """`al2023`, `bottlerocket`, `windows`, `custom` and so on."""
        aliases = (term.alias.partition("@")[0] for term in self.ami_selector_terms)
        name = (self.ami_family or next(filter(None, aliases), "")).lower()
        return "windows" if name.startswith("windows") else name

    @property
    def disk(self) -> int:
        """The size of the volume that pods write to."""
        family, devices = self.family, self.block_device_mappings
        name = _DATA_DEVICES.get(family, "/dev/xvda")
        usual = (
            devices[-1:] if family == "custom" else [d for d in devices if d.device_name == name]
        )
        sizes = (each.ebs.volume_size for each in (*(d for d in devices if d.root_volume), *usual))
        size = next(filter(None, sizes), "50Gi" if family == "windows" else "20Gi")
        return in_units({"volumeSize": size}, "blockDeviceMappings.ebs")["volumeSize"]


DEFAULT_NODE_CLASS = NodeClass()


class Size(NamedTuple):
    """Amounts are millicores for cpu, otherwise bytes or a count."""

    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]

    def under(self, node_class: NodeClass) -> Size:
        """A size that was measured holds, unless the node class leaves less of something."""
        kubelet = node_class.kubelet
        if kubelet == DEFAULT_NODE_CLASS.kubelet:
            return self
        pods = _pod_limit(self.capacity.get("pods", DEFAULT_PODS), self.capacity, node_class)
        left = _allocatable({**self.capacity, "pods": pods}, {}, kubelet)
        return Size(self.capacity, {k: min(n, left.get(k, n)) for k, n in self.allocatable.items()})


@dataclass(frozen=True)
class Hardware:
    resources: Mapping[str, int]
    """As advertised. `pods` is how many its network interfaces have addresses for."""
    local_disks: int = 0
    firmware_memory: int = 0
    known: Mapping[str, int] = field(default_factory=dict)
    """Allocatable amounts that the user gave, which hold whatever the rules say."""

    def under(self, node_class: NodeClass) -> Size:
        family, addresses = node_class.family, self.resources.get("pods", DEFAULT_PODS)
        memory = self.resources["memory"] - self.firmware_memory
        pods = _pod_limit(
            DEFAULT_PODS if family == "windows" else addresses, self.resources, node_class
        )
        local = self.local_disks if node_class.instance_store_policy == "RAID0" else 0
        capacity = {DISK: local or node_class.disk, **self.resources, "pods": pods}
        capacity["memory"] = memory - ceil(memory * _HYPERVISOR_SHARE / MIB) * MIB
        # Amazon Linux reserves memory for as many pods as have addresses, whatever maxPods is.
        counted = pods if family in ("bottlerocket", "windows") else addresses
        reserved = {
            "cpu": _reserved_cpu(capacity["cpu"]),
            "memory": (255 + 11 * counted) * MIB,
            DISK: GIB,
        }
        allocatable = _allocatable(capacity, reserved, node_class.kubelet) | dict(self.known)
        return Size({name: max(n, allocatable[name]) for name, n in capacity.items()}, allocatable)


def _pod_limit(default: int, resources: Mapping[str, int], node_class: NodeClass) -> int:
    kubelet = node_class.kubelet
    pods = default if kubelet.max_pods is None else kubelet.max_pods
    if kubelet.pods_per_core and node_class.family != "bottlerocket":
        return min(pods, kubelet.pods_per_core * ceil(resources.get("cpu", 0) / 1000))
    return pods


def _reserved_cpu(millicores: int) -> int:
    reserved = 0
    for width, share in _RESERVED_OF_CORES:
        reserved += int(min(millicores, width) * share)
        millicores = max(millicores - width, 0)
    return reserved


def _allocatable(
    capacity: Mapping[str, int], kube_reserved: dict[str, int], kubelet: _Kubelet
) -> dict[str, int]:
    held = Counter(kube_reserved | in_units(kubelet.kube_reserved, "kubelet.kubeReserved"))
    held.update(in_units(kubelet.system_reserved, "kubelet.systemReserved"))
    for signal, (resource, default) in _EVICTION_HARD.items():
        given = str(kubelet.eviction_hard.get(signal, default))
        try:
            Level.parse(given)
        except ValueError as error:
            raise ValueError(f"kubelet.evictionHard.{signal}: {error}") from None
        if given.endswith("%"):  # 100% switches a threshold off.
            held[resource] += ceil(capacity.get(resource, 0) / 100 * (float(given[:-1]) % 100))
        else:
            held[resource] += amount(resource, given)
    return {name: max(size - held[name], 0) for name, size in capacity.items()}

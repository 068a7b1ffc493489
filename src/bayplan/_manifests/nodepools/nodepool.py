"""NodePool: identical nodes in short form.

A file that loads today must load for ever, so whatever has no clear meaning is refused.
"""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from bayplan._kubelet import Machine, NodeScript
from bayplan._kubelet.status import machine_status
from bayplan._manifests.limits import MAX_POOL_NODES
from bayplan._manifests.nodepools.devices import PoolDevices, slices_for
from bayplan._manifests.nodepools.kubelet import PoolMachine, machine_of, read_kubelet_file
from bayplan._objects import HOSTNAME, ZONE, Doc, as_struct
from bayplan._objects.names import check_label, is_subdomain
from bayplan._objects.quantity import NANO, ResourceList, in_nanos, is_extended, is_scalar

POOL_LABEL = "bayplan/pool"
_DEFAULT_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
# With the longest suffix, "-99999", a node's name still fits the 63 characters of a label's value.
_LONGEST_NAME = 57
_NATIVE = ("cpu", "memory", "ephemeral-storage", "pods")

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class _Strict(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class PoolTaint(_Strict, frozen=True):
    key: _Text
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class PoolSpec(_Strict, frozen=True):
    capacity: ResourceList
    count: Annotated[int, msgspec.Meta(ge=0, le=MAX_POOL_NODES)] = 1
    zones: tuple[_Text, ...] = ()
    labels: dict[str, str] = {}
    taints: tuple[PoolTaint, ...] = ()
    devices: tuple[PoolDevices, ...] = ()
    kubelet: dict[str, Any] | _Text | None = None
    """KubeletConfiguration fields. `NodePool.of` reads them in if they are given as a path."""
    machine: PoolMachine = PoolMachine()


class PoolMeta(_Strict, frozen=True):
    name: _Text
    # These describe the pool, not its nodes. Helm and Kustomize add them to everything.
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class NodePool(_Strict, frozen=True, dict=True):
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
            spec = msgspec.structs.replace(spec, kubelet=read_kubelet_file(folder / spec.kubelet))
            pool = msgspec.structs.replace(pool, spec=spec)
        _ = pool.machine, pool.script  # Refuse bad ones now, even in a pool of no nodes.
        return pool

    @cached_property
    def machine(self) -> Machine:
        assert not isinstance(self.spec.kubelet, str)
        return machine_of(self.spec.capacity, self.spec.kubelet, self.spec.machine)

    @cached_property
    def script(self) -> NodeScript:
        return NodeScript.of(self.metadata.annotations)

    @property
    def name(self) -> str:
        return self.metadata.name

    def node_name(self, index: int) -> str:
        return f"{self.name}-{index}"

    def documents(self, index: int) -> list[Doc]:
        """The pool's node number `index`, from 0, and then any objects that come with it."""
        spec, name = self.spec, self.node_name(index)
        labels = _DEFAULT_LABELS | {POOL_LABEL: self.name, HOSTNAME: name} | spec.labels
        if spec.zones:
            labels[ZONE] = spec.zones[index % len(spec.zones)]
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [msgspec.to_builtins(taint) for taint in spec.taints]},
            "status": machine_status(self.machine),
        }
        return [node, *slices_for(name, spec.devices)]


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

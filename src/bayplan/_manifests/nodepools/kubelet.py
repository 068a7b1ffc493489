"""A NodePool's `spec.kubelet` and `spec.machine`, as the kubelet model's `Machine`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from bayplan._documents import read_documents
from bayplan._errors import InputError
from bayplan._kubelet import KubeletConfig, Machine
from bayplan._kubelet.config import KIND, UNKNOWN
from bayplan._manifests.reading.manifest import error_context
from bayplan._objects import Doc, without_nulls
from bayplan._objects.quantity import Quantity, ResourceList, from_nanos, in_nanos, is_extended

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class PoolMachine(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """What a kubelet finds out about its machine, besides its size."""

    unhealthy_devices: dict[str, _Count] = {}
    image_disk: Quantity = 0
    inodes: _Count = 0
    pids: _Count = 2**22
    images: dict[str, Quantity] = {}
    runtime_handlers: tuple[Annotated[str, msgspec.Meta(min_length=1)], ...] = ("runc",)


def machine_of(capacity: ResourceList, kubelet: Doc | None, given: PoolMachine) -> Machine:
    size = _amounts(capacity, "spec.capacity")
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
        _amounts({"imageDisk": given.image_disk}, "spec.machine")["imageDisk"],
        given.inodes,
        given.pids,
        _amounts(given.images, "spec.machine.images"),
        given.runtime_handlers,
    )


def read_kubelet_file(path: Path) -> Doc:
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


def _amounts(quantities: ResourceList, field: str) -> Mapping[str, int]:
    return {name: from_nanos(name, size) for name, size in in_nanos(quantities, field).items()}

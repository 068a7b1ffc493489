"""Kinds of object: where the API serves each, and how its JSON becomes a struct and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast, overload

import msgspec

from .devices import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from .groups import LabelGroup, PodDisruptionBudget, SelectorGroup
from .meta import Named, Object
from .node import NodeFields, NodeObject, build_node
from .pod import Pod, PodFields, build_pod
from .storage import (
    CsiDriver,
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
)
from .unstructured import Doc, Json, as_struct, copied, decode_struct, merge_patch

T = TypeVar("T")
# The decoded fields of pods and nodes are worked into classes of their own.
_BUILDERS: dict[object, Callable[..., Any]] = {PodFields: build_pod, NodeFields: build_node}


class Kind(Generic[T]):
    """Objects decode as `Object`, or as `struct`, which must have a `metadata: ObjectMeta`.

    The constructor's arguments are public, as attributes too. The methods are internal.
    """

    @overload
    def __init__(
        self: Kind[Object], api_version: str, kind: str, plural: str, *, namespaced: bool = True
    ) -> None: ...
    @overload
    def __init__(
        self, api_version: str, kind: str, plural: str, struct: type[T], *, namespaced: bool = True
    ) -> None: ...
    def __init__(
        self,
        api_version: str,
        kind: str,
        plural: str,
        struct: type[Any] | None = None,
        *,
        namespaced: bool = True,
    ) -> None:
        self.api_version, self.kind, self.plural = api_version, kind, plural
        self.struct, self.namespaced = struct, namespaced
        self._build: Callable[[Any, bytes | None], T] = _BUILDERS.get(struct, _as_decoded)

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def decode(self, raw: Json, whole: bool = False) -> T:
        """Raises ValueError, naming the field. With `whole`, pods and nodes keep their JSON."""
        if self.struct is None:
            return self.convert(msgspec.json.decode(raw, type=Doc))
        return self._build(decode_struct(raw, self.struct), bytes(raw) if whole else None)

    def convert(self, document: Mapping[str, Any], whole: bool = False) -> T:
        """As `decode`, from plain Python values."""
        if self.struct is None:
            named = as_struct({"metadata": document.get("metadata")}, Named)
            return self._build(Object(metadata=named.metadata, body=document), None)
        raw = msgspec.json.encode(document) if whole else None
        return self._build(as_struct(document, self.struct), raw)

    def __repr__(self) -> str:
        return self.kind


def _as_decoded(fields: T, raw: bytes | None) -> T:
    return fields


POD = cast(Kind[Pod], Kind("v1", "Pod", "pods", PodFields))
NODE = cast(Kind[NodeObject], Kind("v1", "Node", "nodes", NodeFields, namespaced=False))
NAMESPACE = Kind("v1", "Namespace", "namespaces", Named, namespaced=False)
SERVICE = Kind("v1", "Service", "services", LabelGroup)
REPLICATION_CONTROLLER = Kind("v1", "ReplicationController", "replicationcontrollers", LabelGroup)
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets", SelectorGroup)
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets", SelectorGroup)
DISRUPTION_BUDGET = Kind(
    "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", PodDisruptionBudget
)

_STORAGE = "storage.k8s.io/v1"
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes", PersistentVolume, namespaced=False)
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", PersistentVolumeClaim)
STORAGE_CLASS = Kind(_STORAGE, "StorageClass", "storageclasses", StorageClass, namespaced=False)
CSI_NODE = Kind(_STORAGE, "CSINode", "csinodes", CsiNode, namespaced=False)
CSI_DRIVER = Kind(_STORAGE, "CSIDriver", "csidrivers", CsiDriver, namespaced=False)
STORAGE_CAPACITY = Kind(_STORAGE, "CSIStorageCapacity", "csistoragecapacities", StorageCapacity)
VOLUME_ATTACHMENT = Kind(
    _STORAGE, "VolumeAttachment", "volumeattachments", VolumeAttachment, namespaced=False
)

_DEVICES = "resource.k8s.io/v1"
DEVICE_CLASS = Kind(_DEVICES, "DeviceClass", "deviceclasses", DeviceClass, namespaced=False)
RESOURCE_SLICE = Kind(_DEVICES, "ResourceSlice", "resourceslices", ResourceSlice, namespaced=False)
RESOURCE_CLAIM = Kind(_DEVICES, "ResourceClaim", "resourceclaims", ResourceClaim)
DEVICE_TAINT_RULE = Kind(
    _DEVICES, "DeviceTaintRule", "devicetaintrules", DeviceTaintRule, namespaced=False
)

KINDS: tuple[Kind[Any], ...] = tuple(v for v in list(globals().values()) if isinstance(v, Kind))


def document_of(kind: Kind[Any], obj: Any) -> Doc:
    """Only the fields that were read, unless the object was kept whole."""
    if isinstance(obj, Pod):
        fields = copied(PodFields(obj.metadata, obj.spec, obj.status))
        document = merge_patch(fields, obj.whole()) if obj.raw else fields
        if obj.node_name:
            document.setdefault("spec", {})["nodeName"] = obj.node_name
    elif isinstance(obj, NodeObject):
        document = msgspec.json.decode(obj.raw) if obj.raw else copied(_node_fields(obj))
    else:
        document = copied(obj.body if isinstance(obj, Object) else obj)
    return {"apiVersion": kind.api_version, "kind": kind.kind} | document


def _node_fields(node: NodeObject) -> Doc:
    sizes = {name: f"{size}{'m' * (name == 'cpu')}" for name, size in node.allocatable.items()}
    images = [{"names": [name], "sizeBytes": size} for name, size in node.images.items()]
    return {
        "metadata": node.metadata,
        "spec": {"taints": node.taints, "unschedulable": node.unschedulable},
        "status": {"allocatable": sizes, "images": images}
        | ({"declaredFeatures": sorted(node.declared_features)} if node.declared_features else {}),
    }

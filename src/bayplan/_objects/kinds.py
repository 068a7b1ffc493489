"""The kinds that the built-in plugins read."""

from typing import Any

from .devices import DeviceClass, ResourceClaim, ResourceSlice
from .groups import LabelGroup, PodDisruptionBudget, SelectorGroup
from .kind import BuiltKind, Kind
from .meta import Named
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

POD: Kind[Pod] = BuiltKind("Pod", "pods", PodFields, build_pod)
NODE: Kind[NodeObject] = BuiltKind("Node", "nodes", NodeFields, build_node, namespaced=False)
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

KINDS: tuple[Kind[Any], ...] = tuple(v for v in list(globals().values()) if isinstance(v, Kind))

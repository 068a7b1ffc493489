"""Puts a cluster's objects into the API server, reads them back and removes them again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from tools.controlplane import ControlPlane
from tools.parity.casefile import Json
from tools.parity.manifests import as_manifest

# What scheduling depends on, in creation order: an object comes after those whose uid it holds.
KINDS = {
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "Namespace": "v1",
    "Node": "v1",
    "StorageClass": "storage.k8s.io/v1",
    "CSIDriver": "storage.k8s.io/v1",
    "CSINode": "storage.k8s.io/v1",
    "CSIStorageCapacity": "storage.k8s.io/v1",
    "DeviceClass": "resource.k8s.io/v1",
    "ResourceSlice": "resource.k8s.io/v1",
    "Service": "v1",
    "ReplicationController": "v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "Pod": "v1",
    "PersistentVolumeClaim": "v1",
    "PersistentVolume": "v1",
    "VolumeAttachment": "storage.k8s.io/v1",
    "ResourceClaim": "resource.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
}


class Store:
    """One cluster's objects. Leaving the `with` frees the API server for the next cluster."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._created: dict[str, Json] = {}  # by the uid the server gave
        self._new_uids: dict[str, str] = {}  # by the uid in the input

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for obj in list(self._created.values()):
            # `default` cannot be deleted, and an empty namespace does no harm.
            if obj["kind"] != "Namespace":
                self.remove(obj)

    def load(self, objects: Iterable[Json]) -> None:
        order = list(KINDS)
        for obj in sorted(objects, key=lambda obj: order.index(obj["kind"])):
            self.create(obj)

    def create(self, source: Json) -> Json:
        """Create an object along with the state a POST drops: its status and pending deletion."""
        source = self._relink(source)
        manifest = as_manifest(source) | {"apiVersion": KINDS[source["kind"]]}
        made: Json
        if source["kind"] == "Namespace" and self._plane.get(
            "Namespace", source["metadata"]["name"]
        ):
            made = self._plane.call("PUT", self._plane.path(manifest), manifest)
        else:
            made = self._plane.create(manifest)
        self._created[made["metadata"]["uid"]] = made
        if "uid" in source["metadata"]:
            self._new_uids[source["metadata"]["uid"]] = made["metadata"]["uid"]
        if "deletionTimestamp" in source["metadata"] and made["kind"] != "Namespace":
            self._plane.call("DELETE", self._plane.path(made))
        return made

    def remove(self, obj: Json) -> None:
        del self._created[obj["metadata"]["uid"]]
        self._plane.delete(obj)

    def dump(self) -> list[Json]:
        """The objects as `kubectl get -o json` shows them."""
        return [
            _without_managed_fields(item)
            for kind in dict.fromkeys(obj["kind"] for obj in self._created.values())
            for item in self._plane.items(kind, api_version=KINDS[kind])
            if item["metadata"]["uid"] in self._created
        ]

    def _relink(self, value: Any) -> Any:
        """A copy whose references (owners, claimRef, reservedFor) hold the server's uids."""
        if isinstance(value, list):
            return [self._relink(item) for item in value]
        if isinstance(value, dict):
            value = {key: self._relink(item) for key, item in value.items()}
            if isinstance(uid := value.get("uid"), str):
                value["uid"] = self._new_uids.get(uid, uid)
        return value


def _without_managed_fields(item: Json) -> Json:
    item["metadata"].pop("managedFields", None)
    return item

"""Stands in for a CSI driver of zonal disks. Kubernetes' own controllers do all the rest."""

from __future__ import annotations

from tools.apiclient import ApiClient, ApiError, Json
from tools.stories.ending import Objects, name, uid
from tools.stories.story import DRIVER, ZONE, manifest


class Driver:
    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._served: set[str] = set()
        client.create(manifest("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={}))

    def serve(self, cluster: Objects) -> None:
        """Make a disk for each claim that has been given a node, and attach what is asked for."""
        for each in cluster.of_kind("PersistentVolumeClaim", "VolumeAttachment"):
            if uid(each) in self._served:
                continue
            annotations = each["metadata"].get("annotations", {})
            if each["kind"] == "VolumeAttachment":
                self._attach(each)
            elif selected := annotations.get("volume.kubernetes.io/selected-node"):
                (node,) = [node for node in cluster.of_kind("Node") if name(node) == selected]
                self._provision(each, node["metadata"]["labels"][ZONE])

    def _attach(self, attachment: Json) -> None:
        self._served.add(uid(attachment))
        path = f"{self._client.path(attachment)}/status"
        try:
            self._client.call("PATCH", path, {"status": {"attached": True}})
        except ApiError as error:
            if error.status != 404:
                raise

    def _provision(self, claim: Json, zone: str) -> None:
        self._served.add(uid(claim))
        namespace = claim["metadata"]["namespace"]
        volume = f"{namespace}-{name(claim)}"
        here = {"key": ZONE, "operator": "In", "values": [zone]}
        spec = {
            "storageClassName": claim["spec"]["storageClassName"],
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {"namespace": namespace, "name": name(claim), "uid": uid(claim)},
            "csi": {"driver": DRIVER, "volumeHandle": volume},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self._client.create(manifest("v1", "PersistentVolume", volume, spec=spec))

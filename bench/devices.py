"""Nodes of eight GPUs, filled through dynamic resource allocation by pods that take one each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from bench.objects import Workload, key, node, node_name, pod
from tools.apiclient import Json

DRIVER = "gpu.example.com"
GPUS_PER_NODE = 8


def gpu_cluster(nodes: int) -> Workload:
    """The claims exist beforehand, so that no controller competes with the scheduler."""
    selector = f'device.driver == "{DRIVER}" && device.attributes["{DRIVER}"].type == "gpu"'
    others = [_object("DeviceClass", "gpu", {"selectors": [{"cel": {"expression": selector}}]})]
    others += (_slice(node_name(index)) for index in range(nodes))
    wanted = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    pending = []
    for name in (f"new-{index}" for index in range(GPUS_PER_NODE * nodes)):
        others.append(_object("ResourceClaim", name, wanted, namespace="default"))
        pending.append(
            pod(name, "train", resourceClaims=[{"name": "gpu", "resourceClaimName": name}])
        )
    return Workload([node(index, 64, 512) for index in range(nodes)], [], pending, others)


def allocation_faults(
    workload: Workload, placed: Mapping[str, str], claims: Iterable[Json]
) -> Iterator[str]:
    """Each pod must be the one user of a claim that holds, alone, one device of the pod's node."""
    slices = [each["spec"] for each in workload.others if each["kind"] == "ResourceSlice"]
    free = {(s["pool"]["name"], d["name"]): s["nodeName"] for s in slices for d in s["devices"]}
    statuses = {key(claim): claim.get("status", {}) for claim in claims}
    for each in workload.pending:
        for entry in each["spec"].get("resourceClaims", []):
            status = statuses.get(
                f"{each['metadata']['namespace']}/{entry['resourceClaimName']}", {}
            )
            results = status.get("allocation", {}).get("devices", {}).get("results", [])
            if [free.pop((r["pool"], r["device"]), None) for r in results] != [
                placed.get(key(each), "")
            ]:
                yield f"{key(each)} has no device of its own on its node"
            if [user["name"] for user in status.get("reservedFor", [])] != [
                each["metadata"]["name"]
            ]:
                yield f"{key(each)} has not reserved its claim"


def _slice(name: str) -> Json:
    """As with real drivers, no two devices have the same attributes."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "type": {"string": "gpu"},
                "uuid": {"string": f"GPU-{name}-{index}"},
                "index": {"int": index},
                "driverVersion": {"version": "570.86.15"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for index in range(GPUS_PER_NODE)
    ]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
    return _object("ResourceSlice", name, spec)


def _object(kind: str, name: str, spec: Json, **metadata: str) -> Json:
    head = {"apiVersion": "resource.k8s.io/v1", "kind": kind}
    return head | {"metadata": {"name": name, **metadata}, "spec": spec}

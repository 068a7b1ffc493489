"""Signs that the input holds only a part of a cluster, so that an answer may be too hopeful."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

import msgspec

from bayplan._documents.reading import ONE_PAGE
from bayplan._manifests.catalog import (
    AUTOSCALER,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    RESOURCE_QUOTA,
    resource_of,
)
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Manifest
from bayplan._objects import (
    NAMESPACE,
    NODE,
    POD,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    STATEFUL_SET,
    Doc,
    Fields,
    dig,
)
from bayplan._wording import some

_COUNTING = (REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET, DAEMON_SET, JOB, RESOURCE_QUOTA)


class _Status(Fields, frozen=True):
    replicas: int = 0
    current_number_scheduled: int = 0
    active: int = 0
    used: Doc = {}


class _Counting(Fields, frozen=True):
    status: _Status = _Status()


_decode_counting = msgspec.json.Decoder(_Counting).decode


def partial_input_warnings(inventory: Inventory) -> Iterator[str]:
    yield from (line for line in inventory.warnings.lines() if line.endswith(ONE_PAGE))
    yield from _unread_autoscalers(inventory)
    if any(manifest.dumped or manifest.running for manifest in inventory[NODE]):
        yield from _missing_pods(inventory)


def _unread_autoscalers(inventory: Inventory) -> Iterator[str]:
    coverage, resource = inventory.coverage, resource_of(AUTOSCALER)
    if not coverage or resource in coverage.listed or inventory[AUTOSCALER]:
        return
    rescaled = [
        each.short_name
        for each in (*inventory[DEPLOYMENT], *inventory[STATEFUL_SET])
        if each.running and _replicas(each) not in (None, _replicas(each.running))
    ]
    if rescaled:
        why = coverage.unread.get(resource, "not in the snapshot")
        yield (
            f"{resource} could not be read ({why}), so one may undo the new replica count of "
            f"{some(rescaled)}"
        )


def _replicas(workload: Manifest) -> object:
    return dig(workload.document(), "spec", "replicas")


def _missing_pods(inventory: Inventory) -> Iterator[str]:
    running = (pod.node_name and not pod.finished for pod in inventory.pods.values())
    written = (dig(manifest.document(), "spec", "nodeName") for manifest in inventory[POD])
    if not (inventory.has_cluster or any(running) or any(written)):
        yield "the input has a cluster's Nodes but no pod that runs there, so they count as empty"
    if not inventory.pods:
        return
    if not inventory.has_cluster and (namespaces := _only_namespaces(inventory)):
        yield (
            f"the input has a cluster's Nodes but the pods of namespace {some(namespaces)} only, "
            "so the room, budgets and affinity of any other pods are not counted: dump with -A"
        )
    if shortfalls := list(_shortfalls(inventory)):
        yield (
            f"the input lacks pods that the cluster counts ({some(shortfalls)}), so nodes may be "
            "fuller than they seem: dump the pods of all namespaces, with no selector"
        )


def _only_namespaces(inventory: Inventory) -> list[str]:
    """Without -A, `kubectl get` lists one namespace, and `cluster-info dump` adds kube-system."""
    if not next(iter(inventory.pods.values())).metadata.resource_version:
        return []  # It was written by hand.
    kinds = [kind for kind in inventory.manifests if kind.namespaced]
    others = (m.namespace for kind in kinds for m in inventory[kind] if m.dumped or m.running)
    seen = set()
    for namespace in chain(others, (namespace for namespace, _ in inventory.pods)):
        seen.add(namespace)
        if len(seen) > 2:
            return []
    # `cluster-info dump` lists no Namespaces.
    is_cluster_info = "kube-system" in seen and not any(m.dumped for m in inventory[NAMESPACE])
    return sorted(seen) if len(seen) == 1 or is_cluster_info else []


def _shortfalls(inventory: Inventory) -> Iterator[str]:
    """Controllers and quotas count pods in their status, which shows that some were left out."""
    given = [manifest for kind in _COUNTING for manifest in inventory[kind]]
    dumps = [dump for m in given if (dump := m if m.dumped else m.running) and dump.decoded]
    if inventory.has_cluster:
        # Its lists are of different moments, so only a namespace with no pod at all is a sign.
        with_pods = {namespace for namespace, _ in inventory.pods}
        dumps = [dump for dump in dumps if dump.namespace not in with_pods]
    if not dumps:
        return
    pods = [pod for pod in inventory.pods.values() if not pod.finished]
    owned = Counter(owner.uid for pod in pods for owner in pod.metadata.owner_references)
    in_namespace = Counter(pod.namespace for pod in pods)
    for dump in dumps:
        is_quota = dump.kind is RESOURCE_QUOTA
        found = in_namespace[dump.namespace] if is_quota else owned[dump.decoded.metadata.uid]
        if (counted := _pods_counted(dump)) > found:
            yield f"{dump.short_name} has {found:,} of {counted:,}"


def _pods_counted(dump: Manifest) -> int:
    try:
        status = _decode_counting(dump.json).status
        used = int(str(status.used.get("pods", 0)))
    except ValueError:
        return 0
    return used or status.replicas or status.current_number_scheduled or status.active

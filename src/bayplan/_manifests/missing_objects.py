"""Warnings about objects that the input lacks. Each says how that changes the answer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from bayplan._documents.reading import ONE_PAGE
from bayplan._manifests.catalog import (
    AUTOSCALER,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    KARPENTER_POOL,
    LIMIT_RANGE,
    NODE_POOL,
    NOT_SERVED,
    PRIORITY_CLASS,
    RESOURCE_QUOTA,
    RUNTIME_CLASS,
    Coverage,
    resource_of,
)
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import NAME_LABEL, Manifest, Objects
from bayplan._manifests.workload_kind import WorkloadKind, built_in_kinds
from bayplan._objects import (
    CSI_NODE,
    DISRUPTION_BUDGET,
    NAMESPACE,
    NODE,
    POD,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    RESOURCE_CLAIM,
    RESOURCE_SLICE,
    STATEFUL_SET,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Doc,
    Fields,
    Kind,
    Pod,
    all_claims,
    decode_struct,
    dig,
)
from bayplan._wording import some

_SPREAD_BY = {kind.kind: kind for kind in (REPLICA_SET, STATEFUL_SET, REPLICATION_CONTROLLER)}
_COUNTING = (REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET, DAEMON_SET, JOB, RESOURCE_QUOTA)

_DEVICES = "pods with device claims may be called unschedulable"
_EFFECT_IF_MISSING = {
    "namespaces": (
        "Pod Security is not checked, and a namespaceSelector sees only the namespaces' names"
    ),
    "services": "default spreading, and so the choice among nodes that fit, may differ",
    "replicationcontrollers replicasets statefulsets": (
        "default spreading may differ, and a workload given with -f may be counted twice"
    ),
    "deployments jobs cronjobs": "they cannot be scaled, and an update to one is only guessed at",
    "daemonsets": "new nodes get no daemons, so they have more room than they would",
    "poddisruptionbudgets": "a drain that a budget blocks is called safe, and victims may differ",
    "persistentvolumes persistentvolumeclaims storageclasses": (
        "pods with volume claims may be called unschedulable"
    ),
    "csinodes volumeattachments": "limits on attached volumes are not checked in full",
    "csidrivers csistoragecapacities": "room for new volumes may be misjudged",
    "deviceclasses resourceslices resourceclaims resourceclaimtemplates": _DEVICES,
    "devicetaintrules": "pods may be given devices that a rule has tainted",
    "limitranges": "new pods lack default requests, so more seem to fit",
    "resourcequotas": "pods that a quota would refuse are counted as fitting",
    "priorityclasses": "new pods may get the wrong priority, which bears on preemption",
    "runtimeclasses": "new pods may lack overhead, a node selector and tolerations",
}
GUARDS: tuple[Kind[Any], ...] = (
    *(NAMESPACE, DISRUPTION_BUDGET, CSI_NODE),
    *(LIMIT_RANGE, RESOURCE_QUOTA, PRIORITY_CLASS, RUNTIME_CLASS),
)
"""The kinds without which an answer may be too hopeful."""
_EFFECTS = {
    plural: effect for plurals, effect in _EFFECT_IF_MISSING.items() for plural in plurals.split()
}


def coverage_warnings(
    coverage: Coverage, wanted: Iterable[Kind[Any]], pods: Iterable[Pod]
) -> Iterator[str]:
    """For each resource that is missing, a warning that says which answers it weakens."""
    missing = defaultdict[tuple[str, str], list[str]](list)
    for resource in dict.fromkeys(map(resource_of, wanted)):
        # Autoscalers matter to few questions, and only those get a warning.
        if resource not in coverage.listed and resource != resource_of(AUTOSCALER):
            effect = _EFFECTS.get(resource.partition(".")[0], "plugins that read them see none")
            missing[coverage.unread.get(resource, "not in the snapshot"), effect].append(resource)
    # Clusters before 1.34 serve no devices at this version, and most have no use for them.
    if (NOT_SERVED, _DEVICES) in missing and not any(pod.spec.resource_claims for pod in pods):
        del missing[NOT_SERVED, _DEVICES]
    for (why, effect), resources in missing.items():
        yield f"{', '.join(resources)} could not be read ({why}), so {effect}"


def unread_workload_warnings(coverage: Coverage, pods: Iterable[Pod]) -> Iterator[str]:
    """A server forbids a kind even if it does not serve it, so only pods show that it is in use."""
    if "forbidden" not in coverage.unread.values():
        return
    labels = {key for pod in pods for key in pod.labels}
    in_use = [
        resource_of(kind)
        for kind in built_in_kinds()
        if isinstance(kind, WorkloadKind)
        and coverage.unread.get(resource_of(kind)) == "forbidden"
        and labels & {*kind.spec.labels, *kind.spec.pod_sets[0].labels, kind.spec.revision_label}
    ]
    if in_use:
        resources = ", ".join(dict.fromkeys(in_use))
        yield f"{resources} could not be read (forbidden), so {_EFFECTS['deployments']}"


def missing_object_warnings(
    objects: Objects, pods: list[Pod], inventory: Inventory
) -> Iterator[str]:
    pending = [pod for pod in pods if not pod.node_name]
    yield from _nodes(objects, pods, inventory)
    yield from _topology(objects, pending, inventory)
    yield from _owners(objects, pending, inventory)
    yield from _volumes(objects, pending, inventory)
    yield from _devices(objects, pending)
    yield from _devices_in_use(objects, pods)


def _nodes(objects: Objects, pods: list[Pod], inventory: Inventory) -> Iterator[str]:
    nodes = objects[NODE]
    # A NodePool with a count of 0 is a pattern, which a question may add nodes to.
    if not (nodes or inventory[NODE_POOL] or inventory[KARPENTER_POOL]):
        yield "the input has no Nodes and no NodePool, so no pod can be placed: try --cluster"
        return
    hosts = {pod.node_name for pod in pods} - {""}
    if missing := [name for name in hosts if ("", name) not in nodes]:
        yield (
            f"pods run on nodes that are not in the input ({_some(missing)}), "
            "so they do not count for affinity or spreading"
        )
    if inventory[NODE_POOL] and not inventory[DAEMON_SET]:
        owners = (pod.metadata.controller for pod in pods)
        if daemons := [owner.name for owner in owners if owner and owner.kind == DAEMON_SET.kind]:
            yield (
                f"the input has the pods of DaemonSets ({_some(daemons)}) but not the DaemonSets, "
                "so a NodePool's nodes get no such pods and seem roomier than they are"
            )
    written = [nodes[m.key] for m in inventory[NODE] if not m.dumped and m.key in nodes]
    if podless := [node.name for node in written if "pods" not in node.allocatable]:
        yield f"no pod fits on {_some(podless)}, as status.allocatable gives no number of pods"


def _topology(objects: Objects, pending: list[Pod], inventory: Inventory) -> Iterator[str]:
    """A real cluster's labels are what they are; hand-written nodes may have been left without."""
    rules = {pod.rules for pod in pending}
    keys = {term.topology_key for each in rules for term in each.terms}
    keys |= {spread.topology_key for each in rules for spread in each.spread}
    nodes = objects[NODE].values()
    if nodes and not any(m.dump for m in inventory[NODE]):
        for key in sorted(keys):
            if not any(key in node.labels for node in nodes):
                yield (
                    f"no node has the label {key}, which pods use as a topologyKey: required "
                    "affinity and spreading by it fit nowhere, and other rules by it do nothing"
                )
    by_label = any(
        requirement.key not in ("", NAME_LABEL)
        for each in rules
        for term in each.terms
        for requirement in term.namespace_labels.requirements
    )
    made_up = [name for _, name in objects[NAMESPACE].keys() - inventory.manifests[NAMESPACE]]
    if by_label and made_up:
        yield (
            f"pod affinity selects namespaces by label, but the input has no Namespace object for "
            f"{_some(made_up)}, so those are taken to have no labels"
        )


def _owners(objects: Objects, pending: list[Pod], inventory: Inventory) -> Iterator[str]:
    missing = [
        f"{pod.namespace}/{owner.name}"
        for pod in pending
        if (owner := pod.metadata.controller)
        and owner.kind in _SPREAD_BY
        and not pod.rules.spread
        and not objects[_SPREAD_BY[owner.kind]]
    ]
    if missing and not inventory.has_cluster:
        yield (
            f"the controllers of pending pods are not in the input ({_some(missing)}), so scores "
            "leave out the default spreading of their replicas"
        )


def _volumes(objects: Objects, pending: list[Pod], inventory: Inventory) -> Iterator[str]:
    """Where a kind is in the input, an object of it may really be missing: explain says so."""
    lacking: defaultdict[Kind[Any], list[str]] = defaultdict(list)
    for pod in pending:
        for name in all_claims(pod):
            if (claim := objects[VOLUME_CLAIM].get((pod.namespace, name))) is None:
                lacking[VOLUME_CLAIM].append(f"{pod.namespace}/{name}")
            elif claim.spec.volume_name:
                bound = objects[VOLUME].get(("", claim.spec.volume_name))
                if bound is None:
                    lacking[VOLUME].append(claim.spec.volume_name)
                elif bound.spec.csi:
                    lacking[CSI_NODE].append(bound.spec.csi.driver)
            elif storage_class := objects[STORAGE_CLASS].get(("", claim.class_name)):
                if storage_class.provisions:
                    lacking[CSI_NODE].append(storage_class.provisioner)
            elif claim.class_name:
                lacking[STORAGE_CLASS].append(claim.class_name)
    for kind, names in lacking.items():
        which = _some(names)
        if kind is CSI_NODE:
            if not objects[kind] and not inventory.has_cluster:
                yield f"the input has no CSINodes, so attach limits of {which} are not checked"
        elif not any(m.dumped for m in inventory[kind]):
            yield f"the input lacks {kind.kind} {which}, so the pods that need it stay Pending"


def _devices(objects: Objects, pending: list[Pod]) -> Iterator[str]:
    claiming = [pod for pod in pending if pod.spec.resource_claims]
    if claiming and not objects[RESOURCE_SLICE]:
        names = _some(pod.key for pod in claiming)
        yield f"the input has no ResourceSlices, so there is no device to allocate to {names}"
    named = [
        f"{pod.namespace}/{claim.resource_claim_name}"
        for pod in claiming
        for claim in pod.spec.resource_claims
        if claim.resource_claim_name
    ]
    if named and not objects[RESOURCE_CLAIM]:
        yield f"the input lacks ResourceClaim {_some(named)}, so the pods that need it stay Pending"


def _devices_in_use(objects: Objects, pods: list[Pod]) -> Iterator[str]:
    if objects[RESOURCE_SLICE] and not objects[RESOURCE_CLAIM]:
        users = [
            pod.key
            for pod in pods
            if pod.status.resource_claim_statuses or pod.status.extended_resource_claim_status
            if pod.node_name and not pod.finished
        ]
        if users:
            yield f"the input has no ResourceClaims, so the devices of {_some(users)} seem free"


class _Status(Fields, frozen=True):
    replicas: int = 0
    current_number_scheduled: int = 0
    active: int = 0
    used: Doc = {}


class _Counting(Fields, frozen=True):
    status: _Status = _Status()


def partial_input_warnings(inventory: Inventory) -> Iterator[str]:
    """Signs that the input is only a part of a cluster, so that an answer may be too hopeful."""
    yield from (line for line in inventory.warnings.lines() if line.endswith(ONE_PAGE))
    yield from _unread_autoscalers(inventory)
    if any(manifest.dump for manifest in inventory[NODE]):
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
    others = (m.namespace for kind in kinds for m in inventory[kind] if m.dump)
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
    dumps = [dump for m in given if (dump := m.dump) and dump.decoded]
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
        status = decode_struct(dump.json, _Counting).status
        used = int(str(status.used.get("pods", 0)))
    except ValueError:
        return 0
    return used or status.replicas or status.current_number_scheduled or status.active


def _some(names: Iterable[str]) -> str:
    return some(sorted(set(names)))

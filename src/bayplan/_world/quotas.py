"""ResourceQuota: what each quota has used, kept as objects come and go, and what it refuses."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from bayplan._kubelet.qos import QoS, qos_class
from bayplan._manifests.catalog import AUTOSCALER, RESOURCE_QUOTA, resource_of
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Manifest, error_context
from bayplan._manifests.pod_spec import containers, pod_total, sizes
from bayplan._manifests.workload import Workload
from bayplan._manifests.workload_index import Workloads
from bayplan._objects import (
    DISRUPTION_BUDGET,
    POD,
    REPLICA_SET,
    RESOURCE_CLAIM,
    SERVICE,
    VOLUME_CLAIM,
    Doc,
    Fields,
    Kind,
    ObjectMeta,
    Pod,
    Requirement,
    as_struct,
    copied,
)
from bayplan._objects.devices import ResourceClaim
from bayplan._objects.podspec import pod_affinity_terms
from bayplan._objects.quantity import NANO, ResourceList, from_nanos, in_nanos, spelt

from .api import InMemoryApi
from .journal import Objection

Usage = Mapping[str, int]
"""In billionths, by the names that a quota's `hard` may have."""

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_MUST_BE_STATED = {
    f"{prefix}{resource}": (field, resource)
    for prefix, field in (("", "requests"), ("requests.", "requests"), ("limits.", "limits"))
    for resource in ("cpu", "memory")
}
_WATCHED = (POD, VOLUME_CLAIM, RESOURCE_CLAIM, REPLICA_SET)
_ONLY_COUNTED = (SERVICE, DISRUPTION_BUDGET, AUTOSCALER)
_MOST_DEVICES_OF_A_CLAIM = 32


class _Scope(Fields, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: frozenset[str] = frozenset()

    def covers(self, pod: Pod) -> bool:
        match self.scope_name:
            case "PriorityClass":
                requirement = Requirement("", self.operator, self.values or frozenset([""]))
                return requirement.accepts(pod.spec.priority_class_name or None)
            case "BestEffort":
                return qos_class(pod) is QoS.BEST_EFFORT
            case "NotBestEffort":
                return qos_class(pod) is not QoS.BEST_EFFORT
            case "Terminating":
                return pod.spec.active_deadline_seconds is not None
            case "NotTerminating":
                return pod.spec.active_deadline_seconds is None
            case "CrossNamespacePodAffinity":
                return any(
                    term.namespaces or term.namespace_selector is not None
                    for term in pod_affinity_terms(pod.spec)
                )
        return False  # VolumeAttributesClass, which is about claims


class _Scopes(Fields, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Fields, frozen=True):
    hard: ResourceList = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _Scopes = _Scopes()


class _Status(Fields, frozen=True):
    used: ResourceList = {}


class _Fields(Fields, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class ResourceQuota(NamedTuple):
    namespace: str
    name: str
    hard: Usage
    scopes: list[_Scope]
    reported: Usage
    """What the cluster said was used."""
    used: Counter[str]

    def covers(self, kind: Kind[Any], obj: Any) -> bool:
        return all(kind is POD and scope.covers(obj) for scope in self.scopes)


def quotas_in(inventory: Inventory) -> Iterator[ResourceQuota]:
    for manifest in inventory[RESOURCE_QUOTA]:
        stored = manifest.dump
        with error_context(manifest):
            spec = as_struct(manifest.document(), _Fields).spec
            used = as_struct(stored.document(), _Fields).status.used if stored else {}
            scopes = [*map(_Scope, spec.scopes), *spec.scope_selector.match_expressions]
            hard, reported = in_nanos(spec.hard, "spec.hard"), in_nanos(used, "status.used")
        yield ResourceQuota(manifest.namespace, manifest.name, hard, scopes, reported, Counter())


class _Port(Fields, frozen=True):
    node_port: int = 0


class _ServiceSpec(Fields, frozen=True):
    type: str = ""
    ports: tuple[_Port, ...] = ()
    allocate_load_balancer_node_ports: bool = True


class _Counted(Fields, frozen=True):
    metadata: ObjectMeta
    spec: _ServiceSpec = _ServiceSpec()


class CountedObject(NamedTuple):
    """An object that no controller here makes or deletes, before and after it is applied."""

    manifest: Manifest
    stored: _Counted | None
    applied: _Counted | None


def counted_in(inventory: Inventory, namespaces: Container[str]) -> Iterator[CountedObject]:
    def read(manifest: Manifest) -> _Counted:
        with error_context(manifest):
            return as_struct(manifest.document(), _Counted)

    for each in (m for kind in _ONLY_COUNTED for m in inventory[kind] if m.namespace in namespaces):
        stored = each.dump
        # A snapshot lacks a Service's type and ports, so those are taken to stay as they are.
        is_applied = not (each.dumped or (stored and stored.is_trimmed))
        old, new = read(stored) if stored else None, read(each) if is_applied else None
        yield CountedObject(each, old, new)


class Quotas:
    def __init__(self, api: InMemoryApi, workloads: Workloads) -> None:
        self._api, self._workloads = api, workloads
        self._by_namespace: dict[str, dict[str, ResourceQuota]] = {}
        self._pod_usage: dict[Hashable, tuple[Usage, list[str]]] = {}
        """By a pod's `Demand`: what it uses, and what some container of it leaves unstated."""

    def add(
        self,
        quotas: list[ResourceQuota],
        finished: Iterable[Pod],
        counted: list[CountedObject],
        unborn: list[Workload],
    ) -> None:
        """Start to enforce quotas. `finished` pods are not in the API, but are still objects.
        The `unborn` workloads are known, but have yet to be admitted."""
        if quotas and not self._by_namespace:
            self._api.watch(_WATCHED, self._changed)
        new: dict[str, list[ResourceQuota]] = {}
        for quota in quotas:
            self._by_namespace.setdefault(quota.namespace, {})[quota.name] = quota
            new.setdefault(quota.namespace, []).append(quota)
        if not new:
            return
        leaving = {(quota.namespace, quota.name): Counter[str]() for quota in quotas}
        present = list(self._present(new, finished, set(unborn)))
        present += ((each.manifest.kind, each.stored, 1) for each in counted if each.stored)
        for kind, obj, count in present:
            for quota in new.get(obj.metadata.namespace, ()):
                if quota.covers(kind, obj):
                    goes = kind is POD and obj.terminating
                    tally = leaving[quota.namespace, quota.name] if goes else quota.used
                    _add(tally, self._usage(kind, obj), count)
        for quota in quotas:
            # The cluster's own count is higher if the input lacks some objects.
            quota.used.update(Counter(quota.reported) - leaving[quota[:2]] - quota.used)

    def lift(self) -> None:
        self._by_namespace.clear()

    @property
    def namespaces(self) -> set[str]:
        return set(self._by_namespace)

    def apply_to(self, namespace: str) -> bool:
        return namespace in self._by_namespace

    def refusal(self, kind: Kind[Any], obj: Any, old: Any = None) -> Objection | None:
        """Why a quota would refuse a new object, or an update of `old`, if one would."""
        if kind is POD and self._lacks_critical_quota(obj):
            why = f"GKE admits a pod of {obj.spec.priority_class_name} only under a ResourceQuota"
            return Objection("Quota", f"{why} whose scopeSelector names that PriorityClass")
        for quota in self._by_namespace.get(obj.metadata.namespace, {}).values():
            if quota.covers(kind, obj) and (why := self._overrun(quota, kind, obj, old)):
                return Objection("Quota", f"ResourceQuota {quota.namespace}/{quota.name}: {why}")
        return None

    def admit(self, kind: Kind[Any], obj: Any, old: Any = None) -> Objection | None:
        """Count an object of a kind that is not watched, unless a quota refuses it."""
        if (refusal := self.refusal(kind, obj, old)) is None:
            self._changed(kind, old, obj)
        return refusal

    def charge(self, kind: Kind[Any], obj: Any, sign: int = 1) -> None:
        """Count an object. Pods, claims and ReplicaSets are counted as they are written."""
        for quota in self._by_namespace.get(obj.metadata.namespace, {}).values():
            if quota.covers(kind, obj) and not (kind is POD and obj.terminating):
                _add(quota.used, self._usage(kind, obj), sign)

    def charge_stuck(self, pod: Pod, sign: int = 1) -> None:
        """A pod that stays Terminating past its grace period counts only as an object."""
        for quota in self._by_namespace.get(pod.namespace, {}).values():
            if quota.covers(POD, pod):
                _add(quota.used, {"count/pods": NANO}, sign)

    def _lacks_critical_quota(self, pod: Pod) -> bool:
        """The API server's own configuration asks for one. The quota that GKE keeps for its own
        pods is the only sign of that."""
        if not pod.spec.priority_class_name.startswith("system-"):
            return False
        quotas = self._by_namespace.get(pod.namespace, {}).values()
        scopes = (each for quota in quotas for each in quota.scopes)
        return "gcp-critical-pods" in self._by_namespace.get("kube-system", ()) and not any(
            each.scope_name == "PriorityClass" and each.covers(pod) for each in scopes
        )

    def _changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD and old and new and _charged(old) == _charged(new):
            return  # It was only bound.
        for each, sign in ((old, -1), (new, 1)):
            if each is not None:
                self.charge(kind, each, sign)

    def _present(
        self, namespaces: Mapping[str, object], finished: Iterable[Pod], unborn: set[Workload]
    ) -> Iterator[tuple[Kind[Any], Any, int]]:
        """The objects in these namespaces, each with how many there are like it."""
        alike: dict[Hashable, list[Pod]] = {}
        for pod in (*self._api.objects[POD].values(), *finished):
            if pod.namespace in namespaces:
                spec, state = pod.spec, (pod.terminating, pod.finished)
                scoped_by = spec.priority_class_name, spec.active_deadline_seconds, pod.rules
                alike.setdefault((pod.namespace, pod.demand, scoped_by, state), []).append(pod)
        yield from ((POD, pods[0], len(pods)) for pods in alike.values())
        for kind in _WATCHED[1:]:
            stored = self._api.objects[kind].items()
            yield from ((kind, each, 1) for (home, _), each in stored if home in namespaces)
        for workload in self._workloads.by_name.values():
            if (
                workload.namespace in namespaces
                and workload.kind is not REPLICA_SET
                and workload not in unborn
            ):
                yield workload.kind, workload, 1

    def _overrun(self, quota: ResourceQuota, kind: Kind[Any], obj: Any, old: Any) -> str:
        usage = self._usage(kind, obj)
        if old is not None:
            usage = Counter(usage) - Counter(self._usage(kind, old))
        for name in self._pod_usage[obj.demand][1] if kind is POD else ():
            if name in quota.hard:
                return f"each container must state {name}"
        for name, most in quota.hard.items():
            if usage.get(name) and (total := quota.used[name] + usage[name]) > most:
                resource = name.removeprefix("requests.").removeprefix("limits.")
                amounts = (spelt(resource, from_nanos(resource, size)) for size in (total, most))
                return "{} would come to {} of {}".format(name, *amounts)
        return ""

    def _usage(self, kind: Kind[Any], obj: Any) -> Usage:
        if kind is POD:
            if obj.demand not in self._pod_usage:
                spec = copied(obj.spec)
                self._pod_usage[obj.demand] = _pod_usage(spec), list(_unstated(spec))
            return {"count/pods": NANO} if obj.finished else self._pod_usage[obj.demand][0]
        usage = {f"count/{resource_of(kind)}": NANO}
        if kind is VOLUME_CLAIM:
            for prefix in ("", f"{obj.class_name}.storageclass.storage.k8s.io/"):
                usage[f"{prefix}persistentvolumeclaims"] = NANO
                usage[f"{prefix}requests.storage"] = obj.size * NANO
        elif kind is RESOURCE_CLAIM:
            for name, count in _devices(obj).items():
                usage[f"{name}.deviceclass.resource.k8s.io/devices"] = count * NANO
        elif kind is SERVICE:
            usage["services.loadbalancers"] = NANO * (obj.spec.type == "LoadBalancer")
            usage["services.nodeports"] = NANO * _node_ports(obj.spec)
        if not kind.group:  # Core kinds have a plain name too.
            usage[kind.plural] = NANO
        return usage


def _devices(claim: ResourceClaim) -> Counter[str]:
    """By class, the most that the claim can be given."""
    total = Counter[str]()
    for request in claim.spec.devices.requests:
        most = Counter[str]()
        for ask in [request.exactly] if request.exactly else request.first_available:
            count = _MOST_DEVICES_OF_A_CLAIM if ask.allocation_mode == "All" else ask.count or 1
            most |= Counter({ask.device_class_name: count})
        total += most
    return total


def _node_ports(spec: _ServiceSpec) -> int:
    if spec.type == "LoadBalancer" and not spec.allocate_load_balancer_node_ports:
        return sum(bool(port.node_port) for port in spec.ports)
    return len(spec.ports) if spec.type in ("NodePort", "LoadBalancer") else 0


def _charged(pod: Pod) -> tuple[object, ...]:
    return pod.spec, pod.status, pod.terminating


def _add(tally: Counter[str], usage: Usage, times: int) -> None:
    for name, size in usage.items():
        tally[name] += times * size


def _pod_usage(spec: Doc) -> Usage:
    requests, limits = Counter(pod_total(spec, "requests")), pod_total(spec, "limits")
    overhead = in_nanos(spec.get("overhead", {}), "spec.overhead")
    requests.update(overhead)
    usage = {"pods": NANO, "count/pods": NANO}
    for name, size in requests.items():
        usage[f"requests.{name}"] = size
        if name in _COMPUTE or name.startswith("hugepages-"):
            usage[name] = size
    for name in _COMPUTE:  # The server counts no other resource's limits.
        if limits.get(name):
            usage[f"limits.{name}"] = limits[name] + overhead.get(name, 0)
    return usage


def _unstated(spec: Doc) -> Iterator[str]:
    for name, (field, resource) in () if spec.get("resources") else _MUST_BE_STATED.items():
        if any(resource not in sizes(each, field) for each in containers(spec)):
            yield name

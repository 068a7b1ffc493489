"""ResourceQuota. The API server enforces it, not the scheduler, so going over is a warning."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from bayplan._manifests.admission.resources import containers, pod_total, sizes
from bayplan._manifests.catalog import RESOURCE_QUOTA
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Manifest, error_context
from bayplan._objects import Doc, Fields, Pod, Requirement, as_struct, copied, nanos
from bayplan._objects.podspec import PodSpec, pod_affinity_terms
from bayplan._objects.quantity import NANO, ResourceList, from_nanos, in_nanos, spelt
from bayplan._objects.storage import PersistentVolumeClaim

T = TypeVar("T", Pod, PersistentVolumeClaim)

_ALIASES = {
    "cpu": "requests.cpu",
    "memory": "requests.memory",
    "ephemeral-storage": "requests.ephemeral-storage",
    "count/pods": "pods",
    "count/persistentvolumeclaims": "persistentvolumeclaims",
}
_MUST_BE_STATED = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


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
                return _is_best_effort(pod.spec)
            case "NotBestEffort":
                return not _is_best_effort(pod.spec)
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


class _Quota(Fields, frozen=True):
    spec: _Spec = _Spec()


def quota_overruns(
    inventory: Inventory,
    old: Iterable[Pod],
    new: Iterable[Pod],
    claims: Iterable[PersistentVolumeClaim],
) -> Iterator[tuple[Manifest, str]]:
    """Each quota for which the API server would refuse some of the `new` pods, and why."""
    if not (quotas := inventory[RESOURCE_QUOTA]):
        return
    before, after, held = _by_namespace(old), _by_namespace(new), _by_namespace(claims)
    for quota in quotas:
        if (home := quota.namespace) in after:
            with error_context(quota):
                for why in _overruns(quota.document(), before[home], after[home], held[home]):
                    yield quota, why


def _by_namespace(objects: Iterable[T]) -> defaultdict[str, list[T]]:
    found = defaultdict(list)
    for each in objects:
        found[each.metadata.namespace].append(each)
    return found


def _overruns(
    quota: Doc, old: Sequence[Pod], new: Sequence[Pod], claims: Sequence[PersistentVolumeClaim]
) -> Iterator[str]:
    spec = as_struct(quota, _Quota).spec
    hard = {_canonical(name): size for name, size in in_nanos(spec.hard, "spec.hard").items()}
    scopes = [*map(_Scope, spec.scopes), *spec.scope_selector.match_expressions]
    used: Counter[str] = Counter()
    added: set[str] = set()
    for pods in (old, new):
        first = {id(pod.spec): pod for pod in reversed(pods)}  # Replicas share one spec.
        for identity, count in Counter(id(pod.spec) for pod in pods).items():
            pod = first[identity]
            if all(scope.covers(pod) for scope in scopes):
                written = copied(pod.spec)
                usage = _usage(written)
                used.update({name: size * count for name, size in usage.items()})
                if pods is new:
                    added.update(usage)
                    for name in _unstated(written, hard):
                        yield f"it refuses {pod.key}, as each container must state {name}"
    if not scopes and any(
        v.persistent_volume_claim or v.ephemeral for p in new for v in p.spec.volumes
    ):
        for claim in claims:
            by_class = [f"{claim.class_name}.storageclass.storage.k8s.io/"] * bool(claim.class_name)
            for prefix in ("", *by_class):
                usage = Counter({f"{prefix}persistentvolumeclaims": NANO})
                usage[f"{prefix}requests.storage"] = claim.size * NANO
                used.update(usage)
                added.update(usage)
    for name, most in hard.items():
        if name in added and used[name] > most:
            resource = name.removeprefix("requests.").removeprefix("limits.")
            total, allowed = (spelt(resource, from_nanos(resource, n)) for n in (used[name], most))
            yield (
                f"{name} would come to {total} of {allowed}, so the API server would refuse some "
                "of what is placed here"
            )


def _canonical(name: str) -> str:
    return f"requests.{name}" if name.startswith("hugepages-") else _ALIASES.get(name, name)


def _is_best_effort(spec: PodSpec) -> bool:
    sized = [
        spec.resources,
        *(each.resources for each in (*spec.init_containers, *spec.containers)),
    ]
    return not any(
        nanos(given.get(name, 0))
        for resources in filter(None, sized)
        for given in (resources.requests, resources.limits)
        for name in ("cpu", "memory")
    )


def _usage(spec: Doc) -> Counter[str]:
    requests, limits = Counter(pod_total(spec, "requests")), pod_total(spec, "limits")
    overhead = in_nanos(spec.get("overhead", {}), "spec.overhead")
    requests.update(overhead)
    usage = Counter({f"requests.{name}": size for name, size in requests.items()})
    usage.update({f"limits.{n}": size + overhead.get(n, 0) for n, size in limits.items() if size})
    usage["pods"] = NANO
    return usage


def _unstated(spec: Doc, hard: dict[str, int]) -> Iterator[str]:
    if spec.get("resources"):
        return
    for name in _MUST_BE_STATED:
        field, _, resource = name.partition(".")
        if name in hard and any(resource not in sizes(each, field) for each in containers(spec)):
            yield name

"""Finds workloads: by name, by the pods that they own, and by the autoscalers that scale them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from bayplan._cluster import SelectorIndex
from bayplan._errors import InputError
from bayplan._manifests.catalog import AUTOSCALER, JOB, WORKLOADS
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Manifest, error_context, short_name
from bayplan._manifests.workload import NEXT_RUN, TEMPLATE_HASH, Autoscaling, PodSet, Workload
from bayplan._manifests.workload_kind import WorkloadKind
from bayplan._objects import REPLICA_SET, Kind, Pod, Selector, as_struct, dig
from bayplan._objects.meta import Labels, OwnerReference
from bayplan._wording import did_you_mean

_WORKERS = ("-worker", "-workers", "-node")
_SHORT = {(kind.api_version, kind.kind): short for kind, short in WORKLOADS.items()}


def is_spelt(kind: Kind[Any], spelt: str) -> bool:
    """Whether this names the kind as kubectl would take it: `deploy`, `deployments.apps`."""
    name, _, group = spelt.lower().partition(".")
    is_custom = "." in group.removeprefix(kind.api_version.rpartition("/")[2] + ".")
    names = (short_name(kind), kind.kind.lower(), kind.plural)
    return name in names and not (is_custom and kind in WORKLOADS)


def in_pods(workload: Workload, replicas: int) -> dict[Workload, int]:
    """The counts of pods that scaling comes to. One field may count several sets."""
    if not isinstance(workload, PodSet):
        return {workload: replicas}
    path = workload.layout.count_path
    together = [each for each in workload.siblings if path and each.layout.count_path == path]
    return {each: replicas * each.layout.pods_per_replica for each in together}


def autoscalers_in(
    inventory: Inventory, pod_sets: Iterable[PodSet]
) -> Iterable[tuple[str, Autoscaling, Manifest]]:
    """Each HorizontalPodAutoscaler, after the name of the workload that it scales."""
    targets = {(s.namespace, s.kind.kind, s.layout.parent): s.siblings for s in pod_sets}
    for manifest in inventory[AUTOSCALER]:
        with error_context(manifest):
            bounds = as_struct(manifest.document().get("spec", {}), Autoscaling, "spec")
        target = bounds.scale_target_ref
        if siblings := targets.get((manifest.namespace, target.kind, target.name)):
            for each in in_pods(main, 1) if (main := _main_set(siblings)) else ():
                least, most = (
                    in_pods(each, n)[each] for n in (bounds.min_replicas, bounds.max_replicas)
                )
                yield str(each), Autoscaling(target, most, least), manifest
            continue
        short = _SHORT.get(("apps/v1", target.kind)) or _SHORT.get(("v1", target.kind))
        yield f"{manifest.namespace}/{short}/{target.name}", bounds, manifest


class Workloads:
    """The workloads of a cluster."""

    def __init__(self, workloads: Iterable[Workload] = ()) -> None:
        self.by_name: dict[str, Workload] = {}
        """By `NAMESPACE/KIND/NAME`, with kubectl's short kinds: `shop/deploy/web`."""
        self._declared: dict[tuple[str, str], WorkloadKind] = {}
        """By group and kind."""
        self._pod_sets: dict[str, list[PodSet]] = {}
        """The sets of each custom workload, by the name of that workload."""
        self._by_labels = SelectorIndex[PodSet]()
        self.add(workloads)

    def add(self, workloads: Iterable[Workload]) -> None:
        for each in workloads:
            self.by_name[str(each)] = each
            if isinstance(each, PodSet):
                self._declared[each.kind.group, each.kind.kind] = each.kind
                self._pod_sets[_parent_name(each)] = each.siblings
                if (labels := each.layout.labels) and all(type(v) is str for v in labels.values()):
                    self._by_labels.add(each, Selector.of(labels), [each.namespace])

    def remove(self, workload: Workload) -> None:
        del self.by_name[str(workload)]
        if isinstance(workload, PodSet):
            self._by_labels.discard(workload)
            left = [each for each in self._pod_sets[_parent_name(workload)] if each is not workload]
            self._pod_sets[_parent_name(workload)] = left

    @property
    def kinds(self) -> list[Kind[Any]]:
        return [*WORKLOADS, *self._declared.values()]

    def pod_set_of(
        self, namespace: str, owner: OwnerReference | None, labels: Labels
    ) -> PodSet | None:
        """The part of a custom workload that has the pods with this owner and these labels."""
        if not (self._pod_sets and owner):
            return None
        found = [
            each
            for each in self._by_labels.matching(namespace, labels)
            # A TFJob's pods have the same labels as those of a PyTorchJob of its name.
            if (owner.name, _group(owner)) != (each.layout.parent, each.kind.group)
            or owner.kind == each.kind.kind
        ]
        if not found:
            above = self.direct_owner(namespace, owner)
            owner = (above and above.metadata.controller) or owner
            for kind in self._declared.values():
                # The owner of a ReplicaSet that is not in the input is told by the name.
                is_owner = (kind.group, kind.kind) == (_group(owner), owner.kind)
                revision = owner.kind == REPLICA_SET.kind and labels.get(kind.spec.revision_label)
                name = owner.name.removesuffix(f"-{revision}") if revision else owner.name
                key = f"{namespace}/{kind.short_name}/{name}"
                if (
                    is_owner
                    and key not in self._pod_sets
                    and isinstance(own := self.by_name.get(key), PodSet)
                ):
                    return own
                sets = self._pod_sets.get(key, ()) if is_owner or revision else ()
                found += (each for each in sets if not each.layout.labels)
            if len(found) > 1:
                found = [s for s in found if s.template_labels.items() <= labels.items()]
        most = max((len(each.layout.labels) for each in found), default=0)
        found = [each for each in found if len(each.layout.labels) == most]
        return found[0] if len(found) == 1 else None

    def direct_owner(self, namespace: str, owner: OwnerReference | None) -> Workload | None:
        if owner is None:
            return None
        short = _SHORT.get((owner.api_version, owner.kind))
        return self.by_name.get(f"{namespace}/{short}/{owner.name}")

    def owner_of(self, workload: Workload) -> Workload | None:
        """The workload that makes this one's decisions, as a Deployment does for a ReplicaSet."""
        # A Job manifest from `kubectl create job --from` names its CronJob, yet runs by itself.
        if workload.manifest.dumped or workload.kind is REPLICA_SET:
            owner = workload.metadata.controller
            if direct := self.direct_owner(workload.namespace, owner):
                return direct
            if owner and self._pod_sets and not isinstance(workload, PodSet):
                labels = dig(workload.document, "spec", "template", "metadata", "labels")
                labels = labels if isinstance(labels, dict) else {}
                return self.pod_set_of(workload.namespace, owner, labels)
        return None

    def of(self, pod: Pod) -> Workload | None:
        """The topmost workload above a pod: its Deployment rather than its ReplicaSet."""
        owner = pod.metadata.controller
        return self.pod_set_of(pod.namespace, owner, pod.labels) or self.built_in_above(pod)

    def built_in_above(self, pod: Pod) -> Workload | None:
        if (owner := pod.metadata.controller) is None:
            return None
        if direct := self.direct_owner(pod.namespace, owner):
            above = self.owner_of(direct)
            return direct if above is None or isinstance(above, PodSet) else above
        if owner.kind == REPLICA_SET.kind and TEMPLATE_HASH in pod.labels:
            name = owner.name.removesuffix(f"-{pod.labels[TEMPLATE_HASH]}")
            return self.by_name.get(f"{pod.namespace}/deploy/{name}")
        if owner.kind == JOB.kind and owner.name.endswith(NEXT_RUN):
            return self.by_name.get(f"{pod.namespace}/cj/{owner.name.removesuffix(NEXT_RUN)}")
        return None

    def name_of(self, pod: Pod) -> str:
        """The name of the pod's workload, even one that is not in the input. Else the pod's own."""
        if (owner := pod.metadata.controller) is None:
            return pod.key
        return str(self.of(pod) or f"{pod.namespace}/{owner.kind.lower()}/{owner.name}")

    def named(self, name: str, namespace: str) -> Workload:
        """As `all_named`. A custom workload stands for its workers."""
        return main_of(self.all_named(name, namespace), name)

    def all_named(self, name: str, namespace: str) -> Sequence[Workload]:
        """By `[NAMESPACE/]KIND/NAME`. Without one: the one in `namespace`, or the only one.

        Only a custom workload comes to several: its sets of pods.
        """
        *scope, spelt, own_name = name.split("/") if "/" in name else ("", name)
        kinds = [kind for kind in self.kinds if is_spelt(kind, spelt)]
        if not kinds or len(scope) > 1:
            raise InputError(
                f"{name!r} does not name a workload: write KIND/NAME or NAMESPACE/KIND/NAME, "
                f"where KIND is one of {', '.join(map(short_name, self.kinds))}"
            )
        known = self.names()
        endings = tuple(f"/{short_name(kind)}/{own_name}" for kind in kinds)
        for ending in endings:
            if found := known.get((scope[0] if scope else namespace) + ending):
                return found
        elsewhere = [key for key in known if key.endswith(endings)]
        if len(elsewhere) == 1 and not scope:
            return known[elsewhere[0]]
        if elsewhere:
            raise InputError(f"{name!r} could mean {' or '.join(sorted(elsewhere))}")
        hint = did_you_mean(own_name, [w.name for w in self.by_name.values() if w.kind in kinds])
        raise InputError(f"the input has no {kinds[0].kind} named {own_name!r}{hint}")

    def names(self) -> dict[str, Sequence[Workload]]:
        """Every name that stands for a workload, or for all the sets of a custom one."""
        single: dict[str, Sequence[Workload]] = {k: [each] for k, each in self.by_name.items()}
        return single | {name: sets for name, sets in self._pod_sets.items() if sets}


def main_of(found: Sequence[Workload], name: str) -> Workload:
    """The one that is meant, where the name of a custom workload stands for several."""
    if main := found[0] if len(found) == 1 else _main_set(found):
        return main
    raise InputError(f"{name!r} could mean {' or '.join(map(str, found))}")


def _main_set(sets: Sequence[Workload]) -> PodSet | None:
    """The set that is meant by a custom workload's own name, if that is plain."""
    counted = [each for each in sets if isinstance(each, PodSet) and each.layout.count_path]
    if len({each.layout.count_path for each in counted}) > 1:
        counted = [s for s in counted if s.name.removeprefix(s.layout.parent) in _WORKERS]
    return counted[-1] if counted else None


def _parent_name(pod_set: PodSet) -> str:
    return f"{pod_set.namespace}/{pod_set.kind.short_name}/{pod_set.layout.parent}"


def _group(owner: OwnerReference) -> str:
    return owner.api_version.rpartition("/")[0]

"""Workloads as the input gives them, whatever their kind, and which of them a pod belongs to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from bayplan._cluster import SelectorIndex
from bayplan._errors import InputError
from bayplan._manifests.catalog import AUTOSCALER, CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB, WORKLOADS
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import MAX_MADE_PODS, Manifest, error_context
from bayplan._manifests.pod_spec import check_pod
from bayplan._manifests.workload_kind import WorkloadKind
from bayplan._objects import (
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    STATEFUL_SET,
    VOLUME_CLAIM,
    Doc,
    Fields,
    Kind,
    ObjectMeta,
    Pod,
    Selector,
    as_struct,
    dig,
)
from bayplan._objects.meta import Labels, Named, OwnerReference
from bayplan._objects.selectors import LabelSelector, compile_selector
from bayplan._wording import did_you_mean

TEMPLATE_HASH = "pod-template-hash"
NEXT_RUN = "-next"
"""Ends the name of the Job that stands for a CronJob's next run."""

_WORKERS = ("-worker", "-workers", "-node")
_QUEUE = "kueue.x-k8s.io/queue-name"
_SHORT = {(kind.api_version, kind.kind): short for kind, short in WORKLOADS.items()}
_COUNT_OR_PERCENT = re.compile(r"([0-9]{1,9})(%?)")
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Pods = Annotated[int, msgspec.Meta(ge=0, le=MAX_MADE_PODS)]


def scaled(given: object, total: int, field: str, *, round_up: bool, most: int = 100) -> int:
    """A count, or a percentage of `total`, as in maxSurge. `most` is the highest percentage."""
    match = _COUNT_OR_PERCENT.fullmatch(str(given))
    if match and not match[2] and isinstance(given, int):
        return given
    if match and match[2] and (percent := int(match[1])) <= most:
        return -(-percent * total // 100) if round_up else percent * total // 100
    raise ValueError(f"{field}: {given!r} is neither a count nor a percentage such as 25%")


class _Ordinals(Fields, frozen=True):
    start: _Count = 0


class _RollingUpdate(Fields, frozen=True):
    partition: _Count = 0
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class _Strategy(Fields, frozen=True):
    type: Literal["", "RollingUpdate", "Recreate", "OnDelete"] = ""
    rolling_update: _RollingUpdate = _RollingUpdate()


class _OnCondition(Fields, frozen=True):
    type: str = ""


class _OnExitCodes(Fields, frozen=True):
    operator: str = "In"
    values: tuple[int, ...] = ()


class _FailureRule(Fields, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[_OnCondition, ...] = ()
    on_exit_codes: _OnExitCodes | None = None


class _FailurePolicy(Fields, frozen=True):
    rules: tuple[_FailureRule, ...] = ()


class WorkloadSpec(Fields, frozen=True):
    """The fields of all the workload kinds together."""

    template: dict[str, Any]
    selector: dict[str, Any] | None = None
    replicas: _Pods | None = None
    paused: bool = False
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()
    ordinals: _Ordinals = _Ordinals()
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    volume_claim_templates: tuple[dict[str, Any], ...] = ()
    parallelism: _Pods = 1
    completions: _Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: _Count | None = None
    backoff_limit_per_index: _Count | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()
    manual_selector: bool = False
    managed_by: str = ""
    suspend: bool = False


class _Target(Fields, frozen=True):
    kind: str
    name: str


class Autoscaling(Fields, frozen=True):
    """The spec of a HorizontalPodAutoscaler."""

    scale_target_ref: _Target
    max_replicas: _Count
    min_replicas: _Pods = 1


class _Selecting(Fields, frozen=True):
    selector: LabelSelector


class _SelectingByLabels(Fields, frozen=True):
    selector: dict[str, str]


class _Counts(Fields, frozen=True):
    replicas: int | None = None
    observed_generation: int = 0


class _Counted(Fields, frozen=True):
    spec: _Counts = _Counts()
    status: _Counts = _Counts()


_decode_counted = msgspec.json.Decoder(_Counted).decode


class Workload:
    """It never changes, so forks share it. What becomes of it is its controller's to know.

    Its JSON is parsed on demand: most workloads of a dumped cluster are never looked into.
    """

    shared_between_forks = True

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.kind: Kind[Any] = manifest.kind
        self.namespace, self.name = manifest.key

    @cached_property
    def metadata(self) -> ObjectMeta:
        with error_context(self.manifest):
            named: Named = self.manifest.decoded or as_struct(self.document, Named)
        return named.metadata

    @cached_property
    def document(self) -> Doc:
        return self.manifest.document()

    @cached_property
    def running(self) -> Workload | None:
        """What the cluster has of a workload that is given as a manifest too."""
        return Workload(self.manifest.running) if self.manifest.running else None

    @cached_property
    def is_applied(self) -> bool:
        """Whether it says what should be, not what is: a manifest, or an edited copy of a dump."""
        running = self.running
        edited = running is not None and running.document.get("spec") != self.document.get("spec")
        return edited or not self.manifest.dumped

    @property
    def is_dry_run(self) -> bool:
        """What `--dry-run=server` prints looks like a dump, but was never stored."""
        return bool(self.metadata.creation_timestamp) and not self.metadata.resource_version

    @property
    def uid(self) -> str:
        stored = (self.running or self).metadata.uid
        return stored or f"{self.namespace}/{self.kind.kind}/{self.name}"

    @property
    def spec_path(self) -> str:
        return "spec.jobTemplate.spec" if self.kind is CRON_JOB else "spec"

    @cached_property
    def spec(self) -> WorkloadSpec:
        given = dig(self.document, *self.spec_path.split("."))
        with error_context(self.manifest):
            if not isinstance(given, dict) or "template" not in given:
                raise ValueError(f"{self.spec_path}.template: must be given")
        with error_context(self.manifest, f"{self.spec_path}."):
            return as_struct(given, WorkloadSpec)

    @cached_property
    def selector(self) -> Selector:
        given = {"selector": self.spec.selector}
        with error_context(self.manifest, f"{self.spec_path}."):
            if self.kind is REPLICATION_CONTROLLER:
                given["selector"] = self.spec.selector or self.template_labels
                return Selector.of(as_struct(given, _SelectingByLabels).selector)
            if not self.spec.selector:
                raise ValueError("selector: must be given")
            return compile_selector(as_struct(given, _Selecting).selector)

    @property
    def template_labels(self) -> dict[str, str]:
        return dig(self.spec.template, "metadata", "labels") or {}

    @property
    def given_replicas(self) -> int | None:
        """`spec.replicas`, or else the running count, since applying a manifest keeps that."""
        if not self.is_applied:
            return self.counts.spec.replicas
        kept = self.running.given_replicas if self.running else None
        return kept if self.spec.replicas is None else self.spec.replicas

    def active_pods_wanted(self, parallelism: int | None) -> int:
        """How many pods a Job, or one run of a CronJob, has at a time."""
        spec, conditions = self.spec, self.status("conditions")
        is_over = isinstance(conditions, list) and any(
            dig(each, "type") in ("Complete", "Failed") and dig(each, "status") == "True"
            for each in conditions
        )
        if is_over or self.why_idle:
            return 0
        wanted = spec.parallelism if parallelism is None else parallelism
        if spec.completions is None:
            return wanted
        return max(0, min(wanted, spec.completions - self.pods_counted("succeeded")))

    def pods_counted(self, outcome: Literal["succeeded", "failed"]) -> int:
        """What a Job's status has counted so far."""
        return count if isinstance(count := self.status(outcome), int) else 0

    @property
    def why_idle(self) -> str:
        """Why the Job controller makes no pods for it, if it makes none."""
        if self.spec.managed_by not in ("", "kubernetes.io/job-controller"):
            return f"it is managed by {self.spec.managed_by}"
        # A Job for Kueue is written suspended, and runs as soon as its queue lets it.
        job = dig(self.document, "spec", "jobTemplate") if self.kind is CRON_JOB else self.document
        is_queued = any(dig(job, "metadata", field, _QUEUE) for field in ("labels", "annotations"))
        is_held = self.kind is CRON_JOB and dig(self.document, "spec", "suspend") is True
        return "it is suspended" if is_held or (self.spec.suspend and not is_queued) else ""

    @cached_property
    def counts(self) -> _Counted:
        """Decodes a few fields, where `spec` would keep the document of every dumped workload."""
        try:
            return _decode_counted(self.manifest.json)
        except ValueError:
            return _Counted(_Counts(self.spec.replicas))

    def status(self, field: str) -> Any:
        """A field of the status that the cluster has stored."""
        return dig((self.running or self).document, "status", field)

    @property
    def rolls_out(self) -> bool:
        """Whether a new template replaces the pods that run."""
        return self.kind in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET)

    def template_holders(self, other: Workload) -> tuple[Manifest, Manifest]:
        """The objects to compare, to tell whether two versions have the same template."""
        return self.manifest, other.manifest

    def rolling_limits(self, replicas: int) -> tuple[int, int]:
        """maxSurge and maxUnavailable of a Deployment or DaemonSet, in pods."""
        is_daemon_set = self.kind is DAEMON_SET
        field, given = (
            ("updateStrategy", self.spec.update_strategy.rolling_update)
            if is_daemon_set
            else ("strategy", self.spec.strategy.rolling_update)
        )
        surge, unavailable = (0, 1) if is_daemon_set else ("25%", "25%")
        surge = surge if given.max_surge is None else given.max_surge
        unavailable = unavailable if given.max_unavailable is None else given.max_unavailable
        with error_context(self.manifest, f"spec.{field}.rollingUpdate."):
            surge = scaled(surge, replicas, "maxSurge", round_up=True, most=10**9)
            unavailable = scaled(unavailable, replicas, "maxUnavailable", round_up=is_daemon_set)
        return surge, unavailable or int(not surge)

    def check(self) -> None:
        """Raise an InputError for any fault that would keep its controller from making pods."""
        with error_context(self.manifest, f"{self.spec_path}.template."):
            check_pod(self.spec.template)
        selects = self.kind not in (JOB, CRON_JOB) or self.spec.manual_selector
        if selects and not self.selector.matches(self.template_labels):
            with error_context(self.manifest):
                raise ValueError(f"{self.spec_path}.selector: does not match the pods' labels")
        for number, claim in enumerate(self.spec.volume_claim_templates):
            with error_context(self.manifest, f"spec.volumeClaimTemplates[{number}]."):
                if not isinstance(dig(claim, "metadata", "name"), str):
                    raise ValueError("metadata.name: must be given")
                VOLUME_CLAIM.convert(claim)
        self.rolling_limits(1)

    def __str__(self) -> str:
        return f"{self.namespace}/{short_name(self.kind)}/{self.name}"

    def __repr__(self) -> str:
        return f"<Workload {self}>"


class SetLayout(NamedTuple):
    whole: str
    """The name of the object that the set is part of."""
    labels: Doc
    """Those by which its pods are known. A value is None if the input does not tell it."""
    pods_per_replica: int
    count_path: str
    """The field that scaling sets. Empty if the count is fixed."""
    template_path: str
    is_blue_green: bool
    is_finished: bool
    referent: Manifest | None = None
    """The workload whose template it uses, as a Rollout with a workloadRef does."""


class PodSet(Workload):
    """The like pods of a custom workload. Its manifest is the Deployment that would run them."""

    kind: WorkloadKind

    def __init__(
        self, manifest: Manifest, layout: SetLayout, siblings: list[PodSet], before: SetLayout
    ) -> None:
        super().__init__(manifest)
        self.layout, self.siblings = layout, siblings
        self.running = PodSet(manifest.running, before, [], before) if manifest.running else None

    @property
    def rolls_out(self) -> bool:
        return bool(self.kind.spec.strategies)

    def template_holders(self, other: Workload) -> tuple[Manifest, Manifest]:
        ours, theirs = self.layout.referent, isinstance(other, PodSet) and other.layout.referent
        return (ours, theirs) if ours and theirs else (self.manifest, other.manifest)

    def rolling_limits(self, replicas: int) -> tuple[int, int]:
        size = self.layout.pods_per_replica
        surge, unavailable = super().rolling_limits(replicas // size)
        return surge * size, unavailable * size

    def check(self) -> None:
        with error_context(self.manifest, f"{self.layout.template_path}."):
            check_pod(self.spec.template)
        self.rolling_limits(1)


def short_name(kind: Kind[Any]) -> str:
    return kind.short_name if isinstance(kind, WorkloadKind) else WORKLOADS[kind]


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
    targets = {(s.namespace, s.kind.kind, s.layout.whole): s.siblings for s in pod_sets}
    for manifest in inventory[AUTOSCALER]:
        with error_context(manifest, "spec."):
            bounds = as_struct(manifest.document().get("spec", {}), Autoscaling)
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
        self._wholes: dict[str, list[PodSet]] = {}
        """The sets of each custom workload, by its own name."""
        self._by_labels = SelectorIndex[PodSet]()
        self.add(workloads)

    def add(self, workloads: Iterable[Workload]) -> None:
        for each in workloads:
            self.by_name[str(each)] = each
            if isinstance(each, PodSet):
                self._declared[each.kind.group, each.kind.kind] = each.kind
                self._wholes[_whole_name(each)] = each.siblings
                if (labels := each.layout.labels) and all(type(v) is str for v in labels.values()):
                    self._by_labels.add(each, Selector.of(labels), [each.namespace])

    def remove(self, workload: Workload) -> None:
        del self.by_name[str(workload)]
        if isinstance(workload, PodSet):
            self._by_labels.discard(workload)
            left = [each for each in self._wholes[_whole_name(workload)] if each is not workload]
            self._wholes[_whole_name(workload)] = left

    @property
    def kinds(self) -> list[Kind[Any]]:
        return [*WORKLOADS, *self._declared.values()]

    def pod_set_of(
        self, namespace: str, owner: OwnerReference | None, labels: Labels
    ) -> PodSet | None:
        """The part of a custom workload that has the pods with this owner and these labels."""
        if not (self._wholes and owner):
            return None
        found = [
            each
            for each in self._by_labels.matching(namespace, labels)
            # A TFJob's pods have the same labels as those of a PyTorchJob of its name.
            if (owner.name, _group(owner)) != (each.layout.whole, each.kind.group)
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
                    and key not in self._wholes
                    and isinstance(own := self.by_name.get(key), PodSet)
                ):
                    return own
                sets = self._wholes.get(key, ()) if is_owner or revision else ()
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
            if owner and self._wholes and not isinstance(workload, PodSet):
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
        return single | {name: sets for name, sets in self._wholes.items() if sets}


def main_of(found: Sequence[Workload], name: str) -> Workload:
    """The one that is meant, where the name of a custom workload stands for several."""
    if main := found[0] if len(found) == 1 else _main_set(found):
        return main
    raise InputError(f"{name!r} could mean {' or '.join(map(str, found))}")


def _main_set(sets: Sequence[Workload]) -> PodSet | None:
    """The set that is meant by a custom workload's own name, if that is plain."""
    counted = [each for each in sets if isinstance(each, PodSet) and each.layout.count_path]
    if len({each.layout.count_path for each in counted}) > 1:
        counted = [s for s in counted if s.name.removeprefix(s.layout.whole) in _WORKERS]
    return counted[-1] if counted else None


def _whole_name(pod_set: PodSet) -> str:
    return f"{pod_set.namespace}/{pod_set.kind.short_name}/{pod_set.layout.whole}"


def _group(owner: OwnerReference) -> str:
    return owner.api_version.rpartition("/")[0]

"""Workloads as the input gives them, whatever their kind, and the fields that are read of them."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from bayplan._errors import InputError
from bayplan._manifests.catalog import CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB
from bayplan._manifests.manifest import MAX_MADE_PODS, Manifest, error_context, short_name
from bayplan._manifests.pod_validation import check_pod
from bayplan._manifests.template_hash import last_applied
from bayplan._manifests.workload_kind import WorkloadKind
from bayplan._objects import (
    REPLICATION_CONTROLLER,
    STATEFUL_SET,
    VOLUME_CLAIM,
    Doc,
    Fields,
    Kind,
    ObjectMeta,
    Selector,
    as_struct,
    decode_struct,
    dig,
)
from bayplan._objects.meta import Named
from bayplan._objects.selectors import LabelSelector, compile_selector

TEMPLATE_HASH = "pod-template-hash"
NEXT_RUN = "-next"
"""Ends the name of the Job that stands for a CronJob's next run."""

_QUEUE = "kueue.x-k8s.io/queue-name"
_COUNT_OR_PERCENT = re.compile(r"([0-9]{1,9})(%?)")
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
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
    active_deadline_seconds: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()
    pod_replacement_policy: str = ""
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


class _Counts(Fields, frozen=True):
    replicas: int | None = None
    observed_generation: int = 0


class _Counted(Fields, frozen=True):
    spec: _Counts = _Counts()
    status: _Counts = _Counts()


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
        return self.manifest.is_applied

    @property
    def is_dry_run(self) -> bool:
        """What `--dry-run=server` prints looks like a dump, but was never stored."""
        return bool(self.metadata.creation_timestamp) and not self.metadata.resource_version

    @property
    def is_being_deleted(self) -> bool:
        """A finalizer can keep it for good, but its controller no longer acts."""
        return bool(self.manifest.dump and (self.running or self).metadata.deletion_timestamp)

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
            return as_struct(given, WorkloadSpec, self.spec_path)

    @cached_property
    def selector(self) -> Selector:
        given, path = self.spec.selector, f"{self.spec_path}.selector"
        with error_context(self.manifest):
            if self.kind is REPLICATION_CONTROLLER:
                return Selector.of(as_struct(given or self.template_labels, dict[str, str], path))
            if not given:
                raise ValueError(f"{path}: must be given")
            return compile_selector(as_struct(given, LabelSelector, path))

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

    @property
    def drops_replicas(self) -> bool:
        """An apply removes the fields that the last one set and that it does not."""
        if self.running is None or self.spec.replicas is not None:
            return False
        return dig(last_applied(self.running.document), "spec", "replicas") is not None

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
            return decode_struct(self.manifest.json, _Counted)
        except ValueError:
            return _Counted(_Counts(self.spec.replicas))

    def status(self, field: str) -> Any:
        """A field of the status that the cluster has stored."""
        return dig((self.running or self).document, "status", field)

    @cached_property
    def replica_failure(self) -> str:
        """Why the cluster's own controller cannot create pods, if its status says that."""
        conditions = None if self.is_applied else self.status("conditions")
        for each in conditions if isinstance(conditions, list) else ():
            if dig(each, "type") == "ReplicaFailure" and dig(each, "status") == "True":
                message = each.get("message") or "`kubectl describe` has its message"
                if each.get("reason") != "FailedDelete":
                    return f"the cluster reports ReplicaFailure: {message}"
        return ""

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
            fault = f"{self.spec_path}.selector: does not match the pods' labels"
            raise InputError(f"{self.manifest}: {fault}")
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
    parent: str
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

"""An object whose controller makes pods, whatever its kind."""

from __future__ import annotations

from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec

from bayplan._errors import InputError
from bayplan._manifests.catalog import CRON_JOB, DAEMON_SET, JOB, WORKLOADS
from bayplan._manifests.manifest import MAX_MADE_PODS, Manifest, error_context
from bayplan._objects import (
    REPLICATION_CONTROLLER,
    Doc,
    Fields,
    Kind,
    ObjectMeta,
    Pod,
    Selector,
    as_struct,
    dig,
)
from bayplan._objects.meta import Named
from bayplan._objects.selectors import LabelSelector, compile_selector
from bayplan._wording import did_you_mean

DEFAULT_BACKOFF_LIMIT = 6

_Count = Annotated[int, msgspec.Meta(ge=0)]
_Pods = Annotated[int, msgspec.Meta(ge=0, le=MAX_MADE_PODS)]


class _Ordinals(Fields, frozen=True):
    start: _Count = 0


class _Rolling(Fields, frozen=True):
    partition: _Count = 0


class _Strategy(Fields, frozen=True):
    type: str = ""
    rolling_update: _Rolling = _Rolling()


class _OnCondition(Fields, frozen=True):
    type: str = ""


class _FailureRule(Fields, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[_OnCondition, ...] = ()


class _FailurePolicy(Fields, frozen=True):
    rules: tuple[_FailureRule, ...] = ()


class WorkloadSpec(Fields, frozen=True):
    """The fields of all the workload kinds together."""

    template: dict[str, Any]
    selector: dict[str, Any] | None = None
    replicas: _Pods | None = None
    parallelism: _Pods = 1
    completions: _Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: _Count = DEFAULT_BACKOFF_LIMIT
    backoff_limit_per_index: _Count | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()
    manual_selector: bool = False
    suspend: bool = False
    paused: bool = False
    ordinals: _Ordinals = _Ordinals()
    update_strategy: _Strategy = _Strategy()
    volume_claim_templates: tuple[dict[str, Any], ...] = ()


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
    replicas: int = 0
    observed_generation: int = 0


class _Counted(Fields, frozen=True):
    spec: _Counts = _Counts()
    status: _Counts = _Counts()


_decode_counted = msgspec.json.Decoder(_Counted).decode


class Workload:
    """Its JSON is parsed on demand: most workloads of a dumped cluster are never looked into."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.kind: Kind[Any] = manifest.kind
        self.namespace, self.name = manifest.key
        self.pods: list[Pod] = []
        """Its pods in the input, given or made."""
        self.pods_found = 0
        """How many pods it was found with, terminating ones aside."""
        self.scaled_to: int | None = None
        self.autoscaler: Autoscaling | None = None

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
    def replicas(self) -> int:
        """How many pods it wants at one time. For a DaemonSet, how many it has."""
        if self.scaled_to is not None and self.kind not in (JOB, CRON_JOB):
            return self.scaled_to
        if self.kind is DAEMON_SET:
            return len(self.pods)
        if self.kind in (JOB, CRON_JOB):
            return self._active_wanted()
        wanted = self.spec.replicas
        if wanted is None:  # Left to an autoscaler: applying keeps the count.
            wanted = self.running.replicas if self.running else self.pods_found or 1
        if self.autoscaler and wanted:  # An autoscaler leaves a count of 0 alone.
            return max(self.autoscaler.min_replicas, min(wanted, self.autoscaler.max_replicas))
        return wanted

    def count_if_observed(self) -> int:
        """`spec.replicas` if a controller has observed the workload, else 0.

        This decodes two fields, where `spec` would keep every dumped workload's document.
        """
        try:
            counted = _decode_counted(self.manifest.json)
        except ValueError:
            return 0
        return counted.spec.replicas if counted.status.observed_generation else 0

    def _active_wanted(self) -> int:
        spec, stored = self.spec, (self.running or self).document
        conditions = dig(stored, "status", "conditions")
        over = isinstance(conditions, list) and any(
            dig(c, "type") in ("Complete", "Failed") and dig(c, "status") == "True"
            for c in conditions
        )
        if over or spec.suspend or dig(self.document, "spec", "suspend") is True:
            return 0
        wanted = spec.parallelism if self.scaled_to is None else self.scaled_to
        if spec.completions is None:
            return wanted
        return max(0, min(wanted, spec.completions - self.pods_ended("succeeded")))

    def pods_ended(self, how: Literal["succeeded", "failed"]) -> int:
        """What a Job's status has counted so far."""
        count = dig((self.running or self).document, "status", how)
        return count if isinstance(count, int) else 0

    def __str__(self) -> str:
        return f"{self.namespace}/{WORKLOADS[self.kind]}/{self.name}"

    def __repr__(self) -> str:
        return f"<Workload {self}>"


def find_workload(workloads: dict[str, Workload], name: str, namespace: str) -> Workload:
    """By `[NAMESPACE/]KIND/NAME`. With no namespace: the one in `namespace`, or the only one."""
    *scope, spelt, short_name = name.split("/") if "/" in name else ("", name)
    kinds = [
        kind
        for kind, short in WORKLOADS.items()
        if spelt.lower().partition(".")[0] in (short, kind.kind.lower(), kind.plural)
    ]
    if not kinds or len(scope) > 1:
        raise InputError(
            f"{name!r} does not name a workload: write KIND/NAME or NAMESPACE/KIND/NAME, "
            f"where KIND is one of {', '.join(WORKLOADS.values())}"
        )
    ending = f"/{WORKLOADS[kinds[0]]}/{short_name}"
    if found := workloads.get((scope[0] if scope else namespace) + ending):
        return found
    elsewhere = [key for key in workloads if key.endswith(ending)]
    if len(elsewhere) == 1 and not scope:
        return workloads[elsewhere[0]]
    if elsewhere:
        raise InputError(f"{name!r} could mean {' or '.join(sorted(elsewhere))}")
    hint = did_you_mean(short_name, [w.name for w in workloads.values() if w.kind is kinds[0]])
    raise InputError(f"the input has no {kinds[0].kind} named {short_name!r}{hint}")

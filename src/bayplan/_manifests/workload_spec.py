"""The fields that bayplan reads of a workload's spec, and of an autoscaler's."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

import msgspec

from bayplan._manifests.manifest import MAX_MADE_PODS
from bayplan._objects import (
    Fields,
)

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

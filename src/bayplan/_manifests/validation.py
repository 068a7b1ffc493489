"""The manifests that the API server's validation would refuse to create, or to apply."""

from collections.abc import Iterator
from typing import Any

from bayplan._manifests.catalog import (
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    PRIORITY_CLASS,
    WORKLOADS,
)
from bayplan._manifests.manifest import Manifest
from bayplan._manifests.pod_validation import (
    DNS_LABEL_RULE,
    is_dns_label,
    metadata_faults,
    pod_faults,
)
from bayplan._manifests.snapshot import template_changed
from bayplan._manifests.template_hash import last_applied, normal_form, template_of
from bayplan._objects import (
    DISRUPTION_BUDGET,
    NAMESPACE,
    POD,
    REPLICA_SET,
    SERVICE,
    STATEFUL_SET,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Doc,
    Kind,
    as_struct,
    dig,
    nanos,
)
from bayplan._objects.meta import Named, is_subdomain

# A Job's name becomes a label's value, and a CronJob adds 11 characters to make one.
_LONGEST_NAME: dict[Kind[Any], int] = {JOB: 63, CRON_JOB: 52}
# The fields of a spec that no update may change, with what leaving one out means.
_IMMUTABLE: dict[Kind[Any], Doc] = {
    **{kind: {"selector": None} for kind in (DEPLOYMENT, REPLICA_SET, DAEMON_SET)},
    STATEFUL_SET: {"selector": None, "serviceName": "", "podManagementPolicy": "OrderedReady"},
    JOB: {"completionMode": "NonIndexed", "backoffLimitPerIndex": None},
    VOLUME_CLAIM: {"accessModes": None, "volumeMode": "Filesystem"},
}
# Likewise for the kinds that have no spec.
_IMMUTABLE_IN_CLASS: dict[Kind[Any], Doc] = {
    PRIORITY_CLASS: {"value": 0, "preemptionPolicy": "PreemptLowerPriority"},
    STORAGE_CLASS: {
        "provisioner": "",
        "parameters": {},
        "reclaimPolicy": "Delete",
        "volumeBindingMode": "Immediate",
    },
}
_CANNOT_CHANGE = "cannot be changed: the running object has to be deleted first"
_STAYS_ON_DELETE = (
    "the running object has it, and type OnDelete forbids it: add `rollingUpdate: null` to drop it"
)


def validation_faults(manifest: Manifest, document: Doc) -> list[str]:
    """Why the API server would refuse the manifest, its name apart. Each leads with its field."""
    kind, faults = manifest.kind, list[str]()
    if kind is POD:
        return pod_faults(document, ("Always", "OnFailure", "Never"), ())
    try:
        metadata = as_struct(document, Named).metadata
        faults += metadata_faults(metadata.labels, metadata.annotations)
        spec, running = document.get("spec"), manifest.running
        value, is_built_in = document.get("value"), manifest.name.startswith("system-")
        if kind is PRIORITY_CLASS and isinstance(value, int) and value > 10**9 and not is_built_in:
            faults.append("value: may be at most 1000000000")
        if running and kind in _IMMUTABLE_IN_CLASS:
            old = running.document()
            changed = _changed(_IMMUTABLE_IN_CLASS[kind], document, old, running)
            faults += (f"{field}: {_CANNOT_CHANGE}" for field in changed)
        if isinstance(spec, dict):
            faults += _workload_faults(kind, spec) if kind in WORKLOADS else ()
            if kind is DISRUPTION_BUDGET and spec.keys() >= {"minAvailable", "maxUnavailable"}:
                faults.append("spec: may have only one of minAvailable and maxUnavailable")
            if running and (kind in _IMMUTABLE or kind is VOLUME):
                faults += _update_faults(manifest, running, spec)
    except ValueError as error:
        faults.append(str(error))
    return faults


def name_faults(manifest: Manifest) -> Iterator[str]:
    kind, name = manifest.kind, manifest.name
    if kind in (NAMESPACE, SERVICE, STATEFUL_SET):
        if not is_dns_label(name):
            yield f"metadata.name: {DNS_LABEL_RULE}"
    elif not is_subdomain(name) or len(name) > _LONGEST_NAME.get(kind, 253):
        longest = _LONGEST_NAME.get(kind, 253)
        yield f"metadata.name: must be up to {longest} of a-z, 0-9, and within them - and ."
    if manifest.namespace and not is_dns_label(manifest.namespace):
        yield f"metadata.namespace: {DNS_LABEL_RULE}"


def _workload_faults(kind: Kind[Any], spec: Doc) -> Iterator[str]:
    template = template_of(kind, {"spec": spec})
    path = "spec.jobTemplate.spec" if kind is CRON_JOB else "spec"
    claims = [str(dig(each, "metadata", "name")) for each in _claim_templates(spec)]
    policies = ("OnFailure", "Never") if kind in (JOB, CRON_JOB) else ("Always",)
    yield from (f"{path}.template.{fault}" for fault in pod_faults(template, policies, claims))
    if kind is CRON_JOB and not spec.get("schedule"):
        yield "spec.schedule: must be given"
    if kind in (JOB, CRON_JOB):
        job = (dig(spec, "jobTemplate", "spec") if kind is CRON_JOB else spec) or {}
        yield from (f"{path}.{fault}" for fault in _job_faults(job, template))
        return
    if dig(template, "spec", "activeDeadlineSeconds") is not None:
        yield "spec.template.spec.activeDeadlineSeconds: may be given only in a Job or a Pod"
    if kind in _IMMUTABLE and not _plain(spec.get("selector")):
        yield "spec.selector: may not be empty"
    yield from _strategy_faults(kind, spec)


def _job_faults(spec: Doc, template: Doc) -> Iterator[str]:
    is_indexed = dig(spec, "completionMode") == "Indexed"
    if is_indexed and "parallelism" in spec and "completions" not in spec:
        yield "completions: must be given in an Indexed Job"
    if dig(spec, "backoffLimitPerIndex") is not None and not is_indexed:
        yield "backoffLimitPerIndex: may be given only in an Indexed Job"
    if dig(spec, "podFailurePolicy") and dig(template, "spec", "restartPolicy") == "OnFailure":
        yield "podFailurePolicy: may be given only with restartPolicy Never"


def _strategy_faults(kind: Kind[Any], spec: Doc) -> Iterator[str]:
    if kind not in (DEPLOYMENT, DAEMON_SET, STATEFUL_SET):
        return
    field, other = (
        ("strategy", "Recreate") if kind is DEPLOYMENT else ("updateStrategy", "OnDelete")
    )
    chosen, rolling = dig(spec, field, "type"), dig(spec, field, "rollingUpdate")
    if chosen == other:
        if rolling is not None and kind is not DAEMON_SET:
            yield f"spec.{field}.rollingUpdate: may not be given with type {other}"
    elif chosen and chosen != "RollingUpdate":
        yield f"spec.{field}.type: must be RollingUpdate or {other}"
    elif isinstance(rolling, dict) and kind is not STATEFUL_SET:
        surges = rolling.get("maxSurge", int(kind is DEPLOYMENT)) not in (0, "0%")
        stops = rolling.get("maxUnavailable", 1) not in (0, "0%")
        if not (surges or stops):
            yield f"spec.{field}.rollingUpdate: maxSurge and maxUnavailable may not both be 0"
        elif surges and stops and kind is DAEMON_SET:
            yield f"spec.{field}.rollingUpdate: maxUnavailable must be 0 when maxSurge is not"


def _update_faults(manifest: Manifest, running: Manifest, spec: Doc) -> Iterator[str]:
    kind, document = manifest.kind, running.document()
    old = dig(document, "spec")
    if not isinstance(old, dict):
        return
    # A volume may be given an affinity once.
    fixed = {"nodeAffinity": spec.get("nodeAffinity")} if kind is VOLUME else _IMMUTABLE[kind]
    yield from (f"spec.{field}: {_CANNOT_CHANGE}" for field in _changed(fixed, spec, old, running))
    if kind is STATEFUL_SET:
        if [*map(_claim, _claim_templates(spec))] != [*map(_claim, _claim_templates(old))]:
            yield f"spec.volumeClaimTemplates: {_CANNOT_CHANGE}"
        if _keeps_rolling_update(manifest, document):
            yield f"spec.updateStrategy.rollingUpdate: {_STAYS_ON_DELETE}"
    elif kind is JOB:
        is_resized = "completions" in spec and spec["completions"] != old.get("completions")
        if is_resized and old.get("completionMode") != "Indexed":
            yield f"spec.completions: {_CANNOT_CHANGE}"
        # Where the pods of a Job go may change until it first starts.
        is_waiting = old.get("suspend") and not dig(document, "status", "startTime")
        if not is_waiting and template_changed(manifest, running):
            yield f"spec.template: {_CANNOT_CHANGE}"
    elif kind is VOLUME_CLAIM:
        name = old.get("storageClassName")
        if name is not None and spec.get("storageClassName", name) != name:
            yield f"spec.storageClassName: {_CANNOT_CHANGE}"
        size, capacity = _size(spec), dig(document, "status", "capacity", "storage")
        if capacity and 0 < size < _size(old) and size <= nanos(capacity):
            yield "spec.resources.requests.storage: a claim cannot shrink"


def _keeps_rolling_update(manifest: Manifest, stored: Doc) -> bool:
    """An apply drops only what the last one set, and the API server fills this field in itself."""
    strategy = dig(manifest.as_written(), "spec", "updateStrategy")
    if manifest.dumped or dig(strategy, "type") != "OnDelete" or "rollingUpdate" in strategy:
        return False
    path = "spec", "updateStrategy", "rollingUpdate"
    return dig(stored, *path) is not None and dig(last_applied(stored), *path) is None


def _changed(defaults: Doc, new: Doc, old: Doc, running: Manifest) -> Iterator[str]:
    for field, default in defaults.items():
        # An apply may leave a field that it does not name, and a snapshot may have left one out.
        is_known = field in new and (field in old or not running.is_trimmed)
        if is_known and _plain(new[field]) != _plain(old.get(field, default)):
            yield field


def _claim_templates(spec: Doc) -> list[Any]:
    templates = spec.get("volumeClaimTemplates")
    return templates if isinstance(templates, list) else []


def _size(claim: object) -> int:
    return nanos(str(dig(claim, "resources", "requests", "storage") or 0))


def _claim(template: object) -> list[object]:
    """Those fields of a claim template that a snapshot keeps too."""
    spec = dig(template, "spec")
    named = [dig(template, "metadata", "name"), _plain(dig(template, "metadata", "labels") or {})]
    fields = [dig(spec, field) for field in ("accessModes", "storageClassName")]
    return [*named, *fields, dig(spec, "volumeMode") or "Filesystem", _size(spec)]


def _plain(value: object) -> object:
    """A part of a spec without its empty fields."""
    return normal_form(DEPLOYMENT, value) if isinstance(value, dict) else value

"""Cuts an object down for a snapshot, and compares a template with one that was cut down.

A field is kept only if it is listed here or in a struct, so that env values, commands and drivers'
parameters stay out whatever they are called.
"""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from msgspec import inspect

from bayplan._documents import Place
from bayplan._manifests.catalog import (
    AUTOSCALER,
    CLAIM_TEMPLATE,
    CLUSTER_KINDS,
    NODE_POOL,
    WORKLOADS,
)
from bayplan._manifests.karpenter import STRUCTS
from bayplan._manifests.manifest import Manifest
from bayplan._manifests.references import OVERRIDDEN, REFERENCE_FIELDS
from bayplan._manifests.security_fields import SecuredPod
from bayplan._manifests.template_hash import accepted_hashes, is_accepted, normal_form, template_of
from bayplan._manifests.workload_kind import fields_named
from bayplan._objects import (
    DISRUPTION_BUDGET,
    KINDS,
    NODE,
    POD,
    VOLUME_CLAIM,
    Doc,
    Kind,
    ObjectMeta,
    dig,
    merge_patch,
)
from bayplan._objects.devices import ClaimSpec

Shape = Literal[True] | Mapping[str, "Shape"]
"""True keeps a value whole. A mapping keeps those fields of an object, or of a list's objects."""

OPENING = b'{"apiVersion":"v1","kind":"List","items":['
"""A snapshot's first line. It is all that marks one that was made from files."""
_FIRST_LINE = re.compile(re.escape(OPENING) + rb"\r?\n")
HASHES = "templateHashes"

_ANNOTATIONS = (
    "bayplan/*",
    "batch.kubernetes.io/job-completion-index",
    "container.apparmor.security.beta.kubernetes.io/*",
    "batch.kubernetes.io/job-index-failure-count",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "controller.kubernetes.io/pod-deletion-cost",
    "deployment.kubernetes.io/revision",
    "karpenter.sh/do-not-*",
    "kubernetes.io/config.mirror",
    "kubernetes.io/limit-ranger",
    "pv.kubernetes.io/*",
    "resource.kubernetes.io/extended-resource-claim",
    "resource.kubernetes.io/pod-claim-name",
    "scheduler.alpha.kubernetes.io/defaultTolerations",
    "scheduler.alpha.kubernetes.io/node-selector",
    "scheduler.alpha.kubernetes.io/preferAvoidPods",
    "scheduler.alpha.kubernetes.io/tolerationsWhitelist",
    "*seccomp.security.alpha.kubernetes.io/*",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "storageclass.*kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
    "vpaUpdates",
)
_COPIES_OF_THE_OBJECT = ("*last-applied*", "kapp.k14s.io/original*", "*/applied")
# A patch that takes from a pod's shape what snapshots without hashes never had.
_ADDED_LATER = {
    "spec": {
        "hostUsers": None,
        "volumes": {"image": None},
        "containers": {"restartPolicyRules": None},
        "initContainers": {"restartPolicyRules": None},
    }
}
_ONLY_FOR_DRIVERS = "opaque"
_NEVER = ("env", "envFrom", "command", "args", "managedFields")
# What may be kept of a workload's message. Kubernetes' own admission plugins name only objects and
# amounts, but a webhook, a policy or validation may quote any value of the pod.
_HARMLESS = re.compile(
    r'pods "[^"]*" is forbidden: \[?(exceeded quota|failed quota|status unknown for quota'
    r"|violates PodSecurity|(maximum|minimum) \S+ usage per|\S+ max limit to request ratio"
    r"|no PriorityClass|pod rejected: RuntimeClass|error looking up service account).*"
    r'|admission webhook "[^"]*" denied the request'
    r"""|pods "[^"]*" is forbidden: ValidatingAdmissionPolicy '[^']*'"""
)


def is_in_snapshot(place: object) -> bool:
    return isinstance(place, Place) and bool(_FIRST_LINE.match(place.text.data))


def template_changed(applied: Manifest, running: Manifest) -> bool | None:
    """Whether applying one workload changes the template of the other.

    None if they are alike in all that a snapshot has kept, and it has no hash of the rest.
    """
    kind, new, old = applied.kind, applied.as_written(), running.document()
    uid, hashes = str(dig(old, "metadata", "uid")), _hashes(running, old)
    template = template_of(kind, new)
    if hashes and not (applied.is_trimmed or HASHES in new):
        return not is_accepted(kind, template, uid, hashes)
    shape = (
        _pod()
        if hashes
        else merge_patch(_placement(), _ADDED_LATER) | {"metadata": _keep("labels")}
    )
    first, second = (Trimmer().cut(each, shape) for each in (template, template_of(kind, old)))
    if normal_form(kind, first) != normal_form(kind, second):
        return True
    if hashes and dig(new, "metadata", "uid") == uid and (own := _hashes(applied, new)):
        return own[0] not in hashes
    return None


def _hashes(manifest: Manifest, document: Doc) -> list[str]:
    if isinstance(kept := document.get(HASHES), list):
        return kept
    return [] if manifest.is_trimmed else accepted_hashes(manifest.kind, document)


class Trimmer:
    def __init__(self, annotations: Iterable[str] = ()) -> None:
        """`annotations` are patterns for the keys to keep besides those that we read."""
        patterns = (*_ANNOTATIONS, *annotations)
        self._keeps = cache(
            lambda key: _matches(key, patterns) and not _matches(key, _COPIES_OF_THE_OBJECT)
        )

    def __call__(self, kind: Kind[Any], document: Doc, *, is_whole: bool) -> Doc:
        """`is_whole` is false for an object that comes from a snapshot itself."""
        head = {"apiVersion": kind.api_version, "kind": kind.kind}
        body: Doc = (
            self.cut(document, _shapes()[kind]) if kind in _shapes() else self._scrub(document)
        )
        if is_whole and (kind is POD or kind in WORKLOADS):
            spec = (body if kind is POD else template_of(kind, body)).get("spec")
            if isinstance(spec, dict):  # This tells a reader that security fields were kept.
                spec.setdefault("securityContext", {})
        if kind in WORKLOADS:
            # With no uid there is no salt.
            if is_whole and dig(document, "metadata", "uid"):
                body.setdefault(HASHES, accepted_hashes(kind, document))
            conditions = dig(body, "status", "conditions")
            for condition in conditions if isinstance(conditions, list) else ():
                message = dig(condition, "message") and condition.pop("message")
                if harmless := _HARMLESS.match(str(message)):
                    condition["message"] = harmless[0]
        return head | body

    def cut(self, value: Any, shape: Shape) -> Any:
        if shape is True:
            return value
        if type(value) is list:
            return [self.cut(item, shape) for item in value]
        if type(value) is not dict:
            return value
        return {
            key: self._annotations(item) if key == "annotations" else self.cut(item, shape[key])
            for key, item in value.items()
            if key in shape and item is not None
        }

    def custom(self, value: Any, *, is_whole: bool, is_map: bool = False) -> Any:
        """For a custom workload: its pod templates, and the fields that a WorkloadKind names."""
        if type(value) is list:
            return [self.custom(item, is_whole=is_whole) for item in value]
        if type(value) is not dict:
            return value
        if "containers" in value:
            return ({"securityContext": {}} if is_whole else {}) | self.cut(value, _pod()["spec"])
        named, maps = fields_named()
        shaped = _metadata() | _keep(f"resources resourcesPerNode {HASHES}")
        shaped |= {field: _pod()["spec"][field] for field in OVERRIDDEN}
        return {
            key: self.cut(item, shaped[key])
            if key in shaped
            else self.custom(item, is_whole=is_whole, is_map=key in maps)
            for key, item in value.items()
            if is_map or key in named or key in shaped or key in REFERENCE_FIELDS
        }

    def _scrub(self, value: Any) -> Any:
        """For a plugin's own kind, of which nobody can say what is read."""
        if type(value) is list:
            return [self._scrub(item) for item in value]
        if type(value) is not dict:
            return value
        return {
            key: self._annotations(item) if key == "annotations" else self._scrub(item)
            for key, item in value.items()
            if key not in _NEVER
        }

    def _annotations(self, given: object) -> Doc:
        pairs = given.items() if isinstance(given, dict) else ()
        return {key: value for key, value in pairs if self._keeps(key)}


def _matches(key: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _keep(names: str) -> Doc:
    return dict.fromkeys(names.split(), True)


def _read_by(struct: type[Any] | None) -> Any:
    return _fields(inspect.type_info(struct)) if struct else {}


def _fields(info: inspect.Type) -> Shape:
    match info:
        case inspect.StructType(fields=fields):
            read = (field for field in fields if field.encode_name != _ONLY_FOR_DRIVERS)
            return {field.encode_name: _fields(field.type) for field in read}
        case inspect.UnionType(types=(first, *_)):
            return _fields(first)
        case inspect.CollectionType(item_type=item):
            return _fields(item)
    return True


@cache
def _metadata() -> Doc:
    return {"metadata": _read_by(ObjectMeta) | _keep("generateName")}


def _claim() -> Doc:
    return merge_patch(_read_by(VOLUME_CLAIM.struct), _metadata())


@cache
def _pod() -> Doc:
    return merge_patch(_read_by(SecuredPod), _placement())


@cache
def _placement() -> Doc:
    """What decides where a pod goes. The first snapshots kept no more of a template."""
    container = {"ports": _keep("containerPort")}
    more = _keep(
        "affinity topologySpreadConstraints hostNetwork runtimeClassName "
        "terminationGracePeriodSeconds os"
    ) | {
        "containers": container,
        "initContainers": container,
        "volumes": {"ephemeral": {"volumeClaimTemplate": _claim()}, "hostPath": _keep("path")},
    }
    return merge_patch(_read_by(POD.struct), _metadata() | {"spec": more})


def _workload() -> Doc:
    spec = {"template": _pod(), "volumeClaimTemplates": _claim()} | _keep(
        """selector replicas paused strategy updateStrategy minReadySeconds progressDeadlineSeconds
        ordinals serviceName podManagementPolicy persistentVolumeClaimRetentionPolicy
        parallelism completions completionMode manualSelector suspend managedBy schedule
        backoffLimit backoffLimitPerIndex maxFailedIndexes podFailurePolicy podReplacementPolicy
        activeDeadlineSeconds"""
    )
    status = _keep(
        """observedGeneration replicas readyReplicas availableReplicas updatedReplicas
        currentRevision updateRevision currentNumberScheduled desiredNumberScheduled
        updatedNumberScheduled startTime active succeeded failed completedIndexes failedIndexes"""
    )
    return _metadata() | {
        "spec": spec | {"jobTemplate": _metadata() | {"spec": spec}},
        "status": status | {"conditions": _keep("type status reason message")},
        HASHES: True,
    }


@cache
def _shapes() -> dict[Kind[Any], Shape]:
    # The kinds without a struct are policies: numbers, selectors and tolerations.
    policy = _keep("spec status value globalDefault preemptionPolicy overhead scheduling")
    kinds = *CLUSTER_KINDS, *KINDS, NODE_POOL
    shapes = {kind: (_read_by(kind.struct) or policy) | _metadata() for kind in kinds}
    conditions = {"status": {"conditions": _keep("type status reason")}}
    claim_template = _metadata() | {"spec": _metadata() | {"spec": _read_by(ClaimSpec)}}
    # The disruption controller's messages name only objects.
    budget = _keep("expectedPods") | {"conditions": _keep("type status reason message")}
    autoscaler = {
        "spec": _keep("scaleTargetRef minReplicas maxReplicas"),
        "status": _keep("currentReplicas desiredReplicas"),
    }
    return {
        **shapes,
        **{kind: _read_by(struct) | _metadata() for kind, struct in STRUCTS.items()},
        AUTOSCALER: _metadata() | autoscaler,
        DISRUPTION_BUDGET: merge_patch(shapes[DISRUPTION_BUDGET], {"status": budget}),
        **dict.fromkeys(WORKLOADS, _workload()),
        POD: _pod(),
        VOLUME_CLAIM: merge_patch(shapes[VOLUME_CLAIM], {"status": _keep("capacity")}),
        NODE: merge_patch(shapes[NODE], conditions),
        CLAIM_TEMPLATE: claim_template,
    }

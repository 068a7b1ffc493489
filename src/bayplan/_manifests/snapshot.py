"""Cuts an object down for a snapshot.

A field is kept only if it is listed here or in a struct, so that env values, commands and drivers'
parameters stay out whatever they are called.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from msgspec import inspect

from bayplan._manifests.catalog import CLAIM_TEMPLATE, CLUSTER_KINDS, NODE_POOL, WORKLOADS
from bayplan._manifests.workload import WorkloadSpec
from bayplan._objects import NODE, POD, VOLUME_CLAIM, Doc, Kind, ObjectMeta, merge_patch
from bayplan._objects.devices import ClaimSpec

Shape = Literal[True] | Mapping[str, "Shape"]
"""True keeps a value whole. A mapping keeps those fields of an object, or of a list's objects."""

_ANNOTATIONS = (
    "bayplan/*",
    "batch.kubernetes.io/job-completion-index",
    "controller.kubernetes.io/pod-deletion-cost",
    "deployment.kubernetes.io/revision",
    "kubernetes.io/config.mirror",
    "pv.kubernetes.io/*",
    "resource.kubernetes.io/pod-claim-name",
    "scheduler.alpha.kubernetes.io/preferAvoidPods",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "storageclass.*kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
)
_COPIES_OF_THE_OBJECT = ("*last-applied*", "kapp.k14s.io/original*", "*/applied")
_ONLY_FOR_DRIVERS = "opaque"
_NEVER = ("env", "envFrom", "command", "args", "managedFields")


class Trimmer:
    def __init__(self, annotations: Iterable[str] = ()) -> None:
        """`annotations` are patterns for the keys to keep besides those that we read."""
        patterns = (*_ANNOTATIONS, *annotations)
        self._keeps = cache(
            lambda key: _matches(key, patterns) and not _matches(key, _COPIES_OF_THE_OBJECT)
        )

    def __call__(self, kind: Kind[Any], document: Doc) -> Doc:
        head = {"apiVersion": kind.api_version, "kind": kind.kind}
        body: Doc = (
            self._cut(document, _shapes()[kind]) if kind in _shapes() else self._scrub(document)
        )
        return head | body

    def template(self, template: Doc) -> Any:
        return self._cut(template, _pod())

    def _cut(self, value: Any, shape: Shape) -> Any:
        if shape is True:
            return value
        if type(value) is list:
            return [self._cut(item, shape) for item in value]
        if type(value) is not dict:
            return value
        return {
            key: self._annotations(item) if key == "annotations" else self._cut(item, shape[key])
            for key, item in value.items()
            if key in shape and item is not None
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
    """With what admission and the controllers read of a template."""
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
    spec = _read_by(WorkloadSpec) | {"template": _pod(), "volumeClaimTemplates": _claim()}
    spec |= _keep("strategy updateStrategy podManagementPolicy schedule")
    spec |= _keep("podFailurePolicy")
    status = _keep("replicas active succeeded failed currentNumberScheduled")
    status |= _keep("observedGeneration updateRevision")
    return _metadata() | {
        "spec": spec | {"jobTemplate": _metadata() | {"spec": spec}},
        "status": status | {"conditions": _keep("type status")},
    }


@cache
def _shapes() -> dict[Kind[Any], Shape]:
    # The kinds without a struct are policies: numbers, selectors and tolerations.
    policy = _keep("spec status value globalDefault preemptionPolicy overhead scheduling")
    shapes = {k: (_read_by(k.struct) or policy) | _metadata() for k in (*CLUSTER_KINDS, NODE_POOL)}
    conditions = {"status": {"conditions": _keep("type status reason")}}
    claim_template = _metadata() | {"spec": _metadata() | {"spec": _read_by(ClaimSpec)}}
    return {
        **shapes,
        **dict.fromkeys(WORKLOADS, _workload()),
        POD: _pod(),
        NODE: merge_patch(shapes[NODE], conditions),
        CLAIM_TEMPLATE: claim_template,
    }

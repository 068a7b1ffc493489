"""A pod as the engine and its plugins see it."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from bayplan._release import DEFAULT_RELEASE, Release

from .demand import Accounting, Demand, measure
from .meta import Fields, Labels, ObjectMeta
from .podspec import PodSpec, PodStatus
from .rules import Rules, compile_rules
from .taints import COMPARISONS, ComparingToleration

T = TypeVar("T")

_CACHE_SIZE = 4096
_NO_RULES = Rules()
_DECODED_AS = Accounting.of(DEFAULT_RELEASE)
_demands: dict[bytes, Demand] = {}
_recounted: dict[tuple[Demand, Accounting], Demand] = {}
_rules: dict[bytes, Rules] = {}
_pod_by_owner: dict[tuple[str, str], Pod] = {}
"""One pod of each controller, whose parts its siblings can share."""
_fingerprint = msgspec.msgpack.Encoder().encode


class PodFields(Fields, frozen=True):
    metadata: ObjectMeta
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Pod(msgspec.Struct, frozen=True, eq=False, gc=False, kw_only=True):
    """A pod, read-only. The scheduler makes these: the constructor, `raw` and `on` are internal."""

    name: str
    namespace: str
    uid: str
    labels: Labels
    priority: int
    node_name: str
    """Where the pod is bound or reserved; empty while it has no node."""
    terminating: bool
    demand: Demand
    rules: Rules
    metadata: ObjectMeta
    spec: PodSpec
    status: PodStatus
    raw: bytes | None = None
    """Internal: its JSON, if whole pods are kept. Plugins call `whole`."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def annotations(self) -> Labels:
        return MappingProxyType(self.metadata.annotations)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def requests(self) -> Mapping[str, int]:
        """Millicores for cpu, otherwise bytes or a count, over all containers."""
        return self.demand.asked

    def request(self, resource: str) -> int:
        return self.demand.asked.get(resource, 0)

    def on(self, node_name: str) -> Pod:
        """Internal: this pod on another node, or with "" on none."""
        return replace(self, node_name=node_name)

    def whole(self) -> dict[str, Any]:
        """A copy of the object with every field."""
        if self.raw is None:
            raise LookupError("whole pods are kept only after handle.watch(POD, whole=True)")
        return msgspec.json.decode(self.raw, type=dict[str, Any])

    def __repr__(self) -> str:
        return f"<Pod {self.key}>"


def build_pod(fields: PodFields, raw: bytes | None) -> Pod:
    meta, spec, status = fields.metadata, fields.spec, fields.status
    namespace = meta.namespace or "default"
    owner = (namespace, meta.owner_references[0].uid) if meta.owner_references else None
    sibling = _pod_by_owner.get(owner) if owner else None
    shared = _sharing_parts(sibling, fields) if sibling else None
    if sibling and shared:
        meta, spec, status = shared
        namespace = sibling.namespace
        demand = sibling.demand
        same_rules = spec.affinity is sibling.spec.affinity
        rules = sibling.rules if same_rules else _shared_rules(spec, namespace)
    else:
        demand, rules = _shared_demand(spec, status), _shared_rules(spec, namespace)
    pod = Pod(
        name=meta.name,
        namespace=namespace,
        uid=meta.uid or f"{namespace}/{meta.name}",
        labels=MappingProxyType(meta.labels),
        priority=spec.priority,
        node_name=spec.node_name,
        terminating=meta.deletion_timestamp is not None,
        demand=demand,
        rules=rules,
        metadata=meta,
        spec=spec,
        status=status,
        raw=raw,
    )
    if owner and not shared:
        _cache(_pod_by_owner, owner, pod)
    return pod


class PodAdapter:
    """Gives a pod as one release sees it. Pods are decoded before the release is known, and as
    the default one sees them, so each passes through here on its way into a scheduler."""

    def __init__(self, release: Release) -> None:
        self._accounting = Accounting.of(release)
        self._recounts = self._accounting != _DECODED_AS
        self._compares = release.has("TaintTolerationComparisonOperators")

    def __call__(self, pod: Pod) -> Pod:
        """The same pod, if the release makes no difference to it."""
        if self._recounts:
            demand = _recounted.get((pod.demand, self._accounting)) or self._recount(pod)
            if demand is not pod.demand:
                pod = replace(pod, demand=demand)
        if self._compares:
            tolerations = tuple(
                ComparingToleration(*astuple(each)) if each.operator in COMPARISONS else each
                for each in pod.spec.tolerations
            )
            if tolerations != pod.spec.tolerations:
                pod = replace(pod, spec=replace(pod.spec, tolerations=tolerations))
        return pod

    def _recount(self, pod: Pod) -> Demand:
        old, new = pod.demand, measure(pod.spec, pod.status, self._accounting)
        demand = old if astuple(new) == astuple(old) else new
        _cache(_recounted, (demand, self._accounting), demand)
        return _cache(_recounted, (old, self._accounting), demand)


def _sharing_parts(sibling: Pod, fields: PodFields) -> tuple[ObjectMeta, PodSpec, PodStatus] | None:
    """The pod's fields, built from the sibling's own objects. None if the two pods differ.

    Sharing saves most of a pod's memory, and comparing is quicker than a fingerprint.
    """
    meta, spec, status, model = fields.metadata, fields.spec, fields.status, sibling.metadata
    affinity = sibling.spec.affinity if spec.affinity == sibling.spec.affinity else spec.affinity
    new_spec = replace(
        sibling.spec, node_name=spec.node_name, volumes=spec.volumes, affinity=affinity
    )
    new_status = replace(sibling.status, start_time=status.start_time)
    if new_spec != spec or new_status != status:
        return None
    owners = model.owner_references
    new_meta = replace(
        meta,
        namespace=model.namespace if meta.namespace == model.namespace else meta.namespace,
        labels=model.labels if meta.labels == model.labels else meta.labels,
        annotations=model.annotations
        if meta.annotations == model.annotations
        else meta.annotations,
        owner_references=owners if meta.owner_references == owners else meta.owner_references,
    )
    return new_meta, new_spec, new_status


def _shared_demand(spec: PodSpec, status: PodStatus) -> Demand:
    resize = (status.container_statuses or status.init_container_statuses or status.resources) and (
        status.resources,
        status.allocated_resources,
        status.container_statuses,
        status.init_container_statuses,
        status.condition("PodResizePending"),
    )
    key = _fingerprint(
        (spec.containers, spec.init_containers, spec.resources, spec.overhead, resize)
    )
    return _demands.get(key) or _cache(_demands, key, measure(spec, status, _DECODED_AS))


def _shared_rules(spec: PodSpec, namespace: str) -> Rules:
    if not (spec.affinity or spec.node_selector or spec.topology_spread_constraints):
        return _NO_RULES
    key = _fingerprint(
        (namespace, spec.affinity, spec.node_selector, spec.topology_spread_constraints)
    )
    return _rules.get(key) or _cache(_rules, key, compile_rules(spec, namespace))


def _cache(cache: dict[Any, T], key: object, value: T) -> T:
    if len(cache) >= _CACHE_SIZE:
        cache.clear()
    cache[key] = value
    return value

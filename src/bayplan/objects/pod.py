"""A pod as the engine and its plugins see it."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import msgspec

from .demand import Demand, measure
from .meta import Fields, Labels, ObjectMeta
from .podspec import PodSpec, PodStatus
from .rules import Rules, compile_rules

_SHARED_LIMIT = 4096
_NO_RULES = Rules()
_demands: dict[bytes, Demand] = {}
_rules: dict[bytes, Rules] = {}
_fingerprint = msgspec.msgpack.Encoder().encode


class PodFields(Fields, frozen=True):
    metadata: ObjectMeta
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Pod(msgspec.Struct, frozen=True, eq=False, gc=False):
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

    @staticmethod
    def of(fields: PodFields, raw: bytes | None = None) -> Pod:
        meta, spec, status = fields.metadata, fields.spec, fields.status
        namespace = meta.namespace or "default"
        return Pod(
            meta.name,
            namespace,
            meta.uid or f"{namespace}/{meta.name}",
            MappingProxyType(meta.labels),
            spec.priority,
            spec.node_name,
            meta.deletion_timestamp is not None,
            _shared_demand(spec, status),
            _shared_rules(spec, namespace),
            meta,
            spec,
            status,
            raw,
        )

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
        """This pod on another node, or with "" on none."""
        return msgspec.structs.replace(self, node_name=node_name)

    def whole(self) -> dict[str, Any]:
        """A copy of the object with every field."""
        if self.raw is None:
            raise LookupError("whole pods are kept only after handle.watch(POD, whole=True)")
        return msgspec.json.decode(self.raw, type=dict[str, Any])

    def __repr__(self) -> str:
        return f"<Pod {self.key}>"


def _shared_demand(spec: PodSpec, status: PodStatus) -> Demand:
    resize = (status.container_statuses or status.init_container_statuses) and (
        status.container_statuses,
        status.init_container_statuses,
        status.condition("PodResizePending"),
    )
    key = _fingerprint(
        (spec.containers, spec.init_containers, spec.resources, spec.overhead, resize)
    )
    if (demand := _demands.get(key)) is None:
        if len(_demands) >= _SHARED_LIMIT:
            _demands.clear()
        demand = _demands[key] = measure(spec, status)
    return demand


def _shared_rules(spec: PodSpec, namespace: str) -> Rules:
    if not (spec.affinity or spec.node_selector or spec.topology_spread_constraints):
        return _NO_RULES
    key = _fingerprint(
        (namespace, spec.affinity, spec.node_selector, spec.topology_spread_constraints)
    )
    if (rules := _rules.get(key)) is None:
        if len(_rules) >= _SHARED_LIMIT:
            _rules.clear()
        rules = _rules[key] = compile_rules(spec, namespace)
    return rules

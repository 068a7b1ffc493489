"""Karpenter's NodePools, NodeClaims and EC2NodeClasses. A snapshot keeps just these fields."""

from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from bayplan._manifests.catalog import EC2_NODE_CLASS, KARPENTER_POOL, NODE_CLAIM
from bayplan._manifests.instance_types import NodeClass
from bayplan._manifests.manifest import Manifest, error_context
from bayplan._objects import (
    Doc,
    Fields,
    Kind,
    Labels,
    ObjectMeta,
    Requirement,
    Taint,
    as_struct,
    dig,
)
from bayplan._objects.meta import check_label
from bayplan._objects.quantity import ResourceList, in_units
from bayplan._objects.selectors import Expression
from bayplan._wording import did_you_mean

T = TypeVar("T")

POOL_LABEL = "karpenter.sh/nodepool"


class PoolRequirement(Fields, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[str, ...] = ()
    min_values: Annotated[int, msgspec.Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        check_label("key", self.key, "")
        for value in self.values:
            check_label("values", self.key, value)
        if self.operator in ("In", "Exists", "DoesNotExist"):
            Expression(self.key, self.operator, self.values)
        elif self.operator != "NotIn" and not (len(self.values) == 1 and self.values[0].isdigit()):
            raise ValueError(f"values: must be one whole number when operator is {self.operator}")

    def compile(self) -> Requirement:
        if step := {"Gte": -1, "Lte": 1}.get(self.operator):
            bound = str(int(self.values[0]) + step)
            return Requirement(self.key, self.operator[:2], frozenset([bound]))
        return Requirement(self.key, self.operator, frozenset(self.values))


class _NodeClassRef(Fields, frozen=True):
    group: str = ""
    kind: str = ""
    name: str = ""


class _ClaimSpec(Fields, frozen=True):
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()


class _TemplateSpec(_ClaimSpec, frozen=True):
    requirements: tuple[PoolRequirement, ...] = ()
    node_class_ref: _NodeClassRef = _NodeClassRef()


class _TemplateMeta(Fields, frozen=True):
    labels: Labels = {}

    def __post_init__(self) -> None:
        for key, value in self.labels.items():
            check_label("labels", key, value)


class _Template(Fields, frozen=True):
    spec: _TemplateSpec
    metadata: _TemplateMeta = _TemplateMeta()


class _PoolSpec(Fields, frozen=True):
    template: _Template
    weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    limits: ResourceList = {}
    replicas: int | None = None

    def __post_init__(self) -> None:
        in_units(self.limits, "limits")


class _Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""


class _PoolStatus(Fields, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class KarpenterPool(Fields, frozen=True):
    metadata: ObjectMeta
    spec: _PoolSpec
    status: _PoolStatus = _PoolStatus()

    @property
    def why_idle(self) -> str:
        """Why it launches nothing, whatever the pod. A manifest is taken to become ready."""
        if self.metadata.deletion_timestamp:
            return "is being deleted"
        if self.spec.replicas is not None:
            return "has a fixed number of replicas"
        is_unready = any(c.type == "Ready" and c.status != "True" for c in self.status.conditions)
        return "is not Ready" * is_unready


class _ClaimStatus(Fields, frozen=True):
    node_name: str = ""
    capacity: ResourceList = {}
    allocatable: ResourceList = {}

    def __post_init__(self) -> None:
        in_units(self.capacity, "capacity")
        in_units(self.allocatable, "allocatable")


class NodeClaim(Fields, frozen=True):
    metadata: ObjectMeta
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()


class _Subnet(Fields, frozen=True):
    zone: str = ""
    zone_id: str = msgspec.field(default="", name="zoneID")


class _ClassStatus(Fields, frozen=True):
    subnets: tuple[_Subnet, ...] = ()


class Ec2NodeClass(Fields, frozen=True):
    metadata: ObjectMeta
    spec: NodeClass = NodeClass()
    status: _ClassStatus = _ClassStatus()


STRUCTS: dict[Kind[Any], type[Any]] = {
    KARPENTER_POOL: KarpenterPool,
    NODE_CLAIM: NodeClaim,
    EC2_NODE_CLASS: Ec2NodeClass,
}
_SPELL_CHECKED: dict[type[Any], tuple[str, ...]] = {
    KarpenterPool: ("spec", "spec.template", "spec.template.spec"),
    Ec2NodeClass: ("spec.kubelet",),
}


def read(manifest: Manifest, struct: type[T]) -> T:
    """Applying a manifest leaves the status of the running object as it is."""
    document = manifest.document()
    if manifest.running:
        document["status"] = manifest.running.document().get("status", {})
    if struct is Ec2NodeClass:
        with error_context(manifest, "spec."):
            NodeClass.of(document.get("spec", {}))
    with error_context(manifest):
        found = as_struct(document, struct)
        for path in _SPELL_CHECKED.get(struct, ()) if not manifest.dumped else ():
            _refuse_misspellings(document, found, path)
    return found


def _refuse_misspellings(document: Doc, found: object, path: str) -> None:
    """A limit or taint that was misspelt would look like none. Other fields may be a later
    version's, and pass."""
    known = attrgetter(path)(found).__struct_encode_fields__
    for field in dig(document, *path.split(".")) or ():
        if field not in known and (hint := did_you_mean(field, known, 0.8)):
            raise ValueError(f"{path}: there is no field {field!r}{hint}")

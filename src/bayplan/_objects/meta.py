"""What every Kubernetes object has."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

Labels = Mapping[str, str]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"


class Fields(
    msgspec.Struct,
    frozen=True,
    rename="camel",
    omit_defaults=True,
    repr_omit_defaults=True,
    gc=False,
):
    """A part of an API object. Only the fields that we read are declared; the rest are skipped."""


class OwnerReference(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Fields, frozen=True, kw_only=True):
    """The API's fields, in snake_case. More may be added."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: Labels = {}
    annotations: Labels = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # This annotation is a second copy of the whole object, and nothing reads it.
        if self.annotations and isinstance(self.annotations, dict):
            self.annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Named(Fields, frozen=True):
    """An object of which only the metadata matters."""

    metadata: ObjectMeta


class Object(Fields, frozen=True, kw_only=True):
    """An object of a kind that has no struct, such as a custom resource. Read it as a dict."""

    metadata: ObjectMeta
    body: Mapping[str, Any]
    """The whole object as plain data."""

    def __getitem__(self, field: str) -> Any:
        return self.body[field]

    def get(self, field: str, default: Any = None) -> Any:
        return self.body.get(field, default)

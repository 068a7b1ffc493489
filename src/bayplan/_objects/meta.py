"""What every Kubernetes object has, and what the API server allows in names and labels."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec

Labels = Mapping[str, str]
# The API's integers. A larger one would not fit a column.
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_LABEL_RULE = "up to 63 letters, digits, and within them -, _ and ."


class Fields(
    msgspec.Struct,
    frozen=True,
    rename="camel",
    omit_defaults=True,
    repr_omit_defaults=True,
    gc=False,
):
    """A part of an API object. Only the fields that we read are declared; the rest are skipped."""


class StrictFields(Fields, frozen=True, forbid_unknown_fields=True):
    """A part of one of bayplan's own kinds, in which a misspelt field is an error."""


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
    generation: Int64 = 0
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


def is_subdomain(text: str) -> bool:
    """The form of most objects' names."""
    return len(text) <= 253 and bool(_SUBDOMAIN.fullmatch(text))


def is_label_value(text: str) -> bool:
    return bool(_LABEL_VALUE.fullmatch(text))


def check_label(field: str, key: str, value: str) -> None:
    """Raises a ValueError that leads with `field`."""
    domain, slash, name = key.rpartition("/")
    if not (name and is_label_value(name)) or (slash and not is_subdomain(domain)):
        raise ValueError(
            f"{field}: {key!r} is not a valid key: an optional DOMAIN/, then {_LABEL_RULE}"
        )
    if not is_label_value(value):
        raise ValueError(f"{field}: {value!r} is not a valid value: {_LABEL_RULE}")

"""A NodePool's `spec.devices`, and the ResourceSlices that each of its nodes gets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec

from bayplan._objects import RESOURCE_SLICE, Doc, Quantity, nanos
from bayplan._objects.names import is_subdomain

_MOST_PER_SLICE = 128


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class _Attribute(_Strict, frozen=True):
    number: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None = msgspec.field(
        default=None, name="int"
    )
    flag: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+\.\d+([-+].+)?$")] | None = None

    def __post_init__(self) -> None:
        if (self.number, self.flag, self.string, self.version).count(None) != 3:
            raise ValueError("must have exactly one of int, bool, string and version")


class _Capacity(_Strict, frozen=True):
    value: Quantity

    def __post_init__(self) -> None:
        nanos(self.value)


class PoolDevices(_Strict, frozen=True):
    """Identical devices. Attributes and capacity are written as in a ResourceSlice."""

    driver: str
    count: Annotated[int, msgspec.Meta(ge=1, le=_MOST_PER_SLICE)] = 1
    attributes: dict[str, _Attribute] = {}
    capacity: dict[str, _Capacity] = {}

    def __post_init__(self) -> None:
        if not is_subdomain(self.driver.lower()):
            raise ValueError(f"driver: {self.driver!r} is not a domain, such as gpu.example.com")


def slices_for(node: str, groups: Sequence[PoolDevices]) -> Iterator[Doc]:
    """One slice for each group, in one pool for each driver."""
    slices, numbered = Counter(group.driver for group in groups), Counter[str]()
    for index, group in enumerate(groups):
        alike = msgspec.to_builtins({"attributes": group.attributes, "capacity": group.capacity})
        numbers = range(numbered[group.driver], numbered[group.driver] + group.count)
        numbered[group.driver] += group.count
        yield {
            "apiVersion": RESOURCE_SLICE.api_version,
            "kind": RESOURCE_SLICE.kind,
            "metadata": {"name": f"{node}-{group.driver}-{index}"},
            "spec": {
                "driver": group.driver,
                "nodeName": node,
                "pool": {"name": node, "resourceSliceCount": slices[group.driver]},
                "devices": [{"name": f"device-{number}"} | alike for number in numbers],
            },
        }

"""The fields of the Policy file that kube-scheduler read until 1.22."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from bayplan._config.codec import decode
from bayplan._config.schema import (
    API_VERSION,
    ExtenderSpec,
    ExtenderTls,
    ManagedResource,
    Percentage,
    Positive,
    Section,
)
from bayplan._objects.duration import Duration

_EXTENDER_KEYS = {
    key.lower(): key
    for section in (ExtenderSpec, ExtenderTls, ManagedResource)
    for key in section.__struct_encode_fields__
}


class Labels(Section, frozen=True):
    labels: tuple[str, ...] = ()
    presence: bool = False


class Label(Section, frozen=True):
    label: str
    presence: bool = False


class Ratio(Section, frozen=True):
    shape: tuple[Any, ...] = ()
    resources: tuple[Any, ...] = ()


class _OneOf(Section, frozen=True):
    def __post_init__(self) -> None:
        if sum(value is not None for value in structs.astuple(self)) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.__struct_encode_fields__)}")


class PredicateArgument(_OneOf, frozen=True):
    service_affinity: Labels | None = None
    labels_presence: Labels | None = None


class PriorityArgument(_OneOf, frozen=True):
    service_anti_affinity: Label | None = None
    label_preference: Label | None = None
    requested_to_capacity_ratio_arguments: Ratio | None = None


class Predicate(Section, frozen=True):
    name: str = ""
    argument: PredicateArgument | None = None


class Priority(Section, frozen=True):
    weight: Positive
    name: str = ""
    argument: PriorityArgument | None = None


class Policy(Section, frozen=True):
    """An absent list of predicates or priorities means the defaults; an empty one means none."""

    api_version: str = "v1"
    kind: str = "Policy"
    predicates: tuple[Predicate, ...] | None = None
    priorities: tuple[Priority, ...] | None = None
    extenders: tuple[dict[str, Any], ...] = ()
    hard_pod_affinity_symmetric_weight: Percentage = 0
    always_check_all_predicates: bool = False

    def __post_init__(self) -> None:
        if self.api_version not in ("v1", API_VERSION):
            raise ValueError(f"apiVersion: a Policy is v1, not {self.api_version!r}")

    def v1_extenders(self) -> tuple[ExtenderSpec, ...]:
        """A Policy's extenders had keys in any case, and a timeout in nanoseconds."""
        extenders = [_respell(extender) for extender in self.extenders]
        for extender in extenders:
            extender.pop("apiVersion", None)  # unused since 1.3, but copied from old examples
            if type(timeout := extender.get("httpTimeout")) is int:
                extender["httpTimeout"] = Duration(timeout / 10**9).text()
        return decode(extenders, tuple[ExtenderSpec, ...], "extenders")


def _respell(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_EXTENDER_KEYS.get(str(k).lower(), k): _respell(v) for k, v in value.items()}
    return [_respell(item) for item in value] if isinstance(value, list) else value

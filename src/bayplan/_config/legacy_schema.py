"""What kube-scheduler read until 1.22: the Policy file, and the NodeLabel plugin's args."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from bayplan._errors import InputError
from bayplan._objects import PREFERRED, REQUIRED
from bayplan._objects.times import Duration

from .codec import decode
from .schema import (
    API_VERSION,
    ExtenderSpec,
    ExtenderTls,
    ManagedResource,
    Percentage,
    Positive,
    Section,
)

_EXTENDER_KEYS = {
    key.lower(): key
    for section in (ExtenderSpec, ExtenderTls, ManagedResource)
    for key in section.__struct_encode_fields__
}

INEXACT = (
    "label preferences became NodeAffinity's addedAffinity, which is scored together with each "
    "pod's own preferences: check NodeAffinity's weight"
)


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


class LabelRules(Section, frozen=True):
    """NodeLabel's args."""

    present_labels: tuple[str, ...] = ()
    absent_labels: tuple[str, ...] = ()
    present_labels_preference: tuple[str, ...] = ()
    absent_labels_preference: tuple[str, ...] = ()

    def added_affinity(self) -> dict[str, Any]:
        affinity: dict[str, Any] = {}
        if required := _expressions(self.present_labels, self.absent_labels):
            affinity[REQUIRED] = {"nodeSelectorTerms": [{"matchExpressions": required}]}
        if preferred := _expressions(self.present_labels_preference, self.absent_labels_preference):
            affinity[PREFERRED] = [
                {"weight": 1, "preference": {"matchExpressions": [each]}} for each in preferred
            ]
        return affinity


def _expressions(present: tuple[str, ...], absent: tuple[str, ...]) -> list[dict[str, str]]:
    if both := sorted(set(present) & set(absent)):
        raise InputError(f"the node label {both[0]!r} is wanted both present and absent")
    return [
        *({"key": key, "operator": "Exists"} for key in present),
        *({"key": key, "operator": "DoesNotExist"} for key in absent),
    ]

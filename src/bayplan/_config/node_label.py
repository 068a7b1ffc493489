"""The retired NodeLabel rules, said with NodeAffinity's addedAffinity."""

from typing import Any

from bayplan._config.schema import Section
from bayplan._errors import InputError

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
INEXACT = (
    "label preferences became NodeAffinity's addedAffinity, which is scored together with each "
    "pod's own preferences: check NodeAffinity's weight"
)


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

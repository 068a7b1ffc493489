"""Taints and the tolerations that answer them."""

import re
from collections.abc import Iterable
from typing import Literal

from .meta import Fields, Int64

COMPARISONS = ("Gt", "Lt")


class Taint(Fields, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' * bool(self.value)}{self.value}:{self.effect}"


UNSCHEDULABLE_TAINT = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
"""A cordoned node takes the pods that tolerate this."""


class Toleration(Fields, frozen=True, cache_hash=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: Int64 | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        return self.operator == "Exists"


class ComparingToleration(Toleration, frozen=True):
    """A toleration with `Gt` or `Lt`, in a release where those match."""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if not (is_int64(self.value) and is_int64(taint.value)):
            return False
        excess = int(taint.value) - int(self.value)
        return excess > 0 if self.operator == "Gt" else excess < 0


def is_int64(text: str) -> bool:
    """In decimal, with no plus sign and no leading zero."""
    return bool(re.fullmatch("0|-?[1-9][0-9]{0,18}", text)) and -(2**63) <= int(text) < 2**63


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> list[Taint]:
    return [taint for taint in taints if not any(t.tolerates(taint) for t in tolerations)]

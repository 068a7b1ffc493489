"""Kubernetes' methods on lists. They must never be handed an optional: see `environment`."""

from itertools import pairwise
from typing import Any

from .values import BOOL, DYN, INT, LIST, Signature, int64


def _sum(items: list[Any]) -> Any:
    total = sum(items[1:], items[0]) if items else 0
    return int64(total) if isinstance(total, int) else total


def _indexes(items: list[Any], wanted: Any) -> list[int]:
    """Where `wanted` is, or just -1. Python has True == 1, and CEL has not."""
    boolean = isinstance(wanted, bool)
    found = [i for i, x in enumerate(items) if x == wanted and isinstance(x, bool) == boolean]
    return found or [-1]


FUNCTIONS = (
    Signature(".isSorted", (LIST,), BOOL, lambda items: all(a <= b for a, b in pairwise(items))),
    Signature(".sum", (LIST,), DYN, _sum),
    Signature(".min", (LIST,), DYN, min),
    Signature(".max", (LIST,), DYN, max),
    Signature(".indexOf", (LIST, DYN), INT, lambda items, x: _indexes(items, x)[0]),
    Signature(".lastIndexOf", (LIST, DYN), INT, lambda items, x: _indexes(items, x)[-1]),
)

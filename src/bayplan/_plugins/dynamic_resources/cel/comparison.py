"""The methods that quantities and semantic versions share."""

from typing import Any

from .quantity import quantity_nanos
from .semver import precedence
from .values import BOOL, INT, OPAQUE, Signature, is_a


def _compare(left: bytes, right: bytes) -> int:
    key: Any = quantity_nanos if is_a("quantity", left) else precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


FUNCTIONS = (
    Signature(".compareTo", (OPAQUE, OPAQUE), INT, _compare),
    Signature(".isGreaterThan", (OPAQUE, OPAQUE), BOOL, lambda a, b: _compare(a, b) > 0),
    Signature(".isLessThan", (OPAQUE, OPAQUE), BOOL, lambda a, b: _compare(a, b) < 0),
)

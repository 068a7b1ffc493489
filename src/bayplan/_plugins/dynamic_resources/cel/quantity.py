"""Quantities, such as a device's capacities."""

from bayplan._objects.quantity import NANO, Quantity, nanos

from .values import BOOL, DOUBLE, INT, OPAQUE, STRING, Signature, int64, succeeds, tag, untag


def parse_quantity(text: Quantity) -> bytes:
    if isinstance(text, str) and text != text.strip():
        raise ValueError(f"{text!r} is not a quantity")
    return tag("quantity", nanos(text))


def quantity_nanos(value: bytes) -> int:
    return int(untag("quantity", value))


def _as_integer(value: bytes) -> int:
    number, fraction = divmod(quantity_nanos(value), NANO)
    if fraction:
        raise ValueError("cannot convert value to integer")
    return int64(number)


def _add(left: bytes, right: bytes | int, sign: int = 1) -> bytes:
    more = right * NANO if isinstance(right, int) else quantity_nanos(right)
    return tag("quantity", quantity_nanos(left) + sign * more)


def _subtract(left: bytes, right: bytes | int) -> bytes:
    return _add(left, right, -1)


FUNCTIONS = (
    Signature("quantity", (STRING,), OPAQUE, parse_quantity),
    Signature("isQuantity", (STRING,), BOOL, succeeds(parse_quantity)),
    Signature("sign", (OPAQUE,), INT, lambda q: max(-1, min(quantity_nanos(q), 1))),
    Signature(".asInteger", (OPAQUE,), INT, _as_integer),
    Signature(".isInteger", (OPAQUE,), BOOL, succeeds(_as_integer)),
    Signature(".asApproximateFloat", (OPAQUE,), DOUBLE, lambda q: quantity_nanos(q) / NANO),
    Signature(".add", (OPAQUE, OPAQUE), OPAQUE, _add),
    Signature(".add", (OPAQUE, INT), OPAQUE, _add),
    Signature(".sub", (OPAQUE, OPAQUE), OPAQUE, _subtract),
    Signature(".sub", (OPAQUE, INT), OPAQUE, _subtract),
)

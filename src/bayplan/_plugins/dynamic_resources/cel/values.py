"""How Kubernetes' own CEL functions and types are declared to the CEL library.

The library cannot declare new types from Python. So a quantity, version, URL or format travels as
bytes: a tag, then one canonical spelling, which makes `==` and `in` work unaided. No device
attribute is of type bytes, and the tag is not UTF-8, so `string()` fails instead of showing it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cel_expr_python.cel import Type

BOOL, DOUBLE, DYN, INT, STRING = Type.BOOL, Type.DOUBLE, Type.DYN, Type.INT, Type.STRING
OPAQUE, LIST = Type.BYTES, Type.List(Type.DYN)


class Signature(NamedTuple):
    """One overload. A name that starts with a dot is a method of its first parameter."""

    name: str
    parameters: tuple[Type, ...]
    returns: Type
    call: Callable[..., Any]


def tag(kind: str, text: object) -> bytes:
    return b"\xff" + f"{kind} {text}".encode()


def is_a(kind: str, value: bytes) -> bool:
    return value.startswith(tag(kind, ""))


def untag(kind: str, value: bytes) -> str:
    if not is_a(kind, value):
        raise ValueError(f"no such overload: expected a value of type {kind}")
    return value[len(kind) + 2 :].decode()


def succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    """`isQuantity` from `quantity`, and the like."""

    def check(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check


def int64(number: int) -> int:
    """The library would turn a larger number into another type without a word."""
    if not -(2**63) <= number < 2**63:
        raise ValueError("integer overflow")
    return number

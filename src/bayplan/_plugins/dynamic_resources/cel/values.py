"""Kubernetes' own CEL types, which the library cannot declare from Python.

Each travels as tagged bytes in one canonical spelling, so that `==` and `in` work unaided. No
attribute is of type bytes, and the tag is not UTF-8, so `string()` fails instead of showing it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cel_expr_python.cel import Type

BOOL, DOUBLE, DYN, INT, STRING = Type.BOOL, Type.DOUBLE, Type.DYN, Type.INT, Type.STRING
TAGGED, LIST = Type.BYTES, Type.List(Type.DYN)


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
    def check(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return check

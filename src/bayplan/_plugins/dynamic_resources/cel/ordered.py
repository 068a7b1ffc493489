"""Quantities and semantic versions, which share their comparison methods."""

import re
from typing import Any

from bayplan._objects.quantity import NANO, Quantity, nanos

from .values import BOOL, DOUBLE, INT, STRING, TAGGED, Signature, is_a, succeeds, tag, untag

_NUMBER = "(?:0|[1-9][0-9]*)"
_WORD = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_BUILD = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"({_NUMBER}(?:\.{_NUMBER}){{2}}(?:-{_WORD}(?:\.{_WORD})*)?)(?:\+{_BUILD})?")


def quantity(text: Quantity) -> bytes:
    if isinstance(text, str) and text != text.strip():
        raise ValueError(f"{text!r} is not a quantity")
    return tag("quantity", nanos(text))


def semver(text: str, normalize: bool = False) -> bytes:
    """Build metadata is dropped, since it never tells two versions apart."""
    if not (match := _VERSION.fullmatch(_normalized(text) if normalize else text)):
        raise ValueError(f"{text!r} is not a semantic version, such as 1.2.3")
    return tag("semver", match[1])


def _normalized(text: str) -> str:
    """`v1.02` becomes `1.2.0`."""
    parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3])


def _size(value: bytes) -> int:
    return int(untag("quantity", value))


def _whole(value: bytes) -> int:
    number, fraction = divmod(_size(value), NANO)
    if fraction or not -(2**63) <= number < 2**63:
        raise ValueError("cannot convert value to integer")
    return number


def _sum(left: bytes, right: bytes | int, sign: int) -> bytes:
    return tag(
        "quantity", _size(left) + sign * (right * NANO if isinstance(right, int) else _size(right))
    )


def _precedence(value: bytes) -> tuple[Any, ...]:
    release, _, early = untag("semver", value).partition("-")
    words = [(0, int(word)) if word.isdigit() else (1, word) for word in early.split(".")]
    return (*map(int, release.split(".")), not early, words)


def _compare(left: bytes, right: bytes) -> int:
    rank: Any = _size if is_a("quantity", left) else _precedence
    return int(rank(left) > rank(right)) - int(rank(left) < rank(right))


FUNCTIONS = (
    Signature(".compareTo", (TAGGED, TAGGED), INT, _compare),
    Signature(".isGreaterThan", (TAGGED, TAGGED), BOOL, lambda a, b: _compare(a, b) > 0),
    Signature(".isLessThan", (TAGGED, TAGGED), BOOL, lambda a, b: _compare(a, b) < 0),
    Signature("quantity", (STRING,), TAGGED, quantity),
    Signature("isQuantity", (STRING,), BOOL, succeeds(quantity)),
    Signature("sign", (TAGGED,), INT, lambda q: _compare(q, quantity(0))),
    Signature(".asInteger", (TAGGED,), INT, _whole),
    Signature(".isInteger", (TAGGED,), BOOL, succeeds(_whole)),
    Signature(".asApproximateFloat", (TAGGED,), DOUBLE, lambda q: _size(q) / NANO),
    Signature(".add", (TAGGED, TAGGED), TAGGED, lambda a, b: _sum(a, b, 1)),
    Signature(".add", (TAGGED, INT), TAGGED, lambda a, b: _sum(a, b, 1)),
    Signature(".sub", (TAGGED, TAGGED), TAGGED, lambda a, b: _sum(a, b, -1)),
    Signature(".sub", (TAGGED, INT), TAGGED, lambda a, b: _sum(a, b, -1)),
    Signature("semver", (STRING,), TAGGED, semver),
    Signature("semver", (STRING, BOOL), TAGGED, semver),
    Signature("isSemver", (STRING,), BOOL, succeeds(semver)),
    Signature("isSemver", (STRING, BOOL), BOOL, succeeds(semver)),
    Signature(".major", (TAGGED,), INT, lambda v: _precedence(v)[0]),
    Signature(".minor", (TAGGED,), INT, lambda v: _precedence(v)[1]),
    Signature(".patch", (TAGGED,), INT, lambda v: _precedence(v)[2]),
)

"""The functions on quantities and semantic versions, which share their methods of comparison."""

import re
from typing import Any

from bayplan.objects import nanos

from .values import BOOL, DOUBLE, INT, OPAQUE, STRING, Signature, int64, is_a, succeeds, tag, untag

NANO = nanos(1)


def parse_quantity(text: str | float) -> bytes:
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


_NUMBER = "(?:0|[1-9][0-9]*)"
_WORD = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_BUILD = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"({_NUMBER}(?:\.{_NUMBER}){{2}}(?:-{_WORD}(?:\.{_WORD})*)?)(?:\+{_BUILD})?")


def parse_semver(text: str, normalize: bool = False) -> bytes:
    """Build metadata is dropped, since it never tells two versions apart."""
    if match := _VERSION.fullmatch(_normalized(text) if normalize else text):
        version = tag("semver", match[1])
        if max(precedence(version)[:3]) < 2**64:
            return version
    raise ValueError(f"{text!r} is not a semantic version, such as 1.2.3")


def precedence(value: bytes) -> tuple[Any, ...]:
    """A sort key that starts with the major, minor and patch numbers."""
    release, _, prerelease = untag("semver", value).partition("-")
    words = [(0, int(word)) if word.isdigit() else (1, word) for word in prerelease.split(".")]
    return (*map(int, release.split(".")), not prerelease, words)


def _normalized(text: str) -> str:
    """`v1.02` becomes `1.2.0`."""
    parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3])


def _compare(left: bytes, right: bytes) -> int:
    key: Any = quantity_nanos if is_a("quantity", left) else precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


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
    Signature("semver", (STRING,), OPAQUE, parse_semver),
    Signature("semver", (STRING, BOOL), OPAQUE, parse_semver),
    Signature("isSemver", (STRING,), BOOL, succeeds(parse_semver)),
    Signature("isSemver", (STRING, BOOL), BOOL, succeeds(parse_semver)),
    Signature(".major", (OPAQUE,), INT, lambda version: int64(precedence(version)[0])),
    Signature(".minor", (OPAQUE,), INT, lambda version: int64(precedence(version)[1])),
    Signature(".patch", (OPAQUE,), INT, lambda version: int64(precedence(version)[2])),
    Signature(".compareTo", (OPAQUE, OPAQUE), INT, _compare),
    Signature(".isGreaterThan", (OPAQUE, OPAQUE), BOOL, lambda a, b: _compare(a, b) > 0),
    Signature(".isLessThan", (OPAQUE, OPAQUE), BOOL, lambda a, b: _compare(a, b) < 0),
)

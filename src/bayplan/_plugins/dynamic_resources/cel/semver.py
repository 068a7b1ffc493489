"""Semantic versions, such as a device's `version` attributes."""

import re
from typing import Any

from .values import BOOL, INT, OPAQUE, STRING, Signature, int64, succeeds, tag, untag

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


FUNCTIONS = (
    Signature("semver", (STRING,), OPAQUE, parse_semver),
    Signature("semver", (STRING, BOOL), OPAQUE, parse_semver),
    Signature("isSemver", (STRING,), BOOL, succeeds(parse_semver)),
    Signature("isSemver", (STRING, BOOL), BOOL, succeeds(parse_semver)),
    Signature(".major", (OPAQUE,), INT, lambda version: int64(precedence(version)[0])),
    Signature(".minor", (OPAQUE,), INT, lambda version: int64(precedence(version)[1])),
    Signature(".patch", (OPAQUE,), INT, lambda version: int64(precedence(version)[2])),
)

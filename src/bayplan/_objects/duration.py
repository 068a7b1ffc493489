"""Go's notation for a length of time."""

import re
from fractions import Fraction
from typing import Self

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_PART = re.compile(rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_WHOLE = re.compile(rf"[-+]?(0|({_PART.pattern})+)")


class Duration(float):
    """Seconds, written in a file as "1m30s"."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if not isinstance(text, str) or not _WHOLE.fullmatch(text):
            raise ValueError(f'{text!r} is not a duration such as "500ms" or "1m30s"')
        total = sum(int(Fraction(n) * _NANOSECONDS[unit]) for n, unit in _PART.findall(text))
        if total >= 2**63:
            raise ValueError(f"{text!r} is too long a duration")
        return cls((-total if text.startswith("-") else total) / 10**9)

    def text(self) -> str:
        return f"{self:.9f}".rstrip("0").rstrip(".") + "s"

"""Lengths of time and times of day, as Kubernetes and our own annotations write them."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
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
_NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})({'|'.join(_NANOSECONDS)})")
_WHOLE = re.compile(rf"[-+]?(0|({_PART.pattern})+)")
_SECONDS = re.compile(rf"({_NUMBER})([eE][-+]?[0-9]+)?")
_DAYS = re.compile(rf"({_NUMBER})d(?![-+])")

DAY = 86400
LONGEST = 3650 * DAY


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


def parse_seconds(text: str) -> float:
    """A number of seconds, or a Go duration that may begin with days: `90`, `1m30s`, `2d12h`."""
    rest = text.strip()
    try:
        if _SECONDS.fullmatch(rest):
            total = float(rest)
        elif days := _DAYS.match(rest):
            total = float(days[1]) * DAY + Duration.parse(rest[days.end() :] or "0")
        else:
            total = Duration.parse(rest)
    except ValueError:
        raise ValueError(f"{text!r:.60} is not a time such as 90 (seconds), 1m30s or 2d") from None
    if not 0 <= total <= LONGEST:
        hint = "; times count from the start of the replay, not from 1970" if total > 1e9 else ""
        raise ValueError(f"{text!r:.60} is not between 0 and {LONGEST // DAY} days{hint}")
    return float(total)


def steady_clock() -> Callable[[], float]:
    """Seconds since the epoch, which do not jump when the system's clock is set."""
    offset = time.time() - time.monotonic()
    return lambda: offset + time.monotonic()


def micro_stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def stamp(seconds: float) -> str:
    return micro_stamp(seconds)[:-8] + "Z"

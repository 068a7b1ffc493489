"""How times are written in annotations, CSV files and flags."""

import re

from bayplan._objects.duration import Duration

DAY = 86400
LONGEST = 3650 * DAY

_NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
_SECONDS = re.compile(rf"({_NUMBER})([eE][-+]?[0-9]+)?")
_DAYS = re.compile(rf"({_NUMBER})d(?![-+])")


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

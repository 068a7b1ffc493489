"""Fields such as maxSurge and minAvailable, which hold a count or a percentage."""

import re

_COUNT_OR_PERCENT = re.compile(r"([0-9]{1,9})(%?)")


def scaled(given: object, total: int, field: str, *, round_up: bool, most: int = 100) -> int:
    """The count, or that share of `total`. `most` is the highest percentage allowed."""
    match = _COUNT_OR_PERCENT.fullmatch(str(given))
    if match and not match[2] and isinstance(given, int):
        return given
    if match and match[2] and (percent := int(match[1])) <= most:
        return -(-percent * total // 100) if round_up else percent * total // 100
    raise ValueError(f"{field}: {given!r} is neither a count nor a percentage such as 25%")

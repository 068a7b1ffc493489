"""The two ways that the API writes a time."""

from datetime import UTC, datetime


def micro_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def second_time(seconds: float) -> str:
    return micro_time(seconds)[:-8] + "Z"

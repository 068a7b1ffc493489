"""The time of day, and the two ways that the API writes it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime


def steady_clock() -> Callable[[], float]:
    """Seconds since the epoch, which do not jump when the system's clock is set."""
    offset = time.time() - time.monotonic()
    return lambda: offset + time.monotonic()


def micro_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def second_time(seconds: float) -> str:
    return micro_time(seconds)[:-8] + "Z"

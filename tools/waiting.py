"""Waiting on a condition rather than for a fixed time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], timeout: float = 60, what: str = "") -> T:
    """Poll until `condition()` is true, and return its value."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"waited {timeout:g} s for {what or _describe(condition)}; last got {value!r}"
            )
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def _describe(condition: Callable[[], object]) -> str:
    code = getattr(condition, "__code__", None)
    return f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})" if code else repr(condition)

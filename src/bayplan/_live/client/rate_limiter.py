"""A client's qps and burst."""

import asyncio
import time


class RateLimiter:
    """A token bucket that serves callers in the order they come. A negative `qps` is no limit."""

    def __init__(self, qps: float = -1, burst: int = 1) -> None:
        self._qps = qps
        self._burst = max(burst, 1)
        self._tokens: float = self._burst
        self._counted = time.monotonic()

    @property
    def exhausted(self) -> bool:
        return self._qps > 0 and self._refill() < 1

    async def acquire(self) -> None:
        if self._qps > 0:
            self._tokens = self._refill() - 1  # below zero, it counts the callers ahead
            if self._tokens < 0:
                await asyncio.sleep(-self._tokens / self._qps)

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._counted) * self._qps, self._burst)
        self._counted = now
        return self._tokens

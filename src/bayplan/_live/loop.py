"""Drives the scheduler: drain its inbox, run a cycle, and wait when there is nothing to do."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from bayplan._kube import CONNECTIONS, Client
from bayplan._scheduler import Scheduler

TURN_SECONDS = 0.004  # of cycles, before the sockets get their turn


class Heartbeat:
    def __init__(self, limit: float) -> None:
        self.interval = limit / 10
        """How often an idle loop should beat."""
        self._limit = limit
        self.beat()

    def beat(self) -> None:
        self._due = time.monotonic() + self._limit

    def extend(self, seconds: float) -> None:
        """The loop is about to wait for something that has this timeout of its own."""
        self._due = max(self._due, time.monotonic() + seconds + self._limit)

    @property
    def stuck(self) -> bool:
        return time.monotonic() > self._due


def window_for(qps: float) -> int:
    """How many writes may be under way: about a second's worth, or what keeps every connection
    busy. An urgent pod waits for no more than these."""
    most = 4 * CONNECTIONS
    return most if qps < 0 else int(min(max(qps, 16), most))


class Sleeper:
    """A sleep that can be cut short."""

    def __init__(self) -> None:
        self._sleeping: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0

    def wake(self) -> None:
        if self._sleeping is not None and not self._sleeping.done():
            self._sleeping.set_result(None)

    def sleep(self, at_most: float) -> asyncio.Future[None]:
        loop, until = asyncio.get_running_loop(), time.monotonic() + at_most
        # Most sleeps are cut short. Keeping their timer for the next sleep saves a timer per pod.
        if self._timer is None or until < self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer, self._timer_due = loop.call_later(at_most, self._expire), until
        self._sleeping = loop.create_future()
        return self._sleeping

    def _expire(self) -> None:
        self._timer = None
        self.wake()


class Loop:
    def __init__(
        self,
        scheduler: Scheduler,
        client: Client,
        now: Callable[[], float],
        sleeper: Sleeper,
        heartbeat: Heartbeat,
        window: int,
    ) -> None:
        self._scheduler = scheduler
        self._client = client
        self._now = now
        self._sleeper = sleeper
        self._heartbeat = heartbeat
        self._window = window

    async def stand_by(self) -> NoReturn:
        """Keep the scheduler's state current, and schedule nothing."""
        while True:
            self._heartbeat.beat()
            self._scheduler.drain()
            await self._sleeper.sleep(self._heartbeat.interval)

    async def schedule(self) -> NoReturn:
        scheduler, client, heartbeat = self._scheduler, self._client, self._heartbeat
        while True:
            turn_ends = time.monotonic() + TURN_SECONDS
            while True:
                heartbeat.beat()
                scheduler.drain()
                # Evictions and plugins' writes share the rate limit with binds, so they count too.
                if max(scheduler.binds_in_flight, client.outstanding) >= self._window:
                    await self._wait_for_writes()
                    break
                if not await scheduler.step():
                    await self._wait()
                    break
                if time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    break

    async def _wait_for_writes(self) -> None:
        """Wait a turn rather than for the next reply: cycles are cheaper when run in a row."""
        await asyncio.sleep(2 * TURN_SECONDS)

    def _wait(self) -> asyncio.Future[None]:
        due, longest = self._scheduler.due, self._heartbeat.interval
        left = longest if due is None else due - self._now()
        return self._sleeper.sleep(min(max(left, 0.001), longest))

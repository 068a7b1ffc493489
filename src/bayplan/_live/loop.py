"""Drives the scheduler: drain its inbox, run a cycle, and wait when there is nothing to do."""

import asyncio
import time
from typing import NoReturn

from bayplan._kube import CONNECTIONS
from bayplan._scheduler import Scheduler

from .environment import LiveEnvironment

TURN_SECONDS = 0.004  # Cycles run for this long before the sockets get their turn.


class Loop:
    def __init__(self, scheduler: Scheduler, environment: LiveEnvironment, qps: float) -> None:
        self._scheduler, self._environment = scheduler, environment
        self._sleeper, self._heartbeat = environment.sleeper, environment.heartbeat
        # Enough writes for about a second, or to keep every connection busy. With more under way,
        # an urgent pod would wait behind them.
        most = 4 * CONNECTIONS
        self._most_writes = most if qps < 0 else int(min(max(qps, 16), most))

    async def stand_by(self) -> NoReturn:
        """Keep the scheduler's state current, and schedule nothing."""
        while True:
            self._heartbeat.beat()
            self._scheduler.drain()
            await self._sleeper.sleep(self._heartbeat.interval)

    async def schedule(self) -> NoReturn:
        scheduler, client, heartbeat = self._scheduler, self._environment.client, self._heartbeat
        while True:
            turn_ends = time.monotonic() + TURN_SECONDS
            while True:
                heartbeat.beat()
                scheduler.drain()
                # Evictions and plugins' writes share the rate limit with binds, so they count too.
                if max(scheduler.binds_in_flight, client.outstanding) >= self._most_writes:
                    # Not only until the next reply: cycles are cheaper when run in a row.
                    await asyncio.sleep(2 * TURN_SECONDS)
                    break
                if not await scheduler.step():
                    await self._wait()
                    break
                if time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    break

    def _wait(self) -> asyncio.Future[None]:
        due, longest = self._scheduler.due, self._heartbeat.interval
        left = longest if due is None else due - self._environment.now()
        return self._sleeper.sleep(min(max(left, 0.001), longest))

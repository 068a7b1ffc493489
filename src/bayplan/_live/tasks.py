"""Tasks and threads: running them with an owner, waking them, and seeing that one is stuck."""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any


class Heartbeat:
    """Tells /livez and the lease, which run on other threads, whether the loop is stuck."""

    def __init__(self, limit: float) -> None:
        self.interval = limit / 10
        """How often an idle loop should beat."""
        self._limit = limit
        self.beat()

    def beat(self) -> None:
        self._due = time.monotonic() + self._limit

    def extend(self, seconds: float) -> None:
        """Allow this much more time, for a call that has a timeout of its own."""
        self._due = max(self._due, time.monotonic() + seconds + self._limit)

    @property
    def stuck(self) -> bool:
        return time.monotonic() > self._due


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


@contextlib.asynccontextmanager
async def running(*coroutines: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """The coroutines run beside the block and end with it. If one fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
        yield
        for task in tasks:
            task.cancel()


async def together(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run them all to their end. If one fails, the others are cancelled."""
    async with asyncio.TaskGroup() as group:
        for each in coroutines:
            group.create_task(each)


def first_error(error: BaseException) -> BaseException:
    """The error itself, out of the groups that task groups have wrapped it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


async def on_own_thread(name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `work` on a thread and event loop of its own, as if it were awaited here.

    Its error is raised here. Cancelling this cancels it, and waits for it to clean up.
    """
    here, there = asyncio.get_running_loop(), asyncio.new_event_loop()
    task, ended = there.create_task(work()), asyncio.Event()

    def run() -> None:
        with contextlib.closing(there):
            there.run_until_complete(asyncio.wait([task]))
        here.call_soon_threadsafe(ended.set)

    threading.Thread(target=run, name=name, daemon=True).start()
    try:
        await ended.wait()
    except asyncio.CancelledError:
        with contextlib.suppress(RuntimeError):  # it has just ended by itself
            there.call_soon_threadsafe(task.cancel)
        await ended.wait()
        raise
    task.result()

"""Work that must go on while the scheduling loop is busy or stuck, and how it can tell."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any


class Heartbeat:
    """The scheduling loop's sign of life."""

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

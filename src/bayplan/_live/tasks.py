"""Background tasks with an owner, so that none fails unnoticed or outlives its purpose."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any


@contextlib.asynccontextmanager
async def running(*coroutines: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """They run beside the block and are cancelled at its end. If one fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
        yield
        for task in tasks:
            task.cancel()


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

"""Runs the engine's coroutines for callers that are not async, in a notebook too."""

import asyncio
import weakref
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from bayplan._errors import InputError

T = TypeVar("T")


class Blocking:
    def __init__(self) -> None:
        self._loops: list[asyncio.AbstractEventLoop] = []
        """At most one, made when first needed, so that forks that are only kept open no files."""
        self.close = weakref.finalize(self, _close, self._loops)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets a loop of its own."""
        if not self.close.alive:
            raise InputError("this simulation is closed")
        return Blocking, ()

    def __call__(self, work: Coroutine[Any, Any, T]) -> T:
        if not self._loops:
            self._loops.append(asyncio.new_event_loop())
        return _run(self._loops[0], work)


def _run(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A thread can run only one loop at a time.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(loop.run_until_complete, work).result()
    return loop.run_until_complete(work)


def _close(loops: list[asyncio.AbstractEventLoop]) -> None:
    for loop in loops:
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            _run(loop, asyncio.wait(tasks))
        loop.close()

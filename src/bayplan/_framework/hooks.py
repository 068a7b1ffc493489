"""A plugin's hook, ready to be called."""

import asyncio
import logging
from collections.abc import Callable
from inspect import iscoroutinefunction
from time import perf_counter
from typing import Any, NamedTuple

from .answer_checks import Hook, check_answer, comparable_keys
from .column_form import column_filter, column_score
from .plugin import Plugin

log = logging.getLogger("bayplan")

Timing = Callable[[str, str, float], None]
"""Hears a plugin's name, a hook's name, and the seconds that the call took."""

SLOW_SECONDS = 0.01
"""What one call may take. Time over that adds to the hook's debt, and time under pays it off."""
_SLOW_DEBT_SECONDS = 0.25
"""The debt at which a hook is called slow, so that one pause of the process is not enough."""
_SLOW_REPEAT_SECONDS = 60


class BoundHook(NamedTuple):
    name: str
    call: Hook
    plugin: Plugin


def is_built_in(plugin: Plugin) -> bool:
    return type(plugin).__module__.startswith("bayplan._plugins.")


def bind_hook(plugin: Plugin, hook: str, timing: Timing | None) -> BoundHook:
    """Users' plugins are always checked and timed. Built-in ones are timed if `timing` is given."""
    third_party = not is_built_in(plugin)
    call: Hook = getattr(plugin, hook)
    if hook == "filter":
        call = column_filter(plugin)
    elif hook == "score":
        call = column_score(plugin, checked=third_party)
    elif hook == "sort_key" and third_party:
        call = comparable_keys(call)
    if third_party or timing:
        call = _watched(plugin.name, hook, call, third_party, timing)
    return BoundHook(plugin.name, call, plugin)


def _watched(name: str, hook: str, call: Hook, third_party: bool, timing: Timing | None) -> Hook:
    warned, debt = -float(_SLOW_REPEAT_SECONDS), 0.0
    # The binding hooks run beside the loop, where waiting is their job.
    holds_up_loop = third_party and not hook.endswith("bind")

    def finish(answer: Any, arguments: tuple[Any, ...], started: float) -> Any:
        nonlocal warned, debt
        now = perf_counter()
        if timing:
            timing(name, hook, now - started)
        if (debt := min(debt, _SLOW_DEBT_SECONDS) + now - started - SLOW_SECONDS) < 0:
            debt = 0.0
        elif holds_up_loop and debt > _SLOW_DEBT_SECONDS and now - warned > _SLOW_REPEAT_SECONDS:
            warned, debt = now, 0.0
            took = 1000 * (now - started)
            log.warning("plugin %s is slow: %s held up scheduling for %.0f ms", name, hook, took)
        return check_answer(hook, answer, arguments) if third_party else answer

    def watched(*arguments: Any) -> Any:
        started = perf_counter()
        return finish(call(*arguments), arguments, started)

    async def watched_async(*arguments: Any) -> Any:
        started = perf_counter()
        try:
            answer = await call(*arguments)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError("something that it awaited was cancelled") from error
        return finish(answer, arguments, started)

    return watched_async if iscoroutinefunction(call) else watched

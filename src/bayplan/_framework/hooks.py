"""Makes a plugin's hook ready to be called: on all nodes at once, timed, and checked."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from inspect import iscoroutinefunction
from time import perf_counter
from typing import Any

import numpy as np

from bayplan._cluster import Nodes

from .answer_checks import Hook, as_numbers, check_answer, comparable_key, in_range, wrong_answer
from .answers import Reject, Scores
from .cycle import Cycle
from .plugin import Plugin, overrides

log = logging.getLogger("bayplan")

Timing = Callable[[str, str, float], None]
"""Hears a plugin's name, a hook's name, and the seconds that the call took."""

SLOW_SECONDS = 0.01
"""What one call may take. Time over that adds to the hook's debt, and time under pays it off."""
_SLOW_DEBT_SECONDS = 0.25
"""The debt at which a hook is called slow, so that one pause of the process is not enough."""
_SLOW_REPEAT_SECONDS = 60


BoundHook = tuple[str, Hook, Plugin]
"""A plugin's name, its hook, and itself. A plain tuple unpacks faster than a named one."""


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
        call = partial(comparable_key, call, {})
    if third_party or timing:
        timed = _TimedHook(plugin.name, hook, call, third_party, timing)
        call = timed.call_async if iscoroutinefunction(call) else timed.call
    return plugin.name, call, plugin


class _TimedHook:
    """Times a hook's calls. For a user's plugin, it checks the answers and warns of slowness."""

    def __init__(
        self, name: str, hook: str, call: Hook, third_party: bool, timing: Timing | None
    ) -> None:
        self._name, self._hook, self._call = name, hook, call
        self._third_party, self._timing = third_party, timing
        self._warned, self._debt = -float(_SLOW_REPEAT_SECONDS), 0.0

    def call(self, *arguments: Any) -> Any:
        started = perf_counter()
        return self._finish(self._call(*arguments), arguments, started)

    async def call_async(self, *arguments: Any) -> Any:
        started = perf_counter()
        try:
            answer = await self._call(*arguments)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError("something that it awaited was cancelled") from error
        return self._finish(answer, arguments, started)

    def _finish(self, answer: Any, arguments: tuple[Any, ...], started: float) -> Any:
        name, hook, now = self._name, self._hook, perf_counter()
        if self._timing:
            self._timing(name, hook, now - started)
        if not self._third_party:
            return answer
        self._debt = max(min(self._debt, _SLOW_DEBT_SECONDS) + now - started - SLOW_SECONDS, 0.0)
        is_slow = self._debt > _SLOW_DEBT_SECONDS and now - self._warned > _SLOW_REPEAT_SECONDS
        # The binding hooks run beside the loop, where waiting is their job.
        if is_slow and not hook.endswith("bind"):
            self._warned, self._debt, took = now, 0.0, 1000 * (now - started)
            log.warning("plugin %s is slow: %s held up scheduling for %.0f ms", name, hook, took)
        return check_answer(hook, answer, arguments)


def column_filter(plugin: Plugin) -> Hook:
    plain = overrides(type(plugin), "filter_node")
    return partial(_filter_each, plugin.filter_node) if plain else plugin.filter


def _filter_each(filter_node: Hook, cycle: Cycle, nodes: Nodes) -> list[Reject]:
    rejected = defaultdict[tuple[str, bool, str], list[int]](list)
    for index, node in enumerate(nodes):
        if (answer := filter_node(cycle, node)) is not None:
            if type(answer) is not Reject:
                raise wrong_answer(answer, "a Reject or None")
            rejected[answer.reason, bool(answer.resolvable), answer.code].append(index)
    return as_rejects(rejected, len(nodes))


def as_rejects(rejected: Mapping[tuple[str, bool, str], list[int]], size: int) -> list[Reject]:
    """From the indexes of nodes, under their reason, whether it is resolvable, and its code."""
    rejects = []
    for (reason, resolvable, code), indexes in rejected.items():
        where = np.zeros(size, np.bool_)
        where[indexes] = True
        rejects.append(Reject(reason, where=where, resolvable=resolvable, code=code))
    return rejects


def column_score(plugin: Plugin, checked: bool) -> Hook:
    """Score and normalize in one step."""
    plain, normalizes = (overrides(type(plugin), h) for h in ("score_node", "normalize_score"))
    as_it_is = not (plain or normalizes or checked)
    return plugin.score if as_it_is else partial(_score, plugin, plain, normalizes)


def _score(plugin: Plugin, plain: bool, normalizes: bool, cycle: Cycle, nodes: Nodes) -> Scores:
    score_node = plugin.score_node
    scores: Any = [score_node(cycle, n) for n in nodes] if plain else plugin.score(cycle, nodes)
    scores = as_numbers(scores, len(nodes))
    if normalizes:
        scores = np.broadcast_to(scores, len(nodes)).copy()
        scores = as_numbers(plugin.normalize_score(cycle, scores), len(nodes))
    return in_range(scores, nodes)

"""Times a profile's extension points, in the cycles that are chosen for it."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from time import perf_counter
from typing import Any

from bayplan._framework import Cycle
from bayplan._framework.profile import Profile, Refusal

from .observer import Observer

_POINTS = (
    *("pre_filter", "filter", "post_filter", "score"),
    *("reserve", "permit", "pre_bind", "bind", "post_bind"),
)


def time_points(profile: Profile, observer: Observer) -> None:
    for method in _POINTS:
        point = method.title().replace("_", "")
        setattr(profile, method, _timed(getattr(profile, method), profile.name, point, observer))


def _timed(run: Callable[..., Any], profile: str, point: str, observer: Observer) -> Any:
    def note(answer: Any, started: float) -> Any:
        observer.ran_point(profile, point, _status(answer), perf_counter() - started)
        return answer

    def timed(cycle: Cycle, subject: Any) -> Any:
        started = perf_counter()
        try:
            return note(run(cycle, subject), started)
        except Exception as error:
            note(error, started)
            raise

    async def timed_async(cycle: Cycle, subject: Any) -> Any:
        started = perf_counter()
        try:
            return note(await run(cycle, subject), started)
        except Exception as error:
            note(error, started)
            raise

    measure = timed_async if iscoroutinefunction(run) else timed
    return lambda cycle, subject: (measure if cycle._timed else run)(cycle, subject)


def _status(answer: Any) -> str:
    if isinstance(answer, Exception):
        return "Error"
    if isinstance(answer, Refusal):
        return "Unschedulable" if answer.resolvable else "UnschedulableAndUnresolvable"
    return "Wait" if isinstance(answer, dict) and answer else "Success"

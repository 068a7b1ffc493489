"""A profile that times its extension points, in the cycles that are chosen for it."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from time import perf_counter
from typing import Any, TypeVar, cast

from bayplan._cluster import Nominations
from bayplan._framework import Cycle, Handle, ProfileSpec
from bayplan._framework.profile import Profile, Refusal

from .observer import Observer

Point = TypeVar("Point", bound=Callable[..., Any])


def _timed(point: str, run: Point) -> Point:
    def timed(profile: "TimedProfile", cycle: Cycle, subject: Any) -> Any:
        started = perf_counter()
        try:
            return profile.note(point, run(profile, cycle, subject), started)
        except Exception as error:
            profile.note(point, error, started)
            raise

    async def timed_async(profile: "TimedProfile", cycle: Cycle, subject: Any) -> Any:
        started = perf_counter()
        try:
            return profile.note(point, await run(profile, cycle, subject), started)
        except Exception as error:
            profile.note(point, error, started)
            raise

    measure = timed_async if iscoroutinefunction(run) else timed

    def either(profile: "TimedProfile", cycle: Cycle, subject: Any) -> Any:
        return (measure if cycle._timed else run)(profile, cycle, subject)

    return cast(Point, either)


class TimedProfile(Profile):
    def __init__(
        self,
        spec: ProfileSpec,
        handle_for: Callable[[Profile, str], Handle],
        nominations: Nominations,
        observer: Observer,
    ) -> None:
        super().__init__(spec, handle_for, nominations, observer.ran_plugin)
        self._observer = observer

    pre_filter = _timed("PreFilter", Profile.pre_filter)
    filter = _timed("Filter", Profile.filter)
    post_filter = _timed("PostFilter", Profile.post_filter)
    score = _timed("Score", Profile.score)
    reserve = _timed("Reserve", Profile.reserve)
    permit = _timed("Permit", Profile.permit)
    pre_bind = _timed("PreBind", Profile.pre_bind)
    bind = _timed("Bind", Profile.bind)
    post_bind = _timed("PostBind", Profile.post_bind)

    def note(self, point: str, answer: Any, started: float) -> Any:
        self._observer.ran_point(self.name, point, _status(answer), perf_counter() - started)
        return answer


def _status(answer: Any) -> str:
    if isinstance(answer, Exception):
        return "Error"
    if isinstance(answer, Refusal):
        return "Unschedulable" if answer.resolvable else "UnschedulableAndUnresolvable"
    return "Wait" if isinstance(answer, dict) and answer else "Success"

"""The whole pipeline. Its driver calls `drain` and `step` in turn, and waits when there is no work.

put, delete -> inbox -> event handlers -> queue -> scheduling cycle -> binding cycle -> environment
"""

from functools import partial
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from bayplan._config import Configuration
from bayplan._framework import Cycle, ProfileSpec, SchedulingError
from bayplan._framework.profile import Profile
from bayplan._objects import NODE, POD, Kind
from bayplan._objects.finished_pod import FINISHED_POD
from bayplan._plugins import DefaultBinder, DefaultPreemption

from .binding_cycle import BindingCycle
from .core import Core
from .environment import Environment, Failure
from .event_handlers import EventHandlers
from .gangs.cycle import GangCycle
from .handle import PluginHandle
from .observer import Observer
from .queued_pod import QueuedPod
from .scheduling_cycle import SchedulingCycle
from .timed_profile import TimedProfile
from .trial import Trial


class Scheduler:
    def __init__(
        self,
        configuration: Configuration,
        environment: Environment,
        *,
        seed: int | None = None,
        observer: Observer | None = None,
        timed: bool = False,
    ) -> None:
        self._core = core = Core(configuration, environment, seed, observer or Observer(), timed)
        self.cluster, self.queue, self.inbox = core.cluster, core.queue, core.inbox
        self.tasks, self.nominations, self.random = core.tasks, core.nominations, core.random
        self.adapt = core.adapt
        self.extended = core.extended
        """Whether any extender is configured."""
        self.profiles: dict[str, Profile] = {}
        self._scheduling = SchedulingCycle(core)
        self.unsupported = self._scheduling.unsupported
        self.binder = BindingCycle(core, lambda pod: self._events.bound_at_once(pod))
        self._events = EventHandlers(core, self.profiles, self.binder.cancel)
        self.stores = self._events.stores
        self.gangs = GangCycle(core, self.profiles, self._scheduling, self.binder, self.trial)
        self._handles: list[PluginHandle] = []
        self._timing_credit = 0.0
        for spec in configuration.profiles:
            self._add_profile(_with_default_binder(spec) if environment.offline else spec)
        for handle in self._handles:
            handle._finish_init()

    @property
    def kinds(self) -> tuple[Kind[Any], ...]:
        """What the environment must `put` and `delete`."""
        kinds: dict[Kind[Any], None] = dict.fromkeys((NODE, POD, *self._events.stores))
        if self._core.environment.offline:  # A World makes these from its pods.
            kinds.pop(FINISHED_POD, None)
        return tuple(kinds)

    @property
    def whole(self) -> set[Kind[Any]]:
        """The kinds whose objects must keep every field, for plugins or extenders."""
        return self._events.whole | self._core.extenders.whole

    @property
    def binds_in_flight(self) -> int:
        return self.binder.binds_in_flight

    @property
    def due(self) -> float | None:
        """When there will be work even if nothing arrives."""
        times = (self.inbox.due, self.queue.backoff_due, self.queue.flush_due)
        return min((when for when in times if when is not None), default=None)

    def put(self, kind: Kind[Any], new: Any) -> None:
        self.inbox.post(self._events.put, kind, self.adapt(new) if kind is POD else new)

    def delete(self, kind: Kind[Any], gone: Any) -> None:
        self.inbox.post(self._events.delete, kind, gone)

    def drain(self) -> None:
        self.inbox.drain()

    async def start(self) -> None:
        for handle in self._handles:
            await handle._start()

    async def close(self) -> None:
        await self.tasks.close()

    async def step(self) -> bool:
        """Run one cycle. False if no pod is ready."""
        if (entry := self.queue.pop()) is None:
            return False
        await self.attempt(entry)
        return True

    async def attempt(self, entry: QueuedPod) -> None:
        core, pod, profile = self._core, entry.pod, entry.profile
        observer, started = core.observer, perf_counter()
        if reason := self.unsupported(pod):
            entry.message = reason
            core.queue.suspend(entry)
            return core.environment.report(Failure(pod, reason, True))
        # Every n-th cycle is timed, which draws nothing from the seeded random source.
        self._timing_credit += observer.timed_share
        if timed := self._timing_credit >= 1:
            self._timing_credit -= 1
        cycle = Cycle(pod, timed=timed)
        try:
            if profile.has_gangs and await self.gangs.attempt(entry, started):
                return None
            result = await self._scheduling.run(profile, cycle)
        except SchedulingError as error:
            return core.handle_error(entry, error, started)
        observer.searched(perf_counter() - started)
        if result.message:
            if len(result.diagnosis.nodes) and profile.has("post_filter"):
                observer.preempted(len(result.nomination.victims) if result.nomination else 0)
            return core.handle_unschedulable(
                entry,
                result.message,
                result.rejected_by,
                result.nomination,
                started,
                on_any_node=True,
            )
        if observer.wants_scores and result.scores:
            observer.scored(pod, result.feasible, result.scores, profile.weights)
        return self.binder.begin(entry, cycle, self._scheduling.choose(result), started)

    def draw_ties(self, seed: int) -> None:
        """Also in a release that gives a tie to the first node, as goroutines race to be that."""
        self.random.seed(seed)
        self._scheduling.draws_ties = True

    def trial(self) -> Trial:
        parts = self._events, self._scheduling, self.binder
        return Trial(self._core, self.profiles, *parts, self.gangs.dry_run)

    def _add_profile(self, spec: ProfileSpec) -> None:
        def handle_for(profile: Profile, plugin: str) -> PluginHandle:
            handle = PluginHandle(
                self._core, self._events, self.binder, self.gangs, profile, plugin
            )
            self._handles.append(handle)
            return handle

        observer, nominations = self._core.observer, self._core.nominations
        profile = (
            TimedProfile(spec, handle_for, nominations, observer)
            if observer.timed_share
            else Profile(spec, handle_for, nominations)
        )
        self._core.extenders.join(profile)
        self.profiles[spec.name] = profile
        self.gangs.serve(profile, partial(handle_for, profile, DefaultPreemption.name))
        for plugin in profile.plugins.values():
            for kind in plugin.wakes_on or ():
                if kind is not POD and kind is not NODE:
                    self._events.watch(kind, plugin.name, None)


def _with_default_binder(spec: ProfileSpec) -> ProfileSpec:
    """Offline, a user's Bind plugin is replaced, since it would write to a real cluster."""
    plugins = {**spec.plugins, DefaultBinder.name: DefaultBinder}
    return replace(spec, points={**spec.points, "bind": (DefaultBinder.name,)}, plugins=plugins)

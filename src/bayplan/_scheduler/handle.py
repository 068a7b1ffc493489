"""What `self.handle` is, for one plugin of one profile. `bayplan.Handle` says what it does."""

from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Sequence
from typing import Any, TypeVar, cast

from bayplan._cluster import CLUSTER, Node, Nodes, Store
from bayplan._framework import (
    Candidate,
    Cycle,
    Diagnosis,
    Event,
    Gang,
    Handle,
    Nominate,
    WaitingPod,
)
from bayplan._framework.profile import Profile
from bayplan._objects import Kind, Pod

from .binding_cycle import BindingCycle
from .core import Core
from .event_handlers import EventHandlers
from .gangs.cycle import GangCycle
from .scheduling_cycle import PostFilterDiagnoses

T = TypeVar("T")


class PluginHandle:
    def __init__(
        self,
        core: Core,
        events: EventHandlers,
        binding: BindingCycle,
        gangs: GangCycle,
        profile: Profile,
        plugin: str,
    ) -> None:
        self._core, self._events, self._binding = core, events, binding
        self._gangs, self._profile, self._plugin = gangs, profile, plugin
        self._repeating: list[tuple[float, Callable[[], Awaitable[None]]]] = []
        self._initialized = False
        self.profile = profile.name
        self.release = core.release
        self.offline = core.environment.offline
        self.api = core.environment.api
        self.random = core.random
        self.nodes = Nodes(core.cluster)

    @property
    def dry_run(self) -> bool:
        return self._core.inbox.holding

    def node(self, name: str) -> Node | None:
        return self._core.cluster.node(name)

    def now(self) -> float:
        return self._core.environment.now()

    def watch(
        self,
        kind: Kind[T],
        on_change: Callable[[Event[T]], None] | None = None,
        *,
        whole: bool = False,
    ) -> Store[T]:
        self._only_at_start("watch")
        if whole:
            self._events.whole.add(kind)
        return self._events.watch(kind, self._plugin, on_change)

    def shared(self, create: Callable[[Handle], T]) -> T:
        if create not in self._core.plugin_state:
            self._core.plugin_state[create] = create(self)
        return cast(T, self._core.plugin_state[create])

    def filter(self, cycle: Cycle, nodes: Nodes) -> Diagnosis:
        diagnosis = self._profile.filter(cycle, nodes)
        (cycle.find(PostFilterDiagnoses) or cycle.save(PostFilterDiagnoses())).append(diagnosis)
        return diagnosis

    def nomination(self, pod: Pod) -> str:
        return self._core.nominations.node_of(pod)

    def nominated(self, node_name: str) -> Sequence[Pod]:
        nominations = self._core.nominations
        return [*nominations.by_uid.values()] if node_name == CLUSTER else nominations.on(node_name)

    def clear_nomination(self, pod: Pod) -> None:
        self._core.inbox.post(self._core.clear_nomination, pod.uid)

    def waiting(self) -> Collection[WaitingPod]:
        return list(self._binding.waiting.values())

    def activate(self, pods: Iterable[Pod], *, after_backoff: bool = False) -> None:
        for pod in pods:
            self._core.inbox.post(self._core.queue.activate, pod.uid, after_backoff)

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        # A plugin that overlooks `dry_run` must not evict for a gang that may not fit.
        if preemptor.uid != self._gangs.members.asking_for:
            await self._binding.evict(victim, preemptor, node_name, self._plugin)

    def gang_of(self, pod: Pod) -> Gang | None:
        return self._gangs.members.gang_of(pod)

    async def preempt(self, cycle: Cycle) -> Nominate | None:
        return await self._gangs.preempt_for(cycle)

    async def would_place(self, pod: Pod, *, without: Iterable[Pod] = ()) -> Sequence[Pod]:
        return await self._gangs.would_place(pod, without)

    @property
    def reviews_victims(self) -> bool:
        return bool(self._core.extenders.reviewers)

    async def review_victims(self, pod: Pod, candidates: Sequence[Candidate]) -> list[Candidate]:
        return await self._core.extenders.review_victims(pod, candidates)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        if not self._initialized:
            work.close()
            raise RuntimeError("nothing runs yet in __init__: use handle.every, not handle.spawn")
        if self.dry_run:
            self._core.inbox.post(self.spawn, work)
        else:
            self._core.tasks.spawn(work, f"a task of plugin {self._plugin}")

    def every(self, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        self._only_at_start("every")
        if not seconds > 0:
            raise ValueError(f"handle.every needs a positive number of seconds, not {seconds!r}")
        self._repeating.append((seconds, work))

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        if self.dry_run:
            self._core.inbox.post(self.after, seconds, action)
        else:
            self._core.tasks.after(seconds, action, f"a timer of plugin {self._plugin}")

    async def until(self, condition: Callable[[], bool], timeout: float) -> bool:
        return await self._core.tasks.until(condition, timeout)

    def _finish_init(self) -> None:
        self._initialized = True

    async def _start(self) -> None:
        for seconds, work in self._repeating:
            await self._repeat(seconds, work)

    async def _repeat(self, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self._core.tasks.note_failure(f"the background work of plugin {self._plugin}", error)
        self._core.inbox.after(seconds, lambda: self.spawn(self._repeat(seconds, work)))

    def _only_at_start(self, method: str) -> None:
        if self._initialized:
            raise RuntimeError(f"handle.{method} may be called only in the plugin's __init__")

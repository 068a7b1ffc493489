"""Change the cluster, look, and change it back: `with scheduler.trial() as trial`.

- Plugins see a trial's changes as they see real ones, and then see the inverse.
- The queue sees nothing. What plugins ask of it meanwhile is held, and dropped on rollback.
- A rollback restores rows, orders and the random state, so no later decision differs.
- Trials nest. Only the innermost may be used, and the inbox is not drained while one is open.
"""

from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter
from typing import Any, Self

from bayplan._cluster import Nodes
from bayplan._framework import Cycle, Diagnosis, Reject, SchedulingError
from bayplan._framework.profile import Profile, Refusal
from bayplan._objects import NODE, POD, Kind, Pod

from .binding_cycle import BindingCycle
from .core import Core
from .event_handlers import EventHandlers
from .scheduling_cycle import ScheduleResult, SchedulingCycle, no_profile


class Trial:
    def __init__(
        self,
        core: Core,
        profiles: Mapping[str, Profile],
        events: EventHandlers,
        scheduling: SchedulingCycle,
        binding: BindingCycle,
        dry_run: Callable[[Profile, Pod], Awaitable[ScheduleResult]],
    ) -> None:
        self._core, self._profiles, self._events = core, profiles, events
        self._scheduling, self._binding, self._dry_run = scheduling, binding, dry_run
        self._cluster, self._undo = core.cluster, core.cluster.undo
        self._committed = False

    def __enter__(self) -> Self:
        random, sampler = self._core.random, self._scheduling.sampler
        self._undo.begin()
        self._undo.add(random.setstate, random.getstate())
        self._undo.add(setattr, sampler, "start", sampler.start)
        self._core.inbox.begin_trial()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        keep = self._committed and error is None
        with self._core.inbox.held():
            self._undo.end(keep=keep)
        self._core.inbox.end_trial(keep=keep)

    def commit(self) -> None:
        """Keep the changes when the block ends. If no trial is around this one, the queue then
        hears of them, and those of its pods that were placed go on to Permit."""
        self._committed = True

    def put(self, kind: Kind[Any], new: Any) -> None:
        """Add or update an object. A pod takes room if it has a node, and otherwise none."""
        new = self._core.adapt(new) if kind is POD else new
        if kind is POD and not new.node_name and new.uid in self._cluster.pods:
            self.delete(POD, new)  # Plugins never see a pod lose its node.
        with self._core.inbox.held():
            old = self._events.put_in_store(kind, new)
            if kind is NODE:
                old = node.object if (node := self._cluster.node(new.name)) else None
                self._cluster.put_node(new)
            elif kind is POD and new.node_name and not new.finished:
                self._core.nominations.put(new, "")
                old = self._cluster.confirm(new)
            elif kind is POD:
                old = self._cluster.forget(new.uid)
            self._core.inbox.post(self._events.tell_queue, kind, old, new)

    def delete(self, kind: Kind[Any], gone: Any) -> None:
        with self._core.inbox.held():
            # A plugin would give up what it has reserved for a pod that is still being bound.
            if not (kind is POD and gone.uid in self._binding.attempts):
                self._events.delete_from_store(kind, gone)
            if kind is NODE:
                self._cluster.remove_node(gone.name)
            elif kind is POD:
                self._core.nominations.put(gone, "")
                gone = self._cluster.forget(gone.uid) or gone
            self._core.inbox.post(self._events.tell_queue, kind, gone, None)

    def hide_node(self, name: str) -> None:
        """Delete a node with its pods. The last node takes its row until the rollback."""
        if (node := self._cluster.node(name)) is None:
            raise LookupError(f"there is no node {name}")
        for pod in node.pods:
            self.delete(POD, pod)
        self.delete(NODE, node.object)

    async def schedule(self, pod: Pod) -> ScheduleResult:
        """Where the pod would go, from a look at every node, preemption included. Nothing changes.
        A member of a gang goes nowhere unless its gang would.

        Raises `SchedulingError` if the pod would get no cycle, or if its cycle breaks.
        """
        pod, state = self._core.adapt(pod), self._core.random.getstate()
        try:
            return await self._dry_run(self._profile(pod), pod)
        except SchedulingError as error:
            self._core.log_traceback(pod, error)
            raise
        finally:
            self._core.random.setstate(state)

    def count_nodes(self, pod: Pod) -> int:
        """How many nodes pass the pod's filters. No extender is asked, and nothing is scored."""
        cycle, nodes = Cycle(self._core.adapt(pod), dry_run=True), Nodes(self._cluster)
        try:
            profile = self._profile(pod)
            if isinstance(narrowed := profile.pre_filter(cycle, nodes), Refusal):
                return 0
            nodes = nodes if narrowed is None else nodes.only(narrowed.nodes)
            return int(profile.filter(cycle, nodes).feasible.sum())
        except SchedulingError:
            return 0

    async def place(self, pod: Pod, node_name: str = "") -> str | None:
        """Give the pod the node that the scheduler would give it without preemption, and reserve
        what it needs there. None if it gets no node: `schedule` says why.

        With `node_name`, only that node is filtered and may be given. A member of a gang is
        placed alone: `Scheduler.gangs.place` places them together.
        """
        nodes = Nodes(self._cluster).only([node_name]) if node_name else None
        try:
            return found if isinstance(found := await self.place_among(pod, nodes), str) else None
        except SchedulingError as error:
            self._core.log_traceback(pod, error)
            return None

    async def place_among(
        self, pod: Pod, nodes: Nodes | None, choose: Callable[[Pod, Nodes], int] | None = None
    ) -> str | ScheduleResult:
        """As `place`, but it raises if the cycle breaks, and gives the cycle if it finds no node.
        `choose` picks among the feasible nodes, in place of the scores."""
        if pod.uid in self._cluster.pods:
            raise ValueError(f"{pod.key} already has a node: delete it first")
        pod = self._core.adapt(pod)
        # Until Reserve, plugins must change nothing, since only Reserve has an inverse.
        cycle, profile = (
            Cycle(pod.on("") if pod.node_name else pod, dry_run=True),
            self._profile(pod),
        )
        found = await self._scheduling.run(profile, cycle, placing=True, among=nodes)
        if not len(feasible := found.feasible):
            return found
        node = feasible[choose(pod, feasible)] if choose else self._scheduling.choose(found)
        cycle.dry_run = False
        with self._core.inbox.held():
            if (refusal := self._reserve(profile, cycle, pod.on(node.name))) is None:
                return node.name
        diagnosis = Diagnosis(feasible.only([node.name]))
        diagnosis.add(refusal.plugin, [Reject(refusal.reason)])
        return ScheduleResult(diagnosis, feasible.only(()))

    def _reserve(self, profile: Profile, cycle: Cycle, placed: Pod) -> Refusal | None:
        cluster, reserved = self._cluster, False
        cluster.assume(placed)
        try:
            refusal = profile.reserve(cycle, cluster.nodes[cluster.row_of[placed.node_name]])
            reserved = refusal is None
        finally:
            if not reserved:
                profile.unreserve(cycle, placed.node_name)
                cluster.forget(placed.uid)
        if reserved:
            self._undo.add(profile.unreserve, cycle, placed.node_name)
            self._core.nominations.put(placed, "")
            self._events.put_in_store(POD, placed)  # For plugins that count the pods they watch
            self._core.inbox.post(self._go_on_to_permit, cycle, placed)
        return refusal

    def _go_on_to_permit(self, cycle: Cycle, placed: Pod) -> None:
        """After a commit. A pod that the queue does not know just keeps its room."""
        if self._cluster.pods.get(placed.uid) is not placed:
            self._profiles[placed.spec.scheduler_name].unreserve(cycle, placed.node_name)
        elif entry := self._core.queue.take(placed.uid):
            self._events.put_in_store(POD, entry.pod)
            node = self._cluster.nodes[self._cluster.row_of[placed.node_name]]
            self._binding.begin(entry, cycle, node, perf_counter(), reserved=True)

    def _profile(self, pod: Pod) -> Profile:
        if (profile := self._profiles.get(pod.spec.scheduler_name)) is None:
            raise SchedulingError(no_profile(pod))
        gate = profile.pre_enqueue(pod)
        if reason := gate.reason if gate else self._scheduling.unsupported(pod):
            raise SchedulingError(reason)
        return profile

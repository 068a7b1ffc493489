"""From the choice of a node to the binding: Reserve, Permit, PreBind, Bind and PostBind.

A pod holds its room from just before Reserve. Whatever goes wrong after that, `_undo` runs once:
it unreserves, frees the room unless the pod has been seen bound, and requeues the pod if it exists.
The members of a gang leave Permit together, or are all undone.
"""

import asyncio
from collections.abc import Callable, Collection
from enum import Enum, auto
from time import perf_counter

from bayplan._cluster import Node
from bayplan._framework import Change, Cycle, Nominate, SchedulingError, unavailable
from bayplan._framework.profile import MAX_WAIT_SECONDS, Refusal
from bayplan._objects import POD, Pod

from .core import Core
from .queued_pod import QueuedPod, State
from .timers import Timer


class Stage(Enum):
    RESERVE = auto()
    PERMIT = auto()
    PRE_BIND = auto()
    BIND = auto()
    OVER = auto()


class Attempt:
    """A pod that holds room. To plugins, while it is at Permit, this is the `WaitingPod`."""

    def __init__(
        self, binding: "BindingCycle", entry: QueuedPod, cycle: Cycle, pod: Pod, started: float
    ):
        self._binding, self.entry, self.cycle, self.started = binding, entry, cycle, started
        self.pod = pod
        self.stage = Stage.RESERVE
        self.cancelled = False
        self.task: asyncio.Task[None] | None = None
        self.waits: dict[str, Timer]
        self.waiting_since: float

    def allow(self, plugin: str) -> None:
        self._binding.post(self._binding.allow, self, plugin)

    def reject(self, plugin: str, reason: str) -> None:
        self._binding.post(self._binding.reject_waiting, self, Refusal(plugin, reason))


class Barrier:
    """Members of a gang at Permit. Each waits here too, as it would for one more plugin."""

    def __init__(self, name: str, uids: Collection[str], needed: int, timeout: float) -> None:
        self.name, self.uids, self.needed, self.timeout = name, dict.fromkeys(uids), needed, timeout
        self.ready: set[str] = set()
        """Those that wait for nothing else."""
        self.refusal: Refusal | None = None


class BindingCycle:
    def __init__(self, core: Core, on_bound: Callable[[Pod], None]) -> None:
        self._core, self._on_bound = core, on_bound
        self.post = core.inbox.post
        self.attempts: dict[str, Attempt] = {}
        self.waiting: dict[str, Attempt] = {}
        """By uid: those at Permit, out of all `attempts`."""
        self.binds_in_flight = 0
        self.barriers: dict[str, Barrier] = {}
        """By a member's uid, from the choice of its node until its gang leaves Permit."""

    def begin(
        self, entry: QueuedPod, cycle: Cycle, node: Node, started: float, *, reserved: bool = False
    ) -> None:
        """`reserved` is for a pod that a trial has already assumed and reserved."""
        core, profile, pod = self._core, entry.profile, cycle.pod.on(node.name)
        if not reserved:
            core.cluster.assume(pod)
        attempt = self.attempts[pod.uid] = Attempt(self, entry, cycle, pod, started)
        barrier = self.barriers.get(pod.uid) if reserved else None
        try:
            refusal = (barrier and barrier.refusal) if reserved else profile.reserve(cycle, node)
            answer = refusal or profile.permit(cycle, node)
        except SchedulingError as error:
            return self._undo(attempt, error)
        if isinstance(answer, Refusal):
            return self._undo(attempt, answer)
        if core.nominations.by_uid:
            core.nominate(pod, "", fulfilled_on=node.name)
        core.queue.notify(POD, Change.ADDED, None, pod)
        if barrier is not None:
            answer[barrier.name] = min(barrier.timeout, MAX_WAIT_SECONDS)
        if not answer:
            return self._proceed(attempt)
        attempt.stage, attempt.waiting_since = Stage.PERMIT, core.environment.now()
        attempt.waits = {name: self._deadline(attempt, name, s) for name, s in answer.items()}
        self.waiting[pod.uid] = attempt
        core.environment.announce(pod)
        return self._gather(attempt)

    def allow(self, attempt: Attempt, plugin: str) -> None:
        if attempt.stage is Stage.PERMIT and plugin in attempt.waits and not attempt.cancelled:
            attempt.waits.pop(plugin).cancel()
            if not attempt.waits:
                self._leave_permit(attempt, "Success")
                self._proceed(attempt)
            self._gather(attempt)

    def reject_waiting(self, attempt: Attempt, refusal: Refusal) -> None:
        if attempt.stage is Stage.PERMIT:
            self._undo(attempt, refusal)

    def cancel(self, uid: str, refusal: Refusal) -> bool:
        """Stop an attempt whose bind has not been sent. False if there is no such attempt."""
        if (attempt := self.attempts.get(uid)) is None:
            return False
        if uid in self.barriers:
            self.barriers[uid].ready.discard(uid)
        if attempt.stage is Stage.BIND and not self._core.environment.withdraw_bind(attempt.pod):
            return False
        if attempt.task is not None:
            self._core.tasks.cancel(attempt.task)
        attempt.cancelled = True
        self.post(self._undo, attempt, refusal)
        return True

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str, plugin: str) -> None:
        environment = self._core.environment
        if victim.uid not in self._core.cluster.pods:
            return  # It has left, or lost its reservation, since it was chosen.
        if self.cancel(victim.uid, Refusal(plugin, "preempted")):
            note = f"Preempted by pod {preemptor.uid} on node {node_name}"
            environment.api.record(
                victim, "Preempted", note, action="Preempting", related=preemptor
            )
        else:
            await environment.evict(victim, preemptor, node_name)

    def _gather(self, attempt: Attempt) -> None:
        """Let the gang go on, if this was the last member that it waited for."""
        barrier = self.barriers.get(attempt.pod.uid)
        if barrier is None or attempt.waits.keys() != {barrier.name}:
            return
        barrier.ready.add(attempt.pod.uid)
        if len(barrier.ready) >= barrier.needed:
            for uid in barrier.uids:
                del self.barriers[uid]
                if member := self.waiting.get(uid):
                    self.allow(member, barrier.name)

    def _leave_barrier(self, pod: Pod, cause: Refusal | SchedulingError) -> None:
        barrier = self.barriers.pop(pod.uid)
        del barrier.uids[pod.uid]
        barrier.ready.discard(pod.uid)
        if len(barrier.uids) < barrier.needed and barrier.refusal is None:
            why = cause.reason if isinstance(cause, Refusal) else cause
            barrier.refusal = Refusal(
                "", f"its gang gave up its room for want of {pod.name}: {why}"
            )
            for member in filter(None, map(self.waiting.get, [*barrier.uids])):
                self._undo(member, barrier.refusal)

    def _deadline(self, attempt: Attempt, plugin: str, seconds: float) -> Timer:
        reason = f"rejected due to timeout after waiting {seconds:g}s at plugin {plugin}"
        refusal = Refusal(plugin, reason)
        return self._core.inbox.after(seconds, lambda: self.reject_waiting(attempt, refusal))

    def _leave_permit(self, attempt: Attempt, result: str) -> None:
        del self.waiting[attempt.pod.uid]
        for timer in attempt.waits.values():
            timer.cancel()
        self._core.observer.waited(result, self._core.environment.now() - attempt.waiting_since)

    def _proceed(self, attempt: Attempt) -> None:
        only_binds = attempt.entry.profile.binds_plainly(attempt.cycle)
        if only_binds and self._core.environment.bind_at_once(attempt.pod):
            self._succeed(attempt)
            self._on_bound(attempt.pod)
            return
        attempt.stage = Stage.PRE_BIND
        # The live loop pauses while too many binds are in flight. A pod with no PreBind counts at
        # once, since its task starts only later. Others count after PreBind, which may be slow.
        self.binds_in_flight += only_binds
        attempt.task = self._core.tasks.spawn(self._bind(attempt, only_binds), "binding")
        if only_binds:
            attempt.task.add_done_callback(self._end_bind_in_flight)

    async def _bind(self, attempt: Attempt, counted: bool) -> None:
        profile, cycle, pod = attempt.entry.profile, attempt.cycle, attempt.pod
        extenders = self._core.extenders
        if not counted:  # If PreBind does not wait, the bind withdraws this before it is written.
            self._core.environment.announce(pod)
        try:
            refusal = None if counted else await profile.pre_bind(cycle, pod.node_name)
            if attempt.cancelled:  # A plugin swallowed the cancellation.
                return None
            if refusal is None:
                attempt.stage = Stage.BIND
                self.binds_in_flight += not counted
                try:
                    if not (extenders.binders and await extenders.bind(pod)):
                        refusal = await profile.bind(cycle, pod.node_name)
                finally:
                    if not counted:
                        self._end_bind_in_flight()
        except SchedulingError as error:
            return self.post(self._undo, attempt, error)
        if refusal is not None:
            return self.post(self._undo, attempt, refusal)
        self._succeed(attempt)
        note = f"Successfully assigned {pod.key} to {pod.node_name}"
        self._core.environment.api.record(cycle.pod, "Scheduled", note, action="Binding")
        return await profile.post_bind(cycle, pod.node_name)

    def _end_bind_in_flight(self, _: object = None) -> None:
        self.binds_in_flight -= 1
        self._core.environment.wake()

    def _succeed(self, attempt: Attempt) -> None:
        """The pod stays assumed, and in flight, until it is seen bound."""
        self._end(attempt)
        entry, observer = attempt.entry, self._core.observer
        now = self._core.environment.now()
        observer.attempted(entry.profile.name, "scheduled", perf_counter() - attempt.started)
        observer.bound(attempt.pod, entry.attempts, now - (entry.first_active or now))

    def _end(self, attempt: Attempt) -> None:
        attempt.stage, attempt.task = Stage.OVER, None
        if self.attempts.get(attempt.pod.uid) is attempt:
            del self.attempts[attempt.pod.uid]

    def _undo(self, attempt: Attempt, cause: Refusal | SchedulingError) -> None:
        if (stage := attempt.stage) is Stage.OVER:
            return
        core, entry, pod = self._core, attempt.entry, attempt.pod
        if stage is Stage.PERMIT:
            self._leave_permit(attempt, "Unschedulable")
        self._end(attempt)
        entry.profile.unreserve(attempt.cycle, pod.node_name)
        if in_gang := pod.uid in self.barriers:
            self._leave_barrier(pod, cause)
        if entry.state is State.GONE:  # Deleted or bound, and its room has been dealt with.
            return
        core.cluster.forget(pod.uid)
        # Past its scheduling cycle, other pods have seen the room taken, and this pod may have
        # missed events. So they are woken, and it backs off instead of waiting for an event.
        if late := stage is not Stage.RESERVE or in_gang:
            core.queue.notify(POD, Change.DELETED, pod, None)
        if isinstance(cause, Refusal):
            message = unavailable(1, {cause.reason: 1})
            rejected_by = None if late else [cause.plugin]
            core.handle_unschedulable(entry, message, rejected_by, Nominate(None), attempt.started)
        else:
            core.handle_error(entry, cause, attempt.started)

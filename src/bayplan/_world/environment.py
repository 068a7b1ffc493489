"""The scheduler's `Environment` in a World: what becomes of its binds, failures and evictions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bayplan._config import ExtenderSpec
from bayplan._errors import ApiError, InputError
from bayplan._objects import POD, Pod
from bayplan._scheduler import Failure

from .kubelet_admission import os_rejection

if TYPE_CHECKING:
    from .world import World


class OfflineEnvironment:
    offline = True

    def __init__(self, world: World) -> None:
        self._world, self.api = world, world.api
        self.bad_input = ""
        """What was wrong with a dumped workload, which is read only once it loses a pod."""
        self._kubelet_refusals: dict[str, str] = {}
        """By uid, from the bind that `_check_os` fails until the scheduler reports that."""
        self.api.check_binding = self._check_os
        if extenders := world.configuration.extenders:
            from bayplan._extender_http import ExtenderCaller  # aiohttp is slow to import

            self._extenders = ExtenderCaller(extenders, keep_open=False)

    def now(self) -> float:
        return self._world.time

    def wake(self) -> None:
        """Nothing here sleeps."""

    def bind_at_once(self, pod: Pod) -> bool:
        if os_rejection(self._world, pod):
            return False
        self.api.store(POD, pod)
        return True

    def withdraw_bind(self, pod: Pod) -> bool:
        return False

    def report(self, failure: Failure) -> None:
        world = self._world
        if why := self._kubelet_refusals.pop(failure.pod.uid, ""):  # The binder is not at fault.
            world.scheduler.queue.entries[failure.pod.uid].message = why
            failure = replace(failure, message=why, fault=False)
        world.journal.failed(failure)
        for victim in self._victims(failure):
            if victim.terminating:  # No kubelet is here to finish it off.
                self.api.remove(POD, victim)
        world.guard.failed(failure)

    def clear_nomination(self, pod: Pod) -> None:
        """The scheduler's own record is the only one."""

    def announce(self, pod: Pod) -> None:
        """Nobody reads a pod's status here."""

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        self._world.journal.preempted(victim, preemptor)
        try:
            self._world.end_pod(victim, "preempted", f"for {preemptor.key}")
        except InputError as error:  # The scheduler would take it for a plugin's fault, and go on.
            self.bad_input = str(error)
        self._world.guard.progressed()

    async def call_extender(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        return await self._extenders.call(extender, verb, body)

    def _victims(self, failure: Failure) -> Iterable[Pod]:
        """Those just chosen or, for a pod that came with a nomination, those it waits for."""
        if failure.nomination is not None:
            return failure.nomination.victims
        scheduler = self._world.scheduler
        node = scheduler.cluster.node(scheduler.nominations.node_of(failure.pod))
        return [p for p in node.pods if p.priority < failure.pod.priority] if node else ()

    def _check_os(self, pod: Pod) -> None:
        """The scheduler would choose this node again for each replacement, and the kubelet reject
        it again. Without a clock, the bind fails instead, so that no answer counts on the pod."""
        if objection := os_rejection(self._world, pod):
            subject = self._world.workloads.name_of(pod)
            self._world.journal.add_finding(objection.reason, "error", subject, objection.message)
            self._kubelet_refusals[pod.uid] = objection.message
            raise ApiError(409, objection.message)

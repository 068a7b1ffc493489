"""The scheduler's `World`, on a real API server."""

import asyncio
import logging
from collections.abc import Callable

from bayplan._config import Configuration, ExtenderSpec
from bayplan._live import logs
from bayplan._live.client.events import EventRecorder
from bayplan._live.client.rest import Client
from bayplan._live.client.timestamps import steady_clock
from bayplan._live.heartbeat import Heartbeat
from bayplan._live.world.binder import Binder
from bayplan._live.world.conditions import not_scheduled
from bayplan._live.world.eviction import evict
from bayplan._live.world.informers import Informers
from bayplan._live.world.plugin_api import LiveApi
from bayplan._live.world.status import StatusWriter
from bayplan._objects import Pod
from bayplan._scheduler import Failure

log = logging.getLogger(__name__)


class LiveWorld:
    offline = False

    def __init__(
        self,
        configuration: Configuration,
        client: Client,
        recorder: EventRecorder,
        heartbeat: Heartbeat,
        wake: Callable[[], None],
    ) -> None:
        self.informers = Informers(client)
        self.binder = Binder(client, self.informers)
        self.statuses = StatusWriter(client, self.informers)
        self.leading = asyncio.Event()
        """Set once this replica is the leader. Until then it writes no status and no event."""
        self.api = LiveApi(client, self.binder, self.statuses, recorder, self.leading)
        self._errors = logs.ThrottledLog(log)
        self._profiles = {profile.name for profile in configuration.profiles}
        self._client = client
        self._wake = wake
        self._now = steady_clock()
        self._extenders = None
        if configuration.extenders:
            from bayplan._live.world.extenders import (
                Extenders,  # it imports aiohttp, which takes a while
            )

            self._extenders = Extenders(
                configuration, client, self.informers, self.binder, heartbeat
            )

    def now(self) -> float:
        return self._now()

    def wake(self) -> None:
        self._wake()

    def bind_at_once(self, pod: Pod) -> bool:
        return False

    def withdraw_bind(self, pod: Pod) -> bool:
        return self.binder.withdraw(pod)

    def report(self, failure: Failure) -> None:
        pod = self.informers.pods.objects.get(failure.pod.uid)
        if pod is None or pod.node_name or not self.leading.is_set():
            return
        log.log(logs.level(2), "cannot schedule %s: %s", pod.key, failure.message)
        if failure.fault:  # one fault often hits every pod, and their messages begin alike
            self._errors.error(f"{pod.key}: {failure.message}", about=failure.message[:40])
        nomination = None if failure.nomination is None else failure.nomination.node or ""
        self.statuses.update(pod, not_scheduled(failure.message, failure.fault), nomination)
        self._record_failure(pod, failure.message)

    def report_unreadable(self, pod: Pod, cause: str) -> None:
        if self.leading.is_set() and pod.spec.scheduler_name in self._profiles:
            message = f"bayplan cannot read this pod: {cause}"
            self.statuses.update(pod, not_scheduled(message, fault=True), unreadable=True)
            self._record_failure(pod, message)

    def clear_nomination(self, pod: Pod) -> None:
        self.statuses.update(pod, nomination="")

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        if await evict(self._client, self.informers, victim, preemptor.spec.scheduler_name):
            log.log(
                logs.level(2), "preempted %s on %s for %s", victim.key, node_name, preemptor.key
            )
            note = f"Preempted by pod {preemptor.uid} on node {node_name}"
            self.api.record(victim, "Preempted", note, action="Preempting", related=preemptor)

    async def call_extender(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        assert self._extenders is not None
        return await self._extenders.call(extender, verb, body)

    async def aclose(self) -> None:
        if self._extenders is not None:
            await self._extenders.close()

    def _record_failure(self, pod: Pod, message: str) -> None:
        self.api.record(pod, "FailedScheduling", message, action="Scheduling", warning=True)

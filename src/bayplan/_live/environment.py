"""The scheduler's `Environment` on a real API server: all that it and its plugins send out."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from typing import Any, Literal, NoReturn

import msgspec

from bayplan import _logs as logs
from bayplan._config import Configuration, ExtenderSpec
from bayplan._errors import ApiError
from bayplan._framework import SchedulingError
from bayplan._kube import (
    MERGE_PATCH,
    ApiEvent,
    Client,
    EventRecorder,
    Reference,
    in_doubt,
    patch_status,
    path_of,
)
from bayplan._objects import POD, RESOURCE_CLAIM, Doc, Kind, Pod
from bayplan._objects.times import steady_clock
from bayplan._scheduler import Failure
from bayplan._scheduler.extender_wire import bind_accepted

from .binder import BindWriter
from .informers import Informers
from .status import StatusWriter, disruption_target, not_scheduled
from .tasks import Heartbeat, Sleeper, together

log = logging.getLogger(__name__)

EVICTION_TRIES = 4
_DECISIONS = logs.level(2)


class LiveEnvironment:
    offline = False

    def __init__(
        self,
        configuration: Configuration,
        client: Client,
        recorder: EventRecorder,
        heartbeat: Heartbeat,
    ) -> None:
        self.client, self.recorder, self.heartbeat = client, recorder, heartbeat
        self.informers = Informers(client)
        self.binder = BindWriter(client, self.informers)
        self.statuses = StatusWriter(client, self.informers)
        self.leading = False
        """Until this replica is the leader, it writes no status and no event."""
        self.api, self.sleeper = LiveApi(self), Sleeper()
        self.now, self.wake = steady_clock(), self.sleeper.wake
        self._errors = logs.ThrottledLog(log)
        self._profiles = {profile.name for profile in configuration.profiles}
        self._announces = configuration.release.has("NominatedNodeNameForExpectation")
        self._extenders = None
        if configuration.extenders:
            from bayplan._extender_http import ExtenderCaller  # It imports aiohttp, which is slow.

            self._extenders = ExtenderCaller(configuration.extenders)

    async def run(self) -> None:
        """Write events and statuses, and check on accepted binds, until cancelled."""
        try:
            await together(
                self.recorder.run(),
                self.statuses.run(),
                self.binder.confirm_accepted(),
                self._report_unserved(),
            )
        finally:
            if self._extenders:
                await self._extenders.close()

    def bind_at_once(self, pod: Pod) -> bool:
        return False

    def withdraw_bind(self, pod: Pod) -> bool:
        return self.binder.withdraw(pod)

    def report(self, failure: Failure) -> None:
        pod = self.informers.pods.objects.get(failure.pod.uid)
        if pod is None or pod.node_name or not self.leading:
            return
        log.log(_DECISIONS, "cannot schedule %s: %s", pod.key, failure.message)
        if failure.fault:  # one fault often hits every pod, and their messages begin alike
            self._errors.error(f"{pod.key}: {failure.message}", about=failure.message[:40])
        nomination = None if failure.nomination is None else failure.nomination.node or ""
        self.statuses.update(pod, not_scheduled(failure.message, failure.fault), nomination)
        self._record_failure(pod, failure.message)

    def report_unreadable(self, pod: Pod, cause: str) -> None:
        if self.leading and pod.spec.scheduler_name in self._profiles:
            message = f"bayplan cannot read this pod: {cause}"
            self.statuses.update(pod, not_scheduled(message, fault=True), unreadable=True)
            self._record_failure(pod, message)

    def clear_nomination(self, pod: Pod) -> None:
        self.statuses.update(pod, nomination="")

    def announce(self, pod: Pod) -> None:
        if self._announces:
            self.statuses.update(pod, nomination=pod.node_name)

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        if await _evict(self.client, self.informers, victim, preemptor.spec.scheduler_name):
            log.log(_DECISIONS, "preempted %s on %s for %s", victim.key, node_name, preemptor.key)
            note = f"Preempted by pod {preemptor.uid} on node {node_name}"
            self.api.record(victim, "Preempted", note, action="Preempting", related=preemptor)

    async def call_extender(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        assert self._extenders is not None
        if verb != extender.bind_verb:
            self.heartbeat.extend(extender.http_timeout)
            return await self._extenders.call(extender, verb, body)
        self.client.fence()  # Only the leader may bind, also through an extender.
        uid = msgspec.json.decode(body).get("PodUID")
        try:
            reply = await self._extenders.call(extender, verb, body)
        except SchedulingError:
            await self._refresh(uid)
            raise
        if bind_accepted(reply):
            self.binder.expect(uid)
        else:
            await self._refresh(uid)
        return reply

    async def _report_unserved(self) -> NoReturn:
        """A pod waits for its claims in silence, but without their API they will never come."""
        message = (
            "spec.resourceClaims cannot be read: "
            f"the server does not serve {RESOURCE_CLAIM.api_version}"
        )
        condition = not_scheduled(message, fault=True)
        while True:
            await asyncio.sleep(self.client.deadlines.longest_pause)
            if self.leading and self.informers.is_absent(RESOURCE_CLAIM):
                for pod in self.informers.pods.objects.values():
                    spec = pod.spec
                    if not spec.resource_claims or pod.node_name or spec.scheduling_gates:
                        continue
                    if spec.scheduler_name in self._profiles and not condition.holds_for(pod):
                        self.report(Failure(pod, message, True))

    async def _refresh(self, uid: str) -> None:
        """An extender that failed may have bound the pod. Find out before its room is freed."""
        if pod := self.informers.pods.objects.get(uid):
            with contextlib.suppress(ApiError):
                await self.informers.pods.refresh(pod)

    def _record_failure(self, pod: Pod, message: str) -> None:
        self.api.record(pod, "FailedScheduling", message, action="Scheduling", warning=True)


class LiveApi:
    """The API server, as plugins see it."""

    def __init__(self, environment: LiveEnvironment) -> None:
        self._environment, self._client = environment, environment.client

    async def get(self, kind: Kind[Any], name: str, namespace: str = "") -> Doc:
        return await self._client.call(Doc, "GET", _object_path(kind, namespace, name))

    async def create(self, kind: Kind[Any], body: Mapping[str, Any]) -> Doc:
        path = path_of(kind, body.get("metadata", {}).get("namespace") or "default")
        document = {"apiVersion": kind.api_version, "kind": kind.kind, **body}
        return await self._client.call(Doc, "POST", path, document)

    async def patch(
        self,
        kind: Kind[Any],
        name: str,
        namespace: str,
        patch: Mapping[str, Any],
        *,
        subresource: Literal["", "status"] = "",
    ) -> Doc:
        path = _object_path(kind, namespace, name, subresource)
        return await self._client.call(Doc, "PATCH", path, patch, content_type=MERGE_PATCH)

    async def delete(
        self, kind: Kind[Any], name: str, namespace: str = "", *, uid: str = ""
    ) -> None:
        options = {"preconditions": {"uid": uid}} if uid else {}
        await self._client.request("DELETE", _object_path(kind, namespace, name), options)

    async def bind(self, pod: Pod, node_name: str) -> None:
        self._environment.statuses.withdraw(pod)
        await self._environment.binder.bind(pod, node_name)

    def record(
        self,
        pod: Pod,
        reason: str,
        note: str,
        *,
        action: str,
        warning: bool = False,
        related: Pod | None = None,
    ) -> None:
        if not self._environment.leading:
            return
        event = ApiEvent(
            Reference.to_pod(pod),
            (related or pod).spec.scheduler_name,
            "Warning" if warning else "Normal",
            reason,
            action,
            note,
            Reference.to_pod(related) if related else None,
        )
        is_repeatable = reason not in ("Scheduled", "Preempted")
        self._environment.recorder.record(event, is_repeatable)


def _object_path(kind: Kind[Any], namespace: str, name: str, subresource: str = "") -> str:
    if not name:  # the path would be that of the whole collection
        raise ApiError(400, f"the name of a {kind.kind} must not be empty")
    return path_of(kind, namespace or "default", name, subresource)


async def _evict(client: Client, informers: Informers, victim: Pod, profile: str) -> bool:
    """Mark the victim and delete it. Returns False if it had already left.

    Both requests name its UID, so a repeat is harmless, even if another pod has the name by then.
    """
    condition = disruption_target(profile)
    marked, tries = condition.holds_for(victim), 0
    while True:
        tries += 1
        try:
            if not marked:
                status = {"conditions": [condition.document(victim)]}
                await patch_status(client, POD, victim.metadata, status)
                marked = True
            path = path_of(POD, victim.namespace, victim.name)
            await client.request("DELETE", path, {"preconditions": {"uid": victim.uid}})
            return True
        except ApiError as error:
            if error.status in (404, 409, 422) and await informers.pods.refresh(victim) is None:
                return marked
            if tries == EVICTION_TRIES or not (in_doubt(error) or error.status == 409):
                raise
        await asyncio.sleep(client.deadlines.pause(tries))

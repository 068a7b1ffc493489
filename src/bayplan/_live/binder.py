"""Binds pods, and finds out for certain whether each bind was applied.

The scheduler keeps a pod's resources reserved while `bind` runs, and frees them if it raises. So it
raises only when none of its requests has been applied or still can be. A request without a clear
answer may be applied at any later time. But it names the pod's UID and resourceVersion, so changing
the pod voids it.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import deque
from typing import Any, NoReturn

from bayplan._errors import ApiError
from bayplan._kube import Client, in_doubt, patch_status
from bayplan._logs import ThrottledLog
from bayplan._objects import POD, Pod
from bayplan._objects.times import stamp

from .informers import Informers
from .status import not_scheduled

log = logging.getLogger(__name__)

TRIES = 4


class BindWriter:
    def __init__(self, client: Client, informers: Informers) -> None:
        self._client = client
        self._informers = informers
        self._errors = ThrottledLog(log)
        self._wanted: set[str] = set()  # UIDs whose bind is under way and not withdrawn
        # Pods with a bind request in doubt, each at the version that the request names.
        self._unanswered: dict[str, Pod] = {}
        self._accepted: deque[tuple[float, str]] = deque()

    async def bind(self, pod: Pod, node_name: str) -> None:
        self._wanted.add(pod.uid)
        try:
            await self._bind_until_known(pod, node_name)
        finally:
            self._wanted.discard(pod.uid)

    def withdraw(self, pod: Pod) -> bool:
        """Stop a bind, unless a request for it is on its way or in doubt."""
        if pod.uid not in self._wanted or pod.uid in self._unanswered:
            return False
        self._wanted.remove(pod.uid)
        return True

    def expect(self, uid: str) -> None:
        """A bind was accepted, so `confirm_accepted` must see the pod bound."""
        self._accepted.append((time.monotonic(), uid))

    async def void_unanswered(self) -> None:
        """Make sure that no cancelled bind is applied later, when another replica leads."""
        reason = "the scheduler stopped"
        await asyncio.gather(*(self._void(uid, reason) for uid in list(self._unanswered)))

    async def confirm_accepted(self) -> NoReturn:
        """Ask about each accepted bind that the watch is slow to show."""
        timeout = self._client.deadlines.confirmation
        while True:
            await asyncio.sleep(timeout / 6)
            pods = self._informers.pods
            while self._accepted and time.monotonic() - self._accepted[0][0] > timeout:
                pod = pods.objects.get(self._accepted[0][1])
                if pod and not pod.node_name:
                    current = await self._get_until_answered(pod)
                    if current and not current.node_name:
                        log.error("the bind of %s was accepted and then lost", pod.key)
                        pods.redeliver(current)
                self._accepted.popleft()

    async def _bind_until_known(self, pod: Pod, node_name: str) -> None:
        for tries in itertools.count(1):
            try:
                await self._send(pod, node_name)
                self.expect(pod.uid)
                break
            except ApiError as error:
                current = await self._get_after_failure(pod, error)
                if current and current.node_name == node_name:
                    break
                taken = current is None or current.node_name or current.terminating
                give_up = tries >= TRIES or not (in_doubt(error) or error.status == 409)
                if taken or (give_up and await self._void(pod.uid, str(error))):
                    self._unanswered.pop(pod.uid, None)
                    raise
            await asyncio.sleep(self._client.deadlines.pause(tries - 1))
        self._unanswered.pop(pod.uid, None)

    async def _send(self, pod: Pod, node_name: str) -> None:
        uid = pod.uid
        earlier = self._unanswered.get(uid)

        def binding() -> dict[str, Any]:
            if uid not in self._wanted:
                raise ApiError(410, "the bind was withdrawn")
            latest = self._unanswered[uid] = self._informers.pods.objects.get(uid, pod)
            version = latest.metadata.resource_version
            return {
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": {"name": pod.name, "uid": uid, "resourceVersion": version},
                "target": {"kind": "Node", "name": node_name},
            }

        # Both names are DNS names, which need no quoting.
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/binding"
        try:
            await self._client.request("POST", path, binding)
        except ApiError as error:
            if not in_doubt(error):  # this one was refused, but an earlier one may still apply
                self._unanswered.pop(uid, None)
                if earlier:
                    self._unanswered[uid] = earlier
            raise

    async def _get_after_failure(self, pod: Pod, error: ApiError) -> Pod | None:
        if in_doubt(error) or pod.uid in self._unanswered:
            return await self._get_until_answered(pod)
        try:
            return await self._informers.pods.refresh(pod)
        except ApiError:
            raise error from None  # nothing is in doubt, so the GET need not be retried

    async def _get_until_answered(self, pod: Pod) -> Pod | None:
        failures = 0
        while True:
            try:
                return await self._informers.pods.refresh(pod)
            except ApiError as error:
                message = f"cannot tell whether {pod.key} was bound, so it keeps its room: {error}"
                self._errors.error(message, about=error.status)
            await asyncio.sleep(self._client.deadlines.pause(failures := failures + 1))

    async def _void(self, uid: str, reason: str) -> bool:
        """Change the pod, so that an unanswered bind can no longer be applied.

        True if that is now certain: the pod is gone, or is unbound and at a later version.
        """
        if (sent_for := self._unanswered.get(uid)) is None:
            return True
        condition = not_scheduled(f"binding failed: {reason}", fault=True).document(sent_for)
        condition["lastProbeTime"] = stamp(time.time())  # so that the patch is a change
        pods = self._informers.pods
        with contextlib.suppress(ApiError):
            status = {"conditions": [condition]}
            reply = patch_status(self._client, POD, sent_for.metadata, status, if_unchanged=True)
            pods.apply_reply(await reply)
        latest = pods.objects.get(uid)
        return latest is None or (
            not latest.node_name
            and latest.metadata.resource_version != sent_for.metadata.resource_version
        )

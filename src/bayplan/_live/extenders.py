"""Calls to extenders from a live scheduler, where a bind is a write like any other."""

import contextlib

import msgspec

from bayplan._config import Configuration, ExtenderSpec
from bayplan._errors import ApiError
from bayplan._extender_http import ExtenderCaller
from bayplan._framework import SchedulingError
from bayplan._live.binder import Binder
from bayplan._live.client import Client
from bayplan._live.mirror import Mirror
from bayplan._live.threads import Pulse
from bayplan._scheduler.extender_wire import bind_accepted


class Extenders:
    def __init__(
        self,
        configuration: Configuration,
        client: Client,
        mirror: Mirror,
        binder: Binder,
        pulse: Pulse,
    ) -> None:
        self._caller = ExtenderCaller(configuration.extenders)
        self._client = client
        self._mirror = mirror
        self._binder = binder
        self._pulse = pulse

    async def call(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        if verb != extender.bind_verb:
            self._pulse.excuse(extender.http_timeout)
            return await self._caller.call(extender, verb, body)
        self._client.fence()
        uid = msgspec.json.decode(body).get("PodUID")
        try:
            reply = await self._caller.call(extender, verb, body)
        except SchedulingError:
            await self._look_again(uid)
            raise
        if bind_accepted(reply):
            self._binder.expect(uid)
        else:
            await self._look_again(uid)
        return reply

    async def close(self) -> None:
        await self._caller.close()

    async def _look_again(self, uid: str) -> None:
        """A failed extender may have bound the pod. Learn that before the room is given away."""
        if pod := self._mirror.pods.objects.get(uid):
            with contextlib.suppress(ApiError):
                await self._mirror.pods.refresh(pod)

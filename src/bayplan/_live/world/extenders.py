"""Calls to extenders from a live scheduler, where a bind is a write like any other."""

import contextlib

import msgspec

from bayplan._config import Configuration, ExtenderSpec
from bayplan._errors import ApiError
from bayplan._extender_http import ExtenderCaller
from bayplan._framework import SchedulingError
from bayplan._live.client.rest import Client
from bayplan._live.heartbeat import Heartbeat
from bayplan._live.world.binder import Binder
from bayplan._live.world.informers import Informers
from bayplan._scheduler.extender_wire import bind_accepted


class Extenders:
    def __init__(
        self,
        configuration: Configuration,
        client: Client,
        informers: Informers,
        binder: Binder,
        heartbeat: Heartbeat,
    ) -> None:
        self._caller = ExtenderCaller(configuration.extenders)
        self._client = client
        self._informers = informers
        self._binder = binder
        self._heartbeat = heartbeat

    async def call(self, extender: ExtenderSpec, verb: str, body: bytes) -> bytes:
        if verb != extender.bind_verb:
            self._heartbeat.extend(extender.http_timeout)
            return await self._caller.call(extender, verb, body)
        self._client.fence()
        uid = msgspec.json.decode(body).get("PodUID")
        try:
            reply = await self._caller.call(extender, verb, body)
        except SchedulingError:
            await self._refresh(uid)
            raise
        if bind_accepted(reply):
            self._binder.expect(uid)
        else:
            await self._refresh(uid)
        return reply

    async def close(self) -> None:
        await self._caller.close()

    async def _refresh(self, uid: str) -> None:
        """A failed extender may have bound the pod. Learn that before the room is given away."""
        if pod := self._informers.pods.objects.get(uid):
            with contextlib.suppress(ApiError):
                await self._informers.pods.refresh(pod)

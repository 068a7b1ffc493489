"""The scheduler's copy of the cluster: an informer for each kind that it reads."""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from bayplan._live.client.informer import Informer, Sink
from bayplan._live.client.listing import UNFINISHED_PODS
from bayplan._live.client.rest import Client
from bayplan._live.logs import ThrottledLog
from bayplan._live.world.unreadable import decode_partly, holds_resources
from bayplan._objects import POD, Kind, Pod

log = logging.getLogger(__name__)


class Informers:
    """It is made before the scheduler, whose plugins decide the kinds, and connected after."""

    pods: Informer[Pod]

    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers: dict[Kind[Any], Informer[Any]] = {}

    def connect(
        self,
        sink: Sink,
        kinds: Collection[Kind[Any]],
        whole: Collection[Kind[Any]],
        skipped: Callable[[Pod, str], None],
    ) -> None:
        """`skipped` is called for a pending pod that cannot be read, with its readable part."""

        def on_unreadable(kind: Kind[Any], raw: bytes, cause: str) -> Any:
            document = msgspec.json.decode(raw)
            if holds_resources(kind, document):
                return decode_partly(kind, document, kind in whole)
            if kind is POD and (pod := decode_partly(POD, document, whole=False)):
                skipped(pod, cause)
            return None

        errors = ThrottledLog(log)  # shared, so that an outage is not logged once for each kind
        for kind in kinds:
            self._informers[kind] = Informer(
                self._client,
                kind,
                sink,
                whole=kind in whole,
                field_selector=UNFINISHED_PODS if kind is POD else "",
                on_unreadable=on_unreadable,
                errors=errors,
            )
        self.pods = self._informers[POD]

    async def sync(self) -> None:
        """List every kind. It must not run at the same time as `follow`."""
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.sync())

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.follow())

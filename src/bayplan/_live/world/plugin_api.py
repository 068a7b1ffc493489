"""The real API server, as plugins see it."""

import asyncio
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from bayplan._errors import ApiError
from bayplan._live.client.events import Event, EventRecorder, Reference
from bayplan._live.client.listing import path_of
from bayplan._live.client.rest import MERGE_PATCH, Client
from bayplan._live.world.binder import Binder
from bayplan._live.world.status import StatusWriter
from bayplan._objects import Kind, Pod

Document = dict[str, Any]


class LiveApi:
    def __init__(
        self,
        client: Client,
        binder: Binder,
        statuses: StatusWriter,
        recorder: EventRecorder,
        leading: asyncio.Event,
    ) -> None:
        self._leading = leading
        self._client = client
        self._binder = binder
        self._statuses = statuses
        self._recorder = recorder

    async def get(self, kind: Kind[Any], name: str, namespace: str = "") -> Document:
        return _document(await self._client.request("GET", _object_path(kind, namespace, name)))

    async def create(self, kind: Kind[Any], body: Mapping[str, Any]) -> Document:
        path = path_of(kind, body.get("metadata", {}).get("namespace") or "default")
        document = {"apiVersion": kind.api_version, "kind": kind.kind, **body}
        return _document(await self._client.request("POST", path, document))

    async def patch(
        self,
        kind: Kind[Any],
        name: str,
        namespace: str,
        patch: Mapping[str, Any],
        *,
        subresource: Literal["", "status"] = "",
    ) -> Document:
        path = _object_path(kind, namespace, name, subresource)
        return _document(await self._client.request("PATCH", path, patch, content_type=MERGE_PATCH))

    async def delete(
        self, kind: Kind[Any], name: str, namespace: str = "", *, uid: str = ""
    ) -> None:
        options = {"preconditions": {"uid": uid}} if uid else {}
        await self._client.request("DELETE", _object_path(kind, namespace, name), options)

    async def bind(self, pod: Pod, node_name: str) -> None:
        self._statuses.withdraw(pod)
        await self._binder.bind(pod, node_name)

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
        if not self._leading.is_set():
            return
        event = Event(
            Reference.to_pod(pod),
            (related or pod).spec.scheduler_name,
            "Warning" if warning else "Normal",
            reason,
            action,
            note,
            Reference.to_pod(related) if related else None,
        )
        self._recorder.record(event, repeatable=reason not in ("Scheduled", "Preempted"))


def _object_path(kind: Kind[Any], namespace: str, name: str, subresource: str = "") -> str:
    if not name:  # the path would be that of the whole collection
        raise ApiError(400, f"the name of a {kind.kind} must not be empty")
    return path_of(kind, namespace or "default", name, subresource)


def _document(reply: bytes) -> Document:
    try:
        return msgspec.json.decode(reply, type=Document)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the reply is not an object: {error}") from None

"""Keeps a sink in step with one kind of object: it lists, watches, and lists again if it must.

The sink sees each object's versions in order, and a deletion for every object that it was given.
After a list, the sink gets all deletions and then all changed objects, without a pause between.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, Generic, NoReturn, Protocol, TypeVar
from urllib.parse import urlencode

import msgspec

from bayplan import _logs as logs
from bayplan._errors import ApiError
from bayplan._manifests.catalog import resource_of
from bayplan._objects import Kind

from .client import ApiStatus, Client
from .listing import is_absent, list_all, path_of

log = logging.getLogger(__name__)

ABSENT_SECONDS = 60  # between looks for an API that the server does not have

T = TypeVar("T", bound=Any)


class Sink(Protocol):
    def put(self, kind: Kind[Any], obj: Any, /) -> None: ...
    def delete(self, kind: Kind[Any], obj: Any, /) -> None: ...


class _Meta(msgspec.Struct, rename="camel", gc=False):
    uid: str = ""
    resource_version: str = ""
    namespace: str = ""
    name: str = ""


class _WithMeta(msgspec.Struct, gc=False):
    metadata: _Meta


class _WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_WatchEvent).decode
_decode_meta = msgspec.json.Decoder(_WithMeta).decode


class Informer(Generic[T]):
    """`await sync()`, then run `follow()`. Both retry for ever, and log why.

    An object that cannot be decoded is logged and given to `on_unreadable`, with the cause. What
    that returns is used in its place; after None, the object counts as absent.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind[T],
        sink: Sink,
        *,
        whole: bool = False,
        field_selector: str = "",
        label_selector: str = "",
        on_unreadable: Callable[[Kind[T], bytes, str], T | None] = lambda *_: None,
        errors: logs.ThrottledLog | None = None,
    ) -> None:
        self.kind, self._client, self._sink, self._whole = kind, client, sink, whole
        self.objects: dict[str, T] = {}
        """By UID, as last given to the sink."""
        self._fields, self._labels = field_selector, label_selector
        self._on_unreadable = on_unreadable
        self._errors = errors or logs.ThrottledLog(log)
        self._version = ""
        self.absent = False
        """Whether the server does not serve this kind."""
        # UIDs of objects that a reply showed at a newer version than the watch has reached.
        self._ahead: set[str] = set()

    async def sync(self) -> None:
        """Bring the sink up to the server's state as of this call, or later."""
        failures = 0
        while True:
            try:
                return await self._list()
            except ApiError as error:
                if await is_absent(self._client, self.kind, error):
                    return self._note_absence()
                self._log_failure("list", error)
            await asyncio.sleep(self._client.deadlines.pause(failures := failures + 1))

    async def follow(self) -> NoReturn:
        deadlines, failures = self._client.deadlines, 0
        while True:
            if self.absent:
                await asyncio.sleep(ABSENT_SECONDS * deadlines.scale)
                await self.sync()
                continue
            started, lost = time.monotonic(), False
            try:
                await self._watch()
            except ApiError as error:
                # Too old, too new for a server that was restored, or no longer served.
                lost = error.status in (404, 410, 504)
                if lost := lost or await is_absent(self._client, self.kind, error):
                    log.log(logs.level(2), "listing %s again: %s", self.kind.plural, error)
                else:
                    self._log_failure("watch", error)
            failures = failures + 1 if time.monotonic() - started < deadlines.watch / 2 else 0
            if failures:
                await asyncio.sleep(deadlines.pause(failures))
            if lost:
                await self.sync()

    def _apply(self, obj: T) -> None:
        """Apply a version from a reply, without waiting for the watch."""
        uid = obj.metadata.uid
        if uid in self.objects and _is_newer(obj, self.objects[uid]):
            self._ahead.add(uid)
            self.objects[uid] = obj
            self._sink.put(self.kind, obj)

    def apply_reply(self, reply: bytes) -> None:
        with contextlib.suppress(ValueError):  # the watch will bring it too, and log it
            self._apply(self.kind.decode(reply, self._whole))

    async def refresh(self, obj: T) -> T | None:
        """Ask the server about one object, and apply the answer. None if it is gone."""
        uid, name = obj.metadata.uid, obj.metadata.name
        try:
            path = path_of(self.kind, obj.metadata.namespace, name)
            current = self._decode(await self._client.request("GET", path))
        except msgspec.DecodeError as error:
            raise ApiError(0, f"the reply is not a {self.kind.kind}: {error}") from None
        except ApiError as error:
            # A load balancer's 404 says nothing about the object.
            if error.status != 404 or f'"{name}" not found' not in str(error):
                raise
            current = None
        if current is None or current.metadata.uid != uid:
            self._forget(uid)
            return None
        self._apply(current)
        return current

    def redeliver(self, obj: T) -> None:
        """Delete an object from the sink and add it again, so the sink drops its assumptions."""
        if obj.metadata.uid in self.objects:
            self._forget(obj.metadata.uid)
            self._put(obj)

    def _forget(self, uid: str) -> None:
        """Tell the sink that an object is gone."""
        self._ahead.discard(uid)
        if (old := self.objects.pop(uid, None)) is not None:
            self._sink.delete(self.kind, old)

    def _decode(self, raw: bytes | msgspec.Raw) -> T | None:
        try:
            return self.kind.decode(raw, self._whole)
        except (ValueError, ArithmeticError, RecursionError) as error:
            meta = _decode_meta(raw).metadata
            name = f"{meta.namespace}/{meta.name}".lstrip("/")
            log.error("cannot read %s %s: %s", self.kind.kind, name, error)
            return self._on_unreadable(self.kind, bytes(raw), str(error))

    async def _list(self) -> None:
        self._ahead.clear()
        decode = self._decode_if_changed if self.objects else self._decode
        listed, version = await list_all(
            self._client,
            self.kind,
            decode,
            field_selector=self._fields,
            label_selector=self._labels,
        )
        present = {obj.metadata.uid: obj for obj in listed if obj is not None}
        for uid in self.objects.keys() - present.keys():
            self._forget(uid)
        for obj in present.values():
            if obj is not self.objects.get(obj.metadata.uid):
                self._put(obj)
        self._version, self.absent = version, False

    def _decode_if_changed(self, raw: msgspec.Raw) -> T | None:
        meta = _decode_meta(raw).metadata
        old = self.objects.get(meta.uid)
        if old is not None and old.metadata.resource_version == meta.resource_version:
            return old
        return self._decode(raw)

    async def _watch(self) -> None:
        query = {
            "watch": 1,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": self._client.deadlines.watch,
            "fieldSelector": self._fields,
            "labelSelector": self._labels,
        }
        path = f"{path_of(self.kind)}?{urlencode({k: v for k, v in query.items() if v})}"
        async with contextlib.aclosing(self._client.watch(path)) as stream:
            async for lines in stream:
                try:
                    for line in filter(None, lines):
                        self._handle(_decode_event(line))
                except msgspec.DecodeError as error:
                    log.error("the watch of %s is garbled: %s", self.kind.plural, error)
                    raise ApiError(410, "an event was lost") from None

    def _handle(self, event: _WatchEvent) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=ApiStatus)
            raise ApiError(status.code, status.message)
        obj = self._decode(event.object) if event.type in ("ADDED", "MODIFIED") else None
        if obj is not None:
            self._put(obj)
            self._version = obj.metadata.resource_version
        else:
            meta = _decode_meta(event.object).metadata
            self._forget(meta.uid)  # a bookmark has none
            self._version = meta.resource_version

    def _put(self, obj: T) -> None:
        uid = obj.metadata.uid
        if uid in self._ahead:
            if not _is_newer(obj, self.objects[uid]):
                return
            self._ahead.discard(uid)
        self.objects[uid] = obj
        self._sink.put(self.kind, obj)

    def _note_absence(self) -> None:
        if not self.absent:
            log.info("the server has no %s in %s", self.kind.plural, self.kind.api_version)
        self.absent = True
        for uid in list(self.objects):
            self._forget(uid)

    def _log_failure(self, verb: str, error: ApiError) -> None:
        resource = resource_of(self.kind)
        problem = "missing permission to" if error.status == 403 else "cannot"
        # No reply, refused credentials and a server that is not ready hit every kind alike.
        about = str(error) if error.status in (0, 401, 503) else (resource, error.status)
        self._errors.error(f"{problem} {verb} {resource}: {error}", about=about)


def _is_newer(obj: Any, than: Any) -> bool:
    """Versions of one object are decimal numbers that only grow."""
    new, old = obj.metadata.resource_version, than.metadata.resource_version
    return (len(new), new) > (len(old), old)

"""A stand-in for the API server. What is written here goes on to the scheduler, as by a watch."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count
from typing import Any, Literal, Protocol

from bayplan._errors import ApiError
from bayplan._objects import POD, Doc, Kind, Pod, document_of, merge_patch

Key = tuple[str, str]
"""Namespace and name."""


class Sink(Protocol):
    """The scheduler, as far as a watch would reach it."""

    @property
    def kinds(self) -> Collection[Kind[Any]]: ...
    @property
    def whole(self) -> Collection[Kind[Any]]: ...
    def put(self, kind: Kind[Any], new: Any) -> None: ...
    def delete(self, kind: Kind[Any], gone: Any) -> None: ...


Reaction = Callable[[Any, Any], None]
"""A stand-in controller's answer to a write. It gets the old and the new object; either may be
None. It may write in turn."""


class InMemoryApi:
    def __init__(self, on_bind: Callable[[Pod], None]) -> None:
        self.objects: defaultdict[Kind[Any], dict[Key, Any]] = defaultdict(dict)
        self._on_bind = on_bind
        self._reactions: dict[Kind[Any], list[Reaction]] = {}
        self._serials = count(1)
        self._sink: Sink

    def connect(self, sink: Sink) -> None:
        self._sink = sink

    def load(self, objects: Mapping[Kind[Any], Iterable[Any]]) -> None:
        """Take in a cluster as it is. No controller reacts."""
        for kind in sorted(objects, key=lambda kind: kind is POD):
            stored = self.objects[kind]
            for obj in objects[kind]:
                stored[_key(obj)] = obj
                self._sink.put(kind, obj)

    # For the simulation and its stand-in controllers

    def on_write(self, kind: Kind[Any], reaction: Reaction) -> None:
        self._reactions.setdefault(kind, []).append(reaction)

    def find(self, kind: Kind[Any], name: str, namespace: str = "") -> Any:
        return self.objects[kind].get((namespace, name))

    def put(self, kind: Kind[Any], new: Any) -> None:
        if (old := self.objects[kind].get(_key(new))) and old.metadata.uid != new.metadata.uid:
            self.remove(kind, old)
            old = None
        self._sink.put(kind, new)
        self._store(kind, old, new)

    def write(self, kind: Kind[Any], document: Doc) -> Doc:
        """As `put`, under a resourceVersion above any that etcd can have given."""
        version = {"resourceVersion": str(2**63 + next(self._serials))}
        written: Doc = merge_patch(document, {"metadata": version})
        try:
            self.put(kind, kind.convert(written, kind in self._sink.whole))
        except ValueError as error:
            raise ApiError(422, f"{kind.kind} is invalid: {error}") from None
        return written

    def remove(self, kind: Kind[Any], gone: Any) -> None:
        old = self.objects[kind].get(key := _key(gone))
        if old is not None and old.metadata.uid == gone.metadata.uid:
            del self.objects[kind][key]
            self._sink.delete(kind, old)
            for reaction in self._reactions.get(kind, ()):
                reaction(old, None)

    def record_bind(self, bound: Pod) -> None:
        """Bind a pod without telling the scheduler, which knows."""
        self._on_bind(bound)
        self._store(POD, self.objects[POD].get((bound.namespace, bound.name)), bound)

    # For plugins: `framework.Api`

    async def get(self, kind: Kind[Any], name: str, namespace: str = "") -> Doc:
        return document_of(kind, self._existing(kind, name, namespace))

    async def create(self, kind: Kind[Any], body: Mapping[str, Any]) -> Doc:
        meta = body.get("metadata") or {}
        serial = next(self._serials)
        name = meta.get("name") or f"{meta.get('generateName', '')}{serial:05}"
        namespace = meta.get("namespace", "default") if kind.namespaced else ""
        if self.find(kind, name, namespace) is not None:
            raise ApiError(409, f'{kind.plural} "{name}" already exists')
        identity = {"name": name, "namespace": namespace or None, "uid": f"created-{serial}"}
        return self.write(kind, merge_patch(body, {"metadata": identity}))

    async def patch(
        self,
        kind: Kind[Any],
        name: str,
        namespace: str,
        patch: Mapping[str, Any],
        *,
        subresource: Literal["", "status"] = "",
    ) -> Doc:
        old, expected = self._existing(kind, name, namespace), patch.get("metadata") or {}
        _require(kind, old, expected.get("uid"), expected.get("resourceVersion"))
        for field in ("name", "namespace"):
            if expected.get(field, current := getattr(old.metadata, field)) != current:
                raise ApiError(400, f"a patch cannot change metadata.{field}")
        if subresource:
            patch = {subresource: patch.get(subresource, {})}
        return self.write(kind, merge_patch(document_of(kind, old), patch))

    async def delete(
        self, kind: Kind[Any], name: str, namespace: str = "", *, uid: str = ""
    ) -> None:
        old = self._existing(kind, name, namespace)
        _require(kind, old, uid)
        self.remove(kind, old)

    async def bind(self, pod: Pod, node_name: str) -> None:
        current: Pod = self._existing(POD, pod.name, pod.namespace)
        _require(POD, current, pod.metadata.uid)
        if current.node_name:
            raise ApiError(409, f'pod {pod.name} is already assigned to node "{current.node_name}"')
        self._sink.put(POD, bound := current.on(node_name))
        self.record_bind(bound)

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
        """Nobody reads events offline: the results say all that they would."""

    def _existing(self, kind: Kind[Any], name: str, namespace: str) -> Any:
        if (found := self.find(kind, name, namespace)) is None:
            raise ApiError(404, f'{kind.plural} "{name}" not found')
        return found

    def _store(self, kind: Kind[Any], old: Any, new: Any) -> None:
        self.objects[kind][_key(new)] = new
        for reaction in self._reactions.get(kind, ()):
            reaction(old, new)


def _key(obj: Any) -> Key:
    return obj.metadata.namespace, obj.metadata.name


def _require(kind: Kind[Any], obj: Any, uid: str | None, version: str | None = None) -> None:
    meta = obj.metadata
    if (uid and uid != meta.uid) or (version and version != meta.resource_version):
        raise ApiError(409, f'{kind.plural} "{meta.name}" has been modified')

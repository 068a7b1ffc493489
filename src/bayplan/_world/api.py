"""The API server's storage and watches, in memory. Admission is the World's to ask."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Any, Literal

from msgspec.structs import replace

from bayplan._errors import ApiError
from bayplan._manifests.manifest import Key
from bayplan._objects import POD, Doc, Kind, Pod, dig, document_of, merge_patch
from bayplan._scheduler import Scheduler

Watcher = Callable[[Kind[Any], Any, Any], None]
"""Gets the kind, the old object and the new one. Either object may be None."""


class InMemoryApi:
    """What is written here goes on to the scheduler and then to the watchers, in that order."""

    scheduler: Scheduler
    check_binding: Callable[[Pod], None]
    """Raises an ApiError to keep a pod off the node that was chosen."""

    def __init__(self) -> None:
        self.objects: defaultdict[Kind[Any], dict[Key, Any]] = defaultdict(dict)
        self.holds_pending_pods = True
        """While a cluster is set up, the scheduler does not hear of pods that have no node."""
        self._watchers: dict[Kind[Any], list[Watcher]] = {}
        self._unseen: deque[tuple[Kind[Any], Any, Any]] = deque()
        self._serial = 0

    # For the World and its controllers

    def watch(self, kinds: Iterable[Kind[Any]], watcher: Watcher) -> None:
        for kind in kinds:
            self._watchers.setdefault(kind, []).append(watcher)

    def find(self, kind: Kind[Any], name: str, namespace: str = "") -> Any:
        return self.objects[kind].get((namespace, name))

    def current(self, pod: Pod) -> Pod | None:
        """The pod as it is now. None if it is gone, even if another has taken its name."""
        found: Pod | None = self.objects[POD].get((pod.namespace, pod.name))
        return found if found and found.uid == pod.uid else None

    def load(self, kind: Kind[Any], objects: list[Any], keys: Iterable[Key] = ()) -> None:
        """Take in the objects of a new cluster in bulk. No watcher hears of them.

        A caller that holds their `keys` anyway gives them, which saves a tuple for each.
        """
        stored, scheduler = self.objects[kind], self.scheduler
        for key, each in zip(keys or map(key_of, objects), objects, strict=True):
            stored[key] = scheduler.adapt(each) if kind is POD else each
            if kind is not POD or each.node_name:
                scheduler.put(kind, stored[key])

    def release_pending_pods(self, order: Iterable[Pod]) -> None:
        """Let the scheduler hear of the pending pods, in this order and from now on."""
        self.holds_pending_pods, stored = False, self.objects[POD]
        for pod in order:
            del stored[key_of(pod)]
            stored[key_of(pod)] = pod
            self.scheduler.put(POD, pod)

    def put(self, kind: Kind[Any], new: Any) -> None:
        new = self.scheduler.adapt(new) if kind is POD else new
        if (old := self.objects[kind].get(key_of(new))) and old.metadata.uid != new.metadata.uid:
            self.remove(kind, old)
        if not (self.holds_pending_pods and kind is POD and not new.node_name):
            self.scheduler.put(kind, new)
        self.store(kind, new)

    def store(self, kind: Kind[Any], new: Any) -> None:
        """As `put`, for a change that the scheduler already knows of."""
        stored, key = self.objects[kind], key_of(new)
        old, stored[key] = stored.get(key), new
        self._tell_watchers(kind, old, new)

    def write(self, kind: Kind[Any], document: Doc) -> Doc:
        """As `put`, under a resourceVersion above any that etcd can have given."""
        self._serial += 1
        version = {"resourceVersion": str(2**63 + self._serial)}
        written = merge_patch(document, {"metadata": version})
        try:
            converted = kind.convert(written, kind in self.scheduler.whole)
        except ValueError as error:
            raise ApiError(422, f"{kind.kind} is invalid: {error}") from None
        self.put(kind, converted)
        return written

    def remove(self, kind: Kind[Any], gone: Any) -> None:
        old = self.objects[kind].get(key := key_of(gone))
        if old is not None and old.metadata.uid == gone.metadata.uid:
            del self.objects[kind][key]
            self.scheduler.delete(kind, old)
            self._tell_watchers(kind, old, None)

    # For plugins: `framework.Api`

    async def get(self, kind: Kind[Any], name: str, namespace: str = "") -> Doc:
        return document_of(kind, self._existing(kind, name, namespace))

    async def create(self, kind: Kind[Any], body: Mapping[str, Any]) -> Doc:
        meta = body.get("metadata") or {}
        serial = self._serial = self._serial + 1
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
        patched = merge_patch(document_of(kind, old), patch)
        if kind is POD and old.node_name not in ("", dig(patched, "spec", "nodeName")):
            raise ApiError(422, "a patch cannot change spec.nodeName once it is set")
        return self.write(kind, patched)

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
        self.check_binding(bound := current.on(node_name))
        self.put(POD, bound)

    def record(self, *event: object, **details: object) -> None:
        """Nobody reads events offline: the results say all that they would."""

    def _existing(self, kind: Kind[Any], name: str, namespace: str) -> Any:
        if (found := self.find(kind, name, namespace)) is None:
            raise ApiError(404, f'{kind.plural} "{name}" not found')
        return found

    def _tell_watchers(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """A watcher may write in turn. That write waits, so all see changes in the same order."""
        unseen = self._unseen
        unseen.append((kind, old, new))
        if len(unseen) > 1:
            return
        try:
            while unseen:
                for watcher in self._watchers.get(unseen[0][0], ()):
                    watcher(*unseen[0])
                unseen.popleft()
        finally:
            unseen.clear()


def key_of(obj: Any) -> Key:
    return obj.metadata.namespace, obj.metadata.name


def created_at(obj: Any, default: float = inf) -> float:
    """By default an object that no cluster has stored is newer than all that one has."""
    created = obj.metadata.creation_timestamp
    return created.timestamp() if created else default


def renamed(pod: Pod, name: str, uid: str) -> Pod:
    return replace(pod, name=name, uid=uid, metadata=replace(pod.metadata, name=name, uid=uid))


def _require(kind: Kind[Any], obj: Any, uid: str | None, version: str | None = None) -> None:
    meta = obj.metadata
    if (uid and uid != meta.uid) or (version and version != meta.resource_version):
        raise ApiError(409, f'{kind.plural} "{meta.name}" has been modified')

"""The scheduler's copy of the cluster: an informer for each kind that it reads.

An object that cannot be decoded is read in part, so that the resources it holds stay counted.
"""

import logging
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import msgspec

from bayplan._kube import UNFINISHED_PODS, Client, Informer, Sink
from bayplan._logs import ThrottledLog
from bayplan._objects import POD, RESOURCE_CLAIM, VOLUME_ATTACHMENT, Kind, Pod
from bayplan._objects.finished_pod import FINISHED_POD

from .tasks import together

log = logging.getLogger(__name__)

T = TypeVar("T")
FieldPath = tuple[str | int, ...]

_FIELD_SELECTORS: dict[Kind[Any], str] = {
    POD: UNFINISHED_PODS,
    FINISHED_POD: "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown",
}
_IDENTITY = ("name", "namespace", "uid", "resourceVersion")
_AMOUNTS = ("requests", "overhead", "allocatedResources")
_HOLDS_AMOUNTS = ("spec", "containers", "initContainers", "resources", *_AMOUNTS)
_MORE_THAN_ANY_NODE = "1T"
_MORE_MEMORY_THAN_ANY_NODE = "1Pi"


class Informers:
    """The scheduler's plugins decide which kinds to watch, so `connect` comes after it is built."""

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
                field_selector=_FIELD_SELECTORS.get(kind, ""),
                on_unreadable=on_unreadable,
                errors=errors,
            )
        self.pods = self._informers[POD]

    def is_absent(self, kind: Kind[Any]) -> bool:
        """Whether a plugin reads this kind, and the server does not serve it."""
        return kind in self._informers and self._informers[kind].absent

    async def sync(self) -> None:
        """List every kind. It must not run at the same time as `follow`."""
        await together(*(informer.sync() for informer in self._informers.values()))

    async def follow(self) -> None:
        await together(*(informer.follow() for informer in self._informers.values()))


def holds_resources(kind: Kind[Any], document: dict[str, Any]) -> bool:
    if kind is POD:
        return bool(document.get("spec", {}).get("nodeName"))
    if kind is RESOURCE_CLAIM:
        return bool(document.get("status", {}).get("allocation"))
    return kind is VOLUME_ATTACHMENT


def decode_partly(kind: Kind[T], document: dict[str, Any], whole: bool) -> T | None:
    """The object without the fields that cannot be read.

    A pod whose request for a resource cannot be read takes all of that resource on its node.
    """
    metadata = document["metadata"]
    kept: dict[str, Any] = {"metadata": {k: metadata[k] for k in _IDENTITY if k in metadata}}

    def decoded() -> T | None:
        try:
            return kind.decode(msgspec.json.encode(kept), whole)
        except (ValueError, ArithmeticError, RecursionError):
            return None

    lost = _copy_readable(kept, document, (), lambda: decoded() is not None)
    if kind is POD:
        for resource in {name for path in lost for name in _resources_under(path)}:
            large = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
            amount = _MORE_MEMORY_THAN_ANY_NODE if large else _MORE_THAN_ANY_NODE
            kept["spec"].setdefault("overhead", {})[resource] = amount
    return decoded()


def _copy_readable(
    onto: Any, source: Any, path: FieldPath, decodes: Callable[[], bool]
) -> list[FieldPath]:
    """Copy each part of `source` that leaves the object readable. Returns the paths of the rest."""
    lost: list[FieldPath] = []
    for key, value in source.items() if isinstance(source, dict) else enumerate(source):
        slot = key if isinstance(onto, dict) else len(onto)
        if isinstance(onto, list):
            onto.append(None)
        before = onto[slot] if path == () and key == "metadata" else None
        onto[slot] = value
        if decodes():
            continue
        if isinstance(value, dict | list):
            onto[slot] = before or type(value)()
            if decodes():
                lost += _copy_readable(onto[slot], value, (*path, key), decodes)
                continue
        del onto[slot]
        lost.append((*path, key))
    return lost


def _resources_under(path: FieldPath) -> tuple[str, ...]:
    names = [step for step in path if isinstance(step, str)]
    if len(names) > 1 and names[-2] in _AMOUNTS:
        return (names[-1],)
    return ("cpu", "memory") if len(names) > 1 and names[-1] in _HOLDS_AMOUNTS else ()

"""What can still be read of an object that does not decode, so that what it holds stays counted."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from bayplan._objects import POD, RESOURCE_CLAIM, VOLUME_ATTACHMENT, Kind

T = TypeVar("T")
Path = tuple[str | int, ...]

_IDENTITY = ("name", "namespace", "uid", "resourceVersion")
_AMOUNTS = ("requests", "overhead", "allocatedResources")
_HOLDS_AMOUNTS = ("spec", "containers", "initContainers", "resources", *_AMOUNTS)
_MORE_THAN_ANY_NODE = "1T"
_MORE_MEMORY_THAN_ANY_NODE = "1Pi"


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


def _copy_readable(onto: Any, source: Any, path: Path, decodes: Callable[[], bool]) -> list[Path]:
    """Copy each part of `source` that leaves the object readable. Returns the paths of the rest."""
    lost: list[Path] = []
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


def _resources_under(path: Path) -> tuple[str, ...]:
    names = [step for step in path if isinstance(step, str)]
    if len(names) > 1 and names[-2] in _AMOUNTS:
        return (names[-1],)
    return ("cpu", "memory") if len(names) > 1 and names[-1] in _HOLDS_AMOUNTS else ()

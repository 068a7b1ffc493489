"""One object of the input, still as JSON, and how an error or warning is pinned on it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from bayplan._documents.entries import Place
from bayplan._errors import InputError
from bayplan._objects import Kind

Doc = dict[str, Any]
Key = tuple[str, str]
"""Namespace and name."""


class Manifest(msgspec.Struct, eq=False):
    kind: Kind[Any]
    namespace: str
    name: str
    json: bytes | memoryview
    place: object
    dumped: bool
    """It has a uid, so an API server has stored it and added all that it would."""
    position: int = 0
    """Where it stands among all objects of the input."""
    running: "Manifest | None" = None
    """The dumped object that this one is applied over."""
    decoded: Any = None
    """A dumped object's struct, made while its JSON was at hand: at least its `metadata`."""

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def folder(self) -> Path:
        """That of its file. For any other source, the working directory."""
        return Path(self.place.text.source).parent if isinstance(self.place, Place) else Path()

    def document(self) -> Doc:
        """A fresh copy without nulls, with its name and namespace filled in."""
        with blame(self):
            json = bytes(self.json)
            document: Doc = msgspec.json.decode(json)
            if b"null" in json:
                document = without_nulls(document)
        metadata = document.setdefault("metadata", {})
        metadata["name"] = self.name
        if self.kind.namespaced:
            metadata["namespace"] = self.namespace
        else:
            metadata.pop("namespace", None)
        return document

    def __str__(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return f"{self.place}: {self.kind.kind} {name}".rstrip()


@contextmanager
def blame(culprit: object, under: str = "") -> Iterator[None]:
    """Turn a ValueError that names a field into one that also names the file and the object."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{culprit}: {under}{error}") from None
    except RecursionError:
        raise InputError(f"{culprit}: nested too deeply") from None


def without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if type(value) is list else value


def merged(base: Mapping[str, Any], patch: Mapping[str, Any]) -> Doc:
    """Mappings are merged at every depth, and anything else is replaced."""
    result = dict(base)
    for key, value in patch.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def dig(document: Any, *path: str) -> Any:
    """The value at `path`, or None."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document

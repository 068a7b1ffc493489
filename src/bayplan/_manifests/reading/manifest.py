"""One object of the input, still as JSON, and errors that name it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from bayplan._documents import Place
from bayplan._errors import InputError
from bayplan._objects import POD, Doc, Kind, Pod, without_nulls

Key = tuple[str, str]
"""Namespace and name."""
Objects = Mapping[Kind[Any], Mapping[Key, Any]]
Made = list[tuple[Kind[Any], Any]]
"""New objects with their kinds. Each comes after those that it needs: a pod after its claims."""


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

    def as_written(self) -> Doc:
        with error_context(self):
            document: Doc = msgspec.json.decode(self.json)
        return document

    def document(self) -> Doc:
        """A fresh copy without nulls, with its name and namespace filled in."""
        document = self.as_written()
        if b"null" in bytes(self.json):
            with error_context(self):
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
def error_context(about: object, under: str = "") -> Iterator[None]:
    """Turn a ValueError that names a field into one that also names the file and the object."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{about}: {under}{error}") from None
    except RecursionError:
        raise InputError(f"{about}: nested too deeply") from None


def pods_in(made: Made) -> list[Pod]:
    return [each for kind, each in made if kind is POD]

"""From a path to its documents, in whichever format they are."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from bayplan._documents import json_reader
from bayplan._documents.entries import Document, Entry, Item, Warn, encode
from bayplan._documents.limits import MIB
from bayplan._documents.lists import flatten, flatten_json
from bayplan._documents.text import IN_MEMORY_BYTES, STDIN, Text, files_in, open_text, stream_text
from bayplan._errors import InputError

T = TypeVar("T")
Source = str | os.PathLike[str] | Mapping[str, Any]
"""A file, a folder or `-`; or a document that is already parsed."""


class NamedDocument(dict[str, Any]):
    """A parsed document that messages call by `name`, not by its number."""

    def __init__(self, name: str, document: Mapping[str, Any]) -> None:
        super().__init__(document)
        self.name = name


def read_documents(path: str | Path) -> list[Any]:
    """The documents in a file, a folder or `-`, as plain values.

    Empty documents are left out, and a key that is given twice in YAML is an error.
    """
    return [value for file in _files(path) for value in _values(open_text(file))]


def parse_documents(data: bytes, source: str) -> list[Any]:
    """Like `read_documents`. `source` names the data in errors."""
    return _values(stream_text(io.BytesIO(data), source))


def read_entries(source: Source, warn: Warn, name: str = "object") -> Iterator[Entry]:
    """The Kubernetes objects in a source, with lists flattened. `name` stands for a parsed one."""
    if isinstance(source, Mapping):
        name = source.name if isinstance(source, NamedDocument) else name
        return flatten_json(encode(dict(source), name), name, warn)
    return _entries_in_files(source if isinstance(source, str) else Path(source), warn)


def _entries_in_files(path: str | Path, warn: Warn) -> Iterator[Entry]:
    def from_yaml(text: Text) -> Iterator[Item | Document]:
        from bayplan._documents import yaml_reader

        return yaml_reader.parts(text, warn)

    for file in _files(path):
        text = open_text(file)
        if str(file).lower().removesuffix(".gz").endswith((".csv", ".tsv")):
            raise InputError(f"{file}: only `replay` and `compare --replay` read CSV files")
        empty = True
        for entry in flatten(_json_or_yaml(text, json_reader.parts, from_yaml), warn):
            empty = False
            if entry.kind or file == path or (entry.api_version and b'"spec"' in bytes(entry.json)):
                yield entry
            else:  # folders also hold values.yaml, package.json and the like
                warn(f"{entry.place}: ignored, as it has no kind")
        if empty and file == STDIN and not text.data[:MIB].strip():
            raise InputError("standard input is empty: did the command before the pipe fail?")
        if empty:
            warn(f"{text.source} holds no objects")


def _files(path: str | Path) -> list[str | Path]:
    try:
        is_folder = path not in (STDIN, "") and Path(path).is_dir()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return [*files_in(Path(path))] if is_folder else [path]


def _values(text: Text) -> list[Any]:
    def refuse(warning: str) -> None:
        raise InputError(warning.removesuffix(", and only the last counts"))

    def from_yaml(text: Text) -> Iterator[Any]:
        from bayplan._documents import yaml_reader

        return yaml_reader.values(text, refuse)

    return [
        value for value in _json_or_yaml(text, json_reader.values, from_yaml) if value is not None
    ]


def _json_or_yaml(
    text: Text, from_json: Callable[[Text], Iterator[T]], from_yaml: Callable[[Text], Iterator[T]]
) -> Iterable[T]:
    if not json_reader.looks_like_json(text):
        return from_yaml(text)
    if len(text.data) > IN_MEMORY_BYTES:
        return from_json(text)
    try:
        return list(from_json(text))
    except InputError as json_error:
        try:
            return list(from_yaml(text))  # YAML in flow style begins with a brace too
        except InputError:
            raise json_error from None

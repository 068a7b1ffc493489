"""From a path to its documents, in whichever format they are, and from lists to their items."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bayplan._errors import InputError

from . import json_format
from .csv_table import is_csv
from .entries import (
    NO_DECODERS,
    Decoders,
    Document,
    Entry,
    Head,
    ListItem,
    Place,
    Warn,
    decode_head,
    encode,
)
from .text import IN_MEMORY_BYTES, MAX_OBJECT_BYTES, MIB, STDIN, Text, as_text, files_in, open_text

T = TypeVar("T")
Source = str | os.PathLike[str] | Mapping[str, Any]
"""A file, a folder or `-`; or a document that is already parsed."""

ONE_PAGE = "this is one page of a longer list, so objects may be missing"
_IS_CONTINUED = re.compile(rb'"continue"\s*:\s*"[^"]')  # The token for the next page.


class NamedDocument(dict[str, Any]):
    """A parsed document with a `name` for error messages, which otherwise give its number."""

    def __init__(self, name: str, document: Mapping[str, Any]) -> None:
        super().__init__(document)
        self.name = name


def read_documents(path: str | Path) -> list[Any]:
    """The documents in a file, a folder or `-`, as plain values.

    Empty documents are left out, and a key that is given twice in YAML is an error.
    """
    return [value for file in _files(path, _refuse) for value in _values(open_text(file))]


def parse_documents(data: bytes, source: str) -> list[Any]:
    """Like `read_documents`. `source` names the data in errors."""
    return _values(as_text(data, source))


def read_entries(
    source: Source, warn: Warn, name: str = "object", decoders: Decoders = NO_DECODERS
) -> Iterator[Entry]:
    """The Kubernetes objects in a source, with lists flattened. Errors call a dict `name`."""
    if isinstance(source, Mapping):
        name = source.name if isinstance(source, NamedDocument) else name
        return _flatten_json(encode(dict(source), name), name, warn)
    return _entries_in_files(source if isinstance(source, str) else Path(source), warn, decoders)


def _entries_in_files(path: str | Path, warn: Warn, decoders: Decoders) -> Iterator[Entry]:
    def from_yaml(text: Text) -> Iterator[ListItem | Document]:
        from . import yaml_format

        try:
            yield from yaml_format.parts(text, warn)
        except InputError:
            if not json_format.LOG_START.search(text.data):
                raise
            raise InputError(
                f"{text.source}: `kubectl cluster-info dump -o yaml` prints logs among the "
                "objects, which is not YAML: leave out -o yaml, or use --output-directory"
            ) from None

    from_json = partial(json_format.parts, decoders=decoders)
    empty_files, without_kind = [], []
    for file in _files(path, warn):
        text = open_text(file)
        if is_csv(str(file)):
            raise InputError(f"{file}: only `replay` and `compare --replay` read CSV files")
        empty = True
        for entry in _flatten(_json_or_yaml(text, from_json, from_yaml), warn):
            empty = False
            if entry.kind or file == path or (entry.api_version and b'"spec"' in bytes(entry.json)):
                yield entry
            else:  # folders also hold values.yaml, package.json and the like
                without_kind.append(entry.place)
        if empty and file == STDIN and not text.data[:MIB].strip():
            raise InputError("standard input is empty: did the command before the pipe fail?")
        if empty:
            empty_files.append(text.source)
    if without_kind:
        warn(f"{_first_of(without_kind)}: ignored, as it has no kind")
    if empty_files:
        warn(f"{_first_of(empty_files)} {'hold' if empty_files[1:] else 'holds'} no objects")


def _first_of(places: Sequence[object]) -> str:
    return f"{places[0]} and {len(places) - 1:,} more" if places[1:] else str(places[0])


def _files(path: str | Path, warn: Warn) -> list[str | Path]:
    try:
        is_folder = path not in (STDIN, "") and Path(path).is_dir()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return [*files_in(Path(path), warn)] if is_folder else [path]


def _refuse(warning: str) -> None:
    raise InputError(warning.removesuffix(", and only the last counts"))


def _values(text: Text) -> list[Any]:
    def from_yaml(text: Text) -> Iterator[Any]:
        from . import yaml_format

        return yaml_format.values(text, _refuse)

    return [
        value for value in _json_or_yaml(text, json_format.values, from_yaml) if value is not None
    ]


def _json_or_yaml(
    text: Text, from_json: Callable[[Text], Iterator[T]], from_yaml: Callable[[Text], Iterator[T]]
) -> Iterable[T]:
    if not json_format.looks_like_json(text):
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


def _flatten(parts: Iterable[ListItem | Document], warn: Warn) -> Iterator[Entry]:
    """Flatten lists. Items of a typed list, such as a PodList, take its kind and version."""
    waiting: list[Entry] = []  # for a `kind` that comes after `items`
    for part in parts:
        if isinstance(part, ListItem):
            entry = _entry(part)
            if entry.kind.endswith("List"):
                yield from _flatten_json(bytes(entry.json), entry.place, warn)
            elif not waiting and (entry.kind or _inherit(entry, part.list_so_far)):
                yield entry
            else:
                waiting.append(entry)
        elif part.is_list:
            head = _entry(part)
            if _IS_CONTINUED.search(part.json):
                warn(f"{part.place}: {ONE_PAGE}")
            for entry in waiting:
                if not entry.kind:
                    _inherit(entry, {"apiVersion": head.api_version, "kind": head.kind})
                yield entry
            waiting.clear()
        else:
            yield _entry(part)


def _entry(part: ListItem | Document) -> Entry:
    if len(part.json) > MAX_OBJECT_BYTES:
        raise InputError(f"{part.place}: one object may take {MAX_OBJECT_BYTES >> 20} MiB at most")
    try:
        head = (part.head if isinstance(part, ListItem) else None) or decode_head(part.json)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if part.json[:1] == b"{":
            raise InputError(f"{part.place}: {error}") from None
        head = Head()
    except RecursionError:
        raise InputError(f"{part.place}: nested too deeply") from None
    has_uid = bool(head.metadata and head.metadata.uid)
    return Entry(head.api_version or "", head.kind or "", has_uid, part.json, part.place, head)


def _inherit(entry: Entry, listing: Mapping[str, Any]) -> bool:
    kind, version = listing.get("kind"), entry.api_version or listing.get("apiVersion")
    if not (isinstance(kind, str) and isinstance(version, str)):
        return False
    entry.kind, entry.api_version = kind.removesuffix("List"), version
    return True


def _flatten_json(json: bytes, place: Place | str, warn: Warn) -> Iterator[Entry]:
    """The objects in JSON that is not a file's own text, so that all get the same `place`."""
    try:
        for entry in _flatten(json_format.parts(Text(json, str(place))), warn):
            entry.place = place
            yield entry
    except RecursionError:
        raise InputError(f"{place}: nested too deeply") from None

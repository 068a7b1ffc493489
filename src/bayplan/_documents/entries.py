"""An object found in the input: enough to tell what it is, and its JSON for whoever wants more."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from bayplan._documents.limits import MAX_OBJECT_BYTES
from bayplan._documents.text import Text
from bayplan._errors import InputError

Json = bytes | memoryview
Warn = Callable[[str], None]


class Place(msgspec.Struct, frozen=True):
    """Where something begins. JSON knows only its offset; lines are counted when asked for."""

    text: Text
    line: int = 0
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.text.source}, line {self.line or self.text.line_at(self.offset)}"


class _Metadata(msgspec.Struct):
    uid: Any = None


class Head(msgspec.Struct, rename="camel"):
    api_version: str | None = None
    kind: str | None = None
    metadata: _Metadata | None = None


decode_head = msgspec.json.Decoder(Head).decode


class Item(msgspec.Struct):
    """One element of a document's `items`, handed over before the rest is read."""

    json: Json
    place: Place
    list_so_far: Mapping[str, Any]
    head: Head | None = None


class Document(msgspec.Struct):
    """A whole document. If it is a list, its items came ahead of it and are left out."""

    json: Json
    place: Place
    is_list: bool = False


class Entry(msgspec.Struct):
    api_version: str
    kind: str
    has_uid: bool
    json: Json
    place: Place | str


def entry_of(value: Mapping[str, Any], source: str) -> Iterator[Entry]:
    """The entries of an object, or a list of them, that is already a Python value."""
    from bayplan._documents import json_reader

    text = Text(encode(dict(value), source), source)
    for entry in entries(json_reader.parts(text)):
        entry.place = source
        yield entry


def encode(value: object, place: Place | str) -> bytes:
    try:
        return msgspec.json.encode(value)
    except RecursionError:
        raise InputError(f"{place}: nested too deeply") from None
    except TypeError as error:
        raise InputError(f"{place}: {error}") from None


def entries(parts: Iterable[Item | Document]) -> Iterator[Entry]:
    """Flatten lists. Items of a typed list, such as a PodList, take its kind and version."""
    waiting: list[Entry] = []  # for a `kind` that comes after `items`
    for part in parts:
        if isinstance(part, Item):
            entry = _entry(part)
            if entry.kind.endswith("List"):
                yield from _nested(entry)
            elif not waiting and (entry.kind or _inherit(entry, part.list_so_far)):
                yield entry
            else:
                waiting.append(entry)
        elif part.is_list:
            head = _entry(part)
            for entry in waiting:
                if not entry.kind:
                    _inherit(entry, {"apiVersion": head.api_version, "kind": head.kind})
                yield entry
            waiting.clear()
        else:
            yield _entry(part)


def _entry(part: Item | Document) -> Entry:
    if len(part.json) > MAX_OBJECT_BYTES:
        raise InputError(f"{part.place}: one object may take {MAX_OBJECT_BYTES >> 20} MiB at most")
    try:
        head = (part.head if isinstance(part, Item) else None) or decode_head(part.json)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if part.json[:1] == b"{":
            raise InputError(f"{part.place}: {error}") from None
        head = Head()
    except RecursionError:
        raise InputError(f"{part.place}: nested too deeply") from None
    has_uid = bool(head.metadata and head.metadata.uid)
    return Entry(head.api_version or "", head.kind or "", has_uid, part.json, part.place)


def _inherit(entry: Entry, listing: Mapping[str, Any]) -> bool:
    kind, version = listing.get("kind"), entry.api_version or listing.get("apiVersion")
    if not (isinstance(kind, str) and isinstance(version, str)):
        return False
    entry.kind, entry.api_version = kind.removesuffix("List"), version
    return True


def _nested(listing: Entry) -> Iterator[Entry]:
    from bayplan._documents import json_reader

    try:
        for entry in entries(json_reader.parts(Text(bytes(listing.json), str(listing.place)))):
            entry.place = listing.place
            yield entry
    except RecursionError:
        raise InputError(f"{listing.place}: nested too deeply") from None

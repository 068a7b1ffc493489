"""From the readers' documents and list items to single objects."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from bayplan._documents import json_reader
from bayplan._documents.entries import Document, Entry, Head, Item, Place, Warn, decode_head
from bayplan._documents.limits import MAX_OBJECT_BYTES
from bayplan._documents.text import Text
from bayplan._errors import InputError

_IS_CONTINUED = re.compile(rb'"continue"\s*:\s*"[^"]')  # The token for the next page.


def flatten(parts: Iterable[Item | Document], warn: Warn) -> Iterator[Entry]:
    """Flatten lists. Items of a typed list, such as a PodList, take its kind and version."""
    waiting: list[Entry] = []  # for a `kind` that comes after `items`
    for part in parts:
        if isinstance(part, Item):
            entry = _entry(part)
            if entry.kind.endswith("List"):
                yield from flatten_json(bytes(entry.json), entry.place, warn)
            elif not waiting and (entry.kind or _inherit(entry, part.list_so_far)):
                yield entry
            else:
                waiting.append(entry)
        elif part.is_list:
            head = _entry(part)
            if _IS_CONTINUED.search(part.json):
                warn(f"{part.place}: this is one page of a longer list, so objects may be missing")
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


def flatten_json(json: bytes, place: Place | str, warn: Warn) -> Iterator[Entry]:
    """The objects in JSON that has no lines of its own to point at."""
    try:
        for entry in flatten(json_reader.parts(Text(json, str(place))), warn):
            entry.place = place
            yield entry
    except RecursionError:
        raise InputError(f"{place}: nested too deeply") from None

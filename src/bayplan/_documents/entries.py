"""An object found in the input: enough to tell what it is, and its JSON for whoever wants more."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from bayplan._errors import InputError

from .text import Text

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


decode_head: Callable[[Json], Head] = msgspec.json.Decoder(Head).decode

Decoders = Mapping[str, Callable[[Json], Any]]
"""By kind, a stand-in for `decode_head` that gives more fields too, and so saves a second pass."""
NO_DECODERS: Decoders = {}


class ListItem(msgspec.Struct):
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
    head: object = None
    """It may come from one of the `Decoders`, even from that of another kind."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


def _as_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's and pandas' scalars and arrays
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be part of a Kubernetes object")


_encode = msgspec.json.Encoder(enc_hook=_as_builtin).encode


def encode(value: object, place: Place | str) -> bytes:
    try:
        return _encode(value)
    except RecursionError:
        raise InputError(f"{place}: nested too deeply") from None
    except TypeError as error:
        raise InputError(f"{place}: {error}") from None

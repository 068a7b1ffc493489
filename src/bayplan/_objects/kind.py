"""A kind of object: where the API serves it, and how its JSON becomes a struct."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, overload

import msgspec

from .meta import Named, Object
from .unstructured import without_nulls

T = TypeVar("T")
Json = bytes | bytearray | memoryview | msgspec.Raw
_JSON_TYPES: dict[type, str] = {dict: "object", list: "array"}


class Kind(Generic[T]):
    """Objects decode as `Object`, or as `struct`, which must have a `metadata: ObjectMeta`."""

    @overload
    def __init__(
        self: Kind[Object], api_version: str, kind: str, plural: str, *, namespaced: bool = True
    ) -> None: ...
    @overload
    def __init__(
        self, api_version: str, kind: str, plural: str, struct: type[T], *, namespaced: bool = True
    ) -> None: ...
    @overload
    def __init__(
        self,
        api_version: str,
        kind: str,
        plural: str,
        struct: type[Any],
        *,
        namespaced: bool = True,
        finish: Callable[[Any, bytes | None], T],
    ) -> None: ...
    def __init__(
        self,
        api_version: str,
        kind: str,
        plural: str,
        struct: type[Any] | None = None,
        *,
        namespaced: bool = True,
        finish: Callable[[Any, bytes | None], T] | None = None,
    ) -> None:
        self.api_version, self.kind, self.plural = api_version, kind, plural
        self.namespaced = namespaced
        self._struct, self._finish = struct, finish
        self._decoder: msgspec.json.Decoder[Any] | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def decode(self, raw: Json, whole: bool = False) -> T:
        """Raises ValueError, naming the field. With `whole`, pods and nodes keep their JSON."""
        try:
            if self._struct is not None:
                self._decoder = self._decoder or msgspec.json.Decoder(self._struct)
                try:
                    return self._finished(self._decoder.decode(raw), bytes(raw) if whole else None)
                except msgspec.ValidationError:
                    pass  # Probably a null, which `convert` allows for.
            return self.convert(msgspec.json.decode(raw, type=dict[str, Any]), whole)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from None

    def convert(self, document: Mapping[str, Any], whole: bool = False) -> T:
        """As `decode`, from plain Python values."""
        if self._struct is None:
            named = as_struct({"metadata": document.get("metadata")}, Named)
            return self._finished(Object(named.metadata, document), None)
        raw = msgspec.json.encode(document) if whole else None
        return self._finished(as_struct(document, self._struct), raw)

    def _finished(self, fields: Any, raw: bytes | None) -> T:
        finished: T = self._finish(fields, raw) if self._finish else fields
        return finished

    def __repr__(self) -> str:
        return self.kind


def as_struct(value: Any, struct: type[T]) -> T:
    """Raises a ValueError that leads with the field."""
    try:
        try:
            return msgspec.convert(value, struct)
        except msgspec.ValidationError:
            return msgspec.convert(without_nulls(value), struct)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        field = _with_key(path.strip(".`"), value, cause)
        if cause.startswith("Expected `str") and cause.endswith(("`int`", "`float`", "`bool`")):
            cause += ": put it in quotes"
        raise ValueError(f"{field}: {cause}" if field else cause) from None


def _with_key(field: str, value: Any, cause: str) -> str:
    """msgspec writes any key of a mapping as `[...]`. The first value of the wrong type is it."""
    if field.count("[...]") != 1 or not field.endswith("[...]"):
        return field
    parent = field.removesuffix("[...]")
    for step in re.findall(r"[^.[\]]+", parent):
        value = value[int(step) if step.isdecimal() else step]
    for key, item in value.items():
        if cause.endswith(f"`{_JSON_TYPES.get(type(item), type(item).__name__)}`"):
            return f"{parent}.{key}"
    return field

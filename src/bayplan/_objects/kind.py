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
    """Objects decode as `Object`, or as `struct`, which must have a `metadata: ObjectMeta`.

    The constructor's arguments are public, as attributes too. The methods are internal.
    """

    @overload
    def __init__(
        self: Kind[Object], api_version: str, kind: str, plural: str, *, namespaced: bool = True
    ) -> None: ...
    @overload
    def __init__(
        self, api_version: str, kind: str, plural: str, struct: type[T], *, namespaced: bool = True
    ) -> None: ...
    def __init__(
        self,
        api_version: str,
        kind: str,
        plural: str,
        struct: type[Any] | None = None,
        *,
        namespaced: bool = True,
    ) -> None:
        self.api_version, self.kind, self.plural = api_version, kind, plural
        self.struct, self.namespaced = struct, namespaced
        self._decoder: msgspec.json.Decoder[Any] | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def decode(self, raw: Json, whole: bool = False) -> T:
        """Raises ValueError, naming the field. With `whole`, pods and nodes keep their JSON."""
        try:
            if self.struct is not None:
                self._decoder = self._decoder or msgspec.json.Decoder(self.struct)
                try:
                    return self._build(self._decoder.decode(raw), bytes(raw) if whole else None)
                except msgspec.ValidationError:
                    pass  # Probably a null, which `convert` allows for.
            return self.convert(msgspec.json.decode(raw, type=dict[str, Any]), whole)
        except msgspec.DecodeError as error:
            raise ValueError(str(error)) from None

    def convert(self, document: Mapping[str, Any], whole: bool = False) -> T:
        """As `decode`, from plain Python values."""
        if self.struct is None:
            named = as_struct({"metadata": document.get("metadata")}, Named)
            return self._build(Object(metadata=named.metadata, body=document), None)
        raw = msgspec.json.encode(document) if whole else None
        return self._build(as_struct(document, self.struct), raw)

    def _build(self, fields: Any, raw: bytes | None) -> T:
        built: T = fields
        return built

    def __repr__(self) -> str:
        return self.kind


class BuiltKind(Kind[T]):
    """For pods and nodes, whose decoded fields are worked into a class of their own."""

    def __init__(
        self,
        kind: str,
        plural: str,
        struct: type[Any],
        build: Callable[[Any, bytes | None], T],
        *,
        namespaced: bool = True,
    ) -> None:
        super().__init__("v1", kind, plural, struct, namespaced=namespaced)
        self._builder = build

    def _build(self, fields: Any, raw: bytes | None) -> T:
        return self._builder(fields, raw)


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

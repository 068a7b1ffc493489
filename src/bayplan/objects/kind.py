"""A kind of object: where the API serves it, and how its JSON becomes a struct."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, overload

import msgspec

from .meta import Named, Object

T = TypeVar("T")
Json = bytes | bytearray | memoryview | msgspec.Raw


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
            named = _convert({"metadata": document.get("metadata")}, Named)
            return self._finished(Object(named.metadata, document), None)
        raw = msgspec.json.encode(document) if whole else None
        return self._finished(_convert(document, self._struct), raw)

    def _finished(self, fields: Any, raw: bytes | None) -> T:
        finished: T = self._finish(fields, raw) if self._finish else fields
        return finished

    def __repr__(self) -> str:
        return self.kind


def _convert(document: Mapping[str, Any], struct: type[Any]) -> Any:
    try:
        try:
            return msgspec.convert(document, struct)
        except msgspec.ValidationError:
            return msgspec.convert(_without_nulls(document), struct)
    except msgspec.ValidationError as error:
        cause, _, field = str(error).partition(" - at `$.")
        raise ValueError(f"{field.rstrip('`')}: {cause}" if field else cause) from None


def _without_nulls(value: Any) -> Any:
    """The API reads a null field as an absent one."""
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value

"""A kind of object: where the API serves it, and how its JSON becomes a struct."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, overload

import msgspec

from .meta import Named, Object
from .unstructured import as_struct

T = TypeVar("T")
Json = bytes | bytearray | memoryview | msgspec.Raw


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

"""Plain data to typed values and back, as strictly as Kubernetes reads its own configuration.

msgspec does the conversion, and this module adds three rules: unknown fields are refused, keys may
be camelCase, and null means absent. A user's Args class gets them without opting in.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from bayplan._errors import InputError
from bayplan._objects.times import Duration
from bayplan._wording import did_you_mean

T = TypeVar("T")

_RECORDS = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType)


def decode(data: object, kind: type[T], path: str = "") -> T:
    """Convert `data`, found at `path` in its file. An InputError names the field at fault."""
    tidied = _tidy(data, inspect.type_info(kind), path)
    try:
        return msgspec.convert(tidied, kind, dec_hook=_decode_custom)
    except ValueError as error:
        message, _, inner = str(error).partition(" - at `$")
        message = re.sub(r"(?<=missing required field `)\w+", lambda m: _camel(m[0]), message)
        where = (path + _camel(inner.rstrip("`"))).lstrip(".")
        raise InputError(f"{where}: {message}" if where else message) from None


def encode(value: Any) -> Any:
    """The inverse of `decode`. An empty field is left out if its default is empty too."""
    if isinstance(value, msgspec.Struct):
        fields = ((f, getattr(value, f.name)) for f in msgspec.structs.fields(value))
        return {_camel(f.encode_name): encode(v) for f, v in fields if not _is_blank(v, f.default)}
    if dataclasses.is_dataclass(value):
        members = ((f, getattr(value, f.name)) for f in dataclasses.fields(value))
        return {_camel(f.name): encode(v) for f, v in members if not _is_blank(v, f.default)}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return value.text() if isinstance(value, Duration) else msgspec.to_builtins(value)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" for close matches only, since these names share prefixes such as Node."""
    return did_you_mean(word, known, cutoff=0.75)


def _tidy(data: object, kind: inspect.Type, path: str) -> object:
    match kind, data:
        case inspect.Metadata(type=inner), _:
            return _tidy(data, inner, path)
        case inspect.UnionType(types=options), _ if data is not None:
            return _tidy(data, _option_for(data, options), path)
        case _, Mapping() | None if isinstance(kind, _RECORDS):
            return _tidy_record(data or {}, kind, path)
        case inspect.DictType(value_type=inner), Mapping():
            return {key: _tidy(item, inner, _child(path, key)) for key, item in data.items()}
        case inspect.CollectionType(item_type=inner), list() | tuple():
            return [_tidy(item, inner, f"{path}[{i}]") for i, item in enumerate(data)]
        case inspect.IntType(), float() if data.is_integer():
            return int(data)
    return data


def _option_for(data: object, options: Iterable[inspect.Type]) -> inspect.Type:
    """msgspec allows a union one array type and one object type, unless they are tagged."""
    for option in options:
        if isinstance(data, Mapping):
            if isinstance(option, inspect.StructType) and option.tag_field is not None:
                if data.get(option.tag_field) == option.tag:
                    return option
            elif isinstance(option, (*_RECORDS, inspect.DictType)):
                return option
        elif isinstance(data, list | tuple) and isinstance(option, inspect.CollectionType):
            return option
    real = [option for option in options if not isinstance(option, inspect.NoneType)]
    return real[0] if len(real) == 1 else inspect.AnyType()


def _tidy_record(
    data: Mapping[Any, object],
    kind: inspect.StructType | inspect.DataclassType | inspect.TypedDictType,
    path: str,
) -> dict[str, object]:
    camel = {_camel(field.encode_name): field for field in kind.fields}
    fields = camel | {field.encode_name: field for field in kind.fields}
    tidied: dict[str, object] = {}
    for key, value in data.items():
        where = _child(path, key)
        if key == getattr(kind, "tag_field", ...):
            tidied[key] = value
        elif key not in fields:
            hint = suggestion(str(key), camel) or f" (known: {', '.join(camel) or 'none'})"
            raise InputError(f"{where}: unknown field{hint}")
        elif (field := fields[key]).encode_name in tidied:
            raise InputError(f"{where}: given twice, in two spellings")
        elif value is not None or field.required:
            tidied[field.encode_name] = _tidy(value, field.type, where)
    return tidied


def _child(path: str, key: object) -> str:
    return f"{path}.{key if str(key).isprintable() else repr(key)}".lstrip(".")


def _decode_custom(kind: type, data: object) -> object:
    if kind is Duration:
        return Duration.parse(data)
    raise TypeError(f"a {kind.__name__} cannot be read from a configuration file")


def _is_blank(value: object, default: object) -> bool:
    blanks: tuple[object, ...] = (None, "", (), [], {})
    unset = (msgspec.NODEFAULT, dataclasses.MISSING)
    return value in blanks and (default in blanks or default in unset)


def _camel(name: str) -> str:
    return re.sub(r"(?<=[a-zA-Z0-9])_([a-z0-9])", lambda match: match[1].upper(), name)

"""Objects as plain dicts, and the step from those to structs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Doc = dict[str, Any]
Json = bytes | bytearray | memoryview | msgspec.Raw
_JSON_TYPES: dict[type, str] = {dict: "object", list: "array"}


def without_nulls(value: Any) -> Any:
    """The API reads a null field as an absent one."""
    if isinstance(value, str):  # Most values are, and the test for a Mapping is slow.
        return value
    if isinstance(value, Mapping):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def merge_patch(target: object, patch: Mapping[str, Any]) -> Doc:
    """A JSON merge patch applied to a copy of `target`. A null in the patch removes the field."""
    result = dict(target) if isinstance(target, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merge_patch(result.get(key), value)
        else:
            result[key] = value
    return result


def dig(document: Any, *path: str) -> Any:
    """The value at `path`, or None."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def copied(value: object) -> Doc:
    """A deep copy of a document, or a struct as a document."""
    return msgspec.json.decode(msgspec.json.encode(value), type=Doc)


def null_labels(value: object, path: str = "") -> Iterator[str]:
    """The paths of labels and selectors written as `key:`, which YAML reads as null."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from null_labels(item, f"{path[:-1]}[{index}].")
    elif isinstance(value, dict):
        for name, item in value.items():
            if name in ("labels", "matchLabels", "nodeSelector") and isinstance(item, dict):
                yield from (f"{path}{name}.{key}" for key, text in item.items() if text is None)
            else:
                yield from null_labels(item, f"{path}{name}.")


def decode_struct(json: Json, struct: type[T]) -> T:
    """As `as_struct`, from JSON. The fields that the struct lacks are skipped, not parsed."""
    try:
        return msgspec.json.decode(json, type=struct)
    except msgspec.ValidationError:  # Probably a null, which `as_struct` allows for.
        return as_struct(msgspec.json.decode(json), struct)


def as_struct(value: Any, struct: type[T], at: str = "") -> T:
    """Raises a ValueError that leads with the field. `at` is the value's own path."""
    try:
        try:
            return msgspec.convert(value, struct)
        except msgspec.ValidationError:
            return msgspec.convert(without_nulls(value), struct)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        field = (at + _with_key(path.rstrip("`"), value, cause)).lstrip(".")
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

"""Objects as plain dicts, as they are before they become structs."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

Doc = dict[str, Any]


def without_nulls(value: Any) -> Any:
    """The API reads a null field as an absent one."""
    if isinstance(value, str):  # Most values are, and the test for a Mapping is slow.
        return value
    if isinstance(value, Mapping):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def merged(base: Mapping[str, Any], patch: Mapping[str, Any]) -> Doc:
    """Mappings are merged at every depth, and anything else is replaced."""
    result = dict(base)
    for key, value in patch.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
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

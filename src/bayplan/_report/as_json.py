"""Records as JSON on standard output."""

import io
import sys
from collections.abc import Iterable

import msgspec


def print_json(value: object) -> None:
    encoded = msgspec.json.encode(value)
    _write((msgspec.json.format(encoded) if sys.stdout.isatty() else encoded) + b"\n")


def print_json_items(key: str, items: Iterable[object], **rest: object) -> None:
    """As `print_json({key: items, **rest})`, without holding all the items at once."""
    if sys.stdout.isatty():
        print_json({key: list(items), **rest})
        return
    opening, _, closing = msgspec.json.encode({key: [], **rest}).partition(b"[]")
    _write(opening + b"[")
    for index, item in enumerate(items):
        _write(b"," * bool(index) + msgspec.json.encode(item))
    _write(b"]" + closing + b"\n")


def _write(encoded: bytes) -> None:
    """JSON is UTF-8, whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.flush()
        sys.stdout.buffer.write(encoded)
    else:
        sys.stdout.write(encoded.decode())

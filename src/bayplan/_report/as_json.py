"""Records as JSON on standard output."""

import sys
from collections.abc import Iterable

import msgspec


def print_json(value: object) -> None:
    text = msgspec.json.encode(value)
    if sys.stdout.isatty():
        text = msgspec.json.format(text)
    sys.stdout.write(text.decode() + "\n")


def print_json_items(key: str, items: Iterable[object], **rest: object) -> None:
    """As `print_json({key: items, **rest})`, without holding all the items at once."""
    if sys.stdout.isatty():
        return print_json({key: list(items), **rest})
    opening, _, closing = msgspec.json.encode({key: [], **rest}).decode().partition("[]")
    sys.stdout.write(f"{opening}[")
    for index, item in enumerate(items):
        sys.stdout.write("," * bool(index) + msgspec.json.encode(item).decode())
    sys.stdout.write(f"]{closing}\n")
    return None

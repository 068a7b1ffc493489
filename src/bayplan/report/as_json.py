"""Records as JSON on standard output."""

import sys

import msgspec


def print_json(value: object) -> None:
    text = msgspec.json.encode(value)
    if sys.stdout.isatty():
        text = msgspec.json.format(text)
    sys.stdout.write(text.decode() + "\n")

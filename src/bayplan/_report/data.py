"""Records for programs to read: JSON on standard output, and a replay's tables as CSV."""

import csv
import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

import msgspec

from bayplan._questions.cost import Cost
from bayplan._questions.explain.question import Explanations
from bayplan._release import Choice, VersionSource
from bayplan._wording import printable

EXPLAIN_KEYS = ("findings", "launched", "warnings")
"""Those after `pods`."""


class Kubernetes(msgspec.Struct, rename="camel"):
    version: str
    feature_gates: dict[str, bool]
    source: VersionSource
    reason: str


def print_json(record: object, choice: Choice, cost: Cost | None) -> None:
    """The record's keys, `cost` and `kubernetes`. It is indented only for a terminal."""
    release = choice.release
    kubernetes = Kubernetes(release.version, dict(release.gates), choice.source, choice.reason)
    pieces = _pieces(record, {"cost": cost, "kubernetes": kubernetes})
    for piece in [msgspec.json.format(b"".join(pieces))] if sys.stdout.isatty() else pieces:
        write_utf8(piece)
    write_utf8(b"\n")


def _pieces(record: object, last_keys: dict[str, object]) -> Iterator[bytes]:
    encode = msgspec.json.encode
    if isinstance(record, Explanations):  # One pod at a time, so that they are never all in memory.
        yield b'{"pods":['
        yield from (b"," * bool(index) + encode(each) for index, each in enumerate(record))
        yield b"]"
        last_keys = {key: getattr(record, key) for key in EXPLAIN_KEYS} | last_keys
    else:
        yield encode(record).removesuffix(b"}")
    yield b"," + encode(last_keys).removeprefix(b"{")


def write_utf8(encoded: bytes) -> None:
    """Whatever the locale. A caller in the same process may have set a stream without bytes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.flush()
        sys.stdout.buffer.write(encoded)
    else:
        sys.stdout.write(encoded.decode())


def write_csv(columns: Mapping[str, Sequence[Any]], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows(zip(*(map(_cell, each) for each in columns.values()), strict=True))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:f}".rstrip("0").rstrip(".")
    return _never_a_formula(value) if isinstance(value, str) else value


def _never_a_formula(cell: str) -> str:
    """A leading quote keeps a spreadsheet from running the cell."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{printable(cell)}" if is_formula else printable(cell)

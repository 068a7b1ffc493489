"""Records for programs to read: JSON on standard output, and a replay's tables as CSV."""

import csv
import io
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

import msgspec

from bayplan._questions.cost import Cost
from bayplan._questions.explain.question import Explanations
from bayplan._release import Choice, VersionSource
from bayplan._wording import printable


class Kubernetes(msgspec.Struct, rename="camel"):
    version: str
    feature_gates: dict[str, bool]
    source: VersionSource
    reason: str


def print_json(record: object, choice: Choice, cost: Cost | None = None) -> None:
    """The record's keys, `cost` and `kubernetes`. It is indented only for a terminal."""
    encode, indented = msgspec.json.encode, sys.stdout.isatty()
    stated = Kubernetes(
        choice.release.version, dict(choice.release.gates), choice.source, choice.reason
    )
    end = b',"cost":' + encode(cost) + b',"kubernetes":' + encode(stated) + b"}"
    if not isinstance(record, Explanations):
        whole = encode(record).removesuffix(b"}") + end
        write_utf8((msgspec.json.format(whole) if indented else whole) + b"\n")
    elif indented:
        whole_record = {
            "pods": list(record),
            "findings": record.findings,
            "launched": record.launched,
            "warnings": record.warnings,
        }
        print_json(whole_record, choice, cost)
    else:  # One pod at a time, so that they are never all in memory.
        write_utf8(b'{"pods":[')
        for index, answer in enumerate(record):
            write_utf8(b"," * bool(index) + encode(answer))
        write_utf8(b'],"findings":' + encode(record.findings))
        write_utf8(b',"launched":' + encode(record.launched))
        write_utf8(b',"warnings":' + encode(record.warnings) + end + b"\n")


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

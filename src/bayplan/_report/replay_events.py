"""A replay's events as a CSV file."""

import csv
from collections.abc import Iterable
from typing import TextIO

from bayplan._questions.replay.results import Event
from bayplan._wording import printable


def write_events(events: Iterable[Event], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(Event.__struct_fields__)
    for each in events:
        time = f"{each.time:.3f}".rstrip("0").rstrip(".")
        texts = (each.pod or "", each.node or "", each.message)
        writer.writerow([time, each.event, *map(_inert, texts)])


def _inert(cell: str) -> str:
    """A leading quote keeps a spreadsheet from running the cell as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{printable(cell)}" if is_formula else printable(cell)

"""CSV as spreadsheets save it: any separator, title rows, empty rows, headers in any case."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from bayplan._errors import InputError

from .text import REMOVE_FENCE, open_text

T = TypeVar("T")

_SEPARATORS = ",;\t|"
_ENCODINGS = ("ascii", "utf-8", "cp1252")  # open_text has turned UTF-16 and UTF-32 into UTF-8.
_HEADER_WITHIN = 50
_GAPS = re.compile(r"[\s_-]+")
_DECIMAL_COMMA = re.compile(r"(?<![0-9,.])([0-9]+),([0-9]+)(?![0-9,.=])")
GROUPED = re.compile(r"\W*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*")
"""A number that may have a thousands separator, with any sign, currency or unit: `1,024 GiB`."""
_TOTALS = ("total", "totals", "sum", "grand total")


class Row(NamedTuple):
    place: str
    cells: dict[str, str]
    decimal_commas: bool
    """Whether the file is of the kind in which a comma may be a decimal point."""

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def read(self, column: str, parse: Callable[[str], T], default: T | None = None) -> T:
        """An empty cell is an error unless there is a default."""
        text = self.text(column)
        try:
            if not text and default is not None:
                return default
            if not text:
                raise ValueError("is empty")
            return parse(self._with_points(text))
        except ValueError as error:
            raise InputError(f"{self.place}: {column}: {error}") from None

    def _with_points(self, text: str) -> str:
        text = text.replace("\N{MINUS SIGN}", "-")
        if GROUPED.fullmatch(text) and ("," in text or self.decimal_commas):
            raise ValueError(
                f"{text!r} could be thousands or a fraction: save the file without thousands "
                "separators, or write a fraction with another number of decimals"
            )
        return _DECIMAL_COMMA.sub(r"\1.\2", text) if "=" not in text else text


class CsvTable:
    def __init__(self, path: str, layouts: Sequence[Collection[str]]) -> None:
        """Its header is the first row that has all the columns of one of `layouts`."""
        self._path, self._text = path, _decoded(bytes(open_text(path).data), path)
        if self._text.rstrip().endswith("\n```"):
            raise InputError(f"{path}: {REMOVE_FENCE}")
        candidates = [
            (len(set(layout) & {*header}) / len(layout), -line, separator, index, header)
            for separator in _SEPARATORS
            for line, cells in islice(self._lines(separator, strict=False), _HEADER_WITHIN)
            for header in [list(map(_column, cells))]
            for index, layout in enumerate(layouts)
        ]
        if not candidates:
            raise InputError(f"{path}: this file is empty")
        share, line, self._separator, self.layout, self._header = max(
            candidates, key=lambda candidate: candidate[:2]
        )
        self._header_line = -line
        self.columns = [name for name in self._header if name]
        if not share:
            wanted = ", ".join(layouts[0])
            raise InputError(f"{path}: no row names the columns; they must include {wanted}")
        place = f"{path}, line {self._header_line}"
        if missing := [name for name in layouts[self.layout] if name not in self.columns]:
            raise InputError(f"{place}: the header lacks {', '.join(missing)}")
        if twice := [name for name in self.columns if self.columns.count(name) > 1]:
            raise InputError(f"{place}: the header has {twice[0]} more than once")

    def rows(self) -> Iterator[Row]:
        header = self._header
        for line, cells in self._lines(self._separator, strict=True):
            if line <= self._header_line or self._is_header(cells):
                continue
            place = f"{self._path}, line {line}"
            if any(cells[len(header) :]):
                cause = (
                    f"there are more cells than columns; quote any that hold {self._separator!r}"
                )
                raise InputError(f"{place}: {cause}")
            if next(filter(None, cells)).lower().rstrip(":") in _TOTALS:
                raise InputError(f"{place}: this looks like a row of totals; remove it")
            yield Row(place, dict(zip(header, cells, strict=False)), self._separator == ";")

    def _is_header(self, cells: list[str]) -> bool:
        """Files that were pasted together have it more than once."""
        pairs = zip(cells, self._header, strict=False)
        return len(cells) == len(self._header) and all(_column(a) == b for a, b in pairs)

    def _lines(self, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
        stream = io.StringIO(self._text, newline=None)
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield reader.line_num, stripped
        except csv.Error as error:
            if strict:
                raise InputError(f"{self._path}, line {reader.line_num}: {error}") from None


def is_csv(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def _decoded(data: bytes, path: str) -> str:
    """Besides Unicode, there is Windows-1252, in which Excel on Windows saves a plain "CSV"."""
    import chardet  # Only CSV files should pay for this import.

    whole = data + b"\n"  # Or a last "é" could pass for UTF-8 that was cut short.
    found = chardet.detect(whole, max_bytes=len(whole), include_encodings=_ENCODINGS)
    if not found["encoding"]:
        raise InputError(f"{path}: this is not a text file; save the sheet as CSV")
    return data.decode(found["encoding"], errors="replace")


def _column(heading: str) -> str:
    return _GAPS.sub("_", heading.lower())

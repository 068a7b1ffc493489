"""Files as UTF-8, however they were compressed or encoded, without holding big ones in memory."""

import codecs
import io
import json
import mmap
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from bayplan._errors import InputError

MIB = 1 << 20

MAX_FILE_BYTES = 8192 * MIB  # after decompression
MAX_OBJECT_BYTES = 16 * MIB  # the API server takes 3 MiB
MAX_DEPTH = 200

# Aliases may add this much to a YAML file, plus so many times the text that has been read.
ALIAS_ALLOWANCE = 8 * MIB
ALIAS_GROWTH = 20

STDIN = "-"
SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")
IN_MEMORY_BYTES = 8 * MIB

_GZIP = b"\x1f\x8b"
RETYPE = "there is a no-break space; retype it as a plain one"
USE_SPACES = "indent with spaces, not tabs"
REMOVE_FENCE = "remove the Markdown fence"
_PASTED = re.compile(rb"(?P<fence>^(```|~~~))|(?P<tab>^ *\t)|(^ *|[-:,])\xc2\xa0|\xc2\xa0:", re.M)


class Text:
    """A file's bytes, to be read from front to back. Long texts are mapped from disk."""

    def __init__(self, data: bytes | mmap.mmap, source: str) -> None:
        self.data = data
        self.source = source
        self._released = 0

    def release(self, offset: int) -> None:
        """Give back the memory behind `offset`. It can still be read, from the page cache."""
        if offset - self._released < IN_MEMORY_BYTES or not isinstance(self.data, mmap.mmap):
            return
        if sys.platform != "win32":
            self.data.madvise(mmap.MADV_DONTNEED, 0, offset - offset % mmap.PAGESIZE)
        self._released = offset

    def chunks(self, size: int = MIB) -> Iterator[bytes]:
        for offset in range(0, len(self.data), size):
            self.release(offset)
            yield self.data[offset : offset + size]

    def line_at(self, offset: int) -> int:
        pieces = (self.data[at : min(at + MIB, offset)] for at in range(0, offset, MIB))
        return 1 + sum(piece.count(b"\n") for piece in pieces)

    def line(self, number: int) -> bytes:
        """The start of a line, for a closer look at an error."""
        start = 0
        for _ in range(number - 1):
            start = self.data.find(b"\n", start) + 1 or len(self.data)
        return self.data[start : start + 200].partition(b"\n")[0]

    def pasting_advice(self, line: int = 0) -> str:
        """What copying from a page or a chat did to the text, up to that line if one is given. A
        parser may stumble only lines after it. Nothing of the text is quoted."""
        for found in _PASTED.finditer(self.data, 0, MIB):
            if found["tab"] and (line or self.data[:MIB].lstrip()[:1] in b"{["):
                continue  # JSON may have tabs, and the YAML parser stops right at one.
            if (at := self.line_at(found.start())) > line > 0:
                break
            cause = REMOVE_FENCE if found["fence"] else USE_SPACES if found["tab"] else RETYPE
            return f"; {cause}" if at == line else f"; on line {at}, {cause}"
        return ""

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.source}, line {line}: {cause}")


def files_in(folder: Path, warn: Callable[[str], None]) -> list[Path]:
    """The YAML and JSON files at any depth, in name order, hidden ones left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in folders):
            if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
                warn(f"{path}: not read, as it is a link to another folder: name it as well")
        found += (
            Path(parent, name)
            for name in sorted(names)
            if not name.startswith(".") and name.lower().removesuffix(".gz").endswith(SUFFIXES)
        )
    if not found:
        raise InputError(f"{folder}: this folder has no .yaml, .yml or .json file")
    return found


def open_text(path: str | Path) -> Text:
    source = "standard input" if path == STDIN else str(path)
    try:
        if path == STDIN:
            return as_text(_store(_chunks(sys.stdin.buffer), source), source)
        with Path(path).open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode):
                return as_text(_contents(file, status.st_size, source), source)
            return as_text(_store(_chunks(file), source), source)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None


def as_text(data: bytes | mmap.mmap, source: str) -> Text:
    """Plain UTF-8 is neither copied nor checked here: the parsers report bad bytes by line."""
    if data[:2] == _GZIP:
        data = _store(_decompress(data, source), source)
    # YAML and JSON tell UTF-8, UTF-16 and UTF-32 apart by the same rule, on the first four bytes.
    if (encoding := json.detect_encoding(data[:4])) != "utf-8":
        data = _store(_transcode(data, encoding, source), source)
    return Text(data, source)


def _decompress(data: bytes | mmap.mmap, source: str) -> Iterator[bytes]:
    import gzip
    import zlib

    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data) if isinstance(data, bytes) else data) as file:
            yield from _chunks(file)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{source}: the gzip data is damaged or cut short ({error})") from None


def _transcode(data: bytes | mmap.mmap, encoding: str, source: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(Text(data, source).chunks(), encoding))
    except UnicodeError as error:
        name = encoding.upper().removesuffix("-SIG")
        raise InputError(f"{source}: this is not valid {name} ({error})") from None


def _chunks(stream: IO[bytes] | io.BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(stream.read, MIB), b"")


def _store(chunks: Iterator[bytes], source: str) -> bytes | mmap.mmap:
    """All the chunks in one buffer: memory if they are few, else a nameless temporary file."""
    import tempfile

    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        for chunk in chunks:
            file.write(chunk)
            if file.tell() > MAX_FILE_BYTES:
                break
        size = file.tell()
        file.flush()
        file.seek(0)
        return _contents(file, size, source)


def _contents(file: IO[bytes], size: int, source: str) -> bytes | mmap.mmap:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{source}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
    if size > IN_MEMORY_BYTES:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return file.read()

"""JSON documents, one after another, with the items of lists cut out but not decoded."""

import re
from collections.abc import Generator, Iterator
from typing import Any

import msgspec

from bayplan._errors import InputError

from .entries import NO_DECODERS, Decoders, Document, ListItem, Place, decode_head
from .text import Text

_SPACE = re.compile(rb"[ \t\r\n]*")
_COMMENTS = (b"//", b"/*")  # Some editors allow them in JSON.
_START = re.compile(rb"[ \t\r\n]*([{\[]|/[/*])")
_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
LOG_START = re.compile(rb"==== START (logs for container \S+ of pod \S+ ====)")
"""`kubectl cluster-info dump` prints each container's log between its lists."""
_LONGEST_OPENING = 160
_LONGEST_GUESS = 1 << 16
_skip_value = msgspec.json.Decoder(msgspec.Raw).decode


def looks_like_json(text: Text) -> bool:
    return bool(_START.match(text.data))


def values(text: Text) -> Iterator[Any]:
    cursor = _Cursor(text)
    while cursor.peek():
        yield cursor.decoded()


def parts(text: Text, decoders: Decoders = NO_DECODERS) -> Iterator[ListItem | Document]:
    cursor = _Cursor(text, decoders)
    while first := cursor.peek():
        place = Place(text, offset=cursor.at)
        if first == b"[":
            yield from cursor.items({})
            yield Document(b"{}", place, is_list=True)
        elif log := LOG_START.match(text.data, cursor.at):
            cursor.skip_log(log[1])
        elif first != b"{":
            yield Document(cursor.value(), place)
        elif (head := (yield from cursor.members())) is not None:
            yield Document(msgspec.json.encode(head), place, is_list=True)
        else:
            yield Document(cursor.view[place.offset : cursor.at], place)


class _Cursor:
    """Reads the outer two levels of a document itself, and has msgspec skip what is inside."""

    def __init__(self, text: Text, decoders: Decoders = NO_DECODERS) -> None:
        self.text, self.decoders = text, decoders
        self.view = memoryview(text.data)
        self.at = 0

    def peek(self) -> bytes:
        space = _SPACE.match(self.text.data, self.at)
        assert space
        self.at = space.end()
        return self.text.data[self.at : self.at + 1]

    def take(self, *expected: bytes) -> bytes:
        found = self.peek()
        if found not in expected:
            wanted = " or ".join(repr(each.decode()) for each in expected)
            raise self.error(self.at, f"expected {wanted}" if found else "it is cut short")
        self.at += 1
        return found

    def value(self) -> memoryview:
        self.peek()
        start = self.at
        try:
            self.at += len(_skip_value(self.view[start:]))
        except msgspec.DecodeError as error:
            found = _MALFORMED.match(str(error))
            if not found:
                raise self.error(len(self.view), "it is cut short") from None
            # msgspec cannot decode a prefix, but it says where the text after one begins.
            if found[1] != "trailing characters":
                raise self.error(start + int(found[2]), found[1]) from None
            self.at += int(found[2]) - 1
        except RecursionError:
            raise self.error(start, "nested too deeply") from None
        return self.view[start : self.at]

    def decoded(self) -> Any:
        start = self.at
        json = self.value()
        try:
            return msgspec.json.decode(json)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.error(start, str(error)) from None

    def skip_log(self, title: bytes) -> None:
        ending = b"==== END " + title
        if (end := self.text.data.find(ending, self.at)) < 0:
            raise self.error(self.at, "it is cut short within a log")
        self.at = end + len(ending)
        self.text.release(self.at)

    def members(self) -> Generator[ListItem, None, dict[str, Any] | None]:
        """Walk an object. If it has `items`, yield them and return what it says of itself."""
        head: dict[str, Any] = {}
        is_list, metadata = False, None
        for _ in self.elements(b"{", b"}"):
            if self.peek() != b'"':
                self.take(b'"')
            key = self.decoded()
            self.take(b":")
            if key == "items" and self.peek() == b"[":
                is_list = True
                yield from self.items(head)
            elif key in ("apiVersion", "kind"):
                head[key] = self.decoded()
            elif key == "metadata":
                metadata = self.value()
            else:
                self.value()
                is_list |= key == "items"
        if is_list and metadata is not None:
            head["metadata"] = msgspec.Raw(bytes(metadata))
        return head if is_list else None

    def items(self, head: dict[str, Any]) -> Iterator[ListItem]:
        previous_end = 0
        for _ in self.elements(b"[", b"]"):
            self.peek()
            if previous_end:
                yield from self.similar_items(previous_end, head)
            place = Place(self.text, offset=self.at)
            yield ListItem(self.value(), place, head)
            previous_end = self.at

    def similar_items(self, previous_end: int, head: dict[str, Any]) -> Iterator[ListItem]:
        """Find where each item ends without parsing it, which saves one pass over a large list.

        Items of one list begin alike, so look for the bytes that joined the last item to this one.
        If the text up to there decodes as one value, it is the item. If not, the caller takes over.
        """
        text, data = self.text, self.text.data
        opening_end = data.find(b'"metadata"', self.at, self.at + _LONGEST_OPENING)
        if opening_end < 0:
            return
        joint, gap = data[previous_end : opening_end + len(b'"metadata"')], self.at - previous_end
        decode, listed = decode_head, str(head.get("kind")).removesuffix("List")
        while (end := data.find(joint, self.at, self.at + _LONGEST_GUESS)) > 0:
            json = self.view[self.at : end]
            try:
                item_head = decode(json)
            except (ValueError, RecursionError):
                if decode is decode_head:
                    return
                decode = decode_head
                continue
            # The next item is likely of the same kind.
            decode = self.decoders.get(item_head.kind or listed, decode_head)
            yield ListItem(json, Place(text, 0, self.at), head, item_head)
            self.at = end + gap
            text.release(end)

    def elements(self, opening: bytes, closing: bytes) -> Iterator[None]:
        """Stop at each element for the caller to read it."""
        self.take(opening)
        if self.peek() == closing:
            self.take(closing)
            return
        yield
        while self.take(b",", closing) == b",":
            self.text.release(self.at)
            yield

    def error(self, offset: int, cause: str) -> InputError:
        line = self.text.line_at(offset)
        if self.text.data[offset : offset + 2] in _COMMENTS:
            cause += "; remove the comment"
        return self.text.error(line, f"invalid JSON: {cause}{self.text.pasting_advice(line)}")

"""YAML as kubectl reads it, built from libyaml's events so that a long list is read item by item.

Its unquoted scalars follow neither YAML 1.1 nor 1.2: `y` and `off` are booleans and `010` is eight,
but `12:30`, `=` and dates are text. kubectl then passes everything through JSON, so `1e3` and
`1000.0` are integers.
"""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import yaml

from bayplan._errors import InputError

from .entries import Document, ListItem, Place, Warn, encode
from .text import ALIAS_ALLOWANCE, ALIAS_GROWTH, MAX_DEPTH, RETYPE, USE_SPACES, Text

Scalar = str | int | float | bool | None

_TAG = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    _TAG + "int": (int,),
    _TAG + "float": (int, float),
    _TAG + "bool": (bool,),
    _TAG + "null": (type(None),),
}
_UNRENDERED = "is this a template that was not rendered?"
# Text pasted from a web page has these, and YAML takes them for part of a key.
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_AS_WHITESPACE = re.compile(f"(^-?|:){_NO_BREAK_SPACE}|{_NO_BREAK_SPACE}$")
_Event = Any  # PyYAML's events share no typed interface


def _spellings(*words: str) -> list[str]:
    return [spelling for word in words for spelling in (word, word.title(), word.upper())]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_spellings("y", "yes", "on", "true"), True),
    **dict.fromkeys(_spellings("n", "no", "off", "false"), False),
    **dict.fromkeys(_spellings("", "~", "null"), None),
    **dict.fromkeys(_spellings(".inf", "+.inf"), math.inf),
    **dict.fromkeys(_spellings("-.inf"), -math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(
    r"(?P<based>[-+]?0([xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+))"
    r"|(?P<octal>[-+]?0[0-7]*)"
    r"|(?P<decimal>[-+]?[1-9][0-9]{0,19})"
    r"|0b(?P<binary>[-+][01]+)"
)
_BASES = {"based": 0, "octal": 8, "decimal": 10, "binary": 2}
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")


def resolve(text: str) -> Scalar:
    """The value of a plain scalar. Whole floats are still floats: see `as_value`."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    digits = text.replace("_", "")
    if text[0] == "." and not _FRACTION.fullmatch(text):
        return text
    if (found := _INTEGER.fullmatch(digits)) and found.lastgroup:
        number = int(found[found.lastgroup], _BASES[found.lastgroup])
        if -(2**63) <= number < (2**63 if "+" in text else 2**64):
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(fraction := float(digits)):
        return fraction
    return text


def as_value(scalar: Scalar) -> Scalar:
    if not isinstance(scalar, float):
        return scalar
    if not math.isfinite(scalar):
        raise ValueError("infinity and NaN have no place in Kubernetes objects; quote the value")
    return int(Decimal(repr(scalar))) if scalar.is_integer() and abs(scalar) < 2**63 else scalar


def as_key(scalar: object) -> str:
    """Keys are always text, so the key `on` reads "true"."""
    if isinstance(scalar, bool):
        return str(scalar).lower()
    if isinstance(scalar, str | int | float):
        return str(scalar)
    raise ValueError("a key must be text or a number")


def values(text: Text, warn: Warn) -> Iterator[Any]:
    builder = _Builder(text, warn)
    with _located(text):
        for event in builder.documents():
            yield builder.document(event)


def parts(text: Text, warn: Warn) -> Iterator[ListItem | Document]:
    builder = _Builder(text, warn)
    with _located(text):
        for event in builder.documents():
            yield from builder.parts(event)


class _Builder:
    def __init__(self, text: Text, warn: Warn) -> None:
        self.text = text
        self.warn = warn
        self.chunks = text.chunks(1 << 14)
        self.anchors: dict[str, tuple[Any, int]] = {}  # the value, and its length written out
        self.aliased = 0
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        self.next_event = loader(self).get_event

    def read(self, size: int = 0) -> bytes:
        """The parser pulls its input through here. It takes chunks of any size."""
        return next(self.chunks, b"")

    def documents(self) -> Iterator[_Event]:
        """The first event of each document. The caller reads the rest."""
        while type(event := self.next_event()) is not yaml.StreamEndEvent:
            if type(event) is yaml.DocumentStartEvent:
                self.anchors.clear()
                yield self.next_event()

    def parts(self, event: _Event) -> Iterator[ListItem | Document]:
        place = self.place(event)
        if type(event) is yaml.SequenceStartEvent:
            yield from self.items({})
            yield Document(b"{}", place, is_list=True)
        elif type(event) is yaml.MappingStartEvent:
            document: dict[str, Any] = {}
            merged: set[str] = set()
            while type(key := self.next_event()) is not yaml.MappingEndEvent:
                value = self.next_event()
                is_items = getattr(key, "value", None) == "items"
                if is_items and type(value) is yaml.SequenceStartEvent and not value.anchor:
                    yield from self.items(document)
                    document["items"] = None
                else:
                    self.put(document, merged, key, value, 1)
            if isinstance(items := document.get("items"), list):  # behind an anchor or alias
                yield from (ListItem(encode(item, place), place, document) for item in items)
                document["items"] = None
            yield Document(encode(document, place), place, is_list="items" in document)
        elif (scalar := self.document(event)) is not None:
            yield Document(encode(scalar, place), place)

    def document(self, event: _Event) -> Any:
        """With a no-break space after each colon, all of a file reads as one piece of text."""
        if isinstance(value := self.build(event, 0), str) and _AS_WHITESPACE.search(value):
            raise self.error(event, RETYPE)
        return value

    def items(self, listing: dict[str, Any]) -> Iterator[ListItem]:
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            place = self.place(event)
            if (item := self.build(event, 2)) is not None:
                yield ListItem(encode(item, place), place, listing)

    def build(self, event: _Event, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self.alias(event)
        aliased_before = self.aliased
        value: Any
        if kind is yaml.ScalarEvent:
            value, last = self.scalar(event), event
        elif depth >= MAX_DEPTH:
            raise self.error(event, f"nested more than {MAX_DEPTH} levels deep")
        elif kind is yaml.MappingStartEvent:
            value, merged = {}, set[str]()
            while type(last := self.next_event()) is not yaml.MappingEndEvent:
                self.put(value, merged, last, self.next_event(), depth + 1)
        else:
            value = []
            while type(last := self.next_event()) is not yaml.SequenceEndEvent:
                value.append(self.build(last, depth + 1))
        if event.anchor:
            length = last.end_mark.index - event.start_mark.index + self.aliased - aliased_before
            self.anchors[event.anchor] = value, length
        return value

    def scalar(self, event: _Event) -> Scalar:
        text: str = event.value
        try:
            if event.tag is None:
                return text if event.style else as_value(resolve(text))
            if event.tag == _TAG + "binary":
                return base64.b64decode(text).decode(errors="replace")
            if event.tag not in _TAG_TYPES:
                return text
            if type(value := resolve(text)) not in _TAG_TYPES[event.tag]:
                raise ValueError(f"{text!r} is not a !!{event.tag.removeprefix(_TAG)}")
            return as_value(value)
        except ValueError as error:
            raise self.error(event, str(error)) from None

    def alias(self, event: _Event) -> Any:
        if event.anchor not in self.anchors:
            raise self.error(event, f"*{event.anchor} follows no complete &{event.anchor}")
        value, length = self.anchors[event.anchor]
        self.aliased += length
        if self.aliased > ALIAS_ALLOWANCE + ALIAS_GROWTH * event.start_mark.index:
            raise self.error(event, f"aliases make this file over {ALIAS_GROWTH} times as long")
        return value

    def put(
        self, mapping: dict[str, Any], merged: set[str], key: _Event, value: _Event, depth: int
    ) -> None:
        if isinstance(key, yaml.CollectionStartEvent):
            raise self.error(key, f"a key must be text; {_UNRENDERED}")
        name = self.build(key, depth)
        if name == "<<" and type(key) is yaml.ScalarEvent and not key.style:
            sources = self.build(value, depth)
            # kubectl lets a merge replace the keys above it, against the YAML specification.
            for source in reversed(sources) if isinstance(sources, list) else [sources]:
                if not isinstance(source, dict):
                    raise self.error(key, "<< takes a mapping or a list of mappings")
                mapping.update(source)
                merged.update(source)
            return
        if type(name) is not str:
            try:
                name = as_key(name)
            except ValueError as error:
                raise self.error(key, str(error)) from None
        elif _NO_BREAK_SPACE in name and _AS_WHITESPACE.search(name):
            raise self.error(key, RETYPE)
        if name in mapping and name not in merged:
            if depth == 1 and name == "kind":
                raise self.error(key, "a second `kind`; is a --- missing between two objects?")
            self.warn(f"{self.place(key)}: {name!r} is given twice, and only the last counts")
        mapping[name] = self.build(value, depth)

    def place(self, event: _Event) -> Place:
        return Place(self.text, line=event.start_mark.line + 1)

    def error(self, event: _Event, cause: str) -> InputError:
        return InputError(f"{self.place(event)}: {cause}")


@contextmanager
def _located(text: Text) -> Iterator[None]:
    """Turn the parser's errors into ours."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark
        cause = f"invalid YAML: {error.problem}"
        if error.context and error.context_mark:
            cause += f" ({error.context} from line {error.context_mark.line + 1})"
        nearby = text.line(mark.line + 1) + text.line((error.context_mark or mark).line + 1)
        if b"{{" in nearby:
            cause += f"; {_UNRENDERED}"
        elif nearby.lstrip(b" ").startswith(b"\t"):
            cause += f"; {USE_SPACES}"
        else:
            cause += text.pasting_advice(mark.line + 1)
        raise text.error(mark.line + 1, cause) from None
    except yaml.reader.ReaderError as error:
        cause = f"not text in UTF-8 or UTF-16 ({error.reason})"
        raise text.error(text.line_at(error.position), cause) from None


def as_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)


class _Dumper(yaml.SafeDumper):
    """Quotes all text that Kubernetes would read as something else, such as y or 1e3."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)

"""The most that an expression can cost, worked out before it is type-checked or run.

The library stops only loops, and the API server's estimate takes joining two lists to be free, so
a short selector could fill all memory. A unit of cost is one value that is made or looked at, or
ten characters. The tree is the library's own, a `cel.expr.ParsedExpr` message.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from math import prod
from typing import Any, NamedTuple

MAX_COST = 2_000_000
MAX_ITERATIONS = 10_000
"""The library's limit, over all loops of one evaluation."""
MAX_MISSING_DOMAINS = 32
"""Each that `Program` comes upon costs another evaluation."""
_LONGEST_RANGE = 1_000_000  # The library's limit too.
_CHARACTER = 0.1


class _Size(NamedTuple):
    """Upper bounds on a value."""

    length: float
    """In elements, entries or characters."""
    weight: float
    """The cost of looking at all of it."""
    item: "_Size | None" = None
    """Of any element, key or value."""
    as_pattern: float = MAX_COST / 10
    """The cost of compiling it as a regular expression."""


def _text(length: float) -> _Size:
    return _Size(length, 1 + length * _CHARACTER)


def _either(a: _Size, b: _Size) -> _Size:
    item = _either(a.item, b.item) if a.item and b.item else a.item or b.item
    return _Size(
        max(a.length, b.length), max(a.weight, b.weight), item, max(a.as_pattern, b.as_pattern)
    )


_SCALAR = _Size(0, 1, as_pattern=0)
# The API allows a device 32 attributes and capacities, and 64 characters in a name or value.
_WORD = _text(64)
_DEVICE = _Size(4, 500, _Size(64, 500, _Size(64, 500, _WORD)))
_TESTS = {"size", "contains", "startsWith", "endsWith", "hasValue", "matches", "!_", "-_", "@in"}
_ITEM_OF = {"_[_]", "_[?_]", "_?._", "first", "last", "min", "max"}
_PAIRWISE = {"contains", "intersects", "equivalent", "indexOf", "lastIndexOf", "replace", "split"}
_SPLITTING = {"split", "findAll", "getQuery"}
# How many characters these may write for each one that they are given.
_WIDENING = {"quote": 2, "bytes": 4, "getEscapedPath": 12}

_Message = Mapping[int, list[Any]]


class TooCostly(Exception):
    pass


def check_cost(parsed: bytes) -> None:
    """`parsed` is an expression as the library serializes it without checking its types."""
    scope = {"device": _DEVICE, "padded": _DEVICE}
    try:
        _Estimate().size_of(_fields(_fields(parsed)[2][0])[2][0], scope, 1)
    except RecursionError:
        raise TooCostly from None


class _Estimate:
    """The numbers in brackets are those of the fields in CEL's syntax.proto."""

    def __init__(self) -> None:
        self._cost = 0.0

    def size_of(self, expression: bytes, scope: Mapping[str, _Size], times: float) -> _Size:
        """Adds the cost of evaluating the expression so many times."""
        node = _fields(expression)
        number = max(node)  # Besides its id, it has one field, which says what it is.
        body = _fields(node[number][0])

        def sizes(*expressions: bytes) -> list[_Size]:
            return [self.size_of(each, scope, times) for each in expressions]

        cost = 1.0
        match number:
            case 3:
                size = _constant(body)
            case 4:  # A name that is no variable is a type, or the `sets` of `sets.contains`.
                name = body[1][0].decode()
                size = scope.get(name, _DEVICE if name[0] == "." else _SCALAR)
            case 5:  # A field
                size = sizes(*body[1])[0].item or _SCALAR
            case 6:
                name, arguments = body[2][0].decode(), sizes(*body[1], *body[3])
                if name == "range" and body[3]:
                    arguments = [_range(body[3][-1])]
                size, cost = _call(name, arguments or [_SCALAR])
            case 7:
                size = _container(sizes(*body[1]))
            case 8:
                size = _container(sizes(*(e for m in map(_fields, body[2]) for e in m[3] + m[4])))
                if body[1] and size.item:  # A message may only wrap its value.
                    size = _either(size, size.item)
            case _:
                size = self._comprehension(body, scope, times)
        self._charge(times * cost)
        # The type checker spells out the type of a value, which may double as the value does.
        if size.weight > MAX_COST:
            raise TooCostly
        return size

    def _comprehension(self, body: _Message, scope: Mapping[str, _Size], times: float) -> _Size:
        """Every macro is one of these. `cel.bind` and `optMap` loop over nothing."""
        over, result = (self.size_of(body[field][0], scope, times) for field in (2, 4))
        accumulator = body[3][0].decode()
        if body[1] != [b"#unused"]:
            turns = max(1, min(over.length, MAX_ITERATIONS))
            names = (name.decode() for name in body[1] + body[8])
            inner = {**scope, accumulator: result} | dict.fromkeys(names, over.item or _SCALAR)
            step = self.size_of(body[6][0], inner, min(times * turns, MAX_ITERATIONS))
            if step.item:  # The list is copied at each turn.
                result = _Size(turns * step.length, turns * step.weight, step.item)
                self._charge(min(times * turns, MAX_ITERATIONS) * turns / 2)
        return self.size_of(body[7][0], {**scope, accumulator: result}, times)

    def _charge(self, cost: float) -> None:
        self._cost += cost
        if self._cost > MAX_COST:
            raise TooCostly


def _call(name: str, arguments: list[_Size]) -> tuple[_Size, float]:
    """The size of what a function returns, and the cost of one call."""
    first, last = arguments[0], arguments[-1]
    any_of = reduce(_either, arguments)
    read = sum(each.weight for each in arguments)
    if name in _ITEM_OF:
        return first.item or _SCALAR, last.weight
    if name in ("_?_:_", "dyn", "of", "or", "orValue"):
        return any_of, 1
    if name in ("_==_", "_!=_", "size"):
        return _SCALAR, 1 if name == "size" else min(first.weight, last.weight)
    if name in _PAIRWISE:
        read += prod(sorted(each.weight for each in arguments)[-2:])
    elif name in ("matches", "find", "findAll"):
        read += sum(each.as_pattern + first.weight * each.weight for each in arguments[1:])
    elif name == "distinct":
        read *= first.length

    if name == "_+_":
        size = _Size(first.length + last.length, read, any_of.item)
    elif name in _TESTS or name.startswith("_"):
        size = _SCALAR
    elif name in _SPLITTING:
        part = _Size(first.length, first.weight + first.length, _text(first.length))
        size = _Size(first.length + 1, part.weight, part)
    elif name == "replace":
        size = _text((first.length + 1) * (1 + sum(each.length for each in arguments[2:])))
    elif name == "join":
        between = sum(each.length for each in arguments[1:])
        size = _text(first.weight / _CHARACTER + first.length * between)
    elif name == "format":  # A number may be given a thousand decimals.
        size = _text(first.length + 4 * last.weight / _CHARACTER + 1400 * last.length)
    elif name in _WIDENING:
        size = _text(2 + _WIDENING[name] * any_of.length)
    elif name == "flatten":
        size = _Size(first.weight, first.weight, _any_part(first))
    else:  # The rest return a small value, or no more than they were given.
        size = _either(any_of, _WORD)
    return size, read + size.weight


def _any_part(size: _Size) -> _Size:
    return _either(size, _any_part(size.item)) if size.item else size


def _container(items: list[_Size]) -> _Size:
    weight = 1 + sum(each.weight for each in items)
    return _Size(len(items), weight, reduce(_either, items) if items else None, 0)


def _constant(body: _Message) -> _Size:
    if not (text := b"".join(body[6] + body[7])):
        return _SCALAR
    repeats = prod(max(1, int(count)) for count in re.findall(rb"[{,](\d{1,4})(?=[,}])", text))
    classes = 1000 if b"\\p" in text.lower() else 1  # Unicode's take far longer to compile.
    return _text(len(text))._replace(as_pattern=len(text) * min(repeats, 1000) * classes)


def _range(argument: bytes) -> _Size:
    constants = [number for each in _fields(argument)[3] for number in _fields(each)[3]]
    length = min([*constants, _LONGEST_RANGE])
    return _Size(length, 1 + length, _SCALAR)


def _fields(message: bytes) -> _Message:
    """The values of a protobuf message, by field number."""
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    at = 0

    def varint() -> int:
        nonlocal at
        start = at
        while message[at] & 0x80:
            at += 1
        at += 1
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[start:at]))

    while at < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            fields[number].append(varint())
        else:
            length = varint() if wire_type == 2 else 8  # The only other type here is a double.
            fields[number].append(message[at : (at := at + length)])
    return fields

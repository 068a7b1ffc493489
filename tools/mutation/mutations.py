"""Small changes to a document, a table or the bytes of a file."""

import gzip
import json
from collections.abc import Iterator
from random import Random
from typing import Any

# Counts just below a limit are left out: a million replicas are valid, and take a minute.
NUMBERS = [0, -1, 1, 2, 7, 0.5, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, 2**63, 10**30, 1e308, 1e-9]
AMOUNTS = ["0", "-1", "1n", "1e400", "1e-400", "8Ei", "40Pi", "9" * 150, "9" * 5000, "NaN", "inf"]
SHARES = ["0%", "100%", "101%", "-5%", "1e9%", "nan%", "0s", "1ns", "9999999h", "1e400s", "0s=1Gi"]
TIMES = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "2026-01-01T00:00:00", "yesterday"]
TEXTS = ["", " ", "x", "*", "a/b/c", "a.b", "\0", "\x1b[2J", "[/b]", "{0}%s", "²", "٣", "é" * 300]
SHAPES = [None, True, False, [], {}, [None], [[]], [{}], [""], [1], {"": ""}, {"a": {"b": None}}]
SCALARS = [*NUMBERS, *map(str, NUMBERS), *AMOUNTS, *SHARES, *TIMES, *TEXTS]
BYTES = [b"\0", b"\xff", b"\t", b"\r", b"\n", b'"', b",", b";", b"{", b"]", b"\\ud800", b"1e400"]
BYTES += [b"\n---\n", b"&a ", b"*a", b"<<: ", b"!!binary ", b"```\n", b"\xc2\xa0", b"\xef\xbb\xbf"]

Place = tuple[Any, Any]
"""A list or mapping, and an index or key in it."""


def _places(value: Any) -> Iterator[Place]:
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _copy(value: Any) -> Any:
    return json.loads(json.dumps(value))


def mutate_documents(documents: list[Any], random: Random) -> list[Any]:
    """Most changes keep a value's type, as those get past decoding to where the value is used."""
    documents = _copy(documents)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(documents))):
            break
        holder, key = random.choice(places)
        old, roll = holder[key], random.random()
        if roll < 0.2:
            del holder[key]
        elif roll < 0.3:
            holder[key] = _copy(random.choice(SHAPES + SCALARS))
        elif roll < 0.45:  # A value from elsewhere, such as another object's name
            alike = [each[at] for each, at in places if type(each[at]) is type(old)]
            holder[key] = _copy(random.choice(alike))
        elif roll < 0.5 and isinstance(holder, list):
            holder.insert(key, _copy(old))
        elif roll < 0.5:
            holder[random.choice([key.swapcase(), key[:-1], *TEXTS])] = holder.pop(key)
        elif isinstance(old, bool):
            holder[key] = not old
        elif isinstance(old, int | float):
            holder[key] = random.choice(NUMBERS)
        elif isinstance(old, str) and old[:1].isdigit():
            holder[key] = str(random.choice(NUMBERS + AMOUNTS + SHARES + TIMES))
        elif isinstance(old, str):
            holder[key] = random.choice([old.swapcase(), old[:-1], old * 2, *TEXTS])
        else:
            holder[key] = _copy(random.choice(SHAPES))
    return documents


def mutate_table(text: str, random: Random) -> str:
    rows = [line.split(",") for line in text.splitlines()]
    row = random.choice(rows)
    column, roll = random.randrange(len(row)), random.random()
    if roll < 0.8:
        row[column] = str(random.choice(SCALARS))
    elif roll < 0.9:
        rows = [each[:column] + each[column + 1 :] for each in rows]
    else:
        rows.insert(random.randrange(len(rows)), row[: random.choice([column, None])])
    return "\n".join(map(",".join, rows))


def mutate_bytes(data: bytes, random: Random) -> bytes:
    at, roll = random.randrange(len(data) + 1), random.random()
    if roll < 0.15:
        return data[:at]
    if roll < 0.3:
        return data[:at] + data[at + random.randrange(1, 40) :]
    if roll < 0.4:
        return mutate_bytes(gzip.compress(data, mtime=0), random)
    if roll < 0.5:
        return mutate_bytes(data.decode(errors="replace").encode("utf-16"), random)
    return data[:at] + random.choice(BYTES) + data[at + random.randrange(2) :]

"""The functions on text and lists: named formats, `find`, `findAll`, `sum` and the like."""

import re
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from itertools import pairwise
from typing import Any

from cel_expr_python import cel

from bayplan.objects import is_label_value, is_subdomain

from ...helpers import is_qualified_name
from .network import parse_url
from .values import BOOL, DYN, INT, LIST, OPAQUE, STRING, Signature, int64, succeeds, tag, untag

# `format.named` and `validate` return optionals, which a Python function cannot make. So they
# return stand-ins that have `hasValue()` and `value()`. Anything else done to one is a type error.

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.ASCII | re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TIME = re.compile(r"([01]\d|2[0-3])(:[0-5]\d){2}(.\d+)?(z|[+-]\d\d:\d\d)", re.ASCII)

_NONE, _SOME_FAULTS = tag("optional", ""), tag("optional", "faults")


def _is_dns_label(text: str) -> bool:
    return len(text) <= 63 and "." not in text and is_subdomain(text)


def _is_dns1035_label(text: str) -> bool:
    return _is_dns_label(text) and text[0].isalpha()


def _prefix_of(is_valid: Callable[[str], bool]) -> Callable[[str], bool]:
    """A prefix may end in a dash. Kubernetes then overlooks the character before it too."""
    return lambda text: is_valid(re.sub(r".-\Z", "a", text))


def _is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text)) and succeeds(date.fromisoformat)(text)


def _is_datetime(text: str) -> bool:
    day, _, time = text.lower().partition("t")
    return _is_date(day) and bool(_TIME.fullmatch(time))


_FORMATS: dict[str, Callable[[str], object]] = {
    "dns1123Label": _is_dns_label,
    "dns1123LabelPrefix": _prefix_of(_is_dns_label),
    "dns1123Subdomain": is_subdomain,
    "dns1123SubdomainPrefix": _prefix_of(is_subdomain),
    "dns1035Label": _is_dns1035_label,
    "dns1035LabelPrefix": _prefix_of(_is_dns1035_label),
    "qualifiedName": is_qualified_name,
    "labelValue": is_label_value,
    "uri": succeeds(parse_url),
    "uuid": _UUID.fullmatch,
    "byte": lambda text: len(text) % 4 == 0 and _BASE64.fullmatch(text),
    "date": _is_date,
    "datetime": _is_datetime,
}


def _named(name: str) -> bytes:
    return tag("optional", name) if name in _FORMATS else _NONE


def _validate(named: bytes, text: str) -> bytes:
    return _NONE if _FORMATS[untag("format", named)](text) else _SOME_FAULTS


def _value(optional: bytes) -> bytes:
    if optional == _SOME_FAULTS:
        raise ValueError("the messages of validate() are not available: use hasValue()")
    if not (name := untag("optional", optional)):
        raise ValueError("optional.none() dereference")
    return tag("format", name)


@cache
def _mark_matches() -> cel.Expression:
    """Users' patterns run on the library's RE2: Python's `re` differs, and can take forever."""
    config = cel.NewEnvConfigFromYaml("extensions: [{name: optional}, {name: regex}]")
    variables = {"text": STRING, "pattern": STRING}
    return cel.NewEnv(config=config, variables=variables).compile(
        r'regex.replace(text, pattern, "\x02\\0\x03")'
    )


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    marked = _mark_matches().eval(data={"text": text, "pattern": pattern})
    if marked.type() == cel.Type.ERROR:
        raise ValueError(f"{pattern!r} is not a regular expression")
    found = re.findall("\x02(.*?)\x03", marked.value(), re.DOTALL)
    return found if limit < 0 else found[:limit]


FUNCTIONS = (
    *(Signature(f"format.{name}", (), OPAQUE, partial(tag, "format", name)) for name in _FORMATS),
    Signature("format.named", (STRING,), OPAQUE, _named),
    Signature(".validate", (OPAQUE, STRING), OPAQUE, _validate),
    Signature(".hasValue", (OPAQUE,), BOOL, lambda optional: bool(untag("optional", optional))),
    Signature(".value", (OPAQUE,), OPAQUE, _value),
    Signature(".find", (STRING, STRING), STRING, lambda s, p: "".join(_find_all(s, p, 1))),
    Signature(".findAll", (STRING, STRING), LIST, _find_all),
    Signature(".findAll", (STRING, STRING, INT), LIST, _find_all),
)


# The methods on lists must never be handed an optional: see `compile_expression`.


def _sum(items: list[Any]) -> Any:
    if any(isinstance(each, list) for each in items):
        raise ValueError("no such overload: sum of lists")
    total = sum(items[1:], items[0]) if items else 0
    return int64(total) if isinstance(total, int) else total


def _indexes(items: list[Any], wanted: Any) -> list[int]:
    """Where `wanted` is, or just -1. Python has True == 1, and CEL has not."""
    boolean = isinstance(wanted, bool)
    found = [i for i, x in enumerate(items) if x == wanted and isinstance(x, bool) == boolean]
    return found or [-1]


LIST_FUNCTIONS = (
    Signature(".isSorted", (LIST,), BOOL, lambda items: all(a <= b for a, b in pairwise(items))),
    Signature(".sum", (LIST,), DYN, _sum),
    Signature(".min", (LIST,), DYN, min),
    Signature(".max", (LIST,), DYN, max),
    Signature(".indexOf", (LIST, DYN), INT, lambda items, x: _indexes(items, x)[0]),
    Signature(".lastIndexOf", (LIST, DYN), INT, lambda items, x: _indexes(items, x)[-1]),
)

"""Named formats, as in `!format.uuid().validate(text).hasValue()`.

`format.named` and `validate` return optionals, which a Python function cannot make. They return
stand-ins that have `hasValue()` and `value()`, and anything else done to one is a type error.
"""

import re
from collections.abc import Callable
from datetime import date
from functools import partial

from ...helpers.validation import is_dns_subdomain, is_label_value, is_qualified_name
from .url import parse_url
from .values import BOOL, OPAQUE, STRING, Signature, succeeds, tag, untag

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.ASCII | re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TIME = re.compile(r"([01]\d|2[0-3])(:[0-5]\d){2}(.\d+)?(z|[+-]\d\d:\d\d)", re.ASCII)

_NONE, _SOME_FAULTS = tag("optional", ""), tag("optional", "faults")


def _is_dns_label(text: str) -> bool:
    return len(text) <= 63 and "." not in text and is_dns_subdomain(text)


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
    "dns1123Subdomain": is_dns_subdomain,
    "dns1123SubdomainPrefix": _prefix_of(is_dns_subdomain),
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


FUNCTIONS = (
    *(Signature(f"format.{name}", (), OPAQUE, partial(tag, "format", name)) for name in _FORMATS),
    Signature("format.named", (STRING,), OPAQUE, _named),
    Signature(".validate", (OPAQUE, STRING), OPAQUE, _validate),
    Signature(".hasValue", (OPAQUE,), BOOL, lambda optional: bool(untag("optional", optional))),
    Signature(".value", (OPAQUE,), OPAQUE, _value),
)

"""Label selectors as they are written on a command line."""

import re

from .selectors import Requirement, Selector

_KEY = r"(?P<key>(?:[a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)"
_VALUE = r"(?:[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)?"
_FORMS = [
    re.compile(form, re.ASCII)
    for form in (
        rf"(?P<sign>!?)\s*{_KEY}(?P<values>)",
        rf"{_KEY}\s*(?P<sign>==?|!=)\s*(?P<values>{_VALUE})",
        rf"{_KEY}\s*(?P<sign>[<>])\s*(?P<values>[0-9]{{1,18}})",
        rf"{_KEY}\s+(?P<sign>in|notin)\s*\((?P<values>[^()]*)\)",
    )
]
_OPERATORS = {
    "": "Exists",
    "!": "DoesNotExist",
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


def parse_selector(text: str) -> Selector:
    """As kubectl's `-l`, but an empty one is a ValueError: it is most likely an unset variable."""
    return Selector(frozenset(_requirement(part.strip()) for part in _OUTER_COMMA.split(text)))


def _requirement(text: str) -> Requirement:
    for form in _FORMS:
        if match := form.fullmatch(text):
            operator = _OPERATORS[match["sign"]]
            if operator in ("Exists", "DoesNotExist"):
                return Requirement(match["key"], operator)
            values = frozenset(value.strip() for value in match["values"].split(","))
            if all(re.fullmatch(_VALUE, value, re.ASCII) for value in values):
                return Requirement(match["key"], operator, values)
    raise ValueError(f"{text!r} is not one of key=value, key!=value, key in (a,b), key and !key")

"""What an unquoted YAML scalar means to kubectl.

That is neither YAML 1.1 nor 1.2: `y` and `off` are booleans and `010` is eight, but `12:30`, `=`
and dates are text. kubectl then passes everything through JSON, so `1e3` and `1000.0` are integers.
"""

import math
import re
from decimal import Decimal

Scalar = str | int | float | bool | None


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

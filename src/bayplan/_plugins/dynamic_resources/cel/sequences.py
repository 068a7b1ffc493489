"""Kubernetes' additions to lists and strings."""

import re
from functools import cache
from itertools import pairwise
from typing import Any

from cel_expr_python import cel

from .values import BOOL, DYN, INT, LIST, STRING, Signature


@cache
def _marker() -> cel.Expression:
    """Users' patterns run on the library's RE2: Python's `re` differs, and can take forever."""
    config = cel.NewEnvConfigFromYaml("extensions: [{name: optional}, {name: regex}]")
    variables = {"text": STRING, "pattern": STRING}
    return cel.NewEnv(config=config, variables=variables).compile(
        r'regex.replace(text, pattern, "\x02\\0\x03")'
    )


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    marked = _marker().eval(data={"text": text, "pattern": pattern})
    if marked.type() == cel.Type.ERROR:
        raise ValueError(f"{pattern!r} is not a regular expression")
    found = re.findall("\x02(.*?)\x03", marked.value(), re.DOTALL)
    return found if limit < 0 else found[:limit]


def _places(items: list[Any], wanted: Any) -> list[int]:
    """Python has True == 1, and CEL has not."""
    boolean = isinstance(wanted, bool)
    return [i for i, x in enumerate(items) if x == wanted and isinstance(x, bool) == boolean] or [
        -1
    ]


FUNCTIONS = (
    Signature(".isSorted", (LIST,), BOOL, lambda items: all(a <= b for a, b in pairwise(items))),
    Signature(".sum", (LIST,), DYN, lambda items: sum(items[1:], items[0]) if items else 0),
    Signature(".min", (LIST,), DYN, min),
    Signature(".max", (LIST,), DYN, max),
    Signature(".indexOf", (LIST, DYN), INT, lambda items, x: _places(items, x)[0]),
    Signature(".lastIndexOf", (LIST, DYN), INT, lambda items, x: _places(items, x)[-1]),
    Signature(".find", (STRING, STRING), STRING, lambda s, p: "".join(_find_all(s, p, 1))),
    Signature(".findAll", (STRING, STRING), LIST, _find_all),
    Signature(".findAll", (STRING, STRING, INT), LIST, _find_all),
)

"""`find` and `findAll`."""

import re
from functools import cache

from cel_expr_python import cel

from .values import INT, LIST, STRING, Signature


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
    Signature(".find", (STRING, STRING), STRING, lambda s, p: "".join(_find_all(s, p, 1))),
    Signature(".findAll", (STRING, STRING), LIST, _find_all),
    Signature(".findAll", (STRING, STRING, INT), LIST, _find_all),
)

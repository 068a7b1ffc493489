"""Compiles an expression with the extensions and functions that Kubernetes gives a selector."""

import re
from functools import cache

from cel_expr_python import cel

from . import comparison, formats, ip, lists, quantity, regex, semver, url
from .values import DYN, STRING

_EXTENSIONS = """
extensions:
  - {name: bindings}
  - {name: lists}
  - {name: optional}
  - {name: sets}
  - {name: strings, version: 2}
  - {name: two-var-comprehensions}
"""
_LIBRARIES = (comparison, formats, ip, quantity, regex, semver, url)

# Every way to make an optional, except `x.?field` that goes straight into orValue or hasValue.
# It errs on the side of matching: it also looks into strings and comments.
_LOOSE_OPTIONAL = re.compile(
    r"(?:[.\[]|//.*)\s*\?(?!\w+(?:\.\??\w+)*\.(?:orValue|hasValue)\()"
    r"|\boptional\b|\b(?:first|last)\s*(?:\(|//)"
)
# Kubernetes allows `1 < 1.5` and optional.unwrap. So does the library, except in its type checker.
_ONLY_THE_CHECKER_OBJECTS = re.compile(
    r"no matching overload for '_[<>]=?_' applied to '\((int|uint|double)"
    r"|undeclared reference to '(optional|unwrapOpt)'"
)
_LIST_METHOD = re.compile("'({})'".format("|".join(each.name[1:] for each in lists.FUNCTIONS)))
_STATUS_CODE = re.compile(r"^[A-Z_]+: (ERROR: )?| \[[A-Z_]+\]$")


class CelError(Exception):
    """An expression cannot be compiled, or failed on a device."""


def compile_expression(expression: str) -> cel.Expression:
    """The library crashes the process if it has to pass an optional to Python. Only the list
    methods take values of any type, so an expression that could give them one goes without them.
    """
    list_methods = not _LOOSE_OPTIONAL.search(expression)
    environment = _environment(list_methods)
    try:
        try:
            return environment.compile(expression)
        except RuntimeError as error:
            if not _ONLY_THE_CHECKER_OBJECTS.search(str(error)):
                raise
            return environment.compile(expression, disable_check=True)
    except RuntimeError as error:
        message = plain_message(str(error))
        if not list_methods and (method := _LIST_METHOD.search(message)):
            message += f"; {method[1]}() of a list is not supported beside optional values"
        raise CelError(f"CEL compile error: {message}") from None


def plain_message(message: str) -> str:
    """The first line of one of the library's errors, without its status code."""
    return _STATUS_CODE.sub("", message.partition("\n")[0])


@cache
def _environment(list_methods: bool) -> cel.Env:
    overloads: dict[str, list[cel.Overload]] = {}
    libraries = (*_LIBRARIES, lists) if list_methods else _LIBRARIES
    signatures = (each for library in libraries for each in library.FUNCTIONS)
    for number, (name, parameters, returns, call) in enumerate(signatures):
        overload = cel.Overload(f"kubernetes_{number}", returns, parameters, name[0] == ".", call)
        overloads.setdefault(name.lstrip("."), []).append(overload)
    functions = [cel.FunctionDecl(name, some) for name, some in overloads.items()]
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(_EXTENSIONS),
        variables=dict.fromkeys(("device", "padded"), cel.Type.Map(STRING, DYN)),
        extensions=[cel.CelExtension("kubernetes", functions)],
    )

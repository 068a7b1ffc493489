"""Compiles a selector expression as Kubernetes does, and runs it on a device."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from cel_expr_python import cel

from bayplan.objects import Attribute, Device

from . import comparable, network, text
from .comparable import parse_quantity, parse_semver
from .cost import MAX_COST, MAX_MISSING_DOMAINS, TooCostly, check_cost
from .text import LIST_FUNCTIONS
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
_FUNCTIONS = comparable.FUNCTIONS + network.FUNCTIONS + text.FUNCTIONS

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
_LIST_METHOD = re.compile("'({})'".format("|".join(each.name[1:] for each in LIST_FUNCTIONS)))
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
        unchecked = environment.compile(expression, disable_check=True)
        check_cost(unchecked.serialize())
        try:
            return environment.compile(expression)
        except RuntimeError as error:
            if not _ONLY_THE_CHECKER_OBJECTS.search(str(error)):
                raise
            return unchecked
    except TooCostly:
        raise CelError(f"CEL compile error: its cost may pass the limit of {MAX_COST:,}") from None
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
    signatures = _FUNCTIONS + LIST_FUNCTIONS if list_methods else _FUNCTIONS
    for number, (name, parameters, returns, call) in enumerate(signatures):
        overload = cel.Overload(f"kubernetes_{number}", returns, parameters, name[0] == ".", call)
        overloads.setdefault(name.lstrip("."), []).append(overload)
    functions = [cel.FunctionDecl(name, some) for name, some in overloads.items()]
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(_EXTENSIONS),
        variables=dict.fromkeys(("device", "padded"), cel.Type.Map(STRING, DYN)),
        extensions=[cel.CelExtension("kubernetes", functions)],
    )


_LITERAL = r"""[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')|("{3}|'{3}|"|')(?:\\.|[^\\])*?\1"""
_LOOKUP = r"\bdevice\s*\.\s*(attributes|capacity)(?=\s*(?:\[|\.\s*\??\s*\w+\b(?!\s*\()))"
_TOKEN = re.compile(rf"//[^\n]*|{_LITERAL}|{_LOOKUP}", re.DOTALL)
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_MAPS = ("attributes", "capacity")

ByDomain = dict[str, dict[str, Any]]


class Program:
    """In Kubernetes, looking up a domain that a device lacks gives an empty map, although `in`
    and `size` do not see it. The library has no such maps, so two things stand in for them:

    - A direct lookup, `device.attributes[...]`, is rewritten to read the variable `padded`: a copy
      of the device with an empty domain for every word in the expression.
    - Any other lookup that misses is evaluated again with its key added as an empty domain.
    """

    def __init__(self, expression: str) -> None:
        compile_expression(expression)  # So that an error points into the text as it was written.
        self._names = set(re.findall(r"[\w.-]+", expression) + re.findall(r"\w+", expression))
        padded = _TOKEN.sub(lambda m: f"padded.{m[2]}" if m[2] else m[0], expression)
        self._compiled = compile_expression(padded)

    def accepts(self, driver: str, device: Device, shareable: bool | None = None) -> bool:
        """`shareable` is None in a release whose selectors cannot ask about that."""
        real = _device_variable(driver, device)
        if shareable is not None:
            real["allowMultipleAllocations"] = shareable
        padded = {name: _padded(real[name], self._names) for name in _MAPS}
        added: set[str] = set()
        while isinstance(answer := self._run(real, padded), str):
            if not (missing := _MISSING_KEY.search(answer)):
                raise CelError(f"CEL runtime error: {plain_message(answer)}")
            if missing[1] in added:
                raise CelError(f"CEL runtime error: no such key: {missing[1]}")
            if len(added) == MAX_MISSING_DOMAINS:
                raise CelError(
                    f"CEL runtime error: it passes the limit of {len(added)} missing domains"
                )
            added.add(missing[1])
            for maps in (real, padded):
                maps.update({name: _padded(maps[name], added) for name in _MAPS})
        return answer

    def _run(self, real: Mapping[str, Any], padded: Mapping[str, Any]) -> bool | str:
        """The answer, or the text of an error."""
        try:
            result = self._compiled.eval(data={"device": real, "padded": padded})
            if (kind := result.type()) == cel.Type.ERROR:
                return str(result.value())  # An optional has this type too, and raises here.
        except RuntimeError as error:
            return str(error)
        if kind != cel.Type.BOOL:
            return f"CEL result of type {kind.name().lower()} could not be converted to bool"
        return bool(result.value())


def _device_variable(driver: str, device: Device) -> dict[str, Any]:
    try:
        attributes = {name: _value(value) for name, value in device.attributes.items()}
        capacity = {name: parse_quantity(size.value) for name, size in device.capacity.items()}
    except ValueError as error:
        raise CelError(f"CEL runtime error: device {device.name}: {error}") from None
    return {
        "driver": driver,
        "attributes": _by_domain(attributes, driver),
        "capacity": _by_domain(capacity, driver),
    }


def _value(attribute: Attribute) -> int | str | bytes:
    if attribute.version is not None:
        return parse_semver(attribute.version)
    for value in (attribute.number, attribute.flag, attribute.string):
        if value is not None:
            return value
    raise ValueError("unsupported attribute value")


def _by_domain(values: Mapping[str, Any], driver: str) -> ByDomain:
    domains: ByDomain = {}
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _padded(domains: ByDomain, names: Iterable[str]) -> ByDomain:
    return {name: {} for name in names} | domains

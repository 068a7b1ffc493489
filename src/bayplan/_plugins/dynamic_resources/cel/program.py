"""One selector expression, compiled, and the `device` that it sees."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from cel_expr_python import cel

from bayplan._objects.devices import Attribute, Device

from . import addresses, ordered, sequences
from .values import DYN, STRING, Signature

_EXTENSIONS = """
extensions:
  - {name: bindings}
  - {name: lists}
  - {name: optional}
  - {name: sets}
  - {name: strings, version: 2}
  - {name: two-var-comprehensions}
"""
_LITERAL = r"""[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')|("{3}|'{3}|"|')(?:\\.|[^\\])*?\1"""
_LOOKUP = r"\bdevice\s*\.\s*(attributes|capacity)(?=\s*(?:\[|\.\s*\??\s*\w+\b(?!\s*\()))"
_TOKEN = re.compile(rf"//[^\n]*|{_LITERAL}|{_LOOKUP}", re.DOTALL)
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_MIXED_NUMBERS = re.compile(r"no matching overload for '_[<>]=?_' applied to '\((int|uint|double)")
_STATUS_CODE = re.compile(r"^[A-Z_]+: (ERROR: )?| \[[A-Z_]+\]$")
_MAPS = ("attributes", "capacity")

Domains = dict[str, dict[str, Any]]


class CelError(Exception):
    """An expression cannot be compiled, or failed on a device."""


class Program:
    """In Kubernetes, looking up a domain that a device lacks gives an empty map, although `in`
    and `size` do not see it. The library has no such maps. So direct lookups are pointed at
    copies that hold every name in the expression, and any other is retried with its key added.
    """

    def __init__(self, expression: str) -> None:
        _compile(expression)  # So that an error points into the text as it was written.
        self._names = set(re.findall(r"[\w.-]+", expression) + re.findall(r"\w+", expression))
        padded = _TOKEN.sub(lambda m: f"padded.{m[2]}" if m[2] else m[0], expression)
        self._compiled = _compile(padded)

    def accepts(self, driver: str, device: Device) -> bool:
        real = _as_seen(driver, device)
        padded = {name: _with(real[name], self._names) for name in _MAPS}
        added: set[str] = set()
        while isinstance(answer := self._run(real, padded), str):
            if not (missing := _MISSING_KEY.search(answer)):
                raise CelError(f"CEL runtime error: {_plain(answer)}")
            if missing[1] in added:
                raise CelError(f"CEL runtime error: no such key: {missing[1]}")
            added.add(missing[1])
            for maps in (real, padded):
                maps.update({name: _with(maps[name], added) for name in _MAPS})
        return answer

    def _run(self, real: Mapping[str, Any], padded: Mapping[str, Any]) -> bool | str:
        """The answer, or the text of an error."""
        try:
            result = self._compiled.eval(data={"device": real, "padded": padded})
        except RuntimeError as error:
            return str(error)
        if result.type() == cel.Type.ERROR:
            return str(result.value())
        if result.type() != cel.Type.BOOL:
            return (
                f"CEL result of type {result.type().name().lower()} could not be converted to bool"
            )
        return bool(result.value())


def _compile(expression: str) -> cel.Expression:
    try:
        try:
            return _environment().compile(expression)
        except RuntimeError as error:
            # Kubernetes allows `1 < 1.5`. So does the library, except in its type checker.
            if not _MIXED_NUMBERS.search(str(error)):
                raise
            return _environment().compile(expression, disable_check=True)
    except RuntimeError as error:
        raise CelError(f"CEL compile error: {_plain(str(error))}") from None


@cache
def _environment() -> cel.Env:
    overloads: dict[str, list[cel.Overload]] = {}
    signatures = (*ordered.FUNCTIONS, *sequences.FUNCTIONS, *addresses.FUNCTIONS)
    for number, signature in enumerate(signatures):
        overloads.setdefault(signature.name.lstrip("."), []).append(_overload(number, signature))
    functions = [cel.FunctionDecl(name, some) for name, some in overloads.items()]
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(_EXTENSIONS),
        variables=dict.fromkeys(("device", "padded"), cel.Type.Map(STRING, DYN)),
        extensions=[cel.CelExtension("kubernetes", functions)],
    )


def _overload(number: int, signature: Signature) -> cel.Overload:
    name, parameters, returns, call = signature
    return cel.Overload(f"kubernetes_{number}", returns, parameters, name.startswith("."), call)


def _as_seen(driver: str, device: Device) -> dict[str, Any]:
    try:
        attributes = {name: _value(value) for name, value in device.attributes.items()}
        capacity = {name: ordered.quantity(size.value) for name, size in device.capacity.items()}
    except ValueError as error:
        raise CelError(f"CEL runtime error: device {device.name}: {error}") from None
    return {
        "driver": driver,
        "attributes": _by_domain(attributes, driver),
        "capacity": _by_domain(capacity, driver),
    }


def _value(attribute: Attribute) -> int | str | bytes:
    if attribute.version is not None:
        return ordered.semver(attribute.version)
    for value in (attribute.number, attribute.flag, attribute.string):
        if value is not None:
            return value
    raise ValueError("unsupported attribute value")


def _by_domain(values: Mapping[str, Any], driver: str) -> Domains:
    domains: Domains = {}
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _with(domains: Domains, names: Iterable[str]) -> Domains:
    return {name: {} for name in names} | domains


def _plain(message: str) -> str:
    return _STATUS_CODE.sub("", message.partition("\n")[0])

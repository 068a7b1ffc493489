"""One selector expression, compiled, and the `device` that it sees."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cel_expr_python import cel

from bayplan._objects.devices import Attribute, Device

from .environment import CelError, compile_expression, plain_message
from .quantity import parse_quantity
from .semver import parse_semver

_LITERAL = r"""[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')|("{3}|'{3}|"|')(?:\\.|[^\\])*?\1"""
_LOOKUP = r"\bdevice\s*\.\s*(attributes|capacity)(?=\s*(?:\[|\.\s*\??\s*\w+\b(?!\s*\()))"
_TOKEN = re.compile(rf"//[^\n]*|{_LITERAL}|{_LOOKUP}", re.DOTALL)
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_MAPS = ("attributes", "capacity")

Domains = dict[str, dict[str, Any]]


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

    def accepts(self, driver: str, device: Device) -> bool:
        real = _device_variable(driver, device)
        padded = {name: _padded(real[name], self._names) for name in _MAPS}
        added: set[str] = set()
        while isinstance(answer := self._run(real, padded), str):
            if not (missing := _MISSING_KEY.search(answer)):
                raise CelError(f"CEL runtime error: {plain_message(answer)}")
            if missing[1] in added:
                raise CelError(f"CEL runtime error: no such key: {missing[1]}")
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


def _by_domain(values: Mapping[str, Any], driver: str) -> Domains:
    domains: Domains = {}
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _padded(domains: Domains, names: Iterable[str]) -> Domains:
    return {name: {} for name in names} | domains

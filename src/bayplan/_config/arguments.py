"""A profile's pluginConfig, as each plugin's own Args type."""

from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from typing import Any

from msgspec import Struct

from bayplan._config.codec import decode, encode, suggestion
from bayplan._config.defaults import DEFAULT_PLUGINS, FIT, IN_TREE_LIMITS
from bayplan._config.registry import Registry
from bayplan._config.schema import API_VERSION, PluginConfig
from bayplan._errors import InputError

TYPE_FIELDS = ("apiVersion", "kind")


def read_args(
    entries: tuple[PluginConfig, ...],
    running: Collection[str],
    registry: Registry,
    path: str,
    warnings: list[str],
) -> dict[str, Any]:
    """Args for each plugin that takes them and is running, or is a configured default."""
    args: dict[str, Any] = {}
    for index, entry in enumerate(entries):
        where, name = f"{path}[{index}]", entry.name
        if any(earlier.name == name for earlier in entries[:index]):
            raise InputError(f"{where}: {name} is configured twice")
        if name in IN_TREE_LIMITS:
            raise InputError(f"{where}: {registry.why_unknown(name)}")
        if name not in running:
            # kube-scheduler lets this pass, but the user's plugin would run on its default args.
            own = {*running} - {*DEFAULT_PLUGINS} - {each.name for each in entries}
            if (slip := suggestion(name, own)) and not registry.knows(name):
                raise InputError(f"{where}: there is no plugin {name!r}{slip}")
            hint = "" if name in DEFAULT_PLUGINS else suggestion(name, running)
            warnings.append(f"{where}: no effect: {name!r} is not enabled{hint}")
            if name not in DEFAULT_PLUGINS:
                continue
        if registry[name].Args is not None:
            args[name] = _convert(name, entry.args, registry, f"{where}.args")
        elif entry.args and name in DEFAULT_PLUGINS:
            warnings.append(f"{where}: no effect: {name} takes no args")
        elif entry.args and _without_type(entry.args) != {}:
            raise InputError(f"{where}: {name} takes no args: remove them, or give it `Args`")
    for name in running:
        if name not in args and registry[name].Args is not None:
            args[name] = _convert(name, {}, registry, f"{path}[{name}].args")
    return args


def ignore_resources(args: dict[str, Any], resources: list[str], path: str) -> None:
    """Resources left to extenders replace NodeResourcesFit's ignoredResources, as upstream."""
    if FIT not in args:
        raise InputError(f"{path}: an extender sets ignoredByScheduler, which needs {FIT} enabled")
    args[FIT] = decode(encode(args[FIT]) | {"ignoredResources": resources}, type(args[FIT]))


def print_args(args: Mapping[str, Any], written: tuple[PluginConfig, ...]) -> list[PluginConfig]:
    """Default plugins' args in full. Others as written: their types are not ours."""
    defaults = [
        PluginConfig(name, _type_fields(name) | encode(args[name]))
        for name in args
        if name in DEFAULT_PLUGINS
    ]
    others = [
        entry for entry in written if entry.name in args and entry.name not in DEFAULT_PLUGINS
    ]
    return sorted(defaults + others, key=lambda entry: entry.name)


def _convert(name: str, data: object, registry: Registry, path: str) -> Any:
    if name in DEFAULT_PLUGINS and isinstance(data, Mapping):
        for key, expected in _type_fields(name).items():
            if data.get(key) not in (None, "", expected):
                raise InputError(f"{path}.{key}: must be {expected}, not {data[key]!r}")
    kind = registry[name].Args
    if not (isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, Struct))):
        raise InputError(f"{name}.Args must be a dataclass or a msgspec.Struct")
    try:
        return decode(_without_type(data), kind, path)
    except InputError as error:
        raise InputError(f"{error} (plugin {name})") from None
    except Exception as error:  # the Args class is the user's code
        raise InputError(
            f"{path}: {name}.Args is broken: {type(error).__name__}: {error}"
        ) from error


def _type_fields(name: str) -> dict[str, str]:
    return {"apiVersion": API_VERSION, "kind": f"{name}Args"}


def _without_type(data: object) -> object:
    if isinstance(data, Mapping):
        return {key: value for key, value in data.items() if key not in TYPE_FIELDS}
    return data

"""Finding users' plugin classes in files, modules and installed packages."""

import hashlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeGuard

from bayplan._errors import InputError
from bayplan._framework import Plugin, points_of

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

ENTRY_POINT_GROUP = "bayplan.plugins"
FILE_MODULE_PREFIX = "_bayplan_plugin_"


def from_file(path: Path) -> list[type[Plugin]]:
    """Run the file afresh, so that a notebook sees each edit, and return what it defines."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"plugin file {path}: {error.strerror}") from None
    # A private name: the user's queue.py must not replace the standard library's.
    name = f"{FILE_MODULE_PREFIX}{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)), origin=str(path))
    spec.has_location = True
    module = sys.modules[name] = module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # it may import its neighbours
    with _as_input_error(f"plugin file {path}"):
        # Not through the loader, whose .pyc could hide an edit made within the same second.
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return _defined_in(module, str(path))


def from_name(name: str) -> list[type[Plugin]]:
    """The plugins of the module `name`, or else the installed plugin of that name."""
    with _as_input_error(f"plugin module {name}"):
        module = _import_if_present(name)
    if module:
        return _defined_in(module, f"module {name}")
    if plugin := installed(name):
        return [plugin]
    raise InputError(
        f"there is no module or installed plugin {name!r}; for a file, give a path ending in .py"
    )


def installed(name: str) -> type[Plugin] | None:
    """The plugin that an installed package registers as `name`. No other is imported."""
    found = {entry.value: entry for entry in _entry_points().select(name=name)}
    if not found:
        return None
    if len(found) > 1:
        packages = " and ".join(sorted(e.dist.name if e.dist else e.value for e in found.values()))
        raise InputError(f"{packages} both register a plugin named {name!r}: uninstall one")
    (entry,) = found.values()
    subject = f"entry point `{name} = {entry.value}` in {ENTRY_POINT_GROUP}"
    with _as_input_error(subject):
        plugin = entry.load()
    if not is_plugin(plugin):
        raise InputError(f"{subject} must point to a Plugin subclass, as in `module:Class`")
    if plugin.name != name:
        raise InputError(f"{subject} is a plugin named {plugin.name!r}: give both the same name")
    return plugin


def installed_names() -> set[str]:
    return _entry_points().names


def is_plugin(value: object) -> TypeGuard[type[Plugin]]:
    return inspect.isclass(value) and issubclass(value, Plugin) and value is not Plugin


def origin(plugin: type[Plugin]) -> str:
    home = getattr(sys.modules.get(plugin.__module__), "__file__", plugin.__module__)
    return f"class {plugin.__name__} in {home}"


def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    return entry_points(group=ENTRY_POINT_GROUP)


def _import_if_present(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise  # it is there, and something that it imports is not


def _defined_in(module: ModuleType, label: str) -> list[type[Plugin]]:
    """Public plugin classes of the module, with those a package re-exports from its own modules."""
    own = [
        value
        for name, value in vars(module).items()
        if is_plugin(value)
        and not name.startswith("_")
        and f"{value.__module__}.".startswith(f"{module.__name__}.")
    ]
    bases = {base for plugin in own for base in plugin.__mro__[1:] if base in own}
    plugins = [p for p in own if not inspect.isabstract(p) and (p not in bases or points_of(p))]
    if not plugins:
        raise InputError(f"{label} defines no plugin: add a public subclass of bayplan.Plugin")
    return plugins


@contextmanager
def _as_input_error(subject: str) -> Iterator[None]:
    """Turn whatever a user's code raises on import into one message, with the line at fault."""
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [
            f"{frame.filename}, line {frame.lineno}: "
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.name == "<module>"
        ]
        where = lines[-1] if lines else ""
        raise InputError(
            f"cannot load {subject}: {where}{type(error).__name__}: {error}"
        ) from error

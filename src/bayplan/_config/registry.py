"""Which class a plugin's name stands for: built in, given with --plugin, or installed."""

from collections.abc import Iterable
from copy import copy
from pathlib import Path

from bayplan._errors import InputError
from bayplan._framework import Plugin, points_of
from bayplan._plugins import BUILT_IN
from bayplan._release import DEFAULT_RELEASE, Release

from . import discovery
from .codec import suggestion
from .defaults import DEFAULT_PLUGINS, NO_SUCCESSOR, SUCCESSORS, UPSTREAM_POINTS, default_plugins

PluginSource = str | Path | type[Plugin]

# Users may have had plugins of these names before bayplan did. Theirs are the ones that are meant.
_OVERRIDABLE = ("Backfill", "CapacityScheduling", "GangScheduling")


class PluginRegistry:
    def __init__(self, sources: Iterable[PluginSource]) -> None:
        self.release, self.defaults = DEFAULT_RELEASE, default_plugins(DEFAULT_RELEASE)
        self._classes = {name: each for name, each in BUILT_IN.items() if name not in _OVERRIDABLE}
        self.requested: dict[str, type[Plugin]] = {}
        """What --plugin asked for, in order."""
        self._files: dict[Path, list[type[Plugin]]] = {}
        """The plugins of each file, so that it is run once however often it is named."""
        for source in sources:
            for plugin in self._load(source):
                self._request(plugin)

    def in_release(self, release: Release) -> "PluginRegistry":
        """The same plugins, without loading any file again."""
        registry = copy(self)
        registry.release, registry.defaults = release, default_plugins(release)
        return registry

    def __getitem__(self, name: str) -> type[Plugin]:
        return self._classes.get(name) or BUILT_IN[name]

    def knows(self, name: str) -> bool:
        if name in DEFAULT_PLUGINS:
            return name in self.defaults
        if name not in self._classes and (
            plugin := discovery.installed(name) or BUILT_IN.get(name)
        ):
            self._classes[name] = plugin
        return name in self._classes

    def points(self, name: str) -> frozenset[str]:
        if name in self.defaults:
            return self.defaults[name].points
        return points_of(self[name]).union(UPSTREAM_POINTS.get(name, ()))

    def why_unknown(self, name: str) -> str:
        if name in DEFAULT_PLUGINS:
            return f"Kubernetes {self.release.version} has no plugin {name}"
        if name in SUCCESSORS:
            return f"{name} was removed from Kubernetes; {SUCCESSORS[name]} does its job"
        if name in NO_SUCCESSOR:
            return f"{name} was removed from Kubernetes with no counterpart; {NO_SUCCESSOR[name]}"
        close = suggestion(name, [*self._classes, *_OVERRIDABLE, *discovery.installed_names()])
        advice = close or "; load its file with --plugin, or install its package"
        return f"there is no plugin {name!r}{advice}"

    def _load(self, source: PluginSource) -> list[type[Plugin]]:
        if isinstance(source, Path):
            if (path := source.resolve()) not in self._files:
                self._files[path] = discovery.from_file(path)
            return self._files[path]
        if not isinstance(source, str):
            if not discovery.is_plugin(source):
                raise InputError(
                    f"{source!r} is not a plugin: pass a subclass of Plugin, file or module"
                )
            return [source]
        home, _, name = source.rpartition(":")
        if home and name.isidentifier():
            return [_pick(self._load(home), name, home)]
        if source.endswith(".py") or not all(map(str.isidentifier, source.split("."))):
            return self._load(Path(source))
        if source in _OVERRIDABLE:
            return [discovery.installed(source) or BUILT_IN[source]]
        return [BUILT_IN[source]] if source in BUILT_IN else discovery.from_name(source)

    def _request(self, plugin: type[Plugin]) -> None:
        holder = self._classes.setdefault(plugin.name, plugin)
        if holder is not plugin:
            other = "a built-in plugin" if plugin.name in BUILT_IN else discovery.origin(holder)
            raise InputError(
                f"{discovery.origin(plugin)} and {other} are both named {plugin.name!r}: "
                "rename the class, or set its `name`"
            )
        if not points_of(plugin):
            raise InputError(
                f"{discovery.origin(plugin)} has no hook such as filter or score: add one, or "
                "start its name with an underscore if it is a base class"
            )
        if not isinstance(plugin.weight, int) or not 0 < plugin.weight < 2**31:
            raise InputError(f"{discovery.origin(plugin)}: weight must be a positive integer")
        self.requested[plugin.name] = plugin


def _pick(plugins: list[type[Plugin]], name: str, home: str) -> type[Plugin]:
    by_name = {plugin.__name__: plugin for plugin in plugins}
    if name not in by_name:
        raise InputError(f"{home} has no plugin class {name}; it has {', '.join(by_name)}")
    return by_name[name]

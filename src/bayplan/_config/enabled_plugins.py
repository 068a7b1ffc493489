"""Which plugins run at each extension point, in what order and with what weight."""

from collections.abc import Iterator

from bayplan._errors import InputError
from bayplan._framework import POINTS
from bayplan._framework.plugin import overrides

from .registry import PluginRegistry
from .schema import PluginEntry, Plugins, PluginSet

PREEMPTION = "DefaultPreemption"


def enabled_plugins(
    plugins: Plugins, registry: PluginRegistry, path: str
) -> tuple[dict[str, list[str]], dict[str, int]]:
    """The names at each point, and the weights of the scorers."""
    sets = plugins.by_point()
    for point, written in sets.items():
        _check_names(written, point, registry, f"{path}.{point}")
    defaults = tuple(PluginEntry(name, each.weight) for name, each in registry.defaults.items())
    shared = merge(defaults, plugins.multi_point)
    points = {point: _order(point, sets[point], shared, registry, path) for point in POINTS}
    weights = {name: plugin.weight for name, plugin in registry.requested.items()}
    weights |= _weights([*plugins.score.enabled, *shared], registry, path)
    _add_requested(points, sets, registry)
    _put_preemption_last(points["postFilter"], registry)

    if len(sorters := points["queueSort"]) != 1:
        raise InputError(
            f"{path}.queueSort: exactly one plugin must sort the queue, "
            f"and there {'are ' + ' and '.join(sorters) if sorters else 'is none'}"
        )
    if not points["bind"]:
        raise InputError(f"{path}.bind: at least one plugin must bind, such as DefaultBinder")
    return points, {name: weights[name] for name in points["score"]}


def merge(defaults: tuple[PluginEntry, ...], written: PluginSet) -> list[PluginEntry]:
    """A default that is named again keeps its place but not its weight. Others go last."""
    merged = [entry for entry in defaults if not written.disables(entry.name)]
    places = {entry.name: place for place, entry in enumerate(merged)}
    for entry in written.enabled:
        if entry.name in places:
            merged[places.pop(entry.name)] = entry
        else:
            merged.append(entry)
    return merged


def useless_disables(plugins: Plugins, registry: PluginRegistry, path: str) -> Iterator[str]:
    """Warnings for what kube-scheduler lets pass, though it is likely a slip."""
    for point, written in plugins.by_point().items():
        for entry in written.disabled:
            if entry.name != "*" and not registry.knows(entry.name):
                yield f"{path}.{point}.disabled: no effect: {registry.why_unknown(entry.name)}"


def _check_names(written: PluginSet, point: str, registry: PluginRegistry, path: str) -> None:
    for index, entry in enumerate(written.enabled):
        where, name = f"{path}.enabled[{index}]", entry.name
        if not registry.knows(name):
            raise InputError(f"{where}: {registry.why_unknown(name)}")
        if point == "multiPoint":
            continue
        if point not in registry.points(name):
            its = ", ".join(p for p in POINTS if p in registry.points(name))
            raise InputError(f"{where}: {name} does not extend {point}, only {its or 'nothing'}")
        if any(earlier.name == name for earlier in written.enabled[:index]):
            raise InputError(f"{where}: {name} is listed twice")


def _order(
    point: str, written: PluginSet, shared: list[PluginEntry], registry: PluginRegistry, path: str
) -> list[str]:
    """First what both the point and multiPoint name, then multiPoint's own, then the point's."""
    named = [entry.name for entry in written.enabled]
    inherited = [
        entry.name
        for entry in shared
        if point in registry.points(entry.name) and not written.disables(entry.name)
    ]
    middle = [name for name in inherited if name not in named]
    for name in middle:
        if middle.count(name) > 1:
            raise InputError(f"{path}.multiPoint.enabled: {name} is listed twice")
    return [
        *(name for name in named if name in inherited),
        *middle,
        *(name for name in named if name not in inherited),
    ]


def _weights(entries: list[PluginEntry], registry: PluginRegistry, path: str) -> dict[str, int]:
    """The first mention of each scorer counts, and no weight means 1."""
    weights: dict[str, int] = {}
    for entry in entries:
        if entry.name not in weights and "score" in registry.points(entry.name):
            # kube-scheduler takes a negative weight, until its running total drops below zero.
            if sum(weights.values()) < 0:
                raise InputError(f"{path}: the weight of {[*weights][-1]} is too far below zero")
            weights[entry.name] = entry.weight or 1
    return weights


def _add_requested(
    points: dict[str, list[str]], sets: dict[str, PluginSet], registry: PluginRegistry
) -> None:
    """Enable what --plugin loaded, unless the profile names it. A "*" does not count as naming."""
    for name in registry.requested:
        off = {point for point in sets if any(entry.name == name for entry in sets[point].disabled)}
        if "multiPoint" in off or any(written.enables(name) for written in sets.values()):
            continue
        for point in registry.points(name) - off:
            names = points[point]
            if name in names:
                continue
            if point == "queueSort" and "PrioritySort" in names:
                names.remove("PrioritySort")
            # DefaultBinder takes every pod, so a binder after it would never be asked.
            last = names.index("DefaultBinder") if "DefaultBinder" in names else len(names)
            names.insert(last, name)


def _put_preemption_last(names: list[str], registry: PluginRegistry) -> None:
    """DefaultPreemption answers for every pod, so other rules on who may be evicted go before."""
    for name in names[names.index(PREEMPTION) + 1 :] if PREEMPTION in names else ():
        if overrides(registry[name], "preemptible"):
            names.remove(name)
            names.insert(names.index(PREEMPTION), name)

"""What several plugins share: a cache, arithmetic on scores, checks of args and a wake index."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bayplan import MAX_SCORE, POD, Cycle, Event, Handle, Nodes, Pod
from bayplan.objects import Selector, SelectorIndex, is_label_value, is_subdomain

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Doc = dict[str, Any]
Labels = Mapping[str, str]

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
A = TypeVar("A", bound=NDArray[Any])


class Cache(dict[K, V]):
    """Works out the value of a key that is missing, and drops the oldest entry when it is full.

    A plugin's state is copied and pickled with a simulation, which `lru_cache` does not allow.
    """

    def __init__(self, compute: Callable[[K], V], limit: int = 4096) -> None:
        self._compute, self._limit = compute, limit

    def __missing__(self, key: K) -> V:
        if len(self) >= self._limit:
            del self[next(iter(self))]
        value = self[key] = self._compute(key)
        return value


def percent(part: Floats, whole: Floats | float) -> Floats:
    """`part * 100 // whole`. It overwrites `part`, which saves allocating an array.

    NumPy divides floats several times faster than integers, and the result is exact while
    `part * 100` is below 2**53.
    """
    part *= float(MAX_SCORE)
    part /= whole
    return np.floor(part, out=part)


def on_all_if_most(rule: Callable[[Nodes, V], A], nodes: Nodes, argument: V) -> A:
    """`rule(nodes, argument)`, for a rule that judges each node alone. For over a quarter of the
    cluster, picking from its answer for all nodes beats picking from each column that it reads."""
    if nodes.hypothetical or (every := nodes.all) is nodes or 4 * len(nodes) < len(every):
        return rule(nodes, argument)
    return nodes.pick(rule(every, argument))


def default_normalize(scores: Floats) -> Floats | int:
    """Scales the scores so that the highest is 100."""
    highest = min_and_max(scores)[1]
    return percent(scores.copy(), highest) if highest else 0


def min_and_max(values: Floats) -> tuple[float, float]:
    """By way of `argmin`, which takes half the time of `min`."""
    return values.item(values.argmin()), values.item(values.argmax())


def is_qualified_name(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_subdomain(prefix))


def check_qualified_name(field: str, name: str) -> None:
    if not is_qualified_name(name):
        raise ValueError(f"{field}: {name!r} is not a name like zone or example.com/zone")


def check_range(field: str, value: int, lowest: int, highest: int) -> None:
    if not lowest <= value <= highest:
        raise ValueError(f"{field}: must be from {lowest} to {highest}, not {value}")


class Arrivals:
    """When each pending pod was made, and a serial number for ties. For `handle.shared`."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._serial = handle, 0
        self._known: dict[str, tuple[float, int]] = {}
        handle.watch(POD, self._on_pod)

    def of(self, pod: Pod) -> tuple[float, int]:
        created = pod.metadata.creation_timestamp
        time = created.timestamp() if created else self._handle.now()
        return self._known.get(pod.uid) or (time, self._serial + 1)

    def _on_pod(self, event: Event[Pod]) -> None:
        if self._handle.dry_run:
            return
        if event.new is None or event.new.node_name:
            self._known.pop(event.object.uid, None)
        elif event.old is None:
            self._known[event.new.uid] = self.of(event.new)
            self._serial += 1


class WakeIndex:
    """A `wake_index` for pods that wait for other pods. A pod's event concerns the wake keys with
    a selector that matches the pod, before or after the change. Other events concern all keys."""

    def __init__(self, keys: Sequence[Any], selectors_of: Callable[[Any], list[Selector]]) -> None:
        self._keys, self._index = keys, SelectorIndex[tuple[int, Selector]]()
        for position, key in enumerate(keys):
            for selector in selectors_of(key):
                self._index.add((position, selector), selector, None)

    def __call__(self, event: Event[Any]) -> list[Any]:
        if event.kind is not POD:
            return list(self._keys)
        pods = filter(None, (event.old, event.new))
        return [self._keys[at] for pod in pods for at, _ in self._index.matching("", pod.labels)]


def spec_alone(self: object, pod: Pod) -> Hashable:
    """A `shape_key`, for a plugin that reads neither a pod's labels nor its name.

    A default filter that has it must also miss no wake-up, and never be helped by a bind.
    """
    return ()


def always(self: object, cycle: Cycle, nodes: Nodes) -> bool:
    """An `_is_node_local` for a plugin that never looks beyond the node that it judges."""
    return True

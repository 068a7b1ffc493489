"""A `wake_index` for pods that wait for certain other pods to come or go."""

from collections.abc import Callable, Sequence
from typing import Any

from bayplan._cluster import SelectorIndex
from bayplan._framework import Event
from bayplan._objects import POD, Selector


class WakeIndex:
    """A pod's event concerns the wake keys with a selector that matches the pod, before or after
    the change. Any other event concerns all of them."""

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

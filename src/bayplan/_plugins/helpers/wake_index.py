"""A `wake_index` for pods that wait for certain other pods to come or go."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bayplan._cluster import SelectorIndex
from bayplan._framework import Event
from bayplan._objects import POD, Selector


def index_by_selector(
    keys: Sequence[Any], selectors_of: Callable[[Any], Iterable[Selector]]
) -> Callable[[Event[Any]], list[Any]]:
    """A pod's event concerns the wake keys with a selector that matches the pod, before or after
    the change. Any other event concerns all of them."""
    index = SelectorIndex[tuple[int, Selector]]()
    for position, key in enumerate(keys):
        for selector in selectors_of(key):
            index.add((position, selector), selector, None)

    def concerned(event: Event[Any]) -> list[Any]:
        if event.kind is not POD:
            return list(keys)
        pods = filter(None, (event.old, event.new))
        return [keys[position] for pod in pods for position, _ in index.matching("", pod.labels)]

    return concerned

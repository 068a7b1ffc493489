"""A `wake_index` for pods that wait for certain other pods to come or go."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bayplan._cluster import SelectorIndex
from bayplan._framework import Event
from bayplan._objects import POD, Selector


def by_selector(
    keys: Sequence[Any], selectors_of: Callable[[Any], Iterable[Selector]]
) -> Callable[[Event[Any]], list[Any]]:
    index = SelectorIndex[tuple[int, Selector]]()
    for place, key in enumerate(keys):
        for selector in selectors_of(key):
            index.add((place, selector), selector, None)

    def concerned(event: Event[Any]) -> list[Any]:
        if event.kind is not POD:
            return list(keys)
        pods = filter(None, (event.old, event.new))
        return [keys[place] for pod in pods for place, _ in index.matching("", pod.labels)]

    return concerned

"""Nodes as people name them: one by one, or by a label selector."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from bayplan._errors import InputError
from bayplan._objects import NodeObject, Selector
from bayplan._objects.selector_text import parse_selector


class NodeChoice:
    def __init__(self, names: Iterable[str] = (), selectors: Iterable[str] = ()) -> None:
        self._names = {re.sub(r"^(nodes?|no)/", "", name) for name in names}
        self._selectors = {text: _parsed(text) for text in selectors}

    @staticmethod
    def of(texts: Collection[str]) -> "NodeChoice":
        """Each text is a selector if it has an operator, and otherwise names between commas."""
        selectors = [text for text in texts if re.search(r"[=!(<>]", text)]
        names = [n.strip() for text in texts if text not in selectors for n in text.split(",")]
        return NodeChoice(names, selectors)

    def __bool__(self) -> bool:
        return bool(self._names or self._selectors)

    def __contains__(self, node: NodeObject) -> bool:
        return node.name in self._names or any(
            selector.matches(node.labels) for selector in self._selectors.values()
        )

    def check(self, nodes: Collection[NodeObject]) -> None:
        """A slip that picks no node must not pass for a change that does no harm."""
        known = {node.name for node in nodes}
        for name in sorted(self._names - known):
            close = get_close_matches(name, known, 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise InputError(f"there is no node {name!r}{hint}")
        for text, selector in self._selectors.items():
            if not any(selector.matches(node.labels) for node in nodes):
                raise InputError(f"no node matches the selector {text!r}")


def _parsed(text: str) -> Selector:
    try:
        return parse_selector(text)
    except ValueError as error:
        raise InputError(f"the selector {text!r} cannot be read: {error}") from None

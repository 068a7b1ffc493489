"""Nodes as people name them: one by one, or by a label selector."""

import re
from collections.abc import Collection, Iterable

from bayplan._errors import InputError
from bayplan._objects import NodeObject, Selector
from bayplan._objects.selectors import parse_selector
from bayplan._wording import did_you_mean


class NodeSelection:
    def __init__(self, names: Iterable[str] = (), selectors: Iterable[str] = ()) -> None:
        """`names` may hold lists such as `a,b`, and names as kubectl prints them: `node/a`."""
        self._names = {node_name(name) for text in names for name in text.split(",")}
        self._selectors = {text: _parsed(text) for text in selectors}

    @staticmethod
    def of(texts: Collection[str]) -> "NodeSelection":
        """Each text is a selector if it has an operator, and otherwise names between commas."""
        selectors = [text for text in texts if re.search(r"[=!(<>]", text)]
        return NodeSelection([text for text in texts if text not in selectors], selectors)

    def __contains__(self, node: NodeObject) -> bool:
        return node.name in self._names or any(
            selector.matches(node.labels) for selector in self._selectors.values()
        )

    def check(self, nodes: Collection[NodeObject]) -> None:
        """A typo that picks no node is an error, or it would look like a harmless change."""
        known = {node.name for node in nodes}
        if unknown := self._names - known:
            raise no_such_node(min(unknown), known)
        for text, selector in self._selectors.items():
            if not any(selector.matches(node.labels) for node in nodes):
                labels = (f"{key}={value}" for node in nodes for key, value in node.labels.items())
                hint = did_you_mean(text, (each for each in labels if each.endswith(text)), 0)
                raise InputError(f"no node matches the selector {text!r}{hint}")


def node_name(text: str) -> str:
    return re.sub(r"^(nodes?|no)/", "", text.strip())


def no_such_node(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"there is no node {name!r}{did_you_mean(name, known)}")


def _parsed(text: str) -> Selector:
    try:
        return parse_selector(text)
    except ValueError as error:
        raise InputError(f"the selector {text!r} cannot be read: {error}") from None

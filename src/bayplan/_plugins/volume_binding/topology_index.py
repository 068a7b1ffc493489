"""Which of thousands of node selectors match each node, without a column for each.

Local disks and storage capacities come with a selector per node. Each distinct selector is a
*topology*, and nodes that lie in the same topologies form a *group*. A result is worked out for
each topology, carried along the links from topologies to groups, and read off by each node's group.
"""

from typing import NamedTuple

import numpy as np

from bayplan._cluster import Ints, Nodes, SelectorIndex
from bayplan._objects import NodeSelector


class Layout(NamedTuple):
    group_of_node: Ints
    groups: int
    link_group: Ints
    link_topology: Ints
    """With `link_group`: one entry for each topology that each group lies in."""


class TopologyIndex:
    def __init__(self) -> None:
        self._numbers: dict[NodeSelector, int] = {}
        self._terms = SelectorIndex[tuple[int, int]]()
        self._groups: dict[frozenset[int], int] = {}
        self._links: Ints = np.zeros((2, 0), np.int64)
        self._linked = 0

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, selector: NodeSelector) -> int:
        """The topology's number. Only the selector's labels count, not its matchFields."""
        if (topology := self._numbers.get(selector)) is None:
            topology = self._numbers[selector] = len(self._numbers)
            for index, term in enumerate(selector.terms):
                self._terms.add((topology, index), term.labels, None)
            self._groups, self._linked = {}, -1
        return topology

    def layout(self, nodes: Nodes) -> Layout:
        group_of_node = nodes.remember(self._group, len(self))
        if self._linked < len(self._groups):
            links = [(group, each) for inside, group in self._groups.items() for each in inside]
            self._links = np.array(links, np.int64).reshape(-1, 2).T.copy()
            self._linked = len(self._groups)
        return Layout(group_of_node, len(self._groups), self._links[0], self._links[1])

    def _group(self, nodes: Nodes, _topologies: int) -> Ints:
        """The number of topologies only makes `remember` start afresh when one is added."""
        groups, column = self._groups, []
        for node in nodes:
            topologies = frozenset(number for number, _ in self._terms.matching("", node.labels))
            column.append(groups.setdefault(topologies, len(groups)))
        return np.array(column, np.int64)

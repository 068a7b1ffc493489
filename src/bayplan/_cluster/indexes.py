"""Counts of placed pods per row. Each is built when first asked for, then kept up to date."""

import logging
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator

from bayplan._objects import AffinityTerm, Pod, PodSelector
from bayplan._objects.selectors import NOTHING

from .columns import Tally, evict_oldest
from .node import Node
from .selector_index import SelectorIndex

log = logging.getLogger("bayplan")

KeysOf = Callable[[Pod], Iterable[Hashable]]


def affinity_terms(pod: Pod) -> tuple[AffinityTerm, ...]:
    return pod.rules.terms


class PodIndexes:
    SELECTOR_LIMIT = 4096

    def __init__(self, nodes: list[Node], row_of: dict[str, int], pods: dict[str, Pod]) -> None:
        """The arguments are the cluster's own, which it keeps up to date."""
        self._nodes, self._row_of, self._pods = nodes, row_of, pods
        # Label key, then value, then namespace. The key None files every pod under "".
        self._by_label: dict[str | None, dict[str, dict[str, set[str]]]] = {}
        self._matching: OrderedDict[PodSelector, Tally] = OrderedDict()
        self._requests: dict[PodSelector, dict[str, Tally]] = {}
        """For some of the selectors in `_matching`, what their pods request of some resources."""
        self._selectors = SelectorIndex[PodSelector]()
        self._by_key: dict[KeysOf, dict[Hashable, Tally]] = {}
        self._terms: dict[Hashable, Tally] = {}
        self.terms = SelectorIndex[AffinityTerm]()
        self.followers: list[Callable[[Pod], None]] = []

    def count(self, pod: Pod, row: int, sign: int) -> None:
        """Add a pod (+1) or take it away (-1)."""
        for follower in self.followers:
            try:
                follower(pod)
            except Exception:
                log.exception("a plugin's follower failed: %r", follower)
        for label in self._by_label:
            self._index_label(label, pod, sign)
        for selector in self._selectors.matching(pod.namespace, pod.labels):
            if selector.terminating or not pod.terminating:
                self._matching[selector].add(row, sign)
                if self._requests:
                    for resource, tally in self._requests.get(selector, {}).items():
                        tally.add(row, sign * pod.demand.held.get(resource, 0))
        for keys_of, tallies in self._by_key.items():
            try:
                for key in keys_of(pod):
                    _add(tallies, key, row, sign)
            except Exception:
                # Drop the index. The next read builds it again, and fails in the plugin at fault.
                self._by_key = {k: v for k, v in self._by_key.items() if k is not keys_of}
        for term in pod.rules.terms:
            if term not in self._terms:
                listed = term.namespaces if term.namespace_labels == NOTHING else None
                self.terms.add(term, term.labels, listed)
            _add(self._terms, term, row, sign)
            if term not in self._terms:
                self.terms.discard(term)

    def matching(self, selector: PodSelector) -> Tally:
        if (tally := self._matching.get(selector)) is not None:
            self._matching.move_to_end(selector)
            return tally
        if len(self._matching) >= self.SELECTOR_LIMIT:
            self._selectors.discard(oldest := self._matching.popitem(last=False)[0])
            self._requests.pop(oldest, None)
        tally = self._matching[selector] = Tally()
        self._selectors.add(selector, selector.labels, selector.namespaces)
        for _, row in self._selected(selector):
            tally.add(row, 1)
        return tally

    def requested_by(self, selector: PodSelector, resource: str) -> Tally:
        self.matching(selector)  # The sums are kept up to date for as long as the count is.
        tallies = self._requests.setdefault(selector, {})
        if (tally := tallies.get(resource)) is None:
            evict_oldest(tallies)
            tally = tallies[resource] = Tally()
            for pod, row in self._selected(selector):
                tally.add(row, pod.demand.held.get(resource, 0))
        return tally

    def by_key(self, keys_of: KeysOf) -> dict[Hashable, Tally]:
        if keys_of is affinity_terms:
            return self._terms
        if (tallies := self._by_key.get(keys_of)) is None:
            evict_oldest(self._by_key)  # A plugin may pass a new lambda for every pod.
            tallies = {}
            for pod, row in self._placed():
                for key in keys_of(pod):
                    _add(tallies, key, row, 1)
            self._by_key[keys_of] = tallies
        return tallies

    def _selected(self, selector: PodSelector) -> list[tuple[Pod, int]]:
        pods = (self._pods[uid] for uids in self._candidates(selector) for uid in uids)
        return [(pod, self._row_of[pod.node_name]) for pod in pods if selector.matches(pod)]

    def _placed(self) -> Iterator[tuple[Pod, int]]:
        return ((pod, row) for row, node in enumerate(self._nodes) for pod in node._pods.values())

    def _candidates(self, selector: PodSelector) -> list[set[str]]:
        """The fewest pods among which all that match must be."""
        options = [
            self._labelled(requirement.key, requirement.values, selector.namespaces)
            for requirement in selector.labels.requirements
            if requirement.operator == "In"
        ] or [self._labelled(None, [""], selector.namespaces)]
        return min(options, key=lambda sets: sum(map(len, sets)))

    def _labelled(
        self, key: str | None, values: Iterable[str], namespaces: Collection[str] | None
    ) -> list[set[str]]:
        if key not in self._by_label:
            evict_oldest(self._by_label)
            self._by_label[key] = {}
            for pod, _ in self._placed():
                self._index_label(key, pod, 1)
        return [
            spaces[namespace]
            for value in values
            if (spaces := self._by_label[key].get(value))
            for namespace in (spaces if namespaces is None else min(namespaces, spaces, key=len))
            if namespace in spaces and (namespaces is None or namespace in namespaces)
        ]

    def _index_label(self, key: str | None, pod: Pod, sign: int) -> None:
        if (value := "" if key is None else pod.labels.get(key)) is None:
            return
        if (spaces := self._by_label[key].get(value)) is None:
            spaces = self._by_label[key][value] = defaultdict(set)
        if sign > 0:
            spaces[pod.namespace].add(pod.uid)
            return
        spaces[pod.namespace].remove(pod.uid)
        if not spaces[pod.namespace]:
            del spaces[pod.namespace]
        if not spaces:
            del self._by_label[key][value]


def _add(tallies: dict[Hashable, Tally], key: Hashable, row: int, sign: int) -> None:
    tally = tallies.get(key) or tallies.setdefault(key, Tally())
    tally.add(row, sign)
    if not tally.total:
        del tallies[key]

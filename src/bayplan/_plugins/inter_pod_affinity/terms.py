"""Which pods an affinity term selects. That depends on the labels of namespaces too."""

from collections.abc import Iterable
from typing import Any

from bayplan._cluster import Nodes
from bayplan._framework import Event, Handle
from bayplan._objects import NAMESPACE, AffinityTerm, Labels, Pod, PodSelector
from bayplan._objects.selectors import NOTHING

from ..helpers.cache import Cache


class Terms:
    def __init__(self, handle: Handle) -> None:
        self.selectors = Cache(self._resolve)
        """The existing pods that a term of the incoming pod selects."""
        self._namespaces = handle.watch(NAMESPACE, self._namespace_changed)

    def of_existing_pods(self, incoming: Pod, nodes: Nodes) -> list[AffinityTerm]:
        """The terms of existing pods that select the incoming pod."""
        return nodes.terms_selecting(incoming, self._namespace_labels(incoming))

    def repelling(self, terms: Iterable[AffinityTerm], incoming: Pod) -> list[AffinityTerm]:
        """Those that are required anti-affinity terms and select the incoming pod."""
        labels = self._namespace_labels(incoming)
        return [
            term
            for term in terms
            if term.required
            and not term.attracts
            and term.selects(incoming.labels, incoming.namespace, labels)
        ]

    def _namespace_changed(self, event: Event[Any]) -> None:
        self.selectors.clear()

    def _namespace_labels(self, pod: Pod) -> Labels:
        namespace = self._namespaces.get(pod.namespace)
        return namespace.metadata.labels if namespace else {}

    def _resolve(self, term: AffinityTerm) -> PodSelector:
        by_label = term.namespace_labels
        if by_label == NOTHING:
            return PodSelector(term.labels, term.namespaces)
        # kube-scheduler also tries the selector on each pod's namespace as if that had no labels.
        if by_label.matches({}):
            return PodSelector(term.labels, None)
        chosen = (n.metadata.name for n in self._namespaces if by_label.matches(n.metadata.labels))
        return PodSelector(term.labels, term.namespaces.union(chosen))

"""InterPodAffinity at each extension point."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from bayplan._cluster import Ints, Node, Nodes
from bayplan._framework import SKIP, Change, Cycle, Event, Plugin, Reject, Scores, Skip, Suggestion
from bayplan._objects import (
    NAMESPACE,
    NODE,
    POD,
    PREFERRED,
    REQUIRED,
    AffinityTerm,
    Doc,
    Fields,
    Pod,
)
from bayplan._objects.selectors import NOTHING

from ..helpers.validation import check_range
from ..helpers.wake_index import WakeIndex
from .describe import describe_affinity, describe_anti_affinity
from .filtering import (
    AFFINITY_NOT_MATCHED,
    ANTI_AFFINITY_NOT_MATCHED,
    EXISTING_ANTI_AFFINITY_NOT_MATCHED,
    filter_nodes,
)
from .scoring import normalized_sum
from .terms import Terms


class InterPodAffinityArgs(Fields, frozen=True):
    hard_pod_affinity_weight: int = 1
    ignore_preferred_terms_of_existing_pods: bool = False

    def __post_init__(self) -> None:
        check_range("hardPodAffinityWeight", self.hard_pod_affinity_weight, 0, 100)


class InterPodAffinity(Plugin):
    Args = InterPodAffinityArgs
    wakes_on = {
        POD: Change.ADDED | Change.DELETED | Change.LABELS,
        NODE: Change.ADDED | Change.DELETED | Change.LABELS,
        NAMESPACE: Change.ADDED | Change.LABELS,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._terms = Terms(self.handle)

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind is NAMESPACE:
            by_label = any(term.namespace_labels != NOTHING for term in pod.rules.terms)
            # Existing pods' terms may have stopped selecting the pod's own namespace.
            own_changed = event.old is not None and event.object.metadata.name == pod.namespace
            return by_label or own_changed
        if event.kind is NODE:
            return True
        old, new = event.old, event.new
        for term in pod.rules.terms:
            if term.required:
                matches = self._terms.selectors[term].matches
                before, after = bool(old and matches(old)), bool(new and matches(new))
                # A match that leaves can help affinity too: with the last one gone, a pod that
                # matches its own terms is the first of its group again.
                if before != after and (before or term.attracts):
                    return True
        return new is None and bool(self._terms.repelling(event.object.rules.terms, pod))

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.rules.terms, pod.namespace, frozenset(pod.labels.items())

    def wake_index(self, keys: Sequence[Any]) -> Callable[[Event[Any]], Iterable[Any]]:
        return _AffinityWakeIndex(keys)

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Skip | None:
        for term in cycle.pod.rules.terms:
            if term.required:
                return None
        for term in self._terms.of_existing_pods(cycle.pod, nodes):
            if (
                term.required
                and not term.attracts
                and nodes.count_with_term(term, per=term.topology_key).any()
            ):
                return None
        return SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        return filter_nodes(self._terms, cycle, nodes)

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        if reason == AFFINITY_NOT_MATCHED:
            return describe_affinity(cycle.pod, node)
        own = reason == ANTI_AFFINITY_NOT_MATCHED
        return describe_anti_affinity(self._terms, cycle, node, self.handle.nodes, own)

    def suggest_fixes(self, cycle: Cycle, node: Node, reason: str) -> Iterator[Suggestion]:
        attracts = reason == AFFINITY_NOT_MATCHED
        field, what = "podAntiAffinity", "anti-affinity"
        if attracts:
            field, what = "podAffinity", "affinity"
        # If running pods repel this one, they may be its replicas, which have the same terms.
        replicas = reason == EXISTING_ANTI_AFFINITY_NOT_MATCHED
        terms = [t for t in cycle.pod.rules.terms if t.required and t.attracts == attracts]
        for index, term in reversed(list(enumerate(terms))):  # No edit then shifts a later one.
            to = f"{str(term.labels) or 'any pod'} by {term.topology_key}"
            text = f"make the pod's {what} to {to} preferred instead of required"
            yield Suggestion(
                text + ", in its running replicas too" * replicas,
                partial(_make_preferred, field, index),
                target="replicas" if replicas else "pod",
                topic=f"{field} {index}",
                cost=1.5 + replicas,
            )

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        pod = cycle.pod
        weighted: list[tuple[int, Ints]] = []
        for term in pod.rules.terms:
            if not term.required:
                counts = nodes.count(self._terms.selectors[term], per=term.topology_key)
                weighted.append((term.weight if term.attracts else -term.weight, counts))
        if not weighted and self.args.ignore_preferred_terms_of_existing_pods:
            return 0
        for term in self._terms.of_existing_pods(pod, nodes):
            if not term.required:
                weight = term.weight if term.attracts else -term.weight
                weighted.append((weight, nodes.count_with_term(term, per=term.topology_key)))
            elif term.attracts:
                weighted.append(
                    (
                        self.args.hard_pod_affinity_weight,
                        nodes.count_with_term(term, per=term.topology_key),
                    )
                )
        return normalized_sum(weighted) if weighted else 0

    def describe_score(self, cycle: Cycle, node: Node) -> str:
        return "weighs the pod's wishes for its neighbours, and theirs for it"


def _make_preferred(field: str, index: int, pod: Doc) -> None:
    rules = pod["spec"]["affinity"][field]
    preferred = {"weight": 100, "podAffinityTerm": rules[REQUIRED].pop(index)}
    rules[PREFERRED] = [*(rules.get(PREFERRED) or ()), preferred]


class _AffinityWakeIndex(WakeIndex):
    """Finds the waiting pods whose terms select the event's pod. If that pod has left, it also
    finds, by their labels, those that its anti-affinity may have kept out."""

    def __init__(self, keys: Sequence[Any]) -> None:
        super().__init__(keys, lambda key: [term.labels for term in key[0] if term.required])
        self._labelled: dict[tuple[str, str], list[Any]] = {}
        for key in keys:
            for label in key[2]:
                self._labelled.setdefault(label, []).append(key)

    def __call__(self, event: Event[Any]) -> list[Any]:
        found = super().__call__(event)
        if event.kind is POD and event.new is None:
            for term in event.object.rules.terms:
                found += self._repelled(term) if term.required and not term.attracts else ()
        return found

    def _repelled(self, term: AffinityTerm) -> Iterable[Any]:
        for each in term.labels.requirements:
            if each.operator == "In":
                return [k for v in each.values for k in self._labelled.get((each.key, v), ())]
        return self._keys

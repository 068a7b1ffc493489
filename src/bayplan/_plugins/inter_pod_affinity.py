"""Pods that must, or would like to, run near or away from other pods."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from operator import and_
from typing import Any

import numpy as np

import bayplan as bp
from bayplan.objects import (
    HOSTNAME,
    NAMESPACE,
    NOTHING,
    PREFERRED,
    REQUIRED,
    AffinityTerm,
    Fields,
    Selector,
)

from .helpers import (
    Cache,
    Doc,
    Ints,
    Labels,
    Mask,
    WakeIndex,
    check_range,
    min_and_max,
    on_all_if_most,
)

AFFINITY_NOT_MATCHED = "node(s) didn't match pod affinity rules"
ANTI_AFFINITY_NOT_MATCHED = "node(s) didn't match pod anti-affinity rules"
EXISTING_ANTI_AFFINITY_NOT_MATCHED = "node(s) didn't satisfy existing pods anti-affinity rules"
_ANY_LABEL = ("", "")
_CODES = {
    AFFINITY_NOT_MATCHED: "PodAffinityMismatch",
    ANTI_AFFINITY_NOT_MATCHED: "PodAntiAffinityMismatch",
    EXISTING_ANTI_AFFINITY_NOT_MATCHED: "ExistingAntiAffinityMismatch",
}

Terms = Sequence[AffinityTerm]


class InterPodAffinityArgs(Fields, frozen=True):
    hard_pod_affinity_weight: int = 1
    ignore_preferred_terms_of_existing_pods: bool = False

    def __post_init__(self) -> None:
        check_range("hardPodAffinityWeight", self.hard_pod_affinity_weight, 0, 100)


class _Examples(dict[tuple[AffinityTerm, bool], dict[str | None, str]]):
    """What `_example_by_domain` gave, kept for the cycle because each node asks."""


class InterPodAffinity(bp.Plugin):
    Args = InterPodAffinityArgs
    wakes_on = {
        bp.POD: bp.Change.ADDED | bp.Change.DELETED | bp.Change.LABELS,
        bp.NODE: bp.Change.ADDED | bp.Change.DELETED | bp.Change.LABELS,
        NAMESPACE: bp.Change.ADDED | bp.Change.LABELS,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._tries_no_labels = self.handle.release.has("NamespaceSelectorTriesNoLabels")
        self._namespaces = self.handle.watch(NAMESPACE, self._namespace_changed)
        self._selectors = Cache(self._resolve)
        """For a term of the incoming pod, the existing pods that it selects."""
        self._chosen = Cache(self._choose_namespaces)
        """Terms with one namespaceSelector share one set, which may hold thousands of names."""
        self._namespace_labels = Cache(self._find_namespace_labels)
        self._labelled: dict[tuple[str, str], list[str]] = {}
        """The names of the namespaces with each label. It is filled when first needed."""

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        if event.kind is NAMESPACE:
            by_label = any(term.namespace_labels != NOTHING for term in pod.rules.terms)
            # Existing pods' terms may have stopped selecting the pod's own namespace.
            own_changed = event.old is not None and event.object.metadata.name == pod.namespace
            return by_label or own_changed
        if event.kind is bp.NODE:
            return True
        old, new = event.old, event.new
        for term in pod.rules.terms:
            if term.required:
                matches = self._selectors[term].matches
                before, after = bool(old and matches(old)), bool(new and matches(new))
                # A match that leaves can help affinity too: with the last one gone, a pod that
                # matches its own terms is the first of its group again.
                if before != after and (before or term.attracts):
                    return True
        theirs = filter(_repels, event.object.rules.terms if new is None else ())
        return any(
            t.selects(pod.labels, pod.namespace, self._namespace_labels[pod.namespace])
            for t in theirs
        )

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return pod.rules.terms, pod.namespace, frozenset(pod.labels.items())

    def wake_index(self, keys: Sequence[Any]) -> Callable[[bp.Event[Any]], Iterable[Any]]:
        return _AffinityWakeIndex(keys)

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Skip | None:
        for term in cycle.pod.rules.terms:
            if term.required:
                return None
        for term in self._existing_terms(cycle.pod, nodes):
            if _repels(term) and nodes.count_with_term(term, per=term.topology_key).any():
                return None
        return bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        pod = cycle.pod
        checks: list[tuple[str, Mask]] = []
        if affinity := [term for term in pod.rules.terms if term.required and term.attracts]:
            checks.append((AFFINITY_NOT_MATCHED, ~self._satisfies(pod, affinity, nodes)))
        for term in filter(_repels, pod.rules.terms):
            matching = nodes.count(self._selectors[term], per=term.topology_key)
            checks.append((ANTI_AFFINITY_NOT_MATCHED, matching > 0))
        for term in filter(_repels, self._existing_terms(pod, nodes)):
            repelling = nodes.count_with_term(term, per=term.topology_key)
            checks.append((EXISTING_ANTI_AFFINITY_NOT_MATCHED, repelling > 0))

        rejects, failed = [], None
        for reason, where in checks:  # A node gets only its first reason.
            first = where if failed is None or cycle.thorough else where & ~failed
            # Evicting pods cannot bring a pod that the affinity needs.
            resolvable, code = reason != AFFINITY_NOT_MATCHED, _CODES[reason]
            rejects.append(bp.Reject(reason, where=first, resolvable=resolvable, code=code))
            failed = where if failed is None else failed | where
        return rejects

    def count_room(self, cycle: bp.Cycle, nodes: bp.Nodes) -> Ints | None:
        """Pods that repel each other get one node each at best."""
        for term in filter(_repels, cycle.pod.rules.terms):
            if self._selectors[term].matches(cycle.pod):
                return np.where(nodes.has_label(term.topology_key), 1, 2**31)
        return None

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        pod, examples = cycle.pod, cycle.find(_Examples) or cycle.save(_Examples())
        if reason == AFFINITY_NOT_MATCHED:
            return _describe_affinity(pod, node)
        own = reason == ANTI_AFFINITY_NOT_MATCHED  # Otherwise existing pods' terms are in the way.
        terms = pod.rules.terms if own else self._existing_terms(pod, self.handle.nodes)
        conflicts = []
        for term in filter(_repels, terms):
            if (value := node.labels.get(key := term.topology_key)) is None:
                continue
            if (term, own) not in examples:
                examples[term, own] = self._example_by_domain(term, own)
            if other := examples[term, own].get(value):
                first, second = ("the pod", other) if own else (other, "the pod")
                domain = "node" if key == HOSTNAME else key.rpartition("/")[2]
                conflicts.append(f"{first} may not share a {domain} with {second}")
        return "; ".join(dict.fromkeys(conflicts)) or None

    def suggest_fixes(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> Iterator[bp.Suggestion]:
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
            yield bp.Suggestion(
                text + ", in its running replicas too" * replicas,
                partial(_make_preferred, field, index),
                target="replicas" if replicas else "pod",
                topic=f"{field} {index}",
                cost=1.5 + replicas,
            )

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        pod = cycle.pod
        own = pod.rules.terms and [term for term in pod.rules.terms if not term.required]
        if not own and self.args.ignore_preferred_terms_of_existing_pods:
            return 0
        if theirs := self._existing_terms(pod, nodes):
            theirs = [term for term in theirs if not _repels(term)]
        if not (own or theirs):
            return 0
        return _normalized(on_all_if_most(self._weighted_counts, nodes, (own, theirs)))

    def _weighted_counts(self, nodes: bp.Nodes, terms: tuple[Terms, Terms]) -> Ints:
        """A node scores a term's weight for each pod in its domain that the term concerns."""
        own, theirs = terms
        counted = [(t, nodes.count(self._selectors[t], per=t.topology_key)) for t in own]
        counted += [(t, nodes.count_with_term(t, per=t.topology_key)) for t in theirs]
        total: Any = None
        for term, counts in counted:
            weight = self.args.hard_pod_affinity_weight if term.required else term.weight
            part = counts * (weight if term.attracts else -weight)
            total = part if total is None else np.add(total, part, out=total)
        return total  # type: ignore[no-any-return]

    def describe_score(self, cycle: bp.Cycle, node: bp.Node) -> str:
        return "weighs the pod's wishes for its neighbours, and theirs for it"

    def _is_node_local(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bool:
        """Anti-affinity is, where each node is a domain of its own."""
        return all(
            _repels(term) and len(nodes.domains(term.topology_key)) == len(nodes)
            for term in (*cycle.pod.rules.terms, *self._existing_terms(cycle.pod, nodes))
        )

    def _satisfies(self, pod: bp.Pod, affinity: list[AffinityTerm], nodes: bp.Nodes) -> Mask:
        """Each term's domain must hold a pod that matches all the terms, not only that one."""
        selectors = [self._selectors[term] for term in affinity]
        listed = {each.namespaces for each in selectors if each.namespaces is not None}
        targets = bp.PodSelector(
            reduce(and_, (each.labels for each in selectors)),
            reduce(and_, listed) if listed else None,
        )
        keys = {term.topology_key for term in affinity}
        satisfied: Mask = reduce(and_, [nodes.count(targets, per=key) > 0 for key in keys])
        # The first pod of a group with affinity to itself may go to any node that has the keys.
        if (nodes.hypothetical or not satisfied.any()) and targets.matches(pod):
            all_nodes = nodes.all
            counted = np.logical_or.reduce([all_nodes.has_label(key) for key in keys])
            existing: Any = all_nodes.count(targets) @ counted
            if nodes.hypothetical:
                existing = existing + nodes.count(targets) - nodes.actual.count(targets)
            satisfied |= np.logical_and.reduce([nodes.has_label(key) for key in keys]) & (
                existing == 0
            )
        return satisfied

    def _example_by_domain(self, term: AffinityTerm, own: bool) -> dict[str | None, str]:
        """In each domain, one pod that an `own` term selects, or else one pod that has the term."""
        nodes, selector = self.handle.nodes, self._selectors[term]
        counts = nodes.count(selector) if own else nodes.count_with_term(term)
        examples: dict[str | None, str] = {}
        for node in nodes.take(counts > 0):
            if (domain := node.labels.get(term.topology_key)) not in examples:
                for other in node.pods:
                    if selector.matches(other) if own else term in other.rules.terms:
                        examples[domain] = other.key
                        break
        return examples

    def _existing_terms(self, incoming: bp.Pod, nodes: bp.Nodes) -> list[AffinityTerm]:
        """The terms of existing pods that select the incoming pod."""
        return nodes.terms_selecting(incoming, self._namespace_labels[incoming.namespace])

    def _namespace_changed(self, event: bp.Event[Any]) -> None:
        self._selectors.clear()
        self._chosen.clear()
        self._namespace_labels.clear()
        self._labelled.clear()

    def _find_namespace_labels(self, name: str) -> Labels:
        namespace = self._namespaces.get(name)
        return namespace.metadata.labels if namespace else {}

    def _resolve(self, term: AffinityTerm) -> bp.PodSelector:
        by_label = term.namespace_labels
        if by_label == NOTHING:
            return bp.PodSelector(term.labels, term.namespaces)
        # Some releases also try the selector on each pod's namespace as if that had no labels.
        if by_label.matches({}) and (self._tries_no_labels or not by_label.requirements):
            return bp.PodSelector(term.labels, None)
        chosen, listed = self._chosen[by_label], term.namespaces
        return bp.PodSelector(term.labels, chosen if listed <= chosen else chosen | listed)

    def _choose_namespaces(self, selector: Selector) -> frozenset[str]:
        if not self._labelled:
            for namespace in self._namespaces:
                for label in (*namespace.metadata.labels.items(), _ANY_LABEL):
                    self._labelled.setdefault(label, []).append(namespace.metadata.name)
        options = [
            [self._labelled.get((each.key, value), []) for value in each.values]
            for each in selector.requirements
            if each.operator == "In"
        ] or [[self._labelled.get(_ANY_LABEL, [])]]
        fewest = chain.from_iterable(min(options, key=lambda lists: sum(map(len, lists))))
        return frozenset(name for name in fewest if selector.matches(self._namespace_labels[name]))


def _repels(term: AffinityTerm) -> bool:
    return term.required and not term.attracts


def _describe_affinity(pod: bp.Pod, node: bp.Node) -> str:
    own = [term for term in pod.rules.terms if term.required and term.attracts]
    if missing := [term.topology_key for term in own if term.topology_key not in node.labels]:
        return f"lacks the label {missing[0]}, which the pod's affinity needs"
    wanted = reduce(and_, (term.labels for term in own))
    keys = " and ".join(dict.fromkeys(term.topology_key for term in own))
    return f"has no pod matching {wanted or 'anything'} in its {keys}, as the pod requires"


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

    def __call__(self, event: bp.Event[Any]) -> list[Any]:
        found = super().__call__(event)
        if event.kind is bp.POD and event.new is None:
            for term in event.object.rules.terms:
                found += self._repelled(term) if _repels(term) else ()
        return found

    def _repelled(self, term: AffinityTerm) -> Iterable[Any]:
        for each in term.labels.requirements:
            if each.operator == "In":
                return [k for v in each.values for k in self._labelled.get((each.key, v), ())]
        return self._keys


def _normalized(sums: Ints) -> bp.Scores:
    """The lowest sum becomes 0 and the highest 100."""
    lowest, highest = min_and_max(scores := sums.astype(np.float64))
    if lowest == highest:
        return 0
    if lowest:
        scores -= lowest
    # Dividing before multiplying keeps kube-scheduler's rounding: 29 of 100 gives 28.
    scores /= highest - lowest
    scores *= float(bp.MAX_SCORE)
    floored: bp.Scores = np.floor(scores, out=scores)
    return floored

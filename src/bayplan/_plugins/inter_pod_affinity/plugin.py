"""Pods that must, or would like to, run near or away from other pods."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, reduce
from operator import and_
from typing import Any

import numpy as np

from bayplan._cluster import Ints, Mask, Node, Nodes
from bayplan._cluster.indexes import affinity_terms
from bayplan._framework import MAX_SCORE, SKIP, Change, Cycle, Event, Plugin, Reject, Scores, Skip
from bayplan._objects import (
    HOSTNAME,
    NAMESPACE,
    NODE,
    POD,
    AffinityTerm,
    Fields,
    Labels,
    Pod,
    PodSelector,
)
from bayplan._objects.selectors import NOTHING

from ..helpers.normalize import extremes
from ..helpers.validation import check_range
from ..helpers.wake_index import by_selector

AFFINITY_NOT_MATCHED = "node(s) didn't match pod affinity rules"
ANTI_AFFINITY_NOT_MATCHED = "node(s) didn't match pod anti-affinity rules"
EXISTING_ANTI_AFFINITY_NOT_MATCHED = "node(s) didn't satisfy existing pods anti-affinity rules"


class AffinityArgs(Fields, frozen=True):
    hard_pod_affinity_weight: int = 1
    ignore_preferred_terms_of_existing_pods: bool = False

    def __post_init__(self) -> None:
        check_range("hardPodAffinityWeight", self.hard_pod_affinity_weight, 0, 100)


class _Rivals(dict[tuple[AffinityTerm, bool], dict[str | None, str]]):
    pass


class InterPodAffinity(Plugin):
    Args = AffinityArgs
    wakes_on = {
        POD: Change.ADDED | Change.DELETED | Change.LABELS,
        NODE: Change.ADDED | Change.DELETED | Change.LABELS,
        NAMESPACE: Change.ADDED | Change.LABELS,
    }
    cheap_filter = True

    def __init__(self) -> None:
        self._selector = lru_cache(4096)(self._resolve)
        self._namespaces = self.handle.watch(NAMESPACE, lambda _: self._selector.cache_clear())

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        if event.kind is NAMESPACE:
            by_label = any(term.namespace_labels != NOTHING for term in pod.rules.terms)
            return by_label or (
                event.old is not None and event.object.metadata.name == pod.namespace
            )
        if event.kind is NODE:
            return True
        old, new = event.old, event.new
        for term in pod.rules.terms:
            if term.required:
                matches = self._selector(term).matches
                before, after = bool(old and matches(old)), bool(new and matches(new))
                # Losing the last target helps too: a self-affine group may then start anew.
                if before != after and (before or term.attracts):
                    return True
        return new is None and bool(self._repelling(event.object.rules.terms, pod))

    def wake_key(self, pod: Pod) -> Hashable:
        return pod.rules.terms, pod.namespace, frozenset(pod.labels.items())

    def wake_index(self, keys: Sequence[Any]) -> Callable[[Event[Any]], Iterable[Any]]:
        selecting = by_selector(keys, lambda key: [t.labels for t in key[0] if t.required])
        labelled: dict[tuple[str, str], list[Any]] = {}
        for key in keys:
            for label in key[2]:
                labelled.setdefault(label, []).append(key)

        def repelled(term: AffinityTerm) -> Iterable[Any]:
            for each in term.labels.requirements:
                if each.operator == "In":
                    return [k for value in each.values for k in labelled.get((each.key, value), ())]
            return keys

        def concerned(event: Event[Any]) -> list[Any]:
            found = selecting(event)
            if event.kind is POD and event.new is None:
                for term in event.object.rules.terms:
                    found += repelled(term) if term.required and not term.attracts else ()
            return found

        return concerned

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Skip | None:
        for term in cycle.pod.rules.terms:
            if term.required:
                return None
        for term in self._terms_selecting(cycle.pod, nodes):
            if term.required and not term.attracts and nodes.carrying(term).any():
                return None
        return SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        pod = cycle.pod
        near = [term for term in pod.rules.terms if term.required and term.attracts]
        checks = [(AFFINITY_NOT_MATCHED, self._far_from_targets(pod, near, nodes))] if near else []
        for term in pod.rules.terms:
            if term.required and not term.attracts:
                rivals = nodes.count(self._selector(term), per=term.topology_key)
                checks.append((ANTI_AFFINITY_NOT_MATCHED, rivals > 0))
        for term in self._terms_selecting(pod, nodes):
            if term.required and not term.attracts:
                checks.append((EXISTING_ANTI_AFFINITY_NOT_MATCHED, nodes.carrying(term) > 0))
        rejects: list[Reject] = []
        failed = None
        for reason, where in checks:  # A node gets only its first reason.
            first = where if failed is None or cycle.thorough else where & ~failed
            rejects.append(Reject(reason, first, reason is not AFFINITY_NOT_MATCHED))
            failed = where if failed is None else failed | where
        return rejects

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        pod = cycle.pod
        own = [
            t
            for t in pod.rules.terms
            if t.required and t.attracts == (reason == AFFINITY_NOT_MATCHED)
        ]
        if reason == AFFINITY_NOT_MATCHED:
            if missing := [t.topology_key for t in own if t.topology_key not in node.labels]:
                return f"lacks the label {missing[0]}, which the pod's affinity needs"
            wanted = reduce(and_, (term.labels for term in own))
            keys = " and ".join(dict.fromkeys(term.topology_key for term in own))
            return f"has no pod matching {wanted or 'anything'} in its {keys}, as the pod requires"
        mine, named = (
            reason == ANTI_AFFINITY_NOT_MATCHED,
            cycle.find(_Rivals) or cycle.save(_Rivals()),
        )
        theirs = self._repelling(self._terms_selecting(pod, self.handle.nodes), pod)
        clashes = []
        for term in own if mine else theirs:
            if (value := node.labels.get(key := term.topology_key)) is None:
                continue
            if (term, mine) not in named:
                named[term, mine] = self._rivals(term, mine)
            if rival := named[term, mine].get(value):
                pair = ("the pod", rival) if mine else (rival, "the pod")
                place = "node" if key == HOSTNAME else key.rpartition("/")[2]
                clashes.append(f"{pair[0]} may not share a {place} with {pair[1]}")
        return "; ".join(dict.fromkeys(clashes)) or None

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        pod = cycle.pod
        pulls: list[tuple[int, Ints]] = []
        for term in pod.rules.terms:
            if not term.required:
                counts = nodes.count(self._selector(term), per=term.topology_key)
                pulls.append((term.weight if term.attracts else -term.weight, counts))
        if not pulls and self.args.ignore_preferred_terms_of_existing_pods:
            return 0
        for term in self._terms_selecting(pod, nodes):
            if not term.required:
                pulls.append((term.weight if term.attracts else -term.weight, nodes.carrying(term)))
            elif term.attracts:
                pulls.append((self.args.hard_pod_affinity_weight, nodes.carrying(term)))
        if not pulls:
            return 0
        pull: Any = None
        for weight, counts in pulls:
            part = counts * weight
            pull = part if pull is None else np.add(pull, part, out=pull)
        lowest, highest = extremes(pull)
        if lowest == highest:
            return 0
        scores = (pull - lowest if lowest else pull).astype(np.float64)
        scores /= float(highest - lowest)
        scores *= float(MAX_SCORE)  # Dividing first keeps upstream's rounding: 29 of 100 gives 28.
        floored: Scores = np.floor(scores, out=scores)
        return floored

    def _far_from_targets(self, pod: Pod, terms: list[AffinityTerm], nodes: Nodes) -> Mask:
        """A target is a pod that matches all the terms."""
        selectors = [self._selector(term) for term in terms]
        listed = [each.namespaces for each in selectors if each.namespaces is not None]
        targets = PodSelector(
            reduce(and_, (each.labels for each in selectors)),
            frozenset.intersection(*listed) if listed else None,
        )
        keys = {term.topology_key for term in terms}
        near: Mask = np.logical_and.reduce([nodes.count(targets, per=key) > 0 for key in keys])
        if targets.matches(pod):
            # The first pod of a group that attracts itself has to go somewhere.
            everywhere = nodes.all
            counted = np.logical_or.reduce([everywhere.has_label(key) for key in keys])
            others: Any = everywhere.count(targets) @ counted
            if nodes.hypothetical:
                others = others + nodes.count(targets) - nodes.actual.count(targets)
            near |= np.logical_and.reduce([nodes.has_label(key) for key in keys]) & (others == 0)
        return ~near

    def _rivals(self, term: AffinityTerm, mine: bool) -> dict[str | None, str]:
        """In each domain, one pod that the term selects or, if it is not `mine`, that has it."""
        nodes, selector = self.handle.nodes, self._selector(term)
        counts = nodes.count(selector) if mine else nodes.holding(affinity_terms, term)
        rivals: dict[str | None, str] = {}
        for host in nodes.take(counts > 0):
            if (domain := host.labels.get(term.topology_key)) not in rivals:
                for other in host.pods:
                    if selector.matches(other) if mine else term in other.rules.terms:
                        rivals[domain] = other.key
                        break
        return rivals

    def _terms_selecting(self, pod: Pod, nodes: Nodes) -> list[AffinityTerm]:
        return nodes.terms_selecting(pod, self._namespace_labels(pod))

    def _repelling(self, terms: Any, pod: Pod) -> list[AffinityTerm]:
        labels = self._namespace_labels(pod)
        return [
            term
            for term in terms
            if term.required
            and not term.attracts
            and term.selects(pod.labels, pod.namespace, labels)
        ]

    def _namespace_labels(self, pod: Pod) -> Labels:
        namespace = self._namespaces.get(pod.namespace)
        return namespace.metadata.labels if namespace else {}

    def _resolve(self, term: AffinityTerm) -> PodSelector:
        """The placed pods that a term of the incoming pod selects."""
        by_label = term.namespace_labels
        if by_label == NOTHING:
            return PodSelector(term.labels, term.namespaces)
        if by_label.matches({}):  # Upstream also tries each pod's namespace as if unlabelled.
            return PodSelector(term.labels, None)
        chosen = (n.metadata.name for n in self._namespaces if by_label.matches(n.metadata.labels))
        return PodSelector(term.labels, term.namespaces.union(chosen))

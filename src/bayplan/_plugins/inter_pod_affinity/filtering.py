"""Required terms: the incoming pod's own, and the anti-affinity of existing pods."""

from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from bayplan._cluster import Mask, Nodes
from bayplan._framework import Cycle, Reject
from bayplan._objects import AffinityTerm, Pod, PodSelector

from .terms import Terms

AFFINITY_NOT_MATCHED = "node(s) didn't match pod affinity rules"
ANTI_AFFINITY_NOT_MATCHED = "node(s) didn't match pod anti-affinity rules"
EXISTING_ANTI_AFFINITY_NOT_MATCHED = "node(s) didn't satisfy existing pods anti-affinity rules"
_CODES = {
    AFFINITY_NOT_MATCHED: "PodAffinityMismatch",
    ANTI_AFFINITY_NOT_MATCHED: "PodAntiAffinityMismatch",
    EXISTING_ANTI_AFFINITY_NOT_MATCHED: "ExistingAntiAffinityMismatch",
}


def filter_nodes(terms: Terms, cycle: Cycle, nodes: Nodes) -> list[Reject]:
    pod = cycle.pod
    checks: list[tuple[str, Mask]] = []
    if affinity := [term for term in pod.rules.terms if term.required and term.attracts]:
        checks.append((AFFINITY_NOT_MATCHED, ~_satisfies_affinity(terms, pod, affinity, nodes)))
    for term in pod.rules.terms:
        if term.required and not term.attracts:
            matching = nodes.count(terms.selectors[term], per=term.topology_key)
            checks.append((ANTI_AFFINITY_NOT_MATCHED, matching > 0))
    for term in terms.of_existing_pods(pod, nodes):
        if term.required and not term.attracts:
            checks.append(
                (
                    EXISTING_ANTI_AFFINITY_NOT_MATCHED,
                    nodes.count_with_term(term, per=term.topology_key) > 0,
                )
            )

    rejects: list[Reject] = []
    failed = None
    for reason, where in checks:  # A node gets only its first reason.
        first = where if failed is None or cycle.thorough else where & ~failed
        # Evicting pods cannot bring a pod that the affinity needs.
        resolvable = reason != AFFINITY_NOT_MATCHED
        rejects.append(Reject(reason, where=first, resolvable=resolvable, code=_CODES[reason]))
        failed = where if failed is None else failed | where
    return rejects


def _satisfies_affinity(terms: Terms, pod: Pod, affinity: list[AffinityTerm], nodes: Nodes) -> Mask:
    """Each term's domain must hold a pod that matches all the terms, not only that one."""
    selectors = [terms.selectors[term] for term in affinity]
    listed = [each.namespaces for each in selectors if each.namespaces is not None]
    targets = PodSelector(
        reduce(and_, (each.labels for each in selectors)),
        frozenset.intersection(*listed) if listed else None,
    )
    keys = {term.topology_key for term in affinity}
    satisfied: Mask = np.logical_and.reduce([nodes.count(targets, per=key) > 0 for key in keys])
    if targets.matches(pod):
        # The first pod of a group with affinity to itself may go to any node that has the keys.
        all_nodes = nodes.all
        counted = np.logical_or.reduce([all_nodes.has_label(key) for key in keys])
        existing: Any = all_nodes.count(targets) @ counted
        if nodes.hypothetical:
            existing = existing + nodes.count(targets) - nodes.actual.count(targets)
        satisfied |= np.logical_and.reduce([nodes.has_label(key) for key in keys]) & (existing == 0)
    return satisfied

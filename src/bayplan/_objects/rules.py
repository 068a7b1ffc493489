"""Where a pod may or would like to run, compiled from its spec. Replicas share one `Rules`."""

from __future__ import annotations

import msgspec

from .meta import Labels
from .podspec import Affinity, PodAffinityTerm, PodSpec, PreferredNodeTerm, TopologySpreadConstraint
from .selectors import NOTHING, NodeSelector, PodSelector, Selector, Value, compile_selector


class AffinityTerm(Value, frozen=True):
    """One pod affinity or anti-affinity term."""

    attracts: bool
    required: bool
    weight: int
    topology_key: str
    labels: Selector
    namespaces: frozenset[str]
    namespace_labels: Selector

    @property
    def selector(self) -> PodSelector:
        """Picks the pods that have the term's labels, in any namespace."""
        return PodSelector(self.labels)

    def selects(self, labels: Labels, namespace: str, namespace_labels: Labels) -> bool:
        return (
            namespace in self.namespaces or self.namespace_labels.matches(namespace_labels)
        ) and self.labels.matches(labels)


class Spread(Value, frozen=True):
    """One topology spread constraint."""

    required: bool
    topology_key: str
    max_skew: int
    min_domains: int
    labels: Selector
    match_label_keys: tuple[str, ...]
    honors_affinity: bool
    honors_taints: bool

    @staticmethod
    def of(constraint: TopologySpreadConstraint) -> Spread:
        return Spread(
            constraint.when_unsatisfiable == "DoNotSchedule",
            constraint.topology_key,
            constraint.max_skew,
            constraint.min_domains,
            compile_selector(constraint.label_selector),
            constraint.match_label_keys,
            constraint.node_affinity_policy == "Honor",
            constraint.node_taints_policy == "Honor",
        )


class Rules(msgspec.Struct, frozen=True, eq=False):
    required_nodes: NodeSelector | None = None
    """nodeSelector and required node affinity together."""
    preferred_nodes: tuple[tuple[int, NodeSelector], ...] = ()
    terms: tuple[AffinityTerm, ...] = ()
    spread: tuple[Spread, ...] = ()


def compile_rules(spec: PodSpec, namespace: str) -> Rules:
    affinity = spec.affinity or Affinity()
    required = NodeSelector.of(spec.node_selector) if spec.node_selector else None
    if affinity.node_affinity.required is not None:
        either = affinity.node_affinity.required.compile()
        required = required & either if required else either
    terms = []
    for attracts, rules in ((True, affinity.pod_affinity), (False, affinity.pod_anti_affinity)):
        terms += [_term(term, namespace, attracts, None) for term in rules.required]
        terms += [
            _term(t.pod_affinity_term, namespace, attracts, t.weight) for t in rules.preferred
        ]
    return Rules(
        required,
        compile_preferences(affinity.node_affinity.preferred),
        tuple(terms),
        tuple(map(Spread.of, spec.topology_spread_constraints)),
    )


def compile_preferences(
    preferred: tuple[PreferredNodeTerm, ...],
) -> tuple[tuple[int, NodeSelector], ...]:
    return tuple((term.weight, NodeSelector((term.preference.compile(),))) for term in preferred)


def _term(term: PodAffinityTerm, home: str, attracts: bool, weight: int | None) -> AffinityTerm:
    by_label = term.namespace_selector
    return AffinityTerm(
        attracts,
        weight is None,
        weight or 0,
        term.topology_key,
        compile_selector(term.label_selector),
        frozenset(term.namespaces or ([home] if by_label is None else [])),
        NOTHING if by_label is None else compile_selector(by_label),
    )

"""Spread, affinity and anti-affinity, over the domains that exist and those that pools offer.

A planned node may not have its zone yet. A pod on it counts for spread and affinity only once it
has, and for anti-affinity in every zone that the node could still be in.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from bayplan._cluster import Ints, Nodes, SelectorIndex
from bayplan._objects import (
    HOSTNAME,
    NAMESPACE,
    AffinityTerm,
    NodeSelector,
    Pod,
    PodSelector,
    Requirement,
    Selector,
    Spread,
    Toleration,
)
from bayplan._objects.taints import untolerated
from bayplan._world.world import World

from .hosts import Host, Options
from .offers import ALIASES, LaunchablePool, normalized


class TopologyGroup:
    """One constraint or term, shared by all pods that have it, with its count in each domain."""

    def __init__(self, kind: Literal["spread", "affinity", "anti-affinity"], key: str) -> None:
        self.kind, self.key = kind, ALIASES.get(key, key)
        self.counts = Counter[str]()
        self.max_skew = self.min_domains = 1
        self.nodes: NodeSelector | None = None
        self.tolerations: tuple[Toleration, ...] | None = None
        """With `nodes`, they pick the nodes whose pods count."""
        self.is_used = False

    def __str__(self) -> str:
        return f"{'topology' if self.kind == 'spread' else 'pod'} {self.kind} by {self.key}"

    def narrow(
        self, options: Options, before: Options, asked: Sequence[Requirement], counts_self: bool
    ) -> Options:
        """The node, in the domains that may take the pod. `asked` is the pod's node affinity.

        Each rule chooses from the node as it was `before` any of the pod's rules narrowed it.
        """
        key, counts = self.key, self.counts
        asked, left = [each for each in asked if each.key == key], options.values(key)

        def within(domains: list[str]) -> Options:
            return options.limited_to(key, left.intersection(domains))

        def is_wanted(domain: str) -> bool:
            return all(each.accepts(domain) for each in asked)

        def emptiest(domains: list[str]) -> list[str]:
            """Karpenter draws among ties, and draws again for the next pod if it was unlucky."""
            if len(domains) < 2:
                return domains
            return [min(domains, key=lambda d: (counts[d], not within([d]).offers, d))]

        own = [each for each in before.values(key) if each is not None]
        if self.kind == "anti-affinity":
            return within([each for each in own if not counts[each]])
        if self.kind == "affinity":
            if (domains := [each for each in own if counts[each]]) or not counts_self:
                return within(domains)
            is_first = not (self.is_used and any(n and is_wanted(d) for d, n in counts.items()))
            return within(emptiest(own) if is_first else [])  # The first may go anywhere.
        wanted = [] if key == HOSTNAME else [n for d, n in counts.items() if is_wanted(d)]
        most = (min(wanted) if len(wanted) >= self.min_domains else 0) + self.max_skew
        return within(emptiest([each for each in own if counts[each] + counts_self <= most]))

    def count(self, host: Host) -> None:
        options = host.options
        domains = [each for each in options.values(self.key) if each is not None]
        if self.kind != "anti-affinity" and len(domains) > 1:
            return
        if self.tolerations is not None and untolerated(host.taints, self.tolerations):
            return
        terms = self.nodes.terms if self.nodes else ()
        if not terms or any(options.can_meet(normalized(t.labels.requirements)) for t in terms):
            self.counts.update(domains)
            self.is_used = True


class Topology:
    """All rules must have been made before the first pod is counted."""

    def __init__(self, world: World, pools: Sequence[LaunchablePool]) -> None:
        self._world, self._pools, self._nodes = world, pools, Nodes(world.scheduler.cluster)
        self._rules: dict[Hashable, TopologyGroup] = {}
        self._counting = SelectorIndex[TopologyGroup]()
        self._repelling = SelectorIndex[TopologyGroup]()

    def of_spread(self, pod: Pod, spread: Spread) -> TopologyGroup:
        own = {key: pod.labels[key] for key in spread.match_label_keys if key in pod.labels}
        labels = spread.labels & Selector.of(own)
        nodes = pod.rules.required_nodes if spread.honors_affinity else None
        tolerations = pod.spec.tolerations if spread.honors_taints else None
        if (name := (spread, labels, pod.namespace, nodes, tolerations)) not in self._rules:
            rule = self._rules[name] = TopologyGroup("spread", spread.topology_key)
            rule.max_skew, rule.min_domains = spread.max_skew, spread.min_domains
            rule.nodes, rule.tolerations = nodes, tolerations
            self._follow(rule, labels, frozenset([pod.namespace]))
        return self._rules[name]

    def of_term(self, term: AffinityTerm) -> TopologyGroup:
        if term not in self._rules:
            self._rules[term] = TopologyGroup(
                "affinity" if term.attracts else "anti-affinity", term.topology_key
            )
            self._follow(self._rules[term], term.labels, self._namespaces_of(term))
        return self._rules[term]

    def of_owners(self, terms: Iterable[AffinityTerm]) -> Iterator[TopologyGroup]:
        """Required anti-affinity works both ways. These rules count the pods that have a term."""
        for term in (each for each in terms if each.required and not each.attracts):
            if (term, "owners") not in self._rules:
                rule = self._rules[term, "owners"] = TopologyGroup(
                    "anti-affinity", term.topology_key
                )
                self._add_counts(rule, self._nodes.count_with_term(term))
                self._repelling.add(rule, term.labels, self._namespaces_of(term))
            yield self._rules[term, "owners"]

    def placed_terms(self, pod: Pod) -> list[AffinityTerm]:
        """Those of the cluster's pods that select this one."""
        return self._nodes.terms_selecting(pod, self._namespaces.get(pod.namespace, {}))

    def counting(self, pod: Pod) -> list[TopologyGroup]:
        return self._counting.matching(pod.namespace, pod.labels)

    def repelling(self, pod: Pod) -> list[TopologyGroup]:
        return self._repelling.matching(pod.namespace, pod.labels)

    @cached_property
    def _namespaces(self) -> dict[str, dict[str, str]]:
        found = self._world.api.objects[NAMESPACE]
        return {name: each.metadata.labels for (_, name), each in found.items()}

    def _namespaces_of(self, term: AffinityTerm) -> frozenset[str]:
        named = self._namespaces.items()
        return term.namespaces | {n for n, labels in named if term.namespace_labels.matches(labels)}

    def _follow(self, rule: TopologyGroup, labels: Selector, namespaces: frozenset[str]) -> None:
        self._counting.add(rule, labels, namespaces)
        self._add_counts(rule, self._nodes.count(PodSelector(labels, namespaces, False)))

    def _add_counts(self, rule: TopologyGroup, by_node: Ints) -> None:
        nodes, key, tolerations = self._nodes, rule.key, rule.tolerations
        counted = nodes.matches(rule.nodes) & nodes.has_label(key)
        if tolerations is not None and len(nodes):
            counted &= nodes.map_taints(lambda taints: not untolerated(taints, tolerations))
        for row in np.flatnonzero(counted & (by_node > 0)).tolist():
            rule.counts[nodes[row].labels[key]] += int(by_node[row])
            rule.is_used = True
        if rule.kind == "spread" and key != HOSTNAME:  # An empty domain sets the least count.
            domains = set(nodes.map_label(key, str)[counted].tolist()) if len(nodes) else set()
            for pool in self._pools:
                is_barred = tolerations is not None and untolerated(pool.spec.taints, tolerations)
                domains |= set() if is_barred or pool.is_open(key) else pool.values(key) - {None}
            rule.counts.update(dict.fromkeys(domains, 0))

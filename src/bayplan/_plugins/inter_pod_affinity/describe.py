"""For `explain`: which label or which other pod keeps a pod off a node."""

from functools import reduce
from operator import and_

from bayplan._cluster import Node, Nodes
from bayplan._framework import Cycle
from bayplan._objects import HOSTNAME, AffinityTerm, Pod

from .terms import Terms


class _Examples(dict[tuple[AffinityTerm, bool], dict[str | None, str]]):
    """What `_example_by_domain` gave, kept for the cycle because each node asks."""


def describe_affinity(pod: Pod, node: Node) -> str:
    own = [term for term in pod.rules.terms if term.required and term.attracts]
    if missing := [term.topology_key for term in own if term.topology_key not in node.labels]:
        return f"lacks the label {missing[0]}, which the pod's affinity needs"
    wanted = reduce(and_, (term.labels for term in own))
    keys = " and ".join(dict.fromkeys(term.topology_key for term in own))
    return f"has no pod matching {wanted or 'anything'} in its {keys}, as the pod requires"


def describe_anti_affinity(
    terms: Terms, cycle: Cycle, node: Node, all_nodes: Nodes, own: bool
) -> str | None:
    """`own` says whose terms are in the way: the incoming pod's, or existing pods'."""
    pod, examples = cycle.pod, cycle.find(_Examples) or cycle.save(_Examples())
    if own:
        repelling = [term for term in pod.rules.terms if term.required and not term.attracts]
    else:
        repelling = terms.repelling(terms.of_existing_pods(pod, all_nodes), pod)
    conflicts = []
    for term in repelling:
        if (value := node.labels.get(key := term.topology_key)) is None:
            continue
        if (term, own) not in examples:
            examples[term, own] = _example_by_domain(terms, term, all_nodes, own)
        if other := examples[term, own].get(value):
            first, second = ("the pod", other) if own else (other, "the pod")
            domain = "node" if key == HOSTNAME else key.rpartition("/")[2]
            conflicts.append(f"{first} may not share a {domain} with {second}")
    return "; ".join(dict.fromkeys(conflicts)) or None


def _example_by_domain(
    terms: Terms, term: AffinityTerm, nodes: Nodes, own: bool
) -> dict[str | None, str]:
    """In each domain, one pod that an `own` term selects, or else one pod that has the term."""
    selector = terms.selectors[term]
    counts = nodes.count(selector) if own else nodes.count_with_term(term)
    examples: dict[str | None, str] = {}
    for node in nodes.take(counts > 0):
        if (domain := node.labels.get(term.topology_key)) not in examples:
            for other in node.pods:
                if selector.matches(other) if own else term in other.rules.terms:
                    examples[domain] = other.key
                    break
    return examples

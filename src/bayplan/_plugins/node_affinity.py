"""A pod's nodeSelector and node affinity, and what the profile adds to them."""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

import bayplan as bp
import bayplan.objects as k8s

from .helpers import Doc, Floats, Mask, check_qualified_name, default_normalize, spec_alone

NODE_AFFINITY_NOT_MATCHED = "node(s) didn't match Pod's node affinity/selector"
ENFORCED_AFFINITY_NOT_MATCHED = "node(s) didn't match scheduler-enforced node affinity"
_TERMS_CONFLICT = bp.Reject(
    "pod affinity terms conflict", resolvable=False, code="NodeNameConflict"
)

Preferences = tuple[tuple[int, k8s.NodeSelector], ...]


class NodeAffinityArgs(k8s.Fields, frozen=True):
    added_affinity: k8s.NodeAffinity | None = None

    def __post_init__(self) -> None:
        if (added := self.added_affinity) is not None:
            required = added.required.node_selector_terms if added.required else ()
            for term in (*required, *(each.preference for each in added.preferred if each.weight)):
                _check_term(term)


class NodeAffinity(bp.Plugin):
    Args = NodeAffinityArgs
    wakes_on = {bp.NODE: bp.Change.ADDED | bp.Change.LABELS}
    cheap_filter = True
    shape_key = spec_alone

    def __init__(self) -> None:
        added = self.args.added_affinity or k8s.NodeAffinity()
        self._enforced = added.required.compile() if added.required else None
        self._preferred = k8s.compile_preferences(added.preferred)

    def could_help(self, pod: bp.Pod, event: bp.Event[bp.NodeObject]) -> bool:
        def matches(node: bp.NodeObject) -> bool:
            selectors = (self._enforced, pod.rules.required_nodes)
            return all(s.matches(node.name, node.labels) for s in selectors if s is not None)

        return matches(event.object) and not (event.old and matches(event.old))

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return pod.rules.required_nodes

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | bp.Only | bp.Skip | None:
        if (required := cycle.pod.rules.required_nodes) is None:
            return bp.SKIP if self._enforced is None else None
        if (names := _named_nodes(required)) is None:
            return None
        return bp.Only(names) if names else _TERMS_CONFLICT

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        rejects, allowed = [], None
        if self._enforced is not None:
            allowed = nodes.matches(self._enforced)
            rejects.append(_reject(ENFORCED_AFFINITY_NOT_MATCHED, ~allowed))
        if (required := cycle.pod.rules.required_nodes) is not None:
            unmatched = ~nodes.matches(required)
            if allowed is not None and not cycle.thorough:
                unmatched &= allowed  # A node gets only its first reason.
            rejects.append(_reject(NODE_AFFINITY_NOT_MATCHED, unmatched))
        return rejects

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        enforced = reason == ENFORCED_AFFINITY_NOT_MATCHED
        selector = self._enforced if enforced else cycle.pod.rules.required_nodes
        if selector is None or not (enforced or reason == NODE_AFFINITY_NOT_MATCHED):
            return None
        whose = "the scheduler profile" if enforced else "the pod"
        terms = tuple(
            t for t in selector.terms if not t.labels.requirements >= k8s.NOTHING.requirements
        )
        if not terms:
            return f"{whose} requires only empty or invalid terms, which match no node"
        fields = {"metadata.name": node.name}
        unmet = (
            _label_faults(term.labels, node, whose)
            + [f"is not a node that {whose} asks for by name"] * (not term.name.matches(fields))
            for term in terms
        )
        others = "; nor does it meet any other of its terms" * (len(terms) > 1)
        closest: list[str] = min(unmet, key=len)
        return ", and ".join(closest) + others

    def suggest_fixes(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> Iterator[bp.Suggestion]:
        if reason != NODE_AFFINITY_NOT_MATCHED:
            return
        spec = cycle.pod.spec
        for key, value in spec.node_selector.items():
            if node.labels.get(key) != value:
                text = f"drop {key}={value} from the pod's nodeSelector"
                yield bp.Suggestion(text, partial(_drop_selector, key), cost=1.5)
        required = spec.affinity.node_affinity.required if spec.affinity else None
        # A term that names another node, as a DaemonSet's may, is not to be widened.
        terms = [
            (_unmet(term, node), index)
            for index, term in enumerate(required.node_selector_terms if required else ())
            if term.compile().name.matches({"metadata.name": node.name})
        ]
        unmet, index = min(terms, key=lambda pair: len(pair[0]), default=([], 0))
        for each in unmet:
            rule = f"the ban on {each.key}" if each.operator == "DoesNotExist" else each
            text = f"drop {rule} from the pod's required node affinity"
            yield bp.Suggestion(text, partial(_drop_requirement, index, each), cost=1.5)

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        pod = cycle.pod
        if not (pod.rules.preferred_nodes or self._preferred):
            return 0
        for term in pod.spec.affinity.node_affinity.preferred if pod.spec.affinity else ():
            if term.weight and (fault := term.preference.fault):
                raise bp.SchedulingError(f"preferred node affinity: {fault}")
        preferences = self._preferred + pod.rules.preferred_nodes
        return default_normalize(nodes.remember(_preference_sum, preferences))

    def describe_score(self, cycle: bp.Cycle, node: bp.Node) -> str:
        preferred = cycle.pod.rules.preferred_nodes
        met = [str(each) for _, each in preferred if each.matches(node.name, node.labels)]
        return f"meets {' and '.join(met) or 'no preference of the pod'}"

    def _is_node_local(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bool:
        return not (cycle.pod.rules.preferred_nodes or self._preferred)


def _reject(reason: str, where: Mask) -> bp.Reject:
    enforced = reason == ENFORCED_AFFINITY_NOT_MATCHED
    code = "EnforcedNodeAffinityMismatch" if enforced else "NodeAffinityMismatch"
    return bp.Reject(reason, where=where, resolvable=False, code=code)


def _preference_sum(nodes: bp.Nodes, preferences: Preferences) -> Floats:
    total = np.zeros(len(nodes))
    for weight, selector in preferences:
        total += weight * nodes.matches(selector)
    return total


def _named_nodes(selector: k8s.NodeSelector) -> set[str] | None:
    """The nodes that the selector names, as a DaemonSet's does; None if others may match."""
    names: set[str] = set()
    for term in selector.terms:
        listed = [r.values for r in term.name.requirements if r.operator == "In"]
        if not listed:
            return None
        names |= frozenset.intersection(*listed)
    return names if selector.terms else None


def _check_term(term: k8s.NodeSelectorTerm) -> None:
    if term.fault:
        raise ValueError(f"addedAffinity: {term.fault}")
    for expression in term.match_expressions:
        check_qualified_name("addedAffinity", expression.key)
    for expression in term.match_fields:
        if expression.operator not in ("In", "NotIn") or len(expression.values) != 1:
            raise ValueError("addedAffinity: matchFields takes In or NotIn, with one value")


def _label_faults(selector: k8s.Selector, node: bp.Node, whose: str) -> list[str]:
    lacking, forbidden = [], []
    for each in sorted(selector.requirements, key=str):
        if each.accepts(value := node.labels.get(each.key)):
            continue
        if each.operator in ("NotIn", "DoesNotExist"):
            forbidden.append(f"{each.key}={value}" if each.values else each.key)
        elif each.operator == "In":
            lacking.append(f"{each.key}={' or '.join(sorted(each.values))}")
        else:
            lacking.append(str(each))
    return [
        f"{verb} the label{'s' * (len(labels) > 1)} {' and '.join(labels)}, which {whose} {rule}"
        for verb, labels, rule in (("lacks", lacking, "requires"), ("has", forbidden, "forbids"))
        if labels
    ]


def _unmet(term: k8s.NodeSelectorTerm, node: bp.Node) -> list[k8s.Requirement]:
    every = (
        k8s.Requirement(e.key, e.operator, frozenset(e.values)) for e in term.match_expressions
    )
    return [each for each in every if not each.accepts(node.labels.get(each.key))]


def _drop_selector(key: str, pod: Doc) -> None:
    del pod["spec"]["nodeSelector"][key]


def _drop_requirement(index: int, unwanted: k8s.Requirement, pod: Doc) -> None:
    affinity = pod["spec"]["affinity"]["nodeAffinity"]
    term = affinity[k8s.REQUIRED]["nodeSelectorTerms"][index]
    term["matchExpressions"] = [
        each
        for each in term["matchExpressions"]
        if k8s.Requirement(each["key"], each["operator"], frozenset(each.get("values") or ()))
        != unwanted
    ]
    if not (term["matchExpressions"] or term.get("matchFields")):  # It would match no node.
        del affinity[k8s.REQUIRED]

"""Changes to a pod or a node that might lift a built-in plugin's blocker. These are guesses:
`fixes` tries each one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from bayplan._cluster import Node
from bayplan._objects import UNSCHEDULABLE_TAINT, Doc, Pod, Requirement, Taint, nanos
from bayplan._objects.podspec import PREFERRED, REQUIRED, Affinity, PodAffinityTerm
from bayplan._objects.quantity import NANO, amount, spelt
from bayplan._objects.selectors import NodeSelectorTerm, compile_selector
from bayplan._objects.taints import untolerated
from bayplan._plugins import (
    AFFINITY_NOT_MATCHED,
    ANTI_AFFINITY_NOT_MATCHED,
    NODE_AFFINITY_NOT_MATCHED,
)

from .blockers import Cause

_MIB = 2**20


class Change(NamedTuple):
    text: str
    topic: str
    """Changes with one topic differ only in degree, or in the node."""
    edit: Callable[[Doc], object]
    cost: float = 1
    """How drastic it is."""
    on_node: bool = False
    """Whether `edit` takes the node's document rather than the pod's."""
    on_replicas: bool = False
    """Whether the pod's running replicas get the edit too."""


Alternatives = list[Change]
"""Ways to lift one blocker, the mildest first."""


def suggestions(cause: Cause, pod: Pod, node: Node) -> list[Alternatives]:
    suggest = _SUGGESTIONS.get(cause.plugin)
    return list(suggest(pod, node, cause.reason)) if suggest else []


def exactly(resource: str, size: int, *, up: bool = False) -> tuple[int, str]:
    """A round amount near `size`, and a quantity that means just that."""
    if resource != "cpu" and size >= _MIB:
        size = -(-size // _MIB) * _MIB if up else size // _MIB * _MIB
    for quantity in (spelt(resource, size), f"{size // _MIB}Mi"):
        if amount(resource, quantity) == size:
            return size, quantity
    return size, str(size)


def _remove_gates(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates)
    text = f"remove the scheduling gate {gates}"
    yield [Change(text, "gates", lambda document: document["spec"].pop("schedulingGates"))]


def _lower_request(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    resource = reason.removeprefix("Insufficient ")
    asked, overhead = pod.request(resource), nanos(pod.spec.overhead.get(resource, 0))
    size, quantity = exactly(resource, max(node.free(resource), 0))
    if not (size < asked and nanos(quantity) > overhead):
        return
    before = asked * (NANO // 1000 if resource == "cpu" else NANO) - overhead

    def shrink(document: Doc) -> None:
        spec = document["spec"]
        for part in (spec, *spec.get("containers", ()), *spec.get("initContainers", ())):
            if resource in (requests := (part.get("resources") or {}).get("requests") or {}):
                share = nanos(requests[resource]) * (nanos(quantity) - overhead) // before
                requests[resource] = f"{share}n"

    text = f"lower the pod's {resource} request from {spelt(resource, asked)} to {quantity}"
    yield [Change(text, resource, shrink, cost=0.5 + 3 * (1 - size / asked))]


def _uncordon(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    def uncordon(document: Doc) -> None:
        document["spec"]["unschedulable"] = False
        _untaint(UNSCHEDULABLE_TAINT, document)

    yield [Change(f"uncordon {node.name}", "cordon", uncordon, on_node=True)]


def _tolerate_or_untaint(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    for taint in untolerated(node.taints, pod.spec.tolerations):
        if taint == UNSCHEDULABLE_TAINT:
            yield from _uncordon(pod, node, reason)
        elif taint.effect == "PreferNoSchedule":
            continue
        elif taint.key.startswith("node.kubernetes.io/"):  # A fault to repair, not tolerate
            text = f"bring {node.name} back to health, so that it loses the taint {taint}"
            yield [Change(text, taint.key, partial(_untaint, taint), cost=1.5, on_node=True)]
        else:
            cost = 3 if taint.key == "node-role.kubernetes.io/control-plane" else 1
            text = f"tolerate the taint {taint}"
            yield [Change(text, str(taint), partial(_tolerate, taint), cost)]


def _untaint(taint: Taint, document: Doc) -> None:
    taints = document["spec"].get("taints") or ()
    document["spec"]["taints"] = [each for each in taints if each["key"] != taint.key]


def _tolerate(taint: Taint, document: Doc) -> None:
    toleration = {"key": taint.key, "value": taint.value, "effect": taint.effect}
    document["spec"]["tolerations"] = [*(document["spec"].get("tolerations") or ()), toleration]


def _loosen_selectors(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    if reason != NODE_AFFINITY_NOT_MATCHED:
        return
    for key, value in pod.spec.node_selector.items():
        if node.labels.get(key) != value:
            text = f"drop {key}={value} from the pod's nodeSelector"
            yield [Change(text, f"selector {key}", partial(_drop_selector, key), cost=1.5)]
    required = (pod.spec.affinity or Affinity()).node_affinity.required
    # A term that names its node, as a DaemonSet's does, is not to be widened.
    terms = [
        (_unmet(term, node), index)
        for index, term in enumerate(required.node_selector_terms if required else ())
        if term.compile().name.matches({"metadata.name": node.name})
    ]
    unmet, index = min(terms, key=lambda pair: len(pair[0]), default=([], 0))
    for each in unmet:
        text = f"drop {each} from the pod's required node affinity"
        yield [Change(text, f"affinity {each}", partial(_drop_requirement, index, each), cost=1.5)]


def _unmet(term: NodeSelectorTerm, node: Node) -> list[Requirement]:
    every = (Requirement(e.key, e.operator, frozenset(e.values)) for e in term.match_expressions)
    return [each for each in every if not each.accepts(node.labels.get(each.key))]


def _drop_selector(key: str, document: Doc) -> None:
    del document["spec"]["nodeSelector"][key]


def _drop_requirement(index: int, unwanted: Requirement, document: Doc) -> None:
    affinity = document["spec"]["affinity"]["nodeAffinity"]
    term = affinity[REQUIRED]["nodeSelectorTerms"][index]
    term["matchExpressions"] = [
        each
        for each in term["matchExpressions"]
        if Requirement(each["key"], each["operator"], frozenset(each.get("values") or ()))
        != unwanted
    ]
    if not (term["matchExpressions"] or term.get("matchFields")):  # It would match no node.
        del affinity[REQUIRED]


def _give_up_ports(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    def release(port: int, document: Doc) -> None:
        spec = document["spec"]
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
            ports = container.get("ports") or ()
            container["ports"] = [each for each in ports if each.get("hostPort") != port]

    for port in dict.fromkeys(port for _, port, _ in pod.demand.host_ports):
        yield [Change(f"do without host port {port}", f"port {port}", partial(release, port), 2)]


def _soften_affinity(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    affinity = pod.spec.affinity or Affinity()
    if reason == AFFINITY_NOT_MATCHED:
        field, what, terms = "podAffinity", "affinity", affinity.pod_affinity.required
    else:
        field, what, terms = "podAntiAffinity", "anti-affinity", affinity.pod_anti_affinity.required
    # The other reason is that running pods repel this one. Replicas do so with its own terms.
    on_replicas = reason not in (AFFINITY_NOT_MATCHED, ANTI_AFFINITY_NOT_MATCHED)

    def prefer(index: int, document: Doc) -> None:
        rules = document["spec"]["affinity"][field]
        preferred = {"weight": 100, "podAffinityTerm": rules[REQUIRED][index]}
        rules[PREFERRED] = [*(rules.get(PREFERRED) or ()), preferred]
        del rules[REQUIRED][index]

    for index, term in reversed(list(enumerate(terms))):  # so that no edit shifts a later one's
        text = f"make the pod's {what} to {_target(term)} preferred instead of required"
        text += ", in its running replicas too" * on_replicas
        edit = partial(prefer, index)
        yield [Change(text, f"{field} {index}", edit, 1.5 + on_replicas, on_replicas=on_replicas)]


def _target(term: PodAffinityTerm) -> str:
    return f"{str(compile_selector(term.label_selector)) or 'any pod'} by {term.topology_key}"


def _relax_spread(pod: Pod, node: Node, reason: str) -> Iterator[Alternatives]:
    def write(index: int, field: str, value: Any, document: Doc) -> None:
        document["spec"]["topologySpreadConstraints"][index][field] = value

    for index, each in enumerate(pod.spec.topology_spread_constraints):
        if each.when_unsatisfiable == "DoNotSchedule":
            steps = (
                ("nodeTaintsPolicy", "Honor", 0.5),
                *(("maxSkew", each.max_skew + more, 1.0) for more in (1, 2, 3)),
                ("whenUnsatisfiable", "ScheduleAnyway", 1.5),
            )
            yield [
                Change(
                    f"set {field}: {value} on the pod's spread over {each.topology_key}",
                    f"spread {index}",
                    partial(write, index, field, value),
                    cost,
                )
                for field, value, cost in steps
            ]


_SUGGESTIONS: dict[str, Callable[[Pod, Node, str], Iterator[Alternatives]]] = {
    "SchedulingGates": _remove_gates,
    "NodeResourcesFit": _lower_request,
    "NodeUnschedulable": _uncordon,
    "TaintToleration": _tolerate_or_untaint,
    "NodeAffinity": _loosen_selectors,
    "NodePorts": _give_up_ports,
    "InterPodAffinity": _soften_affinity,
    "PodTopologySpread": _relax_spread,
}

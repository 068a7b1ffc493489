"""What a pod asks of a node, in the steps by which Karpenter gives up its preferences."""

from collections.abc import Iterator
from typing import NamedTuple

from bayplan._objects import (
    HOSTNAME,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Pod,
    Requirement,
    Selector,
    Toleration,
    all_claims,
    volume_node_affinity,
)
from bayplan._objects.demand import Demand
from bayplan._world.api import InMemoryApi

from .hosts import Disk
from .offers import normalized
from .topology import Topology, TopologyGroup

Requirements = tuple[Requirement, ...]

_SOFT_TAINTS = Toleration(operator="Exists", effect="PreferNoSchedule")
_MOST_VOLUME_PLACES = 256


class Relaxation(NamedTuple):
    """A pod with some of its preferences given up. Pods at equal steps fare alike."""

    demand: Demand
    tolerations: tuple[Toleration, ...]
    required: Requirements
    preferred: Requirements
    volume_places: tuple[Requirements, ...]
    """Any one of them will do."""
    rules: tuple[TopologyGroup, ...]


class UnservableError(Exception):
    """Karpenter passes the pod over. The text says why."""


def relaxations(
    pod: Pod, api: InMemoryApi, topology: Topology, has_soft_taints: bool
) -> list[Relaxation]:
    """The most demanding comes first. Every preference is first tried as a requirement."""
    rules, selector = pod.rules, pod.rules.required_nodes
    if pod.spec.resource_claims:
        raise UnservableError("it passes over pods with resource claims")
    if selector and any(term.name.requirements for term in selector.terms):
        raise UnservableError("it passes over pods whose node affinity has matchFields")
    terms = [normalized(term.labels.requirements) for term in selector.terms] if selector else []
    by_weight = sorted(rules.preferred_nodes, key=lambda each: -each[0])
    preferred = [normalized(each.terms[0].labels.requirements) for _, each in by_weight]
    optional = sorted((t for t in rules.terms if not t.required), key=lambda term: -term.weight)
    affinities = [topology.of_term(t) for t in sorted(optional, key=lambda term: not term.attracts)]
    spreads = [topology.of_spread(pod, each) for each in rules.spread if not each.required]
    firm_spreads = [topology.of_spread(pod, each) for each in rules.spread if each.required]
    firm_terms = [topology.of_term(term) for term in rules.terms if term.required]
    places, terms = _volume_places(pod, api), terms or [()]

    def step() -> Relaxation:
        every = *firm_terms, *affinities, *firm_spreads, *spreads  # Spread settles ties last.
        first = preferred[0] if preferred else ()
        return Relaxation(pod.demand, pod.spec.tolerations, terms[0], first, places, every)

    steps = [step()]
    for choices, kept in ((terms, 1), (affinities, 0), (preferred, 0), (spreads, 0)):
        while len(choices) > kept:
            del choices[0]
            steps.append(step())
    if has_soft_taints:
        steps.append(steps[-1]._replace(tolerations=(*pod.spec.tolerations, _SOFT_TAINTS)))
    return steps


def disks(pod: Pod, api: InMemoryApi) -> Iterator[Disk]:
    for name in all_claims(pod):
        if claim := api.find(VOLUME_CLAIM, name, pod.namespace):
            volume = api.find(VOLUME, claim.spec.volume_name)
            if volume and volume.spec.csi:
                yield volume.spec.csi.driver, f"{pod.namespace}/{name}"
            elif storage_class := api.find(STORAGE_CLASS, claim.class_name):
                yield storage_class.provisioner, f"{pod.namespace}/{name}"


def _volume_places(pod: Pod, api: InMemoryApi) -> tuple[Requirements, ...]:
    places = [Selector()]
    for name in all_claims(pod):
        if own := _places_of_claim(api, name, pod.namespace):
            places = list(dict.fromkeys(first & second for first in places for second in own))
        if len(places) > _MOST_VOLUME_PLACES:
            raise UnservableError(
                f"bayplan tries at most {_MOST_VOLUME_PLACES} combinations of volumes' topologies"
            )
    return tuple(normalized(each.requirements) for each in places)


def _places_of_claim(api: InMemoryApi, name: str, namespace: str) -> list[Selector]:
    claim = api.find(VOLUME_CLAIM, name, namespace)
    if claim is None or claim.metadata.deletion_timestamp:
        raise UnservableError(f"the claim {name} is missing or being deleted")
    if claim.spec.volume_name:
        if not (claim.bound and (volume := api.find(VOLUME, claim.spec.volume_name))):
            raise UnservableError(f"the claim {name} is not bound to a volume that exists")
        terms = [term.labels for term in volume_node_affinity(volume).terms]
        # Karpenter overlooks a local volume's hostname, and launches a node that is of no use.
        if all(
            any(r.key == HOSTNAME and r.operator == "In" for r in t.requirements) for t in terms
        ):
            raise UnservableError(f"the volume of the claim {name} is tied to its node")
        return terms
    if not ((storage_class := api.find(STORAGE_CLASS, claim.class_name)) and storage_class.waits):
        raise UnservableError(f"the claim {name} is unbound, and no class of it waits for a node")
    return [
        Selector(frozenset(Requirement(e.key, "In", frozenset(e.values)) for e in expressions))
        for term in storage_class.allowed_topologies
        if (expressions := term.match_label_expressions)
    ]

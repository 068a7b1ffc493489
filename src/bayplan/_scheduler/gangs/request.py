"""What a gang asks for now: the members that wait, and which of them must stay together."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

from bayplan._cluster import Nodes
from bayplan._framework import Gang
from bayplan._objects import AffinityTerm, Pod

Keys = tuple[str, ...]
"""Node labels."""
Topology = tuple[Keys, Keys]
"""The required labels, and the preferred ones."""


@dataclass(eq=False)
class PodSet:
    """Members that are to share a domain of some node labels. Without any, they may go anywhere."""

    members: list[Pod]
    required: Keys = ()
    preferred: Keys = ()
    placed: list[Pod] = field(default_factory=list)
    """Their peers that have a node, and so have settled the domain."""

    @property
    def is_confined(self) -> bool:
        return bool(self.required or self.preferred)

    @cached_property
    def shapes(self) -> list[list[Pod]]:
        return by_shape(self.members)


@dataclass(eq=False)
class GangRequest:
    """A pod outside any gang is a gang of one here, when it preempts or asks where it would go."""

    pod: Pod
    """The member in whose turn the gang is tried."""
    gang: Gang
    plugin: str
    """The plugin that declared the gang, if any."""
    pending: list[Pod]
    """The largest first, as small ones would take the edge off every hole."""
    placed: list[Pod]
    nominations: dict[str, str]
    """By uid, the nodes that hold room for members."""
    pod_sets: list[PodSet] = field(default_factory=list)
    """Only the last may be one that is not confined."""

    @property
    def needed(self) -> int:
        return max(self.gang.min_count - len(self.placed), 1)

    @property
    def spare(self) -> int:
        """How many of the waiting members may stay without a node."""
        return len(self.pending) - self.needed


def shape_of(pod: Pod) -> Hashable:
    """Equal for pods that count alike, also under their own anti-affinity."""
    terms = pod.rules.terms
    own_terms = terms and tuple(term for term in terms if term.required and _selects(term, pod))
    return pod.demand, pod.rules, pod.spec.tolerations, own_terms


def by_shape(pods: Iterable[Pod]) -> list[list[Pod]]:
    shapes: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        shapes.setdefault(shape_of(pod), []).append(pod)
    return list(shapes.values())


class PodSizes:
    """A pod's size is its largest share of any resource of the cluster."""

    def __init__(self, nodes: Nodes) -> None:
        self._total = cache(lambda name: float(nodes.allocatable(name).sum(dtype=float)) or 1e30)
        self._sizes: dict[object, float] = {}

    def of(self, pod: Pod) -> float:
        if (size := self._sizes.get(pod.demand)) is None:
            shares = (amount / self._total(name) for name, amount in pod.requests.items())
            size = self._sizes[pod.demand] = max(shares, default=0) + 1e-3 / self._total("pods")
        return size


def in_rank_order(pod: Pod) -> tuple[int, str]:
    """`worker-9` before `worker-10`."""
    return len(pod.name), pod.name


def pod_sets_of(
    request: GangRequest, topology_of: Callable[[Pod], Topology], nodes: Nodes
) -> list[PodSet]:
    """Members whose plugin names no topology may still be confined by affinity among them."""
    pod_sets: dict[Topology, PodSet] = {}
    for pod in request.pending:
        topology = topology_of(pod)
        pod_sets.setdefault(topology, PodSet([], *topology)).members.append(pod)
    for pod in request.placed:
        if pod_set := pod_sets.get(topology_of(pod)):
            pod_set.placed.append(pod)
    free = pod_sets.pop(((), ()), PodSet([]))
    confined = [*pod_sets.values()]
    for pod_set in confined:
        keys = (term.topology_key for _, terms in _attracted(pod_set.members) for term in terms)
        pod_set.preferred += tuple(
            key for key in dict.fromkeys(keys) if key not in pod_set.required
        )
    for members, terms in _attracted(free.members):
        confined.append(_by_affinity(members, terms, free.placed, nodes))
    taken = {pod.uid for pod_set in confined for pod in pod_set.members}
    rest = [pod for pod in free.members if pod.uid not in taken]
    confined.sort(key=lambda pod_set: -len(pod_set.members))
    return [*confined, PodSet(rest)] if rest else confined


def _attracted(members: list[Pod]) -> Iterator[tuple[list[Pod], list[AffinityTerm]]]:
    """The groups of members that required affinity links, each with the terms that link it."""
    holders: dict[AffinityTerm, set[str]] = {}
    for pod in members:
        for term in pod.rules.terms:
            if term.required and term.attracts:
                holders.setdefault(term, set()).add(pod.uid)
    groups: list[tuple[set[str], list[AffinityTerm]]] = []
    for term, uids in holders.items():
        if selected := {pod.uid for pod in members if _selects(term, pod)}:
            # Pods that attract each other need no others, which are then free to go elsewhere.
            uids, terms = uids if uids <= selected else uids | selected, [term]
            for linked in [group for group in groups if group[0] & uids]:
                groups.remove(linked)
                uids, terms = uids | linked[0], linked[1] + terms
            groups.append((uids, terms))
    return (([pod for pod in members if pod.uid in uids], terms) for uids, terms in groups)


def _by_affinity(
    members: list[Pod], terms: list[AffinityTerm], placed: list[Pod], nodes: Nodes
) -> PodSet:
    """A term forces one domain only if all follow the first member. Otherwise one domain is just
    the likeliest way to meet it, and the filters may find another."""
    required = [
        term.topology_key
        for term in terms
        if all(term in pod.rules.terms and _selects(term, pod) for pod in members)
        and not nodes.count(term.selector).any()
    ]
    others = dict.fromkeys(term.topology_key for term in terms if term.topology_key not in required)
    preferred = sorted(others, key=lambda key: -len(nodes.domains(key)))
    peers = [pod for pod in placed if any(_selects(term, pod) for term in terms)]
    return PodSet(members, tuple(dict.fromkeys(required)), tuple(preferred), peers)


def _selects(term: AffinityTerm, pod: Pod) -> bool:
    return term.selects(pod.labels, pod.namespace, {"kubernetes.io/metadata.name": pod.namespace})

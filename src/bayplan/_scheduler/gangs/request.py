"""What a gang asks for now: the members that wait, and which of them must stay together."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from bayplan._cluster import Nodes
from bayplan._framework import Gang
from bayplan._objects import AffinityTerm, Pod

Keys = tuple[str, ...]


@dataclass(eq=False)
class Part:
    """Members that are to share a domain. Without keys, they may go anywhere."""

    members: list[Pod]
    required: Keys = ()
    preferred: Keys = ()
    placed: list[Pod] = field(default_factory=list)
    """Their peers that have a node, and so have settled the domain."""

    @cached_property
    def shapes(self) -> list[list[Pod]]:
        return by_shape(self.members)


@dataclass(eq=False)
class Request:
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
    parts: list[Part] = field(default_factory=list)
    """Only the last may be one that has no keys."""
    cycles: int = 0
    """How many members have been tried so far, in all trials."""
    room_at_best: tuple[str, int] | None = None
    """If preemption is in vain for want of room: the roomiest domain even so, and its room."""

    @property
    def needed(self) -> int:
        return max(self.gang.min_count - len(self.placed), 1)

    @property
    def spare(self) -> int:
        """How many of the waiting members may stay without a node."""
        return len(self.pending) - self.needed


def shape_of(pod: Pod) -> Hashable:
    """Equal for pods that count alike, also under their own anti-affinity."""
    return pod.demand, pod.rules, pod.spec.tolerations, pod.rules.terms and own_terms(pod)


def own_terms(pod: Pod) -> tuple[AffinityTerm, ...]:
    """Its required terms that select itself."""
    return tuple(term for term in pod.rules.terms if term.required and _selects(term, pod))


def by_shape(pods: Iterable[Pod]) -> list[list[Pod]]:
    shapes: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        shapes.setdefault(shape_of(pod), []).append(pod)
    return list(shapes.values())


class Sizes(dict[object, float]):
    """A pod's size is its largest share of any resource of the cluster."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    def of(self, pod: Pod) -> float:
        if (size := self.get(pod.demand)) is None:
            shares = (amount / self._total(name) for name, amount in pod.requests.items())
            size = self[pod.demand] = max(shares, default=0) + 1e-3 / self._total("pods")
        return size

    def _total(self, resource: str) -> float:
        if resource not in self:
            self[resource] = float(self._nodes.allocatable(resource).sum(dtype=float)) or 1e30
        return self[resource]


def in_rank_order(pod: Pod) -> tuple[int, str]:
    """`worker-9` before `worker-10`."""
    return len(pod.name), pod.name


def parts_of(
    pending: Sequence[Pod], placed: Sequence[Pod], wishes: dict[str, Gang], nodes: Nodes
) -> list[Part]:
    """`wishes` has the plugin's answer for each member. Where that names no topology, required
    affinity among the members may."""
    parts: dict[tuple[Keys, Keys], Part] = {}
    for pod in pending:
        keys = wishes[pod.uid].required_topology, wishes[pod.uid].preferred_topology
        (parts.get(keys) or parts.setdefault(keys, Part([], *keys))).members.append(pod)
    for pod in placed:
        if part := parts.get(
            (wishes[pod.uid].required_topology, wishes[pod.uid].preferred_topology)
        ):
            part.placed.append(pod)
    free = parts.pop(((), ()), Part([]))
    confined = [*parts.values()]
    for part in confined:
        keys_of_terms = (
            term.topology_key for _, terms in _attracted(part.members) for term in terms
        )
        part.preferred += tuple(k for k in dict.fromkeys(keys_of_terms) if k not in part.required)
    for members, terms in _attracted(free.members):
        confined.append(_by_affinity(members, terms, free.placed, nodes))
    taken = {pod.uid for part in confined for pod in part.members}
    rest = [pod for pod in free.members if pod.uid not in taken]
    confined.sort(key=lambda part: -len(part.members))
    return [*confined, Part(rest)] if rest else confined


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
) -> Part:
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
    return Part(members, tuple(dict.fromkeys(required)), tuple(preferred), peers)


def _selects(term: AffinityTerm, pod: Pod) -> bool:
    return term.selects(pod.labels, pod.namespace, {"kubernetes.io/metadata.name": pod.namespace})

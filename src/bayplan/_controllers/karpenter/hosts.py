"""A node as Karpenter sees it while it packs: one that exists, or one that it is planning."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from bayplan._kubelet.admission import HostPort
from bayplan._objects import HOSTNAME, Labels, Requirement, Taint

from .offers import ABSENT, LaunchablePool, Offers, Values

Disk = tuple[str, str]
"""A CSI driver and a claim."""


class Options(NamedTuple):
    """What a node may still become. One that exists has no pool, and its labels are settled."""

    labels: Labels
    pool: LaunchablePool | None = None
    narrowed: Mapping[str, Values] = {}
    offers: Offers = 1

    def values(self, key: str) -> Values:
        if key in self.labels:
            return frozenset([self.labels[key]])
        return self.narrowed.get(key) or (self.pool.values(key) if self.pool else ABSENT)

    def limited_to(self, key: str, values: Values) -> Self:
        """`values` must be among the label's own."""
        if self.pool is None or key == HOSTNAME:
            return self if values else self._replace(offers=0)
        offers = self.offers & self.pool.market.having(key, values)
        return self._replace(narrowed={**self.narrowed, key: values}, offers=offers)

    def meeting(self, requirement: Requirement) -> Self:
        key = requirement.key
        if self.pool is None or key == HOSTNAME:
            return self if requirement.accepts(self.labels.get(key)) else self._replace(offers=0)
        values = self.pool.accepted(requirement)
        return self.limited_to(key, values & self.narrowed[key] if key in self.narrowed else values)

    def own_labels(self) -> dict[str, str]:
        """Those that the pool, and not the instance type, gives a planned node."""
        pool = self.pool
        keys = [key for key in pool.requirements if not pool.market.sets(key)] if pool else []
        choices = {key: [each for each in self.values(key) if each is not None] for key in keys}
        return {key: min(values) for key, values in choices.items() if values}

    def can_meet(self, requirements: Iterable[Requirement]) -> bool:
        return all(self.meeting(each).offers for each in requirements)


class Host:
    def __init__(self, name: str, taints: Iterable[Taint], options: Options) -> None:
        self.name, self.taints, self.options = name, tuple(taints), options
        self.requested = Counter[str]()
        """On a planned node, by its pods and daemons."""
        self.ports: list[HostPort] = []
        self.disks: set[Disk] = set()
        self.attach_limits: Mapping[str, int] = {}
        """Karpenter knows none for a node that it is planning."""
        self.pod_count = 0

    def can_attach(self, disks: frozenset[Disk]) -> bool:
        counts = Counter(driver for driver, _ in self.disks | disks)
        return all(counts[d] <= self.attach_limits.get(d, counts[d]) for d, _ in disks)

"""What a Karpenter NodePool can launch.

An offer is one instance type in one zone at one capacity type. Offers are numbered from the
cheapest, and a set of them is an integer with a bit for each. So narrowing a planned node down
is an AND, and what it finally becomes is its lowest bit.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate, islice
from operator import or_
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._manifests.instance_types import CAPACITY_TYPE, SPOT, InstanceType, NodeClass, Size
from bayplan._manifests.instance_types.instance_type import ARCH, AWS, OS
from bayplan._manifests.karpenter import POOL_LABEL, Ec2NodeClass, KarpenterPool
from bayplan._objects import REGION, ZONE, Labels, NodeObject, Requirement, Selector
from bayplan._objects.node import INSTANCE_TYPE, zone_of
from bayplan._objects.quantity import in_units

Offers = int
Values = frozenset[str | None]
"""What a label may be. None stands for a node without it."""

ABSENT: Values = frozenset([None])
_EBS_ZONE, _ZONE_ID = "topology.ebs.csi.aws.com/zone", "topology.k8s.aws/zone-id"
ALIASES = {
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    _EBS_ZONE: ZONE,
    "topology.disk.csi.azure.com/zone": ZONE,
    "topology.gke.io/zone": ZONE,
}
"""Labels that repeat another."""
_AUTO_MODE = "eks.amazonaws.com"
# The provider sets these, so a NodePool's requirement cannot make them true.
_OF_THE_PROVIDER = re.compile(r"(karpenter\.[a-z0-9.]+|eks\.amazonaws\.com)/(instance|sku)-.*")
_AWS_ZONE = re.compile(r"([a-z]+(?:-[a-z]+)+-\d+)[a-z]")


def normalized(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    renamed = (replace(r, key=ALIASES[r.key]) if r.key in ALIASES else r for r in requirements)
    return tuple(sorted(renamed, key=lambda each: (each.key, each.operator)))


class InstanceOffer(NamedTuple):
    labels: Labels
    size: Size
    price: float | None


class _SizeIndex:
    """Finds the offers that have at least some amount of one resource."""

    def __init__(self, amounts: Iterable[int]) -> None:
        exactly = defaultdict[int, Offers](int)
        for index, amount in enumerate(amounts):
            exactly[amount] |= 1 << index
        self._steps = sorted(exactly)
        downwards = (exactly[amount] for amount in reversed(self._steps))
        self._from: list[Offers] = list(accumulate(downwards, or_, initial=0))[::-1]

    def at_least(self, amount: int) -> Offers:
        return self._from[bisect_left(self._steps, amount)]

    def most(self, offers: Offers) -> int:
        return self._steps[bisect_left(self._from, True, key=lambda above: not above & offers) - 1]


class Market:
    """Every offer, as one node class sets its nodes up."""

    shared_between_forks = True  # Only its caches change.

    def __init__(
        self,
        types: Iterable[InstanceType],
        group: str,
        node_class: Ec2NodeClass | None,
        zones: Collection[str],
        nodes: Collection[NodeObject],
    ) -> None:
        """`group` is the node class's. `zones` are for the types that name none."""
        subnets = {s.zone: s.zone_id for s in node_class.status.subnets} if node_class else {}
        is_aws = group in ("karpenter.k8s.aws", _AUTO_MODE)
        self.aliases = {key for key in ALIASES if any(key in node.labels for node in nodes)}
        self.aliases |= {"beta.kubernetes.io/arch", "beta.kubernetes.io/os", *[_EBS_ZONE] * is_aws}
        places = defaultdict[str, dict[str, str]](dict)
        for node in nodes:
            own = {key: node.labels[key] for key in (REGION, _ZONE_ID) if key in node.labels}
            places[zone_of(node.labels)] |= own
        offers = []
        for each in types:
            size, labels = each.size(node_class.spec if node_class else NodeClass()), each.labels
            if node_class and node_class.spec.family == "windows":
                labels = {**labels, OS: "windows"}
            if group == _AUTO_MODE:
                labels = {k.replace(AWS, f"{group}/instance-"): v for k, v in labels.items()}
            for zone, capacity_type, price in each.offerings_in(subnets or zones):
                region = match[1] if (match := _AWS_ZONE.fullmatch(zone)) and is_aws else ""
                where = {ZONE: zone, REGION: region, _ZONE_ID: subnets.get(zone, "")}
                own = {key: value for key, value in where.items() if value} | places[zone]
                if zone in subnets or not subnets:
                    offers.append(
                        InstanceOffer({**labels, **own, CAPACITY_TYPE: capacity_type}, size, price)
                    )
        self.offers = sorted(offers, key=_cheapest_first)
        self.all: Offers = (1 << len(offers)) - 1
        self._keys = {key for each in offers for key in each.labels}
        self._by_label: dict[str, dict[str | None, Offers]] = {}
        self._having: dict[tuple[str, Values], Offers] = {}
        self._by_size: dict[tuple[str, bool], _SizeIndex] = {}

    def sets(self, key: str) -> bool:
        """Whether it is the offer, and not the NodePool, that gives a node this label."""
        return key in self._keys or bool(_OF_THE_PROVIDER.fullmatch(key))

    def by_label(self, key: str) -> Mapping[str | None, Offers]:
        if key not in self._by_label:
            found = self._by_label[key] = {}
            for index, offer in enumerate(self.offers):
                value = offer.labels.get(key)
                found[value] = found.get(value, 0) | 1 << index
        return self._by_label[key]

    def having(self, key: str, values: Values) -> Offers:
        if (key, values) not in self._having:
            by_value = self.by_label(key) if self.sets(key) else None
            found = self.all if by_value is None else sum(by_value.get(v, 0) for v in values)
            self._having[key, values] = found if values else 0
        return self._having[key, values]

    def by_size(self, resource: str, *, capacity: bool = False) -> _SizeIndex:
        """Of allocatable, unless `capacity` is asked for."""
        if (resource, capacity) not in self._by_size:
            sizes = (e.size.capacity if capacity else e.size.allocatable for e in self.offers)
            self._by_size[resource, capacity] = _SizeIndex(each.get(resource, 0) for each in sizes)
        return self._by_size[resource, capacity]

    def cheapest(self, offers: Offers) -> InstanceOffer:
        return self.offers[(offers & -offers).bit_length() - 1]


def _cheapest_first(offer: InstanceOffer) -> tuple[object, ...]:
    """Offers without a price come last: spot before on-demand, and then the smallest."""
    labels, size = offer.labels, offer.size.capacity
    devices = sum(count for name, count in size.items() if "/" in name)
    # A core costs about as much as 8 GiB.
    bulk = size.get("cpu", 0) / 1000 + size.get("memory", 0) / 2**33
    return offer.price is None, offer.price, labels[CAPACITY_TYPE] != SPOT, devices, bulk


class LaunchablePool:
    shared_between_forks = True  # Only its caches change.

    def __init__(self, given: KarpenterPool, market: Market, why_idle: str) -> None:
        template = given.spec.template
        self.name, self.market, self.why_idle = given.metadata.name, market, why_idle
        self.spec, self.limits = template.spec, in_units(given.spec.limits, "limits")
        self.min_values = {
            ALIASES.get(each.key, each.key): each.min_values
            for each in template.spec.requirements
            if each.min_values
        }
        reference = template.spec.node_class_ref
        own = {**template.metadata.labels, POOL_LABEL: self.name}
        if reference.group:
            own[f"{reference.group}/{reference.kind.lower()}"] = reference.name
        self.requirements = defaultdict[str, list[Requirement]](list)
        written = (each.compile() for each in template.spec.requirements)
        for each in normalized((*written, *Selector.of(own).requirements)):
            self.requirements[each.key].append(each)
        self._accepted: dict[Requirement, Values] = {}
        self.offers = market.all
        for key in self.requirements:
            self.offers &= market.having(key, self.values(key))
            if market.all and not (self.offers or self.why_idle):
                wanted = ",".join(map(str, self.requirements[key]))
                self.why_idle = f"requires {wanted}, which leaves it no known instance type"

    def values(self, key: str) -> Values:
        """What a label of its nodes may be."""
        return self.accepted(Requirement(key, "NotIn"))

    def accepted(self, requirement: Requirement) -> Values:
        """Those of the label's values that meet a requirement."""
        if requirement not in self._accepted:
            rules = [requirement, *self.requirements.get(requirement.key, ())]
            possible = self._possible(requirement.key, rules)
            found = frozenset(v for v in possible if all(rule.accepts(v) for rule in rules))
            self._accepted[requirement] = found
        return self._accepted[requirement]

    def too_few_values(self, offers: Offers) -> str:
        """A label of which the offers have fewer values than the pool's minValues."""
        for key, least in self.min_values.items():
            by_value = self.market.by_label(key).items()
            left = (1 for value, having in by_value if value is not None and having & offers)
            if self.market.sets(key) and sum(islice(left, least)) < least:
                return key
        return ""

    def is_open(self, key: str) -> bool:
        """Whether the label is whatever a pod asks for, as when the pool has it as `Exists`."""
        operators = {each.operator for each in self.requirements.get(key, ())}
        return bool(operators) and not (self.market.sets(key) or operators & {"In", "DoesNotExist"})

    def _possible(self, key: str, rules: list[Requirement]) -> Iterator[str | None]:
        if self.market.sets(key):
            yield from self.market.by_label(key)
        elif key in self.requirements:
            yield from (value for rule in rules if rule.operator == "In" for value in rule.values)
            if self.is_open(key):  # Karpenter makes up a number.
                bounds = (v for rule in rules if rule.operator == "Gt" for v in rule.values)
                yield str(max((int(v) + 1 for v in bounds if v.isdecimal()), default=0))
            elif all(rule.operator != "In" for rule in rules):
                yield None
        else:
            yield None

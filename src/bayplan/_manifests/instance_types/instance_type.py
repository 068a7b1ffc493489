"""One instance type: its labels, its size, and where it is sold for how much."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from bayplan._objects import Labels

from .sizing import DEFAULT_NODE_CLASS, Hardware, NodeClass, Size

ARCH, OS = "kubernetes.io/arch", "kubernetes.io/os"
CAPACITY_TYPE, ON_DEMAND, SPOT = "karpenter.sh/capacity-type", "on-demand", "spot"
AWS = "karpenter.k8s.aws/instance-"

_SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
    "node-role.kubernetes.io/spot-worker": "true",
    "node.kubernetes.io/lifecycle": "spot",
}
_OF_THE_TYPE = (
    *(ARCH, AWS, "eks.amazonaws.com/instance-", "karpenter.kwok.sh/instance-"),
    *("karpenter.azure.com/sku-", "cloud.google.com/machine-family", "nvidia.com/"),
    *("cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator", "feature.node."),
)
_AWS_NAME = re.compile(
    r"(?P<family>(?P<category>[a-z]+)(-\d+tb)?(?P<generation>\d+)[^.]*)\.(?P<size>[^.]+)"
)


class Offering(NamedTuple):
    zone: str
    """Empty if the type is taken to be sold in every zone."""
    capacity_type: str
    price: float | None = None
    """By the hour."""


@dataclass(frozen=True, eq=False)
class InstanceType:
    shared_between_forks = True

    name: str
    labels: Labels
    """Those of every node of the type, whatever its zone and pool."""
    hardware: Hardware | Size
    """A Size if its nodes' allocatable is known, and need not be worked out."""
    offerings: tuple[Offering, ...]

    def size(self, node_class: NodeClass = DEFAULT_NODE_CLASS) -> Size:
        """The capacity and allocatable of a node that is set up in that way."""
        return self.hardware.under(node_class)

    def offerings_in(self, zones: Iterable[str]) -> list[Offering]:
        """Its offerings, with those for every zone spelt out for these zones, if there are any."""
        every = [*zones] or [""]
        return [
            each._replace(zone=zone)
            for each in self.offerings
            for zone in ([each.zone] if each.zone else every)
        ]


def price_among(offerings: Iterable[Offering], zone: str, capacity_type: str) -> float | None:
    """For a node without a zone, the highest of any zone."""
    matching = [each for each in offerings if each.capacity_type == capacity_type]
    exact = [each for each in matching if each.zone == zone]
    found = exact or [each for each in matching if not (each.zone and zone)]
    return max((each.price for each in found if each.price is not None), default=None)


def capacity_type_of(labels: Labels) -> str:
    is_spot = any(labels.get(key) == value for key, value in _SPOT_LABELS.items())
    return labels.get(CAPACITY_TYPE) or (SPOT if is_spot else ON_DEMAND)


def describes_type(label: str) -> bool:
    """Whether the label is about the machine, and not about its pool or its place."""
    return label.startswith(_OF_THE_TYPE)


def aws_name_labels(name: str) -> dict[str, str]:
    """What a name such as `m6i.2xlarge` says of a type. Nothing for the names of other clouds."""
    if not (match := _AWS_NAME.fullmatch(name)):
        return {}
    parts = match.groupdict() | {"capability-flex": str("-flex" in match["family"]).lower()}
    return {AWS + key: value for key, value in parts.items()}

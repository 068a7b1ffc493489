"""All the instance types that are known, and what a node of one costs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from bayplan._documents import read_documents
from bayplan._documents.csv_table import is_csv
from bayplan._errors import InputError
from bayplan._manifests.manifest import Manifest, Warnings, as_stored, error_context
from bayplan._objects import NODE, Labels, NodeObject, dig
from bayplan._objects.meta import check_label
from bayplan._objects.node import INSTANCE_TYPE, instance_type_of, zone_of
from bayplan._objects.quantity import in_units

from .csv_format import read_csv
from .instance_type import (
    AWS,
    ON_DEMAND,
    OS,
    InstanceType,
    Offering,
    aws_name_labels,
    capacity_type_of,
    describes_type,
    price_among,
)
from .json_formats import aws_type, kwok_type
from .sizing import Size

_FORMATS = (
    "give the output of `aws ec2 describe-instance-types`, a list in the format of Karpenter's "
    "kwok provider, or a file whose name ends in .csv"
)


class InstanceTypes:
    shared_between_forks = True

    def __init__(
        self,
        files: Sequence[str] = (),
        nodes: Collection[Manifest] = (),
        warnings: Warnings | None = None,
    ) -> None:
        """A later file goes over an earlier one, and files go over what the `nodes` show."""
        self._nodes, warnings = nodes, warnings or Warnings()
        self._prices: dict[str, list[Offering]] = {}
        described: dict[str, InstanceType] = {}
        for path in files:
            types, prices = (
                read_csv(path, warnings) if is_csv(path) else (_read_json(path, warnings), {})
            )
            for each in types:
                described[each.name] = each
                self._prices[each.name] = _overlaid(self._prices.get(each.name, ()), each.offerings)
            for name, offerings in prices.items():
                self._prices[name] = _overlaid(self._prices.get(name, ()), offerings)
        self.given = {name: self._priced(each) for name, each in described.items()}
        """Those that the files describe."""

    @cached_property
    def known(self) -> dict[str, InstanceType]:
        """Those of the files, and those of the cluster's own nodes."""
        alike = defaultdict[str, list[tuple[Manifest, NodeObject]]](list)
        for manifest in self._nodes:
            node = manifest.decoded or NODE.convert(as_stored(manifest))
            if (name := instance_type_of(node.labels)) and name not in self.given:
                alike[name].append((manifest, node))
        return self.given | {name: self._priced(_seen(name, of)) for name, of in alike.items()}

    @property
    def has_prices(self) -> bool:
        return any(self._prices.values())

    def price_of(self, labels: Labels) -> float | None:
        """What a node with these labels costs by the hour. None if no file says."""
        offerings = self._prices.get(instance_type_of(labels), ())
        return price_among(offerings, zone_of(labels), capacity_type_of(labels))

    def _priced(self, described: InstanceType) -> InstanceType:
        """A price that names no zone holds wherever the type is sold."""
        if not (prices := self._prices.get(described.name)):
            return described
        zones = dict.fromkeys(each.zone for each in described.offerings)
        priced = replace(described, offerings=tuple(prices)).offerings_in(zones)
        kinds = {each.capacity_type for each in prices}
        # A type that is sold everywhere is taken to be sold only where it has a price.
        others = (e for e in described.offerings if e.zone or e.capacity_type not in kinds)
        sold = dict.fromkeys(each[:2] for each in (*priced, *others))
        offerings = tuple(Offering(*each, price_among(prices, *each)) for each in sold)
        return replace(described, offerings=offerings)


def _overlaid(earlier: Sequence[Offering], later: Sequence[Offering]) -> list[Offering]:
    """The offerings that have a price. A later one replaces those of its capacity type and zone."""
    priced = [each for each in later if each.price is not None]
    known = {each[:2] for each in priced}
    kept = (e for e in earlier if e[:2] not in known and ("", e.capacity_type) not in known)
    return [*priced, *kept]


def _seen(name: str, nodes: list[tuple[Manifest, NodeObject]]) -> InstanceType:
    """A type as its nodes show it: as small as the smallest, and sold only where they are."""
    manifest, least = min(nodes, key=lambda each: each[1].allocatable.get("memory", 0))
    allocatable = dict(least.allocatable)
    for _, node in nodes:
        allocatable = {k: min(n, node.allocatable.get(k, 0)) for k, n in allocatable.items()}
    with error_context(manifest):
        stated = in_units(dig(as_stored(manifest), "status", "capacity") or {}, "status.capacity")
    capacity = {key: max(size, stated.get(key, 0)) for key, size in allocatable.items()}
    if labels := aws_name_labels(name):
        labels[f"{AWS}cpu"] = str(-(-capacity.get("cpu", 0) // 1000))
    for key, value in least.labels.items():
        if (describes_type(key) or key == OS) and all(
            n.labels.get(key, value) == value for _, n in nodes
        ):
            labels[key] = value
    sold = {
        Offering(zone_of(node.labels), kind)
        for _, node in nodes
        for kind in (ON_DEMAND, capacity_type_of(node.labels))
    }
    labels[INSTANCE_TYPE] = name
    return InstanceType(name, labels, Size(capacity, allocatable), tuple(sorted(sold)))


def _read_json(path: str, warnings: Warnings) -> Iterator[InstanceType]:
    items = []
    for document in read_documents(path):
        listed = document.get("InstanceTypes") if isinstance(document, dict) else document
        if not (isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
            raise InputError(f"{path}: this is not a list of instance types: {_FORMATS}")
        items += listed
        last_page = document
    if not items:
        raise InputError(f"{path}: this file has no instance types")
    if dig(last_page, "NextToken"):
        warnings.add("this is one page of a longer list, so instance types are missing", path)
    for number, item in enumerate(items, 1):
        name = item.get("InstanceType") or item.get("name") or f"number {number}"
        with error_context(about := f"{path}: instance type {name}"):
            warn = partial(warnings.add, about=about)
            if found := aws_type(item, warn) if "InstanceType" in item else kwok_type(item):
                check_label("name", INSTANCE_TYPE, found.name)
                yield found

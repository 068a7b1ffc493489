"""Instance types of any cloud as a table, or only their prices. The columns are a public format."""

import re
from math import inf

from bayplan._documents.csv_table import CsvTable, Row
from bayplan._errors import InputError
from bayplan._kubelet.machine import DISK
from bayplan._manifests.manifest import Warnings, error_context
from bayplan._objects import ZONE, amount
from bayplan._objects.meta import check_label
from bayplan._objects.node import INSTANCE_TYPE
from bayplan._objects.quantity import NANO, is_scalar, nanos
from bayplan._wording import some

from .instance_type import ARCH, AWS, ON_DEMAND, OS, SPOT, InstanceType, Offering, aws_name_labels
from .json_formats import ARCHITECTURES
from .sizing import DEFAULT_PODS, GRAVITON_FIRMWARE, MIB, Hardware

_LAYOUTS = (("name", "cpu", "memory"), ("name", "price"), ("name", "spot_price"))
_OF_PRICES = ("name", "zones", "price", "spot_price")
_OF_MACHINES = (
    *("cpu", "memory", "pods", "gpu", "ephemeral_storage", "resources", "arch", "labels"),
    *("allocatable_cpu", "allocatable_memory"),
)
_CURRENCY = re.compile(r"[$€£¥]")
_GRAVITON = re.compile(r"(a1|[a-z]+[0-9]+g[a-z]*)\.")
_TAKEN_FOR_AMD64 = "is taken to be amd64, though on AWS a type of that name is arm64: give its arch"
_ESTIMATED = (
    "allocatable is estimated by the rules that Karpenter has for AWS, which may leave more than "
    "your nodes have; the columns pods, allocatable_cpu and allocatable_memory settle it"
)


def read_csv(path: str, warnings: Warnings) -> tuple[list[InstanceType], dict[str, list[Offering]]]:
    """The types that it describes, and by name the prices of those that it does not."""
    table = CsvTable(path, _LAYOUTS)
    if len(missing := {"cpu", "memory"} - {*table.columns}) == 1:
        raise InputError(f"{path}: the header lacks {missing.pop()}")
    columns = (*_OF_PRICES, *(_OF_MACHINES if table.layout == 0 else ()))
    if unread := [name for name in table.columns if name not in columns]:
        known = ", ".join((*_OF_PRICES, *_OF_MACHINES))
        warnings.add(f"ignoring {some(unread)}; the columns are {known}", path)
    machines: dict[str, tuple[dict[str, str], Hardware]] = {}
    offered: dict[str, dict[tuple[str, str], float | None]] = {}
    currencies: set[str] = set()
    for row in table.rows():
        name = row.read("name", _name)
        if table.layout == 0 and (row.text("cpu") or row.text("memory")):
            machine = _machine(name, row, warnings)
            if machines.setdefault(name, machine) != machine:
                raise InputError(f"{row.place}: an earlier row describes {name} otherwise")
        currencies.update(_CURRENCY.findall(row.text("price") + row.text("spot_price")))
        if len(currencies) > 1:
            raise InputError(f"{row.place}: prices are in {some(sorted(currencies))}: use one")
        _add_offerings(row, offered.setdefault(name, {}))
    if not offered:
        raise InputError(f"{path}: there are no rows below the header")
    if any("memory" not in hardware.known for _, hardware in machines.values()):
        warnings.add(_ESTIMATED, path)
    sold = {name: [Offering(*key, p) for key, p in each.items()] for name, each in offered.items()}
    types = [InstanceType(name, *each, tuple(sold.pop(name))) for name, each in machines.items()]
    return types, sold


def _add_offerings(row: Row, prices: dict[tuple[str, str], float | None]) -> None:
    """A type may have a row for each zone."""
    zones = _words(row.text("zones"))  # `Row.read` would take the zones "1,2" for the number 1.2.
    for zone in zones or [""]:
        with error_context(row.place, "zones: "):
            check_label("as a label", ZONE, zone)
        if (zone, ON_DEMAND) in prices:
            where = f" in {zone}" if zone else ""
            raise InputError(f"{row.place}: {row.text('name')} has a row already{where}")
        prices[zone, ON_DEMAND] = row.read("price", _price) if row.text("price") else None
        if row.text("spot_price"):
            prices[zone, SPOT] = row.read("spot_price", _price)


def _machine(name: str, row: Row, warnings: Warnings) -> tuple[dict[str, str], Hardware]:
    cpu, memory = row.read("cpu", _millicores), row.read("memory", _bytes)
    sizes = {"cpu": cpu, "memory": memory, "pods": row.read("pods", _count, DEFAULT_PODS)}
    optional = {
        "nvidia.com/gpu": row.read("gpu", _count, 0),
        DISK: row.read("ephemeral_storage", _bytes, 0),
        **row.read("resources", _resources, dict[str, int]()),
    }
    known = {}
    for resource, parse in (("cpu", _millicores), ("memory", _bytes)):
        if size := row.read(f"allocatable_{resource}", parse, 0):
            known[resource] = size
        if size > sizes[resource]:
            raise InputError(f"{row.place}: allocatable_{resource}: is more than {resource}")
    given = row.read("labels", _pairs, dict[str, str]())
    arch = row.read("arch", _architecture, given.get(ARCH, "amd64"))
    if given.get(ARCH, arch) != arch:
        raise InputError(f"{row.place}: arch is {arch}, but the label {ARCH} is {given[ARCH]}")
    if _GRAVITON.match(name) and not (row.text("arch") or ARCH in given):
        warnings.add(_TAKEN_FOR_AMD64, row.place)
    if labels := aws_name_labels(name):
        labels |= {f"{AWS}cpu": str(cpu // 1000), f"{AWS}memory": str(memory // MIB)}
    labels |= {OS: "linux"} | given | {ARCH: arch, INSTANCE_TYPE: name}
    firmware = GRAVITON_FIRMWARE if arch == "arm64" else 0
    sizes |= {resource: size for resource, size in optional.items() if size}
    return labels, Hardware(sizes, firmware_memory=firmware, known=known)


def _name(text: str) -> str:
    check_label("as a label", INSTANCE_TYPE, text)
    return text


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;|]+", text)


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for key, sign, value in (word.partition("=") for word in _words(text)):
        if not sign:
            raise ValueError(f"{key!r:.60} is not of the form KEY=VALUE")
        check_label("as a label", key, value)
        pairs[key] = value
    return pairs


def _resources(text: str) -> dict[str, int]:
    if other := [name for name in _pairs(text) if not is_scalar(name)]:
        raise ValueError(f"{other[0]!r} needs a domain, as in amd.com/gpu=1")
    return {name: amount(name, size) for name, size in _pairs(text).items()}


def _architecture(text: str) -> str:
    if text.lower() not in ARCHITECTURES:
        raise ValueError(f"{text!r:.60} is neither amd64 nor arm64")
    return ARCHITECTURES[text.lower()]


def _count(text: str) -> int:
    count, fraction = divmod(nanos(text), NANO)
    if fraction or not 0 <= count < 2**31:
        raise ValueError(f"{text!r:.60} is not a whole number")
    return count


def _millicores(text: str) -> int:
    if (size := amount("cpu", text)) <= 0:
        raise ValueError(f"{text!r:.60} must be above zero")
    return size


def _bytes(text: str) -> int:
    """Price lists write `16 GiB` for `16Gi`."""
    if (size := amount("memory", re.sub(r"\s*([MGT]i?)B?$", r"\1", text))) < 16 * MIB:
        raise ValueError(f"{text!r:.60} is {size} bytes: give a unit, as in 512Mi or 16Gi")
    return size


def _price(text: str) -> float:
    number = _CURRENCY.sub("", text).strip()
    if not re.fullmatch(r"[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?", number) or float(number) == inf:
        raise ValueError(f"{text!r:.60} is not a price, such as 0.192; leave an unknown one empty")
    return float(number)

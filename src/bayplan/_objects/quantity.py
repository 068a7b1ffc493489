"""Kubernetes quantities (`500m`, `1.5Gi`, `129e6`) as exact integers."""

import re
from collections.abc import Mapping
from functools import lru_cache

Quantity = str | int | float
ResourceList = Mapping[str, Quantity]

NANO = 10**9
# Far above any machine, yet low enough for a node's pods to sum within an int64 column.
MAX_AMOUNT = 2**55
BEYOND_MAX = MAX_AMOUNT + 1
"""What any larger request counts as, so that it fits nothing whose size was cut down."""

_SPELLING = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]{1,9})|([a-zA-Z]*))")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0} | {s: 3 * i for i, s in enumerate("kMGTPE", 1)}
_POWERS_OF_TWO = {f"{letter}i": 10 * i for i, letter in enumerate("KMGTPE", 1)}
_LONGEST = 200
_MIB = 2**20


@lru_cache(maxsize=8192, typed=True)
def nanos(quantity: Quantity) -> int:
    """The quantity in billionths, the API's finest unit, rounded away from zero."""
    text = str(quantity).strip()
    match = _SPELLING.fullmatch(text) if len(text) <= _LONGEST else None
    sign, whole, fraction, exponent, suffix = match.groups("") if match else ("",) * 5
    if not whole + fraction or not (suffix in _POWERS_OF_TEN or suffix in _POWERS_OF_TWO):
        raise ValueError(f"{quantity!r:.60} is not a quantity, such as 250m, 2 or 512Mi")
    digits = int(whole + fraction) << _POWERS_OF_TWO.get(suffix, 0)
    power = 9 - len(fraction) + (int(exponent) if exponent else _POWERS_OF_TEN.get(suffix, 0))
    power = max(-2 * _LONGEST, min(power, 2 * _LONGEST))
    size: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return -size if sign == "-" else size


def from_nanos(resource: str, size: int, most: int = MAX_AMOUNT) -> int:
    """Round up to the scheduler's unit: millicores for cpu, otherwise bytes or a count."""
    return min(-(-size // (NANO // 1000 if resource == "cpu" else NANO)), most)


def amount(resource: str, quantity: Quantity) -> int:
    """A quantity of `resource` in the scheduler's unit."""
    return from_nanos(resource, nanos(quantity))


def in_nanos(resources: ResourceList, field: str) -> dict[str, int]:
    """Parse a resource list. An error names the entry under `field`."""
    sizes = {}
    for name, quantity in resources.items():
        try:
            sizes[name] = nanos(quantity)
        except ValueError as error:
            raise ValueError(f"{field}.{name}: {error}") from None
        if sizes[name] < 0:
            raise ValueError(f"{field}.{name}: {quantity!r} must not be negative")
    return sizes


def in_units(resources: ResourceList, field: str) -> dict[str, int]:
    """As `in_nanos`, but in the scheduler's units."""
    return {name: from_nanos(name, size) for name, size in in_nanos(resources, field).items()}


def is_extended(resource: str) -> bool:
    """Whether a vendor defines the resource, as with `nvidia.com/gpu`."""
    return (
        "/" in resource
        and "kubernetes.io/" not in resource
        and not resource.startswith("requests.")
    )


def is_scalar(resource: str) -> bool:
    """Whether the scheduler counts the resource besides cpu, memory and ephemeral storage."""
    return (
        is_extended(resource)
        or "kubernetes.io/" in resource
        or resource.startswith(("hugepages-", "attachable-volumes-"))
    )


def spelt(resource: str, size: int) -> str:
    """An amount in the scheduler's unit, rounded for people: `1.5`, `250m`, `3.2Gi`."""
    if resource == "cpu":
        return f"{size}m" if 0 < abs(size) < 1000 else _trimmed(size / 1000, 3)
    if _is_in_bytes(resource):
        for suffix, power in reversed(_POWERS_OF_TWO.items()):
            if abs(size) >> power:
                return _trimmed(size / 2**power, 2) + suffix
    return str(size)


def canonical(resource: str, size: int) -> str:
    """An amount in the scheduler's unit, exactly, as Kubernetes prints it: `1500m`, `1536Mi`."""
    if resource == "cpu":
        return canonical_nanos(size * NANO // 1000)
    if size and _is_in_bytes(resource):
        for suffix, power in reversed(_POWERS_OF_TWO.items()):
            if size % 2**power == 0:
                return f"{size >> power}{suffix}"
    return str(size)


def canonical_nanos(size: int) -> str:
    """Billionths as an exact quantity: `2`, `1500m`, `7n`."""
    for unit, suffix in ((NANO, ""), (NANO // 1000, "m")):
        if size % unit == 0:
            return f"{size // unit}{suffix}"
    return f"{size}n"


def printed(size: int, like: Quantity) -> str:
    """Billionths as Go prints a quantity that was first written `like` that: `5M` or `5Mi`."""
    style = str(like).strip()
    if not size or (style.endswith("i") and size >= 1024 * NANO and not size % NANO):
        return canonical("memory", size // NANO)
    units = reversed(_POWERS_OF_TEN.items())
    suffix, power = next(unit for unit in units if not size % 10 ** (9 + unit[1]))
    has_exponent = power and "e" in style[:-1].lower()
    return f"{size // 10 ** (9 + power)}{f'e{power}' if has_exponent else suffix}"


def rounded(resource: str, size: int, *, up: bool = False) -> tuple[int, str]:
    """An amount to suggest for a manifest, in whole MiB, and a quantity that means exactly it."""
    if resource != "cpu" and size >= _MIB:
        size = -(-size // _MIB) * _MIB if up else size // _MIB * _MIB
    short = spelt(resource, size)
    return size, short if amount(resource, short) == size else canonical(resource, size)


def _is_in_bytes(resource: str) -> bool:
    return resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")


def _trimmed(number: float, places: int) -> str:
    return f"{number:.{places}f}".rstrip("0").rstrip(".")

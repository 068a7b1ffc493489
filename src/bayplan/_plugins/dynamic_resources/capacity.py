"""How much of a device's capacity a request takes, once the device's requestPolicy has had its say.

Amounts are in billionths.
"""

from collections.abc import Iterable

from bayplan.objects import Capacity, Device, nanos

from .features import Features
from .pools import Budget, Draws

_WHOLE, _THOUSANDTH = nanos(1), nanos("1m")
_UNITS = ("Ti", "Gi", "Mi", "G", "M", "", "m", "n")


def share_of(device: Device, asked: Iterable[tuple[str, int]], features: Features) -> Draws | None:
    """None if the device could not give that much even when idle."""
    sizes = dict(asked)
    if not sizes.keys() <= device.capacity.keys():
        return None
    share = []
    for name, capacity in device.capacity.items():
        size = _granted(capacity, sizes.get(name), features.fractional_ranges)
        if size is None or size > nanos(capacity.value):
            return None
        share.append((Budget(False, device.name, name), size))
    return tuple(share)


def _granted(capacity: Capacity, asked: int | None, fractional: bool) -> int | None:
    """A request is rounded up to what the policy allows. One that names no amount gets the
    policy's default, or else everything."""
    policy = capacity.request_policy
    if asked is None:
        return nanos(capacity.value if policy is None or policy.default is None else policy.default)
    if policy and policy.valid_values:
        return min((n for n in map(nanos, policy.valid_values) if n >= asked), default=None)
    if not (policy and (allowed := policy.valid_range)):
        return asked
    least = nanos(allowed.min)
    most = nanos(capacity.value if allowed.max is None else allowed.max)
    if asked < least:
        return least
    if allowed.step is not None:
        bounds = [nanos(n) for n in (allowed.min, allowed.max, allowed.step) if n is not None]
        unit = _THOUSANDTH if fractional and any(n % _WHOLE for n in bounds) else _WHOLE
        least, step = _rounded_up(least, unit), _rounded_up(nanos(allowed.step), unit)
        asked = least + _rounded_up(_rounded_up(asked, unit) - least, step)
    return asked if asked <= most else None


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def exact_quantity(size: int) -> str:
    """In the unit that makes it shortest."""
    units = ((nanos(f"1{suffix}"), suffix) for suffix in _UNITS)
    return min((f"{size // n}{suffix}" for n, suffix in units if size % n == 0), key=len)

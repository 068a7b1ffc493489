"""For `explain`: which request finds no device on a node and why."""

from collections.abc import Sequence
from typing import NamedTuple

from .allocator import selector
from .capacity import exact_quantity, share_of
from .features import Features
from .inventory import DeviceInventory
from .pools import Budget, Draws, NodePools, SliceDevice
from .requests import ALL, DeviceRequests, SubRequest


class _Device(NamedTuple):
    item: SliceDevice
    taken: bool
    shared: bool
    room: dict[Budget, int]
    """What is left in its pool."""


def describe_shortage(
    wanted: DeviceRequests, claims: Sequence[str], pools: NodePools, inventory: DeviceInventory
) -> str:
    """`claims` has the words for each claim."""
    rooms = [dict(inventory.room(pool)) for pool in pools.pools]
    devices = [
        _Device(item, bool(slice_.taken >> at & 1), bool(slice_.shared >> at & 1), rooms[pool])
        for slice_, pool, reach in pools.slices
        for at, item in enumerate(slice_.items)
        if reach >> at & 1
    ]
    for subrequests in wanted.requests:
        reasons = [_why_unmet(each, wanted, devices, inventory.features) for each in subrequests]
        if all(reasons):
            said = (f"request {s.name} {why}" for s, why in zip(subrequests, reasons, strict=True))
            return f"{claims[subrequests[0].claim]}: {'; '.join(said)}"
    rules = dict.fromkeys(_constraint(wanted, at) for at in range(len(wanted.attributes)))
    together = f"together with {' and '.join(rules)}" if rules else "together"
    if any(rooms):
        together += " from the counters and capacity that are left"
    names = ", ".join(subrequests[0].name.partition("/")[0] for subrequests in wanted.requests)
    if len(wanted.requests) == 1:
        return f"request {names} finds enough devices, but cannot have them {together}"
    return f"requests {names} can each be met alone, but not {together}"


def describe_pools(pools: NodePools, features: Features) -> str:
    """The end of a sentence, about pools whose devices are not handed out."""
    said = ""
    if pools.incomplete and features.skips_unsound_pools:
        said += f"; pool {'/'.join(pools.incomplete)} gives no devices while it lacks slices"
    if pools.invalid:
        said += f"; pool {'/'.join(pools.invalid[0])} is invalid: {pools.invalid[1]}"
    return said


def _why_unmet(
    subrequest: SubRequest, wanted: DeviceRequests, devices: list[_Device], features: Features
) -> str:
    """Why a subrequest fails even on its own, or "" if it does not."""
    amount = "all devices" if subrequest.amount == ALL else _count(subrequest.amount)
    wants, least = f"needs {amount} of class {subrequest.class_name}", subrequest.amount or 1
    for expression in subrequest.class_selectors:
        devices = _selected(expression, devices)
    if len(devices) < least:
        return f"{wants}, and the node has {len(devices) or 'none'}"
    for expression in subrequest.selectors:
        before, devices = len(devices), _selected(expression, devices)
        if len(devices) < least:
            return f"{wants}, and {len(devices)} of {before} match `{' '.join(expression.split())}`"
    lacks = [_why_too_small(subrequest, device, features) for device in devices]
    if lacks.count("") < least:
        return f"{wants}, and {max(lacks, key=bool)}"
    devices = [device for device, lack in zip(devices, lacks, strict=True) if not lack]
    least = subrequest.amount or len(devices)
    free = [device for device in devices if subrequest.admin or not device.taken]
    if len(free) < least:
        return (
            f"{wants}, and {len(devices) - len(free)} of the {len(devices)} that match are in use"
        )
    obstacles = [_why_unusable(subrequest, device) for device in free]
    if obstacles.count("") < least:
        return f"{wants}, and {max(obstacles, key=bool)}"
    usable = [device.item for device, why in zip(free, obstacles, strict=True) if not why]
    for at in subrequest.constraints:
        values = [value for item in usable if (value := item.attribute(wanted.attributes[at]))]
        differ = at in wanted.distinct
        most = len(set(values)) if differ else max(map(values.count, values), default=0)
        if most < least:
            found = f"at most {most} of the {len(usable)} free {'differ' if differ else 'agree'}"
            return f"{wants} with {_constraint(wanted, at)}, and {found if most else 'none has it'}"
    return ""


def _why_too_small(subrequest: SubRequest, device: _Device, features: Features) -> str:
    item = device.item
    if item.missing_gate:
        return ""
    if (share := share_of(item.device, subrequest.capacity, features)) is None:
        asked = ", ".join(f"{exact_quantity(size)} {name}" for name, size in subrequest.capacity)
        return f"the capacity or requestPolicy of device {item.device.name} rules out {asked}"
    return _shortfall(device, share) if item.shareable else ""


def _why_unusable(subrequest: SubRequest, device: _Device) -> str:
    item, name = device.item, device.item.device.name
    if item.missing_gate:
        return f"device {name} relies on {item.missing_gate}"
    if taints := subrequest.untolerated(item.taints):
        return f"device {name} has the untolerated taint {taints[0]}"
    if not item.counters or (item.shareable and device.shared):
        return ""
    for budget, left in device.room.items():
        if budget.is_counter and left < 0:
            return f"devices in use overdraw {budget.name} of counter set {budget.owner}"
    return _shortfall(device, item.counters)


def _shortfall(device: _Device, draws: Draws) -> str:
    for budget, amount in draws:
        if amount > (left := device.room[budget]):
            takes, name = f"{exact_quantity(amount)} {budget.name}", device.item.device.name
            has = f"has {exact_quantity(max(left, 0))} left"
            if budget.is_counter:
                return f"device {name} takes {takes} from counter set {budget.owner}, which {has}"
            return f"a share takes {takes} from device {name}, which {has}"
    return ""


def _constraint(wanted: DeviceRequests, at: int) -> str:
    return f"{'a distinct' if at in wanted.distinct else 'the same'} {wanted.attributes[at]}"


def _selected(expression: str, devices: list[_Device]) -> list[_Device]:
    matches = selector(expression).matches
    return [device for device in devices if matches(device.item) is True]


def _count(amount: int) -> str:
    return f"{amount} device{'s' * (amount != 1)}"

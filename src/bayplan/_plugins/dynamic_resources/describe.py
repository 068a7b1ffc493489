"""For `explain`: which request finds no device on a node and why."""

from collections.abc import Sequence

from bayplan.objects import ResourceClaim

from .allocator import selector
from .inventory import NodeSlices, SliceDevice
from .requests import ALL, DeviceRequests, SubRequest

_Device = tuple[SliceDevice, bool]
"""With whether it is taken."""


def describe_shortage(
    wanted: DeviceRequests, claims: Sequence[ResourceClaim], node_slices: NodeSlices
) -> str:
    devices = [
        (item, bool(slice_.taken >> index & 1))
        for slice_ in node_slices.slices
        for index, item in enumerate(slice_.items)
    ]
    for subrequests in wanted.requests:
        reasons = [_why_unmet(subrequest, wanted, devices) for subrequest in subrequests]
        if all(reasons):
            said = (f"request {s.name} {why}" for s, why in zip(subrequests, reasons, strict=True))
            return f"claim {claims[subrequests[0].claim].key}: {'; '.join(said)}"
    names = ", ".join(subrequests[0].name.partition("/")[0] for subrequests in wanted.requests)
    agreeing = " and ".join(dict.fromkeys(wanted.attributes))
    together = f"together with the same {agreeing}" if agreeing else "together"
    return f"requests {names} can each be met alone, but not {together}"


def _why_unmet(subrequest: SubRequest, wanted: DeviceRequests, devices: list[_Device]) -> str:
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
    least = subrequest.amount or len(devices)
    free = [item for item, taken in devices if subrequest.admin or not taken]
    if len(free) < least:
        return (
            f"{wants}, and {len(devices) - len(free)} of the {len(devices)} that match are in use"
        )
    usable = [item for item in free if not item.alpha_feature]
    if len(usable) < least:
        unusable = next(item for item in free if item.alpha_feature)
        return f"{wants}, and device {unusable.device.name} relies on {unusable.alpha_feature}"
    for attribute in (wanted.attributes[index] for index in subrequest.constraints):
        values = [value for item in usable if (value := item.attribute(attribute))]
        if (most := max(map(values.count, values), default=0)) < least:
            found = f"at most {most} of the {len(usable)} free agree" if most else "none has it"
            return f"{wants} with the same {attribute}, and {found}"
    return ""


def _selected(expression: str, devices: list[_Device]) -> list[_Device]:
    matches = selector(expression).matches
    return [device for device in devices if matches(device[0]) is True]


def _count(amount: int) -> str:
    return f"{amount} device{'s' * (amount != 1)}"

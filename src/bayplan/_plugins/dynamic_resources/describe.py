"""Says, for people, which request finds no device on a node and why."""

from collections.abc import Sequence

from bayplan._objects.devices import ResourceClaim

from .requests import ALL, Needs, Option
from .selectors import selector
from .slices import Item, Shelf

_Device = tuple[Item, bool]
"""With whether it is taken."""


def shortage(needs: Needs, claims: Sequence[ResourceClaim], shelf: Shelf) -> str:
    devices = [
        (item, bool(stock.taken >> index & 1))
        for stock in shelf.stocks
        for index, item in enumerate(stock.items)
    ]
    for options in needs.requests:
        lacks = [_lack(option, needs, devices) for option in options]
        if all(lacks):
            said = (f"request {o.name} {lack}" for o, lack in zip(options, lacks, strict=True))
            return f"claim {claims[options[0].claim].key}: {'; '.join(said)}"
    names = ", ".join(options[0].name.partition("/")[0] for options in needs.requests)
    agreeing = " and ".join(dict.fromkeys(needs.attributes))
    return f"requests {names} can each be met alone, but not together" + (
        f" with the same {agreeing}" if agreeing else ""
    )


def _lack(option: Option, needs: Needs, devices: list[_Device]) -> str:
    """Why an option fails even on its own, or "" if it does not."""
    amount = "all devices" if option.amount == ALL else _count(option.amount)
    wants, least = f"needs {amount} of class {option.class_name}", option.amount or 1
    for expression in option.class_selectors:
        devices = _selected(expression, devices)
    if len(devices) < least:
        return f"{wants}, and the node has {len(devices) or 'none'}"
    for expression in option.selectors:
        before, devices = len(devices), _selected(expression, devices)
        if len(devices) < least:
            return f"{wants}, and {len(devices)} of {before} match `{' '.join(expression.split())}`"
    least = option.amount or len(devices)
    free = [item for item, taken in devices if option.admin or not taken]
    if len(free) < least:
        return (
            f"{wants}, and {len(devices) - len(free)} of the {len(devices)} that match are in use"
        )
    usable = [item for item in free if not item.feature]
    if len(usable) < least:
        unusable = next(item for item in free if item.feature)
        return f"{wants}, and device {unusable.device.name} relies on {unusable.feature}"
    for attribute in (needs.attributes[index] for index in option.constraints):
        values = [value for item in usable if (value := item.attribute(attribute))]
        if (most := max(map(values.count, values), default=0)) < least:
            found = f"at most {most} of the {len(usable)} free agree" if most else "none has it"
            return f"{wants} with the same {attribute}, and {found}"
    return ""


def _selected(expression: str, devices: list[_Device]) -> list[_Device]:
    judge = selector(expression).judge
    return [device for device in devices if judge(device[0]) is True]


def _count(amount: int) -> str:
    return f"{amount} device{'s' * (amount != 1)}"

"""What a pod's unallocated claims ask for, free of names, so that replicas have equal needs."""

from collections.abc import Sequence
from typing import NamedTuple

from bayplan._cluster import Store
from bayplan._objects.devices import (
    Ask,
    DeviceClass,
    DeviceSelector,
    Request,
    ResourceClaim,
)

from .claims import Unusable

ALL = 0
_MODES = ("ExactCount", "All", "")


class Option(NamedTuple):
    """One way to satisfy a request. Only firstAvailable gives more than one."""

    number: int
    """Its place among all the pod's options."""
    claim: int
    name: str
    """`request` or `request/subrequest`."""
    class_name: str
    class_selectors: tuple[str, ...]
    selectors: tuple[str, ...]
    amount: int
    """A number of devices, or ALL."""
    admin: bool
    constraints: tuple[int, ...]
    """Indexes into `Needs.attributes`."""


class Needs(NamedTuple):
    requests: tuple[tuple[Option, ...], ...]
    attributes: tuple[str, ...]
    """For each constraint, the attribute that its devices must agree on."""

    @property
    def options(self) -> list[Option]:
        return [option for request in self.requests for option in request]


def needs_of(claims: Sequence[ResourceClaim], classes: Store[DeviceClass]) -> Needs:
    requests: list[tuple[Option, ...]] = []
    attributes: list[str] = []
    number = 0
    for index, claim in enumerate(claims):
        constraints = list(enumerate(claim.spec.devices.constraints, len(attributes)))
        attributes += (constraint.match_attribute for _, constraint in constraints)
        if not all(attributes):
            raise Unusable(f"resource claim {claim.key}: unknown constraint type")
        for request in claim.spec.devices.requests:
            options = []
            for name, ask in _asks(claim, request):
                if (found := classes.get(ask.device_class_name)) is None:
                    raise Unusable(
                        f"request {name}: device class {ask.device_class_name} does not exist"
                    )
                binding = tuple(
                    at
                    for at, c in constraints
                    if not c.requests or name in c.requests or request.name in c.requests
                )
                options.append(
                    Option(
                        number,
                        index,
                        name,
                        ask.device_class_name,
                        _expressions(found.spec.selectors, name),
                        _expressions(ask.selectors, name),
                        ALL if ask.allocation_mode == "All" else ask.count or 1,
                        ask.admin_access,
                        binding,
                    )
                )
                number += 1
            requests.append(tuple(options))
    return Needs(tuple(requests), tuple(attributes))


def _asks(claim: ResourceClaim, request: Request) -> list[tuple[str, Ask]]:
    if request.exactly:
        asks = [(request.name, request.exactly)]
    else:
        asks = [(f"{request.name}/{ask.name}", ask) for ask in request.first_available]
    if not asks or any(ask.allocation_mode not in _MODES for _, ask in asks):
        raise Unusable(f"resource claim {claim.key}, request {request.name}: unknown request type")
    return asks


def _expressions(selectors: Sequence[DeviceSelector], request: str) -> tuple[str, ...]:
    expressions = tuple(each.cel.expression for each in selectors if each.cel)
    if len(expressions) < len(selectors):
        raise Unusable(f"request {request}: unknown selector type")
    return expressions

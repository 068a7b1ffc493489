"""What a pod's unallocated claims request, less their names, so that replicas compare equal."""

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

from .claims import Unschedulable

ALL = 0
_MODES = ("ExactCount", "All", "")


class SubRequest(NamedTuple):
    """One entry of a request's firstAvailable, or the whole of an `exactly` request."""

    number: int
    """Its position among all the pod's subrequests."""
    claim: int
    """An index into the pod's unallocated claims."""
    name: str
    """`request` or `request/subrequest`."""
    class_name: str
    class_selectors: tuple[str, ...]
    selectors: tuple[str, ...]
    amount: int
    """A number of devices, or ALL."""
    admin: bool
    constraints: tuple[int, ...]
    """Indexes into `DeviceRequests.attributes`."""


class DeviceRequests(NamedTuple):
    requests: tuple[tuple[SubRequest, ...], ...]
    """Each request of each claim, as its subrequests in order of preference."""
    attributes: tuple[str, ...]
    """For each constraint, the attribute that its devices must agree on."""

    @property
    def subrequests(self) -> list[SubRequest]:
        return [subrequest for request in self.requests for subrequest in request]


def device_requests(claims: Sequence[ResourceClaim], classes: Store[DeviceClass]) -> DeviceRequests:
    requests: list[tuple[SubRequest, ...]] = []
    attributes: list[str] = []
    number = 0
    for index, claim in enumerate(claims):
        constraints = list(enumerate(claim.spec.devices.constraints, len(attributes)))
        attributes += (constraint.match_attribute for _, constraint in constraints)
        if not all(attributes):
            raise Unschedulable(f"resource claim {claim.key}: unknown constraint type")
        for request in claim.spec.devices.requests:
            subrequests = []
            for name, ask in _named_subrequests(claim, request):
                if (found := classes.get(ask.device_class_name)) is None:
                    raise Unschedulable(
                        f"request {name}: device class {ask.device_class_name} does not exist"
                    )
                binding = tuple(
                    at
                    for at, c in constraints
                    if not c.requests or name in c.requests or request.name in c.requests
                )
                subrequests.append(
                    SubRequest(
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
            requests.append(tuple(subrequests))
    return DeviceRequests(tuple(requests), tuple(attributes))


def _named_subrequests(claim: ResourceClaim, request: Request) -> list[tuple[str, Ask]]:
    if request.exactly:
        asks = [(request.name, request.exactly)]
    else:
        asks = [(f"{request.name}/{ask.name}", ask) for ask in request.first_available]
    if not asks or any(ask.allocation_mode not in _MODES for _, ask in asks):
        raise Unschedulable(
            f"resource claim {claim.key}, request {request.name}: unknown request type"
        )
    return asks


def _expressions(selectors: Sequence[DeviceSelector], request: str) -> tuple[str, ...]:
    expressions = tuple(each.cel.expression for each in selectors if each.cel)
    if len(expressions) < len(selectors):
        raise Unschedulable(f"request {request}: unknown selector type")
    return expressions

"""A pod's ResourceClaims, and what they request without their names, so that replicas are equal."""

from collections.abc import Sequence
from typing import NamedTuple

import bayplan.objects as k8s
from bayplan import Pod, Store

MAX_CONSUMERS = 256
IN_USE = "resourceclaim in use"

ALL = 0
_MAX_SUBREQUESTS = 8
_MODES = ("ExactCount", "All", "")


class Unschedulable(Exception):
    """As its claims stand, the pod fits no node. The message is the reason."""


def claims_of(pod: Pod, store: Store[k8s.ResourceClaim]) -> list[k8s.ResourceClaim]:
    """A claim that the pod names twice is listed once."""
    claims = {}
    for name, generated in k8s.resource_claim_names(pod):
        if name is None:
            raise Unschedulable(f'pod "{pod.key}": ResourceClaim not created yet')
        if (claim := store.get(name, pod.namespace)) is None:
            raise Unschedulable(f'could not find ResourceClaim "{pod.namespace}/{name}"')
        if claim.metadata.deletion_timestamp:
            raise Unschedulable(f'resourceclaim "{name}" is being deleted')
        if generated and not ((owner := claim.metadata.controller) and owner.uid == pod.uid):
            raise Unschedulable(
                f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)"
            )
        claims[name] = claim
    return list(claims.values())


def is_full(claim: k8s.ResourceClaim, pod: Pod) -> bool:
    return len(claim.status.reserved_for) >= MAX_CONSUMERS and not claim.is_reserved_for(pod.uid)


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
    capacity: tuple[tuple[str, int], ...] = ()
    """What it asks of each device, in billionths."""
    tolerations: tuple[k8s.DeviceToleration, ...] = ()
    preference: int = 0
    """What a node earns by meeting it."""

    def untolerated(self, taints: Sequence[k8s.DeviceTaint]) -> list[k8s.DeviceTaint]:
        return [t for t in taints if not any(each.tolerates(t) for each in self.tolerations)]


class DeviceRequests(NamedTuple):
    requests: tuple[tuple[SubRequest, ...], ...]
    """Each request of each claim, as its subrequests in order of preference."""
    attributes: tuple[str, ...]
    """For each constraint, the attribute that its devices must agree on or differ in."""
    distinct: frozenset[int] = frozenset()
    """The constraints whose devices must differ."""

    @property
    def subrequests(self) -> list[SubRequest]:
        return [subrequest for request in self.requests for subrequest in request]


def device_requests(
    claims: Sequence[k8s.ResourceClaim], classes: Store[k8s.DeviceClass]
) -> DeviceRequests:
    requests: list[tuple[SubRequest, ...]] = []
    attributes: list[str] = []
    distinct: set[int] = set()
    number = 0
    for index, claim in enumerate(claims):
        constraints = list(enumerate(claim.spec.devices.constraints, len(attributes)))
        attributes += (c.match_attribute or c.distinct_attribute for _, c in constraints)
        distinct.update(at for at, c in constraints if c.distinct_attribute)
        if not all(attributes):
            raise Unschedulable(f"resource claim {claim.key}: unknown constraint type")
        for request in claim.spec.devices.requests:
            subrequests = []
            for rank, (name, ask) in enumerate(_named_subrequests(claim, request)):
                if (found := classes.get(ask.device_class_name)) is None:
                    raise Unschedulable(
                        f"request {name}: device class {ask.device_class_name} does not exist"
                    )
                binding = tuple(
                    at
                    for at, c in constraints
                    if not c.requests or name in c.requests or request.name in c.requests
                )
                sizes = ask.capacity.requests if ask.capacity else {}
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
                        tuple((each, k8s.nanos(size)) for each, size in sizes.items()),
                        ask.tolerations,
                        0 if request.exactly else _MAX_SUBREQUESTS - rank,
                    )
                )
                number += 1
            requests.append(tuple(subrequests))
    return DeviceRequests(tuple(requests), tuple(attributes), frozenset(distinct))


def preference_met(claim: k8s.ResourceClaim) -> int:
    """What an allocated claim has earned by the entries of firstAvailable that it was given."""
    allocation = claim.status.allocation
    met = {result.request for result in allocation.devices.results} if allocation else set()
    return sum(
        _MAX_SUBREQUESTS - rank
        for request in claim.spec.devices.requests
        for rank, ask in enumerate(request.first_available)
        if f"{request.name}/{ask.name}" in met
    )


def _named_subrequests(claim: k8s.ResourceClaim, request: k8s.Request) -> list[tuple[str, k8s.Ask]]:
    if request.exactly:
        asks = [(request.name, request.exactly)]
    else:
        asks = [(f"{request.name}/{ask.name}", ask) for ask in request.first_available]
    if not asks or any(ask.allocation_mode not in _MODES for _, ask in asks):
        raise Unschedulable(
            f"resource claim {claim.key}, request {request.name}: unknown request type"
        )
    return asks


def _expressions(selectors: Sequence[k8s.DeviceSelector], request: str) -> tuple[str, ...]:
    expressions = tuple(each.cel.expression for each in selectors if each.cel)
    if len(expressions) < len(selectors):
        raise Unschedulable(f"request {request}: unknown selector type")
    return expressions

"""DynamicResources at each extension point."""

from collections.abc import Hashable
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from bayplan._cluster import Mask, Node, Nodes, Store
from bayplan._framework import (
    SKIP,
    Change,
    Cycle,
    Event,
    Handle,
    Plugin,
    Reject,
    SchedulingError,
    Skip,
    Verdict,
)
from bayplan._objects import DEVICE_CLASS, NODE, RESOURCE_CLAIM, RESOURCE_SLICE, NodeSelector, Pod
from bayplan._objects.devices import Allocation, ResourceClaim
from bayplan._objects.duration import Duration

from . import alpha_features
from .allocation_result import allocation_for
from .allocator import FITS, TIMED_OUT, Matcher
from .claim_tracker import Ledger
from .claims import IN_USE, Unusable, claims_of, is_full, resource_claim_names
from .describe import shortage
from .inventory import Inventory
from .requests import Needs, needs_of
from .reservation import Booking
from .search import Fault
from .selectors import NoCel

ELSEWHERE = "resourceclaim not available on the node"

_MATCHERS_KEPT = 128

_books: WeakKeyDictionary[Store[ResourceClaim], tuple[Inventory, Ledger]] = WeakKeyDictionary()


class _Attempt(msgspec.Struct, eq=False):
    allocated: list[ResourceClaim] = []
    unallocated: list[ResourceClaim] = []
    matcher: Matcher | None = None
    deadline: float = float("inf")
    bookings: list[Booking] = []

    def check_time(self) -> None:
        if monotonic() > self.deadline:
            raise TimeoutError


_NOTHING_TO_DO = _Attempt()


class DynamicResources(Plugin):
    class Args(msgspec.Struct, frozen=True, rename="camel"):
        filter_timeout: Duration = Duration(10)

        def __post_init__(self) -> None:
            if self.filter_timeout < 0:
                raise ValueError("filterTimeout must be zero or positive")

    wakes_on = {
        NODE: Change.ADDED | Change.LABELS | Change.RESOURCES,
        RESOURCE_CLAIM: Change.ANY,
        RESOURCE_SLICE: Change.ANY,
        DEVICE_CLASS: Change.ADDED | Change.UPDATED,
    }

    def __init__(self) -> None:
        self._claims = self.handle.watch(RESOURCE_CLAIM)
        self._classes = self.handle.watch(DEVICE_CLASS)
        # Profiles hand out the same devices, so those of one scheduler keep one set of books.
        if self._claims not in _books:
            _books[self._claims] = _open_books(self.handle)
        self._inventory, self._ledger = _books[self._claims]
        self._matchers: dict[Needs, Matcher] = {}

    def pre_enqueue(self, pod: Pod) -> Reject | None:
        if pod.spec.resource_claims:
            try:
                claims_of(pod, self._claims)
            except Unusable as reason:
                return Reject(str(reason), resolvable=False)
        return None

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        old, new = event.old, event.new
        if event.kind is not RESOURCE_CLAIM:
            return event.kind is NODE or old is None or new is None or old.spec != new.spec
        if old and old.status.allocation not in (None, new and new.status.allocation):
            return True  # Devices were freed.
        if new is None or new.metadata.namespace != pod.namespace:
            return False
        changed = old is None or old.status != new.status or old.metadata.uid != new.metadata.uid
        return changed and any(name == new.metadata.name for name, _ in resource_claim_names(pod))

    def wake_key(self, pod: Pod) -> Hashable:
        """A claim that was made for one pod changes only at our hands once it exists, so pods
        that have no other kind all wait for the same thing: free devices."""
        awaited = [
            name
            for name, generated in resource_claim_names(pod)
            if name and not (generated and self._claims.get(name, pod.namespace))
        ]
        return (pod.namespace, *awaited) if awaited else ()

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Skip | None:
        cycle.save(_NOTHING_TO_DO)
        if not cycle.pod.spec.resource_claims:
            return SKIP
        if not cycle.dry_run:
            self._ledger.notify(cycle.pod, self._wake)
        try:
            claims = claims_of(cycle.pod, self._claims)
            if not claims:
                return SKIP
            cycle.save(self._prepare(cycle.pod, claims))
        except (Unusable, NoCel) as reason:
            return Reject(str(reason), resolvable=False)
        return None

    def filter(self, cycle: Cycle, nodes: Nodes) -> list[Reject]:
        """Evicting a pod frees no device: its claim may live on. So nothing is resolvable."""
        attempt, rejects = cycle.load(_Attempt), []
        fits = np.ones(len(nodes), np.bool_)
        if attempt.matcher:
            codes = attempt.matcher.codes(nodes, attempt.check_time)
            fits = codes == FITS
            for code in np.bincount(codes).nonzero()[0].tolist():
                if isinstance(obstacle := attempt.matcher.obstacles[code], Fault):
                    raise SchedulingError(_spelled_out(obstacle, attempt.unallocated))
                if code != FITS:
                    rejects.append(Reject(obstacle, codes == code, resolvable=False))
        if attempt.allocated:
            away = np.any([_out_of_reach(claim, nodes) for claim in attempt.allocated], axis=0)
            rejects.append(Reject(ELSEWHERE, away & fits, resolvable=False))
        return rejects

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        attempt = cycle.find(_Attempt) or _NOTHING_TO_DO
        if reason == ELSEWHERE:
            for claim in attempt.allocated:
                if (reach := _reach(claim)) and not reach.matches(node.name, node.labels):
                    return f"claim {claim.key} has devices that only nodes with {reach} can use"
        elif reason == TIMED_OUT:
            return f"the search took over {self.args.filter_timeout.text()} (filterTimeout)"
        elif attempt.matcher:
            return shortage(attempt.matcher.needs, attempt.unallocated, self._inventory.shelf(node))
        return None

    async def post_filter(self, cycle: Cycle, verdict: Verdict) -> Reject:
        """Frees one claim that ties the pod to nodes where it does not fit, if nobody uses it."""
        if (attempt := cycle.find(_Attempt)) is None:
            return Reject("not found", resolvable=False)
        if attempt is _NOTHING_TO_DO:
            return Reject("no new claims to deallocate")
        blocked = np.zeros(len(verdict.nodes), np.bool_)
        for rejection in verdict.rejections:
            if rejection.plugin == self.name and rejection.reason == ELSEWHERE:
                blocked |= rejection.first
        for claim in attempt.allocated:
            unused = all(consumer.uid == cycle.pod.uid for consumer in claim.status.reserved_for)
            in_the_way = (blocked & _out_of_reach(claim, verdict.nodes)).any()
            if unused and in_the_way and not self._ledger.has_writers(claim):
                if not cycle.dry_run:
                    await self._book(cycle.pod, claim).deallocate()
                return Reject("deallocation of ResourceClaim completed")
        return Reject("still not schedulable")

    def reserve(self, cycle: Cycle, node: Node) -> Skip | None:
        if not cycle.pod.spec.resource_claims:
            return SKIP
        if (attempt := cycle.load(_Attempt)) is _NOTHING_TO_DO:
            return SKIP
        self._ledger.forget(cycle.pod)
        grants = attempt.matcher.grants(node, attempt.check_time) if attempt.matcher else []
        if grants is None:
            raise SchedulingError("claim allocation not found for node")
        for index, claim in enumerate(attempt.unallocated):
            own = [grant for grant in grants if grant.option.claim == index]
            allocation = allocation_for(claim, own, self._classes)
            attempt.bookings.append(self._book(cycle.pod, claim, allocation))
        attempt.bookings += (self._book(cycle.pod, claim) for claim in attempt.allocated)
        return None

    def unreserve(self, cycle: Cycle, node_name: str) -> None:
        for booking in (cycle.find(_Attempt) or _NOTHING_TO_DO).bookings:
            booking.cancel(self._claims)

    async def pre_bind(self, cycle: Cycle, node_name: str) -> Reject | None:
        bookings = cycle.load(_Attempt).bookings if cycle.pod.spec.resource_claims else []
        try:
            for booking in bookings:
                await booking.commit()
        except Unusable as reason:
            return Reject(str(reason))
        return None

    def _prepare(self, pod: Pod, claims: list[ResourceClaim]) -> _Attempt:
        attempt = _Attempt(deadline=monotonic() + (self.args.filter_timeout or float("inf")))
        for claim in claims:
            if self._ledger.is_unsettled(claim):
                raise Unusable(f"resource claim {claim.key} is in the process of being allocated")
            if feature := alpha_features.in_claim(claim):
                raise Unusable(alpha_features.reason(f"resource claim {claim.key}", feature))
            if is_full(claim, pod):
                raise Unusable(IN_USE)
            (attempt.allocated if claim.status.allocation else attempt.unallocated).append(claim)
        if attempt.unallocated:
            attempt.matcher = self._matcher(needs_of(attempt.unallocated, self._classes))
        return attempt

    def _matcher(self, needs: Needs) -> Matcher:
        matcher = self._matchers.pop(needs, None)
        if matcher is None or matcher.bloated:
            matcher = Matcher(needs, self._inventory)
        if len(self._matchers) >= _MATCHERS_KEPT:
            del self._matchers[next(iter(self._matchers))]
        self._matchers[needs] = matcher
        return matcher

    def _book(self, pod: Pod, claim: ResourceClaim, new: Allocation | None = None) -> Booking:
        return Booking(self.handle, self._ledger, pod, claim, new)

    def _wake(self, pod: Pod) -> None:
        self.handle.activate([pod], after_backoff=True)


def _open_books(handle: Handle) -> tuple[Inventory, Ledger]:
    inventory = Inventory()
    ledger = Ledger(inventory)
    handle.watch(NODE, inventory.node_changed)
    handle.watch(RESOURCE_SLICE, inventory.slice_changed)
    handle.watch(RESOURCE_CLAIM, ledger.claim_changed)
    handle.watch(DEVICE_CLASS, alpha_features.warn_of_class)
    return inventory, ledger


def _reach(claim: ResourceClaim) -> NodeSelector | None:
    allocation = claim.status.allocation
    return allocation.node_selector.compile() if allocation and allocation.node_selector else None


def _out_of_reach(claim: ResourceClaim, nodes: Nodes) -> Mask:
    reach = _reach(claim)
    return ~nodes.matches(reach) if reach else np.zeros(len(nodes), np.bool_)


def _spelled_out(fault: Fault, claims: list[ResourceClaim]) -> str:
    return fault.text if fault.claim is None else f"claim {claims[fault.claim].key}{fault.text}"

"""DynamicResources at each extension point."""

from collections.abc import Hashable
from functools import partial
from time import monotonic
from typing import Any

import msgspec
import numpy as np

import bayplan as bp
import bayplan.objects as k8s

from ..helpers import Cache, Mask
from .allocator import FITS, TIMED_OUT, Allocator, NoCel, allocation_for
from .describe import describe_shortage
from .inventory import (
    DeviceInventory,
    alpha_feature_of_claim,
    unsupported,
    warn_of_class,
)
from .requests import IN_USE, DeviceRequests, Unschedulable, claims_of, device_requests, is_full
from .reservation import ClaimReservation, ClaimTracker
from .search import Fault

NOT_AVAILABLE_ON_NODE = "resourceclaim not available on the node"

_ALLOCATORS_KEPT = 128


class _State(msgspec.Struct, eq=False):
    """A pod's claims, from PreFilter to PreBind."""

    allocated: list[k8s.ResourceClaim] = []
    unallocated: list[k8s.ResourceClaim] = []
    allocator: Allocator | None = None
    deadline: float = float("inf")
    """On the real clock, even offline: filterTimeout limits how long a search computes."""
    reservations: list[ClaimReservation] = []

    def check_time(self) -> None:
        if monotonic() > self.deadline:
            raise TimeoutError


_NO_CLAIMS = _State()


class DynamicResourcesArgs(msgspec.Struct, frozen=True, rename="camel"):
    filter_timeout: k8s.Duration = k8s.Duration(10)

    def __post_init__(self) -> None:
        if self.filter_timeout < 0:
            raise ValueError("filterTimeout must be zero or positive")


class DynamicResources(bp.Plugin):
    Args = DynamicResourcesArgs
    wakes_on = {
        bp.NODE: bp.Change.ADDED | bp.Change.LABELS | bp.Change.RESOURCES,
        k8s.RESOURCE_CLAIM: bp.Change.ANY,
        k8s.RESOURCE_SLICE: bp.Change.ANY,
        k8s.DEVICE_CLASS: bp.Change.ADDED | bp.Change.UPDATED,
    }

    def __init__(self) -> None:
        self._claims = self.handle.watch(k8s.RESOURCE_CLAIM)
        self._classes = self.handle.watch(k8s.DEVICE_CLASS)
        # The profiles of one scheduler hand out the same devices.
        self._inventory, self._tracker = self.handle.shared(_start_tracking)
        self._allocators = Cache(partial(Allocator, inventory=self._inventory), _ALLOCATORS_KEPT)

    def pre_enqueue(self, pod: bp.Pod) -> bp.Reject | None:
        if pod.spec.resource_claims:
            try:
                claims_of(pod, self._claims)
            except Unschedulable as reason:
                return bp.Reject(str(reason), resolvable=False, code="ResourceClaimUnusable")
        return None

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        old, new = event.old, event.new
        if event.kind is not k8s.RESOURCE_CLAIM:
            return event.kind is bp.NODE or old is None or new is None or old.spec != new.spec
        if old and old.status.allocation not in (None, new and new.status.allocation):
            return True  # Devices were freed.
        if new is None or new.metadata.namespace != pod.namespace:
            return False
        changed = old is None or old.status != new.status or old.metadata.uid != new.metadata.uid
        return changed and any(
            name == new.metadata.name for name, _ in k8s.resource_claim_names(pod)
        )

    def wake_key(self, pod: bp.Pod) -> Hashable:
        """Once a claim generated for one pod exists, only the scheduler changes it. So all pods
        that have only such claims wait for the same thing, free devices, and share a key."""
        awaited = [
            name
            for name, generated in k8s.resource_claim_names(pod)
            if name and not (generated and self._claims.get(name, pod.namespace))
        ]
        return (pod.namespace, *awaited) if awaited else ()

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | bp.Skip | None:
        cycle.save(_NO_CLAIMS)
        if not cycle.pod.spec.resource_claims:
            return bp.SKIP
        if not cycle.dry_run:
            self._tracker.notify(cycle.pod, self._wake)
        try:
            claims = claims_of(cycle.pod, self._claims)
            if not claims:
                return bp.SKIP
            cycle.save(self._prepare(cycle.pod, claims))
        except (Unschedulable, NoCel) as reason:
            return bp.Reject(str(reason), resolvable=False, code="ResourceClaimUnusable")
        return None

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        """Evicting a pod frees no device: its claim may live on. So nothing is resolvable."""
        state, rejects = cycle.load(_State), []
        fits = np.ones(len(nodes), np.bool_)
        if state.allocator:
            outcomes = state.allocator.outcomes(nodes, state.check_time)
            fits = outcomes == FITS
            for outcome in np.bincount(outcomes).nonzero()[0].tolist():
                if isinstance(failure := state.allocator.failures[outcome], Fault):
                    raise bp.SchedulingError(_fault_message(failure, state.unallocated))
                if outcome != FITS:
                    code = "DeviceSearchTimedOut" if failure == TIMED_OUT else "InsufficientDevices"
                    where = outcomes == outcome
                    rejects.append(bp.Reject(failure, where=where, resolvable=False, code=code))
        if state.allocated:
            away = np.any([_unavailable_on(claim, nodes) for claim in state.allocated], axis=0)
            where, code = away & fits, "DevicesElsewhere"
            rejects.append(
                bp.Reject(NOT_AVAILABLE_ON_NODE, where=where, resolvable=False, code=code)
            )
        return rejects

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        state = cycle.find(_State) or _NO_CLAIMS
        if reason == NOT_AVAILABLE_ON_NODE:
            for claim in state.allocated:
                selector = _node_selector(claim)
                if selector and not selector.matches(node.name, node.labels):
                    return f"claim {claim.key} has devices that only nodes with {selector} can use"
        elif reason == TIMED_OUT:
            return f"the search took over {self.args.filter_timeout.text()} (filterTimeout)"
        elif state.allocator:
            slices = self._inventory.node_slices(node)
            return describe_shortage(state.allocator.wanted, state.unallocated, slices)
        return None

    async def post_filter(self, cycle: bp.Cycle, verdict: bp.Verdict) -> bp.Reject:
        """Frees one claim that ties the pod to nodes where it does not fit, if nobody uses it."""
        if (state := cycle.find(_State)) is None:
            # PreFilter did not run. "not found" is how kube-scheduler reports the missing state.
            return bp.Reject("not found", resolvable=False, code="NoClaimFreed")
        if state is _NO_CLAIMS:
            return bp.Reject("no new claims to deallocate", code="NoClaimFreed")
        blocked = verdict.rejected_by(self.name, NOT_AVAILABLE_ON_NODE)
        for claim in state.allocated:
            unused = all(consumer.uid == cycle.pod.uid for consumer in claim.status.reserved_for)
            in_the_way = (blocked & _unavailable_on(claim, verdict.nodes)).any()
            if unused and in_the_way and not self._tracker.has_writers(claim):
                if not cycle.dry_run:
                    await self._reservation(cycle.pod, claim).deallocate()
                return bp.Reject("deallocation of ResourceClaim completed", code="ClaimFreed")
        return bp.Reject("still not schedulable", code="NoClaimFreed")

    def reserve(self, cycle: bp.Cycle, node: bp.Node) -> bp.Skip | None:
        if not cycle.pod.spec.resource_claims:
            return bp.SKIP
        state = cycle.load(_State)
        if not (state.allocated or state.unallocated):
            return bp.SKIP
        if not self.handle.dry_run:
            self._tracker.forget(cycle.pod)
        picks = state.allocator.picked_devices(node, state.check_time) if state.allocator else []
        if picks is None:
            raise bp.SchedulingError("claim allocation not found for node")
        for index, claim in enumerate(state.unallocated):
            own = [pick for pick in picks if pick.subrequest.claim == index]
            allocation = allocation_for(claim, own, self._classes)
            state.reservations.append(self._reservation(cycle.pod, claim, allocation))
        state.reservations += (self._reservation(cycle.pod, claim) for claim in state.allocated)
        return None

    def unreserve(self, cycle: bp.Cycle, node_name: str) -> None:
        for reservation in (cycle.find(_State) or _NO_CLAIMS).reservations:
            reservation.cancel(self._claims)

    async def pre_bind(self, cycle: bp.Cycle, node_name: str) -> bp.Reject | None:
        reservations = cycle.load(_State).reservations if cycle.pod.spec.resource_claims else []
        try:
            for reservation in reservations:
                await reservation.commit()
        except Unschedulable as reason:
            return bp.Reject(str(reason), code="ResourceClaimUnusable")
        return None

    def _prepare(self, pod: bp.Pod, claims: list[k8s.ResourceClaim]) -> _State:
        state = _State(deadline=monotonic() + (self.args.filter_timeout or float("inf")))
        for claim in claims:
            if self._tracker.has_pending_allocation(claim):
                raise Unschedulable(
                    f"resource claim {claim.key} is in the process of being allocated"
                )
            if feature := alpha_feature_of_claim(claim):
                raise Unschedulable(unsupported(f"resource claim {claim.key}", feature))
            if is_full(claim, pod):
                raise Unschedulable(IN_USE)
            (state.allocated if claim.status.allocation else state.unallocated).append(claim)
        if state.unallocated:
            state.allocator = self._allocator_for(device_requests(state.unallocated, self._classes))
        return state

    def _allocator_for(self, wanted: DeviceRequests) -> Allocator:
        if self._allocators[wanted].is_oversized:
            self._allocators.clear()
        return self._allocators[wanted]

    def _reservation(
        self, pod: bp.Pod, claim: k8s.ResourceClaim, new: k8s.Allocation | None = None
    ) -> ClaimReservation:
        return ClaimReservation(self.handle, self._tracker, pod, claim, new)

    def _wake(self, pod: bp.Pod) -> None:
        self.handle.activate([pod], after_backoff=True)


def _start_tracking(handle: bp.Handle) -> tuple[DeviceInventory, ClaimTracker]:
    inventory = DeviceInventory()
    tracker = ClaimTracker(inventory)
    handle.watch(bp.NODE, inventory.node_changed)
    handle.watch(k8s.RESOURCE_SLICE, inventory.slice_changed)
    handle.watch(k8s.RESOURCE_CLAIM, tracker.claim_changed)
    handle.watch(k8s.DEVICE_CLASS, warn_of_class)
    return inventory, tracker


def _node_selector(claim: k8s.ResourceClaim) -> k8s.NodeSelector | None:
    allocation = claim.status.allocation
    return allocation.node_selector.compile() if allocation and allocation.node_selector else None


def _unavailable_on(claim: k8s.ResourceClaim, nodes: bp.Nodes) -> Mask:
    node_selector = _node_selector(claim)
    return ~nodes.matches(node_selector) if node_selector else np.zeros(len(nodes), np.bool_)


def _fault_message(fault: Fault, claims: list[k8s.ResourceClaim]) -> str:
    return fault.text if fault.claim is None else f"claim {claims[fault.claim].key}{fault.text}"

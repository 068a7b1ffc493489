"""DynamicResources at each extension point."""

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import compress
from time import monotonic
from typing import Any, NamedTuple

import msgspec
import numpy as np

import bayplan as bp
import bayplan.objects as k8s

from ..helpers import Cache, Mask, default_normalize
from .allocation import allocation_for
from .allocator import FITS, INVALID_POOLS, TIMED_OUT, Allocator
from .binding_conditions import binding_failure, has_timed_out, wait_for_devices
from .describe import describe_pools, describe_shortage
from .extended import ExtendedClaim, ExtendedResources, extended_claim, is_extended_claim
from .features import missing_gate_of_claim, unsupported
from .inventory import DeviceInventory
from .requests import (
    IN_USE,
    DeviceRequests,
    Unschedulable,
    claims_of,
    device_requests,
    is_full,
    preference_met,
)
from .reservation import ClaimReservation, ClaimTracker, ExtendedClaimReservation
from .search import Fault

NOT_AVAILABLE_ON_NODE = "resourceclaim not available on the node"
LEFT_OVER = "cannot schedule extended resource claim"
NOT_OFFERED = "cannot fit resource"

_ALLOCATORS_KEPT = 128
_BINDING_TIMEOUT = k8s.Duration(600)
_CODES = {TIMED_OUT: "DeviceSearchTimedOut", INVALID_POOLS: "InvalidDevicePool"}


class _Plan(NamedTuple):
    """What there is to allocate on a node."""

    claims: list[k8s.ResourceClaim]
    allocator: Allocator
    extended: ExtendedClaim | None
    """The last of the claims, if it has yet to be created."""


class _State(msgspec.Struct, eq=False):
    """A pod's claims, from PreFilter to PreBind."""

    allocated: list[k8s.ResourceClaim] = []
    unallocated: list[k8s.ResourceClaim] = []
    extended: tuple[str, ...] = ()
    """The pod's extended resources that a DeviceClass can meet."""
    left_over: k8s.ResourceClaim | None = None
    """The claim that an earlier attempt created for them."""
    plans: dict[tuple[str, ...], _Plan | None] = {}
    """By the extended resources that a node does not offer itself."""
    deadline: float = float("inf")
    """On the real clock, even offline: filterTimeout limits how long a search computes."""
    reservations: list[ClaimReservation] = []

    def check_time(self) -> None:
        if monotonic() > self.deadline:
            raise TimeoutError


_NO_CLAIMS = _State()


class DynamicResourcesArgs(msgspec.Struct, frozen=True, rename="camel"):
    filter_timeout: k8s.Duration = k8s.Duration(10)
    binding_timeout: k8s.Duration | None = None

    def __post_init__(self) -> None:
        if self.filter_timeout < 0:
            raise ValueError("filterTimeout must be zero or positive")
        if self.binding_timeout is not None and self.binding_timeout < 1:
            raise ValueError("bindingTimeout must be at least 1 second")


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
        self._inventory = self.handle.shared(DeviceInventory)
        self._tracker = self.handle.shared(ClaimTracker)
        self._extended = self.handle.shared(ExtendedResources)
        self._features = features = self._inventory.features
        if self.args.binding_timeout and not features.binding_conditions:
            raise ValueError("bindingTimeout needs the feature gate DRADeviceBindingConditions")
        self._binding_timeout: float = self.args.binding_timeout or _BINDING_TIMEOUT
        if features.taint_rules:
            self.wakes_on = self.wakes_on | {k8s.DEVICE_TAINT_RULE: bp.Change.ANY}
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
        if old and new is None and is_extended_claim(old):
            return True  # Its pod can now have a new one.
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
        pod = cycle.pod
        extended = self._extended.met_by_classes[pod.demand] if self._extended.classes else ()
        if not (pod.spec.resource_claims or extended):
            return bp.SKIP
        if not cycle.dry_run:
            self._tracker.notify(pod)
        try:
            claims = claims_of(pod, self._claims)
            if extended and cycle.dry_run and (own := self._extended.claim_in_use(pod)):
                # A question about a pod that has a node: it keeps its devices, as with any claim.
                claims, extended = [*claims, own], ()
            if not (claims or extended):
                return bp.SKIP
            cycle.save(self._prepare(pod, claims, extended))
        except Unschedulable as reason:
            return bp.Reject(str(reason), resolvable=False, code="ResourceClaimUnusable")
        return None

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        """Evicting a pod frees no device: its claim may live on. So nothing is resolvable."""
        state, rejects = cycle.load(_State), []
        if state.left_over:
            return [bp.Reject(LEFT_OVER, resolvable=False, code="ResourceClaimUnusable")]
        fits = np.ones(len(nodes), np.bool_)

        def reject(reason: str, where: Mask, code: str) -> None:
            rejects.append(bp.Reject(reason, where=where & fits, resolvable=False, code=code))
            fits[where] = False

        # NodeResourcesFit has rejected such nodes already, unless it ignores the resource.
        for name in cycle.pod.requests if state.extended else ():
            is_plain = k8s.is_extended(name) and name not in state.extended
            if is_plain and (lacking := nodes.remember(_lacks, name)).any():
                reject(NOT_OFFERED, lacking, code="InsufficientResource")
        for resources, group in _groups(nodes, state.extended):
            try:
                plan = self._plan(cycle.pod, state, resources)
            except Unschedulable as reason:
                reject(str(reason), group, code="ResourceClaimUnusable")
                continue
            if plan is None:
                continue
            outcomes = np.full(len(nodes), FITS)
            some = nodes.take(group) if state.extended else nodes
            outcomes[group] = plan.allocator.outcomes(some, state.check_time)[0]
            for outcome in (np.bincount(outcomes + 1).nonzero()[0] - 1).tolist():
                if isinstance(failure := plan.allocator.failure(outcome), Fault):
                    raise bp.SchedulingError(_fault_message(failure, plan.claims))
                if failure == TIMED_OUT and self._features.timeout_is_error:
                    name = nodes[int((outcomes == outcome).argmax())].name
                    raise bp.SchedulingError(f"node {name}: {TIMED_OUT}")
                if outcome != FITS:
                    code = _CODES.get(failure, "InsufficientDevices")
                    reject(failure, outcomes == outcome, code=code)
        if state.allocated:
            away = np.any([self._unavailable(claim, nodes) for claim in state.allocated], axis=0)
            reject(NOT_AVAILABLE_ON_NODE, away, code="DevicesElsewhere")
        return rejects

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str | None:
        state = cycle.find(_State) or _NO_CLAIMS
        if reason == NOT_AVAILABLE_ON_NODE:
            for claim in state.allocated:
                selector = _node_selector(claim)
                if selector and not selector.matches(node.name, node.labels):
                    return f"claim {claim.key} has devices that only nodes with {selector} can use"
                if why := self._why_never_ready(claim):
                    return f"claim {claim.key}: {why}"
        elif reason == TIMED_OUT:
            return f"the search took over {self.args.filter_timeout.text()} (filterTimeout)"
        elif state.left_over:
            return f"claim {state.left_over.key} is from an earlier attempt, and is deleted first"
        elif reason == NOT_OFFERED:
            return "the pod requests an extended resource that neither the node nor a class offers"
        elif plan := state.plans.get(resources := _not_offered(node, state.extended)):
            names = [f"claim {claim.key}" for claim in plan.claims]
            if plan.extended:
                names[-1] = f"the claim for {', '.join(resources)}"
            pools = self._inventory.node_pools(node)
            shortage = describe_shortage(plan.allocator.wanted, names, pools, self._inventory)
            return shortage + describe_pools(pools, self._features)
        return None

    async def post_filter(self, cycle: bp.Cycle, verdict: bp.Verdict) -> bp.Reject | None:
        """Frees one claim that ties the pod to nodes where it does not fit, if nobody uses it."""
        if (state := cycle.find(_State)) is None:
            # PreFilter did not run. "not found" is how kube-scheduler reports the missing state.
            return bp.Reject("not found", resolvable=False, code="NoClaimFreed")
        for claim in state.allocated:
            blocked = verdict.rejected_by(self.name, NOT_AVAILABLE_ON_NODE)
            unused = all(consumer.uid == cycle.pod.uid for consumer in claim.status.reserved_for)
            in_the_way = (blocked & self._unavailable(claim, verdict.nodes)).any()
            if unused and in_the_way and not self._tracker.has_writers(claim):
                if not cycle.dry_run:
                    await ClaimReservation(self._tracker, cycle.pod, claim).deallocate()
                return bp.Reject("deallocation of ResourceClaim completed", code="ClaimFreed")
        if state.left_over and not self._tracker.has_writers(state.left_over):
            if not cycle.dry_run:
                await ClaimReservation(self._tracker, cycle.pod, state.left_over).delete()
            return bp.Reject("deletion of ResourceClaim completed", code="ClaimFreed")
        if not self._features.says_nothing_was_freed:
            return None
        text = "no new claims to deallocate" if state is _NO_CLAIMS else "still not schedulable"
        return bp.Reject(text, code="NoClaimFreed")

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        state = cycle.find(_State) or _NO_CLAIMS
        if not (self._features.scores and (state.unallocated or state.extended)):
            return 0
        scores = np.full(len(nodes), float(sum(map(preference_met, state.allocated))))
        for resources, group in _groups(nodes, state.extended) if state.unallocated else ():
            if plan := self._plan(cycle.pod, state, resources):
                scores[group] += plan.allocator.outcomes(nodes.take(group), state.check_time)[
                    1
                ].clip(0)
        return default_normalize(scores)

    def describe_score(self, cycle: bp.Cycle, node: bp.Node) -> str | None:
        state = cycle.find(_State) or _NO_CLAIMS
        plan = state.plans.get(_not_offered(node, state.extended))
        picks = plan and plan.allocator.picked_devices(node, state.check_time)
        met = dict.fromkeys(p.subrequest.name for p in picks or () if p.subrequest.preference)
        return f"would meet {', '.join(met)}" if met else None

    def reserve(self, cycle: bp.Cycle, node: bp.Node) -> bp.Skip | None:
        pod, state = cycle.pod, cycle.find(_State) or _NO_CLAIMS
        if state is _NO_CLAIMS:
            if pod.spec.resource_claims:
                cycle.load(_State)  # It is an error to reserve claims without PreFilter.
            return bp.SKIP
        if not self.handle.dry_run:
            self._tracker.forget(pod)
        if plan := self._plan(pod, state, _not_offered(node, state.extended)):
            if (picks := plan.allocator.picked_devices(node, state.check_time)) is None:
                raise bp.SchedulingError("claim allocation not found for node")
            for index, claim in enumerate(plan.claims):
                own = [pick for pick in picks if pick.subrequest.claim == index]
                new = allocation_for(claim, own, pod, node.name, self._classes, self._features)
                state.reservations.append(
                    ExtendedClaimReservation(self._tracker, pod, plan.extended, new)
                    if plan.extended and claim is plan.extended.claim
                    else ClaimReservation(self._tracker, pod, claim, new)
                )
        state.reservations += (
            ClaimReservation(self._tracker, pod, claim) for claim in state.allocated
        )
        return None if state.reservations else bp.SKIP

    def unreserve(self, cycle: bp.Cycle, node_name: str) -> None:
        for reservation in (cycle.find(_State) or _NO_CLAIMS).reservations:
            reservation.cancel()

    async def pre_bind(self, cycle: bp.Cycle, node_name: str) -> bp.Reject | None:
        reservations = (cycle.find(_State) or _NO_CLAIMS).reservations
        try:
            for reservation in reservations:
                await reservation.commit()
        except Unschedulable as reason:
            return bp.Reject(str(reason), code="ResourceClaimUnusable")
        if self._features.binding_conditions and not self.handle.offline:
            claims = [reservation.claim for reservation in reservations]
            await wait_for_devices(
                self._tracker, cycle.pod, node_name, claims, self._binding_timeout
            )
        return None

    def _prepare(
        self, pod: bp.Pod, claims: list[k8s.ResourceClaim], extended: tuple[str, ...]
    ) -> _State:
        deadline = monotonic() + (self.args.filter_timeout or float("inf"))
        state = _State(extended=extended, deadline=deadline)
        for claim in claims:
            subject = f"resource claim {claim.key}"
            if self._tracker.has_pending_allocation(claim):
                raise Unschedulable(f"{subject} is in the process of being allocated")
            if gate := missing_gate_of_claim(claim, self._features):
                raise Unschedulable(unsupported(subject, gate))
            if is_full(claim, pod):
                raise Unschedulable(IN_USE)
            (state.allocated if claim.status.allocation else state.unallocated).append(claim)
        state.left_over = self._extended.claim_of(pod) if extended else None
        self._plan(pod, state, ())  # A fault in the pod's own claims holds for every node.
        return state

    def _plan(self, pod: bp.Pod, state: _State, resources: tuple[str, ...]) -> _Plan | None:
        if resources not in state.plans:
            extended = extended_claim(pod, resources, self._extended.classes)
            claims = [*state.unallocated, extended.claim] if extended else state.unallocated
            wanted = device_requests(claims, self._classes)
            plan = _Plan(claims, self._allocator_for(wanted), extended) if claims else None
            state.plans[resources] = plan
        return state.plans[resources]

    def _unavailable(self, claim: k8s.ResourceClaim, nodes: bp.Nodes) -> Mask:
        if self._why_never_ready(claim):
            return np.ones(len(nodes), np.bool_)
        return ~nodes.matches(_node_selector(claim))

    def _why_never_ready(self, claim: k8s.ResourceClaim) -> str:
        """Offline no driver reports anything, and the clock is not the cluster's."""
        if failure := binding_failure(claim):
            return failure
        handle = self.handle
        if not handle.offline and has_timed_out(claim, handle.now(), self._binding_timeout):
            return "its devices did not meet their binding conditions within bindingTimeout"
        return ""

    def _allocator_for(self, wanted: DeviceRequests) -> Allocator:
        if self._allocators[wanted].is_oversized:
            self._allocators.clear()
        return self._allocators[wanted]


def _groups(nodes: bp.Nodes, extended: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Mask]]:
    """The nodes, by which of the extended resources they do not offer themselves."""
    lacks = np.array([nodes.allocatable(name) == 0 for name in extended], np.bool_)
    lacks = lacks.reshape(len(extended), len(nodes))
    rest = np.ones(len(nodes), np.bool_)
    while rest.any():
        pattern = lacks[:, rest.argmax()]
        group = (lacks == pattern[:, None]).all(axis=0)
        rest &= ~group
        yield tuple(compress(extended, pattern)), group


def _not_offered(node: bp.Node, extended: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in extended if not node.allocatable(name))


def _lacks(nodes: bp.Nodes, resource: str) -> Mask:
    return np.array([resource not in node.object.allocatable for node in nodes], np.bool_)


def _node_selector(claim: k8s.ResourceClaim) -> k8s.NodeSelector | None:
    allocation = claim.status.allocation
    return allocation.node_selector.compile() if allocation and allocation.node_selector else None


def _fault_message(fault: Fault, claims: list[k8s.ResourceClaim]) -> str:
    return fault.text if fault.claim is None else f"claim {claims[fault.claim].key}{fault.text}"

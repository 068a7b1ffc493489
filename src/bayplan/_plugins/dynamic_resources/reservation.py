"""One pod's use of one claim, from Reserve until it is written or rolled back."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from itertools import count
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from bayplan import POD, ApiError, Event, Handle, Pod, SchedulingError
from bayplan.objects import CLAIM_FINALIZER, RESOURCE_CLAIM, Allocation, Consumer, ResourceClaim

from .extended import ExtendedClaim
from .inventory import DeviceInventory
from .requests import IN_USE, Unschedulable, is_full

_ATTEMPTS = 5
_LONGEST_PAUSE_SECONDS = 30
_WATCH_DELAY_SECONDS = 120
_NOT_FOUND, _CONFLICT = 404, 409
_RETRIABLE = (401, 408, _CONFLICT, 429)
_UNALLOCATED = {"allocation": None, "reservedFor": None, "devices": None}


class InFlightClaim:
    """A claim that this scheduler is changing, or whose change the watch has yet to show."""

    __slots__ = ("latest", "lock", "pending_allocation", "releasing", "watched", "writers")

    def __init__(self, claim: ResourceClaim) -> None:
        self.latest = claim
        """The newest version heard of, from the watch or in a reply."""
        self.watched: ResourceClaim | None = claim
        """None once the claim is deleted."""
        self.pending_allocation: Allocation | None = None
        """The allocation made at Reserve, until the watch shows it or it is given back."""
        self.releasing = False
        """A reservation or allocation is being taken back, so the watch's copy is not to be
        trusted."""
        self.writers = 0
        self.lock = asyncio.Lock()
        """Pods that share the claim take turns, or nearly all their writes would conflict."""

    def observe(self, claim: ResourceClaim) -> None:
        if _version(claim) >= _version(self.latest):
            self.latest = claim


class ClaimTracker:
    """Which claims hold which devices, as the watch says and as this scheduler is about to make so.

    A device that was reserved here stays taken until the watch shows what became of its claim. So
    it is never free between a write and its event, nor after a write that got no reply.
    """

    def __init__(self, handle: Handle) -> None:
        self.handle, self._inventory = handle, handle.shared(DeviceInventory)
        self._claims = handle.watch(RESOURCE_CLAIM, self._claim_changed)
        self.dates_allocations = self._inventory.features.binding_conditions
        self._in_flight_claims: dict[tuple[str, str], InFlightClaim] = {}
        self._waiting: dict[str, Pod] = {}
        self.serial = count()
        """Tells apart the claims that are reserved but have yet to be created."""

    def watched(self, claim: ResourceClaim) -> ResourceClaim | None:
        """The watch's version of this very claim."""
        found = self._claims.get(claim.metadata.name, claim.metadata.namespace)
        return found if found and found.metadata.uid == claim.metadata.uid else None

    def has_pending_allocation(self, claim: ResourceClaim) -> bool:
        in_flight = self._in_flight_claims.get(_key(claim))
        return in_flight is not None and (
            in_flight.pending_allocation is not None or in_flight.releasing
        )

    def has_writers(self, claim: ResourceClaim) -> bool:
        return _key(claim) in self._in_flight_claims

    def open(self, claim: ResourceClaim, allocation: Allocation | None = None) -> InFlightClaim:
        """Announce a write, and hold the devices of a new allocation. Pair it with `close`."""
        if (in_flight := self._in_flight_claims.get(_key(claim))) is None:
            in_flight = self._in_flight_claims[_key(claim)] = InFlightClaim(claim)
        in_flight.writers += 1
        if allocation is not None:
            self._hold(in_flight, allocation)
        return in_flight

    def close(self, in_flight: InFlightClaim, *, wake: bool) -> None:
        in_flight.writers -= 1
        self._settle(in_flight, wake)

    def notify(self, pod: Pod) -> None:
        """Wakes the pod if devices that are held now are given back. No watch event shows that."""
        if self._in_flight_claims:
            self._waiting[pod.uid] = pod

    def forget(self, pod: Pod) -> None:
        self._waiting.pop(pod.uid, None)

    def _claim_changed(self, event: Event[ResourceClaim]) -> None:
        old, new = event.old, event.new
        if old is None or (in_flight := self._in_flight_claims.get(_key(old))) is None:
            return
        in_flight.watched = new if new and _key(new) == _key(old) else None
        if in_flight.watched:
            in_flight.observe(in_flight.watched)
            if _same_devices(in_flight.watched.status.allocation, in_flight.pending_allocation):
                self._hold(in_flight, None)
        self._settle(in_flight)

    def _hold(self, in_flight: InFlightClaim, allocation: Allocation | None) -> None:
        self._inventory.count(allocation, 1)
        self._inventory.count(in_flight.pending_allocation, -1)
        in_flight.pending_allocation = allocation

    def _settle(self, in_flight: InFlightClaim, may_wake: bool = True) -> None:
        if in_flight.writers or (
            in_flight.watched and _version(in_flight.watched) < _version(in_flight.latest)
        ):
            return
        del self._in_flight_claims[_key(in_flight.latest)]
        given_back = in_flight.releasing or in_flight.pending_allocation is not None
        self._hold(in_flight, None)
        if may_wake and (given_back or not self._in_flight_claims):
            waiting, self._waiting = self._waiting, {}
            self.handle.activate(waiting.values() if given_back else (), after_backoff=True)


def _same_devices(one: Allocation | None, other: Allocation | None) -> bool:
    """The API server may respell an allocation's quantities and fill in its defaults."""
    if one is None or other is None:
        return False
    first, second = (
        [(r.request, r.driver, r.pool, r.device, r.share_id) for r in each.devices.results]
        for each in (one, other)
    )
    return first == second


def _key(claim: ResourceClaim) -> tuple[str, str]:
    return claim.key, claim.metadata.uid


def _version(claim: ResourceClaim) -> int:
    version = claim.metadata.resource_version
    return int(version) if version.isdecimal() else 0


class ClaimReservation:
    """Every write names the version of the claim that it was worked out from."""

    def __init__(
        self, tracker: ClaimTracker, pod: Pod, claim: ResourceClaim, new: Allocation | None = None
    ) -> None:
        """`new` is the allocation for a claim that has none. Its devices are held from now on."""
        self._tracker, self._pod = tracker, pod
        self._handle, self._api = tracker.handle, tracker.handle.api
        self._allocation, self._new = new or claim.status.allocation, new is not None
        self._in_flight, self._open = tracker.open(claim, new), True
        self.claim = claim
        """As last read or written. The next write names this version, not `_in_flight.latest`."""
        self._reserved = claim.is_reserved_for(pod.uid)
        """Whether the API server may have a reservation for the pod."""

    async def commit(self) -> None:
        """Write the finalizer, the allocation and the reservation, where they are missing."""
        await self._update(self._commit, fresh=self._reserved)
        self._close()

    def cancel(self) -> None:
        """Give everything back. What was written stays held until it has been undone."""
        if not self._reserved or self._handle.dry_run:
            self._close()
            return
        if not self._open:
            if (claim := self._tracker.watched(self.claim)) is None:
                return
            self._in_flight, self._open = self._tracker.open(claim), True
        self._in_flight.releasing = True
        self._handle.spawn(self._roll_back_with_retries())

    async def deallocate(self) -> None:
        """Instead of `commit`: free a claim that nobody but the pod has reserved."""
        try:
            await self._patch({"status": _UNALLOCATED}, "status")
            self._in_flight.releasing = True
        finally:
            self._close()

    async def delete(self) -> None:
        """Instead of `commit`: delete a claim that an earlier attempt created for the pod."""
        try:
            await self._remove_finalizer()
            await self._delete()
        finally:
            self._close()

    async def _delete(self) -> None:
        known = self.claim.metadata
        await self._api.delete(RESOURCE_CLAIM, known.name, known.namespace, uid=known.uid)

    def _close(self) -> None:
        if self._open:
            self._open = False
            self._tracker.close(self._in_flight, wake=not self._handle.dry_run)

    async def _roll_back_with_retries(self) -> None:
        try:
            for failures in count():
                try:
                    return await self._update(self._roll_back, fresh=True)
                except ApiError as error:
                    if error.status == _NOT_FOUND:
                        return None
                    if 0 < error.status < 500 and error.status not in _RETRIABLE:
                        raise
                await self._handle.until(lambda: False, min(2**failures, _LONGEST_PAUSE_SECONDS))
        finally:
            self._close()

    async def _commit(self, claim: ResourceClaim) -> None:
        if claim.metadata.deletion_timestamp:
            raise SchedulingError(f"claim {claim.key} got deleted in the meantime")
        if claim.status.allocation and not self._is_as_planned(claim):
            raise SchedulingError(f"claim {claim.key} got allocated elsewhere in the meantime")
        if not claim.status.allocation and not self._new:
            raise SchedulingError(f"claim {claim.key} got deallocated in the meantime")
        if claim.is_reserved_for(self._pod.uid):
            return
        if is_full(claim, self._pod):
            raise Unschedulable(IN_USE)
        consumer = Consumer("pods", self._pod.name, self._pod.uid)
        status: dict[str, Any] = {"reservedFor": (*claim.status.reserved_for, consumer)}
        self._reserved = True
        if self._allocation and not claim.status.allocation:
            status["allocation"] = self._allocation
            if self._tracker.dates_allocations:
                now = datetime.fromtimestamp(int(self._handle.now()), UTC)
                status["allocation"] = replace(self._allocation, allocation_timestamp=now)
            if CLAIM_FINALIZER not in claim.metadata.finalizers:
                finalizers = [*claim.metadata.finalizers, CLAIM_FINALIZER]
                await self._patch({"metadata": {"finalizers": finalizers}}, "")
        await self._patch({"status": status}, "status")

    async def _roll_back(self, claim: ResourceClaim) -> None:
        if claim.is_reserved_for(self._pod.uid):
            if await self._is_bound():  # By another scheduler, and now it needs the claim.
                return
            others = [c for c in claim.status.reserved_for if c.uid != self._pod.uid]
            if others or not (self._new and self._is_as_planned(claim)):
                await self._patch({"status": {"reservedFor": others or None}}, "status")
                return
            await self._patch({"status": _UNALLOCATED}, "status")
        # Removing the finalizer also changes the claim's version. So a write of the allocation
        # that got no reply can no longer be applied late.
        if not self.claim.status.allocation:
            await self._remove_finalizer()

    def _is_as_planned(self, claim: ResourceClaim) -> bool:
        return _same_devices(claim.status.allocation, self._allocation)

    async def _is_bound(self) -> bool:
        try:
            pod = POD.convert(await self._api.get(POD, self._pod.name, self._pod.namespace))
        except ApiError as error:
            if error.status != _NOT_FOUND:
                raise
            return False
        return pod.uid == self._pod.uid and bool(pod.node_name)

    async def _update(
        self, change: Callable[[ResourceClaim], Awaitable[None]], fresh: bool
    ) -> None:
        """Applies `change` to the newest known claim, and again after each conflict."""
        async with self._in_flight.lock:
            for attempt in range(1, _ATTEMPTS + 1):
                if fresh or attempt > 1:
                    await self._refresh()
                self.claim = self._in_flight.latest
                try:
                    await change(self.claim)
                    return
                except ApiError as error:
                    if error.status != _CONFLICT or attempt == _ATTEMPTS:
                        raise

    async def _refresh(self) -> None:
        known = self._in_flight.latest.metadata
        reply = await self._api.get(RESOURCE_CLAIM, known.name, known.namespace)
        if (claim := RESOURCE_CLAIM.convert(reply)).metadata.uid != known.uid:
            raise ApiError(_NOT_FOUND, f"claim {claim.key} got deleted in the meantime")
        self._in_flight.observe(claim)

    async def _remove_finalizer(self) -> None:
        if CLAIM_FINALIZER in (finalizers := self.claim.metadata.finalizers):
            others = [each for each in finalizers if each != CLAIM_FINALIZER]
            await self._patch({"metadata": {"finalizers": others or None}}, "")

    async def _patch(self, change: Mapping[str, Any], subresource: Literal["", "status"]) -> None:
        known, patch = self.claim.metadata, msgspec.json.decode(msgspec.json.encode(change))
        patch.setdefault("metadata", {}).update(
            uid=known.uid, resourceVersion=known.resource_version
        )
        reply = await self._api.patch(
            RESOURCE_CLAIM, known.name, known.namespace, patch, subresource=subresource
        )
        self.claim = RESOURCE_CLAIM.convert(reply)
        self._in_flight.observe(self.claim)


class ExtendedClaimReservation(ClaimReservation):
    """For extended resources. The claim is created at PreBind, and deleted if the attempt fails.

    Until it exists, a stand-in holds the devices. If the attempt ends before anything is allocated,
    the claim may be left over, and the pod's next attempt deletes it.
    """

    def __init__(
        self, tracker: ClaimTracker, pod: Pod, plan: ExtendedClaim, new: Allocation
    ) -> None:
        metadata = replace(plan.claim.metadata, uid=str(next(tracker.serial)))
        super().__init__(tracker, pod, replace(plan.claim, metadata=metadata), new)
        self._plan = plan

    async def commit(self) -> None:
        made = RESOURCE_CLAIM.convert(await self._api.create(RESOURCE_CLAIM, self._plan.document))
        # The tracker lets go of a claim's devices by its events, so the watch must know of it.
        await self._handle.until(lambda: bool(self._tracker.watched(made)), _WATCH_DELAY_SECONDS)
        if (claim := self._tracker.watched(made)) is None:
            raise SchedulingError(f"claim {made.key} got deleted in the meantime")
        stand_in, self.claim = self._in_flight, claim
        self._in_flight = self._tracker.open(claim, self._allocation)
        self._tracker.close(stand_in, wake=False)
        await super().commit()
        pod, name = self._pod, self.claim.metadata.name
        status = {"resourceClaimName": name, "requestMappings": self._plan.mappings}
        patch = {"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": status}}
        await self._api.patch(POD, pod.name, pod.namespace, patch, subresource="status")

    async def _roll_back(self, claim: ResourceClaim) -> None:
        await super()._roll_back(claim)
        if not self.claim.status.allocation:
            await self._delete()

"""Which claims hold which devices: as the watch says, and as this scheduler is about to make so.

A device that was reserved here stays taken until the watch shows what became of its claim. It is
therefore never free in the gap between a write and its event, nor after a write that got no reply.
"""

import asyncio
from collections.abc import Callable, Iterable

from bayplan._framework import Event
from bayplan._objects import Pod
from bayplan._objects.devices import Allocation, ResourceClaim

from .inventory import DeviceId, Inventory


class InFlightClaim:
    """A claim that this scheduler is changing, or whose change the watch has yet to show."""

    __slots__ = ("held", "latest", "lock", "releasing", "watched", "writers")

    def __init__(self, claim: ResourceClaim) -> None:
        self.latest = claim
        """The newest version heard of, from the watch or in a reply."""
        self.watched: ResourceClaim | None = claim
        """None once the claim is deleted."""
        self.held: Allocation | None = None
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
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._in_flight_claims: dict[tuple[str, str], InFlightClaim] = {}
        self._waiting: dict[str, tuple[Pod, Callable[[Pod], None]]] = {}

    def has_pending_allocation(self, claim: ResourceClaim) -> bool:
        in_flight = self._in_flight_claims.get(_key(claim))
        return in_flight is not None and (in_flight.held is not None or in_flight.releasing)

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

    def notify(self, pod: Pod, wake: Callable[[Pod], None]) -> None:
        """Wakes the pod if devices that are held now are given back. No watch event shows that."""
        if self._in_flight_claims:
            self._waiting[pod.uid] = pod, wake

    def forget(self, pod: Pod) -> None:
        self._waiting.pop(pod.uid, None)

    def claim_changed(self, event: Event[ResourceClaim]) -> None:
        old, new = event.old, event.new
        before, after = (claim.status.allocation if claim else None for claim in (old, new))
        if before != after:
            self._inventory.count(_devices(after), 1)
            self._inventory.count(_devices(before), -1)
        if old is None or (in_flight := self._in_flight_claims.get(_key(old))) is None:
            return
        in_flight.watched = new if new and _key(new) == _key(old) else None
        if in_flight.watched:
            in_flight.observe(in_flight.watched)
            if after and after == in_flight.held:
                self._hold(in_flight, None)
        self._settle(in_flight)

    def _hold(self, in_flight: InFlightClaim, allocation: Allocation | None) -> None:
        self._inventory.count(_devices(allocation), 1)
        self._inventory.count(_devices(in_flight.held), -1)
        in_flight.held = allocation

    def _settle(self, in_flight: InFlightClaim, may_wake: bool = True) -> None:
        if in_flight.writers or (
            in_flight.watched and _version(in_flight.watched) < _version(in_flight.latest)
        ):
            return
        del self._in_flight_claims[_key(in_flight.latest)]
        given_back = in_flight.releasing or in_flight.held is not None
        self._hold(in_flight, None)
        if may_wake and (given_back or not self._in_flight_claims):
            waiting, self._waiting = self._waiting, {}
            for pod, wake in waiting.values() if given_back else ():
                wake(pod)


def _devices(allocation: Allocation | None) -> Iterable[DeviceId]:
    """Admin access takes a device from nobody."""
    results = allocation.devices.results if allocation else ()
    return [((r.driver, r.pool), r.device) for r in results if not r.admin_access]


def _key(claim: ResourceClaim) -> tuple[str, str]:
    return claim.key, claim.metadata.uid


def _version(claim: ResourceClaim) -> int:
    version = claim.metadata.resource_version
    return int(version) if version.isdecimal() else 0

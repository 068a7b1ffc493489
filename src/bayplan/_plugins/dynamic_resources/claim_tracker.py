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


class Draft:
    """A claim that this scheduler is changing, or whose change the watch has yet to show."""

    __slots__ = ("held", "latest", "lock", "releasing", "watched", "writers")

    def __init__(self, claim: ResourceClaim) -> None:
        self.latest = claim
        """The newest version heard of, from the watch or in a reply."""
        self.watched: ResourceClaim | None = claim
        """None once the claim is deleted."""
        self.held: Allocation | None = None
        self.releasing = False
        """A reservation or allocation is being taken back, so the watch's copy is not to be
        trusted."""
        self.writers = 0
        self.lock = asyncio.Lock()
        """Pods that share the claim take turns, or nearly all their writes would conflict."""

    def hear(self, claim: ResourceClaim) -> None:
        if _version(claim) >= _version(self.latest):
            self.latest = claim


class Ledger:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._drafts: dict[tuple[str, str], Draft] = {}
        self._waiting: dict[str, tuple[Pod, Callable[[Pod], None]]] = {}

    def is_unsettled(self, claim: ResourceClaim) -> bool:
        draft = self._drafts.get(_key(claim))
        return draft is not None and (draft.held is not None or draft.releasing)

    def has_writers(self, claim: ResourceClaim) -> bool:
        return _key(claim) in self._drafts

    def open(self, claim: ResourceClaim, allocation: Allocation | None = None) -> Draft:
        """Announce a write, and hold the devices of a new allocation. Pair it with `close`."""
        if (draft := self._drafts.get(_key(claim))) is None:
            draft = self._drafts[_key(claim)] = Draft(claim)
        draft.writers += 1
        if allocation is not None:
            self._hold(draft, allocation)
        return draft

    def close(self, draft: Draft) -> None:
        draft.writers -= 1
        self._settle(draft)

    def notify(self, pod: Pod, wake: Callable[[Pod], None]) -> None:
        """Wake the pod if something that is now held is given back, which no event would tell."""
        if self._drafts:
            self._waiting[pod.uid] = pod, wake

    def forget(self, pod: Pod) -> None:
        self._waiting.pop(pod.uid, None)

    def claim_changed(self, event: Event[ResourceClaim]) -> None:
        old, new = event.old, event.new
        before, after = (claim.status.allocation if claim else None for claim in (old, new))
        if before != after:
            self._inventory.count(_devices(after), 1)
            self._inventory.count(_devices(before), -1)
        if old is None or (draft := self._drafts.get(_key(old))) is None:
            return
        draft.watched = new if new and _key(new) == _key(old) else None
        if draft.watched:
            draft.hear(draft.watched)
            if after and after == draft.held:
                self._hold(draft, None)
        self._settle(draft)

    def _hold(self, draft: Draft, allocation: Allocation | None) -> None:
        self._inventory.count(_devices(allocation), 1)
        self._inventory.count(_devices(draft.held), -1)
        draft.held = allocation

    def _settle(self, draft: Draft) -> None:
        if draft.writers or (draft.watched and _version(draft.watched) < _version(draft.latest)):
            return
        del self._drafts[_key(draft.latest)]
        given_back = draft.releasing or draft.held is not None
        self._hold(draft, None)
        if given_back or not self._drafts:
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

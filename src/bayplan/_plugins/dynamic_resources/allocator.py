"""Whether each node can meet one set of requests. The answers are kept from pod to pod.

A node is looked at again only when its stamp in the inventory has changed. It is searched only if
no other node has had equivalent devices with the same ones free.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from bayplan._cluster import Ints, Node, Nodes

from . import alpha_features
from .inventory import Inventory
from .requests import ALL, DeviceRequests, SubRequest
from .search import Aborted, Candidate, Fault, Pick, Search
from .selectors import selector
from .slices import NodeSlices, Slice, SliceDevice

NO_DEVICES = "cannot allocate all claims"
TIMED_OUT = "timed out trying to allocate devices"

FITS, _TIMED_OUT_NUMBER = 0, 1
_KEPT = 20_000

Outcome = tuple[Pick, ...] | str | Fault
"""The devices to take, the reason why there are none, or a fault."""


class PickedDevice(NamedTuple):
    subrequest: SubRequest
    source: Slice
    item: SliceDevice


class _SliceView(NamedTuple):
    """A slice as these requests see it. Slices that they cannot tell apart share one."""

    number: int
    candidates: tuple[Candidate, ...]
    selectable: int
    """A bit for each device that some subrequest may select."""


class Allocator:
    def __init__(self, wanted: DeviceRequests, inventory: Inventory) -> None:
        self.wanted, self._inventory, self._subrequests = wanted, inventory, wanted.subrequests
        for each in self._subrequests:
            for expression in each.class_selectors + each.selectors:
                selector(expression)  # Without CEL, this fails before any node is looked at.
        self._wants_all = next((s for s in self._subrequests if s.amount == ALL), None)
        self.failures: list[str | Fault] = ["", TIMED_OUT]
        """What each number from `outcomes` stands for."""
        self._numbers = self._stamps = np.zeros(0, np.int64)
        self._view_of: dict[Slice, _SliceView] = {}
        self._views: dict[tuple[Candidate, ...], _SliceView] = {}
        self._outcomes: dict[Hashable, Outcome] = {}

    @property
    def is_oversized(self) -> bool:
        if len(self._view_of) > 2 * len(self._inventory.slices) + 64:
            return True  # Most of the slices that it has seen have been replaced.
        return max(len(self._views), len(self._outcomes), len(self.failures)) > _KEPT

    def outcomes(self, nodes: Nodes, check_time: Callable[[], None]) -> Ints:
        """For each node, FITS or an index into `failures`. `check_time` raises TimeoutError."""
        slots = self._inventory.slots(nodes)
        stamps = self._inventory.stamps
        if len(self._stamps) < len(stamps):
            self._numbers, self._stamps = np.zeros_like(stamps), np.zeros_like(stamps)
        actual = nodes.actual
        for index in (self._stamps[slots] != stamps[slots]).nonzero()[0].tolist():
            slot = slots[index]
            try:
                outcome = self._outcome(self._inventory.node_slices(actual[index]), check_time)
            except TimeoutError:
                # The stamp stays behind, so the next pod tries this node again.
                self._numbers[slot] = _TIMED_OUT_NUMBER
            else:
                self._numbers[slot], self._stamps[slot] = self._number(outcome), stamps[slot]
        return self._numbers[slots]

    def picked_devices(
        self, node: Node, check_time: Callable[[], None]
    ) -> list[PickedDevice] | None:
        node_slices = self._inventory.node_slices(node)
        outcome = self._outcome(node_slices, check_time)
        if isinstance(outcome, str | Fault):
            return None
        # Positions count through the same slices that `_outcome` gave to the search.
        items = [
            (s, item) for s in node_slices.slices if self._view_of[s].selectable for item in s.items
        ]
        return [PickedDevice(subrequest, *items[position]) for subrequest, position in outcome]

    def _number(self, outcome: Outcome) -> int:
        if not isinstance(outcome, str | Fault):
            return FITS
        if outcome not in self.failures:
            self.failures.append(outcome)
        return self.failures.index(outcome)

    def _outcome(self, node_slices: NodeSlices, check_time: Callable[[], None]) -> Outcome:
        if self._wants_all and (fault := _all_devices_fault(self._wants_all, node_slices)):
            return fault
        parts = []
        for slice_ in node_slices.slices:
            view = self._view_of.get(slice_) or self._view(slice_, check_time)
            if view.selectable:
                parts.append((view, slice_.taken & view.selectable))
        key = node_slices.invalid, *[(view.number, taken) for view, taken in parts]
        if (outcome := self._outcomes.get(key)) is None:
            candidates = [candidate for view, _ in parts for candidate in view.candidates]
            taken = [bool(t >> i & 1) for view, t in parts for i in range(len(view.candidates))]
            outcome = self._outcomes[key] = self._search(node_slices, candidates, taken, check_time)
        return outcome

    def _search(
        self,
        node_slices: NodeSlices,
        candidates: list[Candidate],
        taken: list[bool],
        check_time: Callable[[], None],
    ) -> Outcome:
        at_dead_end = None
        if node_slices.invalid:
            (_, pool), device = node_slices.invalid
            at_dead_end = Fault(None, f"pool {pool} is invalid: duplicate device name {device}")
        try:
            picks = Search(self.wanted, candidates, taken, at_dead_end, check_time).run()
        except Aborted as stop:
            return stop.fault
        if picks is not None:
            return picks
        for candidate in candidates:
            if candidate.alpha_feature and any(candidate.selected):
                return alpha_features.reason("a matching device", candidate.alpha_feature)
        return NO_DEVICES

    def _view(self, slice_: Slice, check_time: Callable[[], None]) -> _SliceView:
        check_time()
        candidates = tuple(map(self._candidate, slice_.items))
        if (view := self._views.get(candidates)) is None:
            selectable = sum(1 << i for i, each in enumerate(candidates) if any(each.selected))
            view = self._views[candidates] = _SliceView(len(self._views), candidates, selectable)
        self._view_of[slice_] = view
        return view

    def _candidate(self, item: SliceDevice) -> Candidate:
        selected = tuple(self._selects(subrequest, item) for subrequest in self._subrequests)
        if item.alpha_feature:  # It is never handed out, so it should fail nobody.
            selected = tuple(answer is True for answer in selected)
        values = tuple(item.attribute(a) if any(selected) else None for a in self.wanted.attributes)
        return Candidate(selected, values, item.alpha_feature)

    def _selects(self, subrequest: SubRequest, item: SliceDevice) -> bool | Fault:
        for claim, owner, expressions in (
            (None, f"class {subrequest.class_name}", subrequest.class_selectors),
            (subrequest.claim, "", subrequest.selectors),
        ):
            for index, expression in enumerate(expressions):
                answer = selector(expression).matches(item)
                if answer is False:
                    return False
                if answer is not True:
                    return Fault(claim, f"{owner}: selector #{index}: {answer}")
        return True


def _all_devices_fault(subrequest: SubRequest, node_slices: NodeSlices) -> Fault | None:
    """Nobody knows what "all devices" are while a pool is incomplete or invalid."""
    if node_slices.incomplete:
        pool, state = node_slices.incomplete, "being updated"
    elif node_slices.invalid:
        pool, state = node_slices.invalid[0], "invalid"
    else:
        return None
    text = f"asks for all devices, but resource pool {'/'.join(pool)} is currently {state}"
    return Fault(subrequest.claim, f", request {subrequest.name}: {text}")

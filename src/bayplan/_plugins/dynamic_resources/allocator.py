"""Whether each node can meet one set of requests. The answers are kept from pod to pod.

A node is looked at again only when its stamp in the inventory has changed. It is searched only if
no other node has had equivalent devices with the same ones free.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

import bayplan.objects as k8s
from bayplan import Node, Nodes, Store

from ..helpers import Ints
from .inventory import (
    DeviceInventory,
    NodeSlices,
    Slice,
    SliceDevice,
    unsupported,
)
from .requests import ALL, DeviceRequests, SubRequest
from .search import Aborted, CandidateDevice, Fault, Pick, Search

INSTALL_HINT = "device selectors need CEL: pip install 'bayplan[dra]'"

_ANSWERS_KEPT = 100_000

NO_DEVICES = "cannot allocate all claims"
TIMED_OUT = "timed out trying to allocate devices"

FITS, _TIMED_OUT_NUMBER = 0, 1
_KEPT = 20_000

Outcome = tuple[Pick, ...] | str | Fault
"""The devices to take, the reason why there are none, or a fault."""


class NoCel(Exception):
    """The extra `dra` is not installed."""


class CompiledSelector:
    def __init__(self, expression: str) -> None:
        try:
            from .cel import program as cel
        except ImportError as error:
            raise NoCel(INSTALL_HINT) from error
        self._error = cel.CelError
        self._answers: dict[bytes, bool | str] = {}
        self._program: cel.Program | str
        try:
            self._program = cel.Program(expression)
        except cel.CelError as error:
            self._program = str(error)

    def matches(self, item: SliceDevice) -> bool | str:
        """Whether the device is selected, or why that cannot be said."""
        if isinstance(self._program, str):
            return self._program
        if (answer := self._answers.get(item.fingerprint)) is None:
            try:
                answer = self._program.accepts(item.driver, item.device)
            except self._error as error:
                answer = str(error)
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            self._answers[item.fingerprint] = answer
        return answer


@lru_cache(maxsize=1024)
def selector(expression: str) -> CompiledSelector:
    return CompiledSelector(expression)


class PickedDevice(NamedTuple):
    subrequest: SubRequest
    source: Slice
    item: SliceDevice


class _SliceView(NamedTuple):
    """A slice as these requests see it. Slices that they cannot tell apart share one."""

    number: int
    candidates: tuple[CandidateDevice, ...]
    selectable: int
    """A bit for each device that some subrequest may select."""


class Allocator:
    def __init__(self, wanted: DeviceRequests, inventory: DeviceInventory) -> None:
        self.wanted, self._inventory, self._subrequests = wanted, inventory, wanted.subrequests
        for each in self._subrequests:
            for expression in each.class_selectors + each.selectors:
                selector(expression)  # Without CEL, this fails before any node is looked at.
        self._wants_all = next((s for s in self._subrequests if s.amount == ALL), None)
        self.failures: list[str | Fault] = ["", TIMED_OUT]
        """What each number from `outcomes` stands for."""
        self._numbers = self._stamps = np.zeros(0, np.int64)
        self._view_of: dict[Slice, _SliceView] = {}
        self._views: dict[tuple[CandidateDevice, ...], _SliceView] = {}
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
        candidates: list[CandidateDevice],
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
                return unsupported("a matching device", candidate.alpha_feature)
        return NO_DEVICES

    def _view(self, slice_: Slice, check_time: Callable[[], None]) -> _SliceView:
        check_time()
        candidates = tuple(map(self._candidate, slice_.items))
        if (view := self._views.get(candidates)) is None:
            selectable = sum(1 << i for i, each in enumerate(candidates) if any(each.selected))
            view = self._views[candidates] = _SliceView(len(self._views), candidates, selectable)
        self._view_of[slice_] = view
        return view

    def _candidate(self, item: SliceDevice) -> CandidateDevice:
        selected = tuple(self._selects(subrequest, item) for subrequest in self._subrequests)
        if item.alpha_feature:  # It is never handed out, so it should fail nobody.
            selected = tuple(answer is True for answer in selected)
        values = tuple(item.attribute(a) if any(selected) else None for a in self.wanted.attributes)
        return CandidateDevice(selected, values, item.alpha_feature)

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


def allocation_for(
    claim: k8s.ResourceClaim, picks: Sequence[PickedDevice], classes: Store[k8s.DeviceClass]
) -> k8s.Allocation:
    results = tuple(
        k8s.AllocatedDevice(subrequest.name, *slice_.pool, item.device.name, subrequest.admin)
        for subrequest, slice_, item in picks
    )
    devices = k8s.AllocatedDevices(results, _configuration(claim, picks, classes))
    return k8s.Allocation(devices, _node_selector([picked.source.spec for picked in picks]))


def _configuration(
    claim: k8s.ResourceClaim, picks: Sequence[PickedDevice], classes: Store[k8s.DeviceClass]
) -> tuple[k8s.Configuration, ...]:
    """Classes' settings come first, because a driver lets later ones win."""
    chosen = {each.subrequest.name: classes.get(each.subrequest.class_name) for each in picks}
    settings = [
        k8s.Configuration(entry.opaque, (), "FromClass")
        for found in chosen.values()
        if found
        for entry in found.spec.config
    ]
    names = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for entry in claim.spec.devices.config:
        if not entry.requests or not names.isdisjoint(entry.requests):
            settings.append(replace(entry, source="FromClaim"))
    return tuple(settings)


def _node_selector(slices: Sequence[k8s.SliceSpec]) -> k8s.NodeSelectorTerms | None:
    """The nodes that reach every one of the slices; None for all nodes."""
    for spec in slices:
        if spec.node_name:
            named = k8s.Expression("metadata.name", "In", (spec.node_name,))
            return k8s.NodeSelectorTerms((k8s.NodeSelectorTerm(match_fields=(named,)),))
    terms = [spec.node_selector.node_selector_terms[0] for spec in slices if spec.node_selector]
    labels = _distinct(term.match_expressions for term in terms)
    fields = _distinct(term.match_fields for term in terms)
    return (
        k8s.NodeSelectorTerms((k8s.NodeSelectorTerm(labels, fields),)) if labels or fields else None
    )


def _distinct(groups: Iterable[Iterable[k8s.Expression]]) -> tuple[k8s.Expression, ...]:
    return tuple(dict.fromkeys(expression for group in groups for expression in group))

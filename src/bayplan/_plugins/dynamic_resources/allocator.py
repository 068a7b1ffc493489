"""Whether each node can meet one set of requests. The answers are kept from pod to pod.

A node is looked at again only when its generation in the inventory has advanced. It is searched
only if no other node has had equivalent devices with the same ones free.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import NamedTuple

from bayplan import Node, Nodes

from ..helpers import Ints
from ..indexes import NodeColumns
from .capacity import share_of
from .features import unsupported
from .inventory import DeviceInventory
from .pools import Budget, Draws, NodePools, Slice, SliceDevice
from .requests import ALL, DeviceRequests, SubRequest, Unschedulable
from .search import Aborted, CandidateDevice, DeviceSearch, Fault, Pick

INSTALL_HINT = "device selectors need CEL: pip install 'bayplan[dra]'"

_ANSWERS_KEPT = 100_000

NO_DEVICES = "cannot allocate all claims"
INVALID_POOLS = "invalid resource pools were encountered"
TIMED_OUT = "timed out trying to allocate devices"

FITS = 0
_KEPT = 20_000

Outcome = tuple[Pick, ...] | str | Fault
"""The devices to take, the reason why there are none, or a fault."""


class CompiledSelector:
    def __init__(self, expression: str) -> None:
        try:
            from .cel import program as cel
        except ImportError as error:
            raise Unschedulable(INSTALL_HINT) from error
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
                answer = self._program.accepts(item.driver, item.device, item.shareable)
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


class _Part(NamedTuple):
    """A slice on one node now. Each mask has a bit for each device."""

    view: _SliceView
    source: Slice
    pool: int
    reached: int
    taken: int
    shared: int


class Allocator:
    def __init__(self, wanted: DeviceRequests, inventory: DeviceInventory) -> None:
        self.wanted, self._inventory, self._subrequests = wanted, inventory, wanted.subrequests
        self._features = inventory.features
        for each in self._subrequests:
            for expression in each.class_selectors + each.selectors:
                selector(expression)  # Without CEL, this fails before any node is looked at.
        self._wants_all = next((s for s in self._subrequests if s.amount == ALL), None)
        self._failures: list[str | Fault] = [""]
        self._number_of: dict[str | Fault, int] = {}
        self._columns = NodeColumns(inventory.generations, 2)
        self._view_of: dict[Slice, _SliceView] = {}
        self._views: dict[tuple[CandidateDevice, ...], _SliceView] = {}
        self._outcomes: dict[Hashable, tuple[Outcome, int]] = {}
        """With the preference that each earns."""

    @property
    def is_oversized(self) -> bool:
        if len(self._view_of) > 2 * len(self._inventory.slices) + 64:
            return True  # Most of the slices that it has seen have been replaced.
        return max(len(self._views), len(self._outcomes), len(self._failures)) > _KEPT

    def outcomes(self, nodes: Nodes, check_time: Callable[[], None]) -> Ints:
        """Two columns: FITS or a number for `failure`, and what each node earns by the entries of
        firstAvailable that it would meet. `check_time` raises TimeoutError."""

        def on_node(node: Node) -> tuple[int, int] | None:
            try:
                outcome, preference = self._outcome(self._inventory.node_pools(node), check_time)
            except TimeoutError:
                return None  # The next pod tries this node again.
            return self._number(outcome), preference

        return self._columns.of(nodes, on_node)

    def failure(self, number: int) -> str | Fault:
        return TIMED_OUT if number < 0 else self._failures[number]

    def picked_devices(
        self, node: Node, check_time: Callable[[], None]
    ) -> list[PickedDevice] | None:
        pools = self._inventory.node_pools(node)
        outcome, _ = self._outcome(pools, check_time)
        if isinstance(outcome, str | Fault):
            return None
        # Positions count through the same slices that `_outcome` gave to the search.
        sources = [part.source for part in self._parts(pools, check_time)]
        items = [(source, item) for source in sources for item in source.items]
        return [PickedDevice(subrequest, *items[position]) for subrequest, position in outcome]

    def _number(self, outcome: Outcome) -> int:
        if not isinstance(outcome, str | Fault):
            return FITS
        if outcome not in self._number_of:
            self._number_of[outcome] = len(self._failures)
            self._failures.append(outcome)
        return self._number_of[outcome]

    def _parts(self, pools: NodePools, check_time: Callable[[], None]) -> list[_Part]:
        parts = []
        for slice_, pool, reach in pools.slices:
            view = self._view_of.get(slice_) or self._view(slice_, check_time)
            if bits := view.selectable & reach:
                taken, shared = slice_.taken & bits, slice_.shared & bits
                parts.append(_Part(view, slice_, pool, bits, taken, shared))
        return parts

    def _outcome(self, pools: NodePools, check_time: Callable[[], None]) -> tuple[Outcome, int]:
        if self._wants_all and (fault := _all_devices_fault(self._wants_all, pools)):
            return fault, 0
        parts = self._parts(pools, check_time)
        used = {part.pool for part in parts}
        rooms = [self._inventory.room(p) if at in used else () for at, p in enumerate(pools.pools)]
        key = pools.invalid, *rooms, *[(part.view.number, *part[2:]) for part in parts]
        if (known := self._outcomes.get(key)) is None:
            outcome = self._search(pools, parts, rooms, check_time)
            picks = () if isinstance(outcome, str | Fault) else outcome
            preference = sum(each.preference for each in {pick.subrequest for pick in picks})
            known = self._outcomes[key] = outcome, preference
        return known

    def _search(
        self,
        pools: NodePools,
        parts: list[_Part],
        rooms: list[Draws],
        check_time: Callable[[], None],
    ) -> Outcome:
        candidates, taken = [], []
        elsewhere = CandidateDevice((False,) * len(self._subrequests), (), "")
        for part in parts:
            for index, candidate in enumerate(part.view.candidates):
                if candidate.counters or candidate.shares:
                    paid = candidate.shares is not None and part.shared >> index & 1
                    counters = () if paid else candidate.counters
                    candidate = candidate._replace(pool=part.pool, counters=counters)
                candidates.append(candidate if part.reached >> index & 1 else elsewhere)
                taken.append(bool(part.taken >> index & 1))
        at_dead_end = None
        if pools.invalid and not self._features.skips_unsound_pools:
            (_, pool), flaw = pools.invalid
            at_dead_end = Fault(None, f"pool {pool} is invalid: {flaw}")
        left = [_spendable(room) for room in rooms]
        try:
            picks = DeviceSearch(
                self.wanted, candidates, taken, at_dead_end, check_time, left
            ).run()
        except Aborted as stop:
            return stop.fault
        if picks is not None:
            return picks
        for candidate in candidates:
            if candidate.missing_gate and any(candidate.selected):
                return unsupported("a matching device", candidate.missing_gate)
        return INVALID_POOLS if pools.invalid and not at_dead_end else NO_DEVICES

    def _view(self, slice_: Slice, check_time: Callable[[], None]) -> _SliceView:
        check_time()
        candidates = tuple(self._candidate(slice_, item) for item in slice_.items)
        if (view := self._views.get(candidates)) is None:
            selectable = sum(1 << i for i, each in enumerate(candidates) if any(each.selected))
            view = self._views[candidates] = _SliceView(len(self._views), candidates, selectable)
        self._view_of[slice_] = view
        return view

    def _candidate(self, slice_: Slice, item: SliceDevice) -> CandidateDevice:
        subrequests = self._subrequests
        selected = tuple(self._selects(subrequest, slice_, item) for subrequest in subrequests)
        if item.missing_gate or not any(selected):  # It is never handed out, so it fails nobody.
            selected = tuple(answer is True for answer in selected)
            return CandidateDevice(selected, (), item.missing_gate)
        shares = [share_of(item.device, each.capacity, self._features) for each in subrequests]
        return CandidateDevice(
            tuple(
                share is not None if answer is True else answer
                for answer, share in zip(selected, shares, strict=True)
            ),
            tuple(map(item.attribute, self.wanted.attributes)),
            "",
            frozenset(each.number for each in subrequests if each.untolerated(item.taints)),
            item.counters,
            tuple(share or () for share in shares) if item.shareable else None,
        )

    def _selects(self, subrequest: SubRequest, slice_: Slice, item: SliceDevice) -> bool | Fault:
        for claim, owner, expressions in (
            (None, f"class {subrequest.class_name}", subrequest.class_selectors),
            (subrequest.claim, "", subrequest.selectors),
        ):
            for index, expression in enumerate(expressions):
                answer = selector(expression).matches(item)
                if answer is False:
                    return False
                if answer is not True:
                    which = f"selector #{index}"
                    if self._features.errors_name_device and answer.startswith("CEL runtime"):
                        which += f" on device {'/'.join(slice_.pool)}/{item.device.name}"
                    return Fault(claim, f"{owner}: {which}: {answer}")
        return True


def _spendable(room: Draws) -> dict[Budget, int]:
    """While any counter of a pool is overdrawn, kube-scheduler lets no device draw on another."""
    overdrawn = any(budget.is_counter and left < 0 for budget, left in room)
    return {budget: -1 if overdrawn and budget.is_counter else left for budget, left in room}


def _all_devices_fault(subrequest: SubRequest, pools: NodePools) -> Fault | None:
    """Nobody knows what "all devices" are while a pool is incomplete or invalid."""
    if pools.incomplete:
        pool, state = pools.incomplete, "being updated"
    elif pools.invalid:
        pool, state = pools.invalid[0], "invalid"
    else:
        return None
    text = f"asks for all devices, but resource pool {'/'.join(pool)} is currently {state}"
    return Fault(subrequest.claim, f", request {subrequest.name}: {text}")

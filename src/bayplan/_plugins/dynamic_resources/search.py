"""Picks devices for a pod's requests from those of one node, by backtracking.

The first solution in the order of requests, subrequests and devices wins. A faulty selector or pool
counts only if the search gets as far as it, so shortcuts are taken only where they skip no fault.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bayplan.objects import Attribute

from .pools import Budget, Draws
from .requests import ALL, DeviceRequests, SubRequest

MAX_DEVICES = 32
"""The most that the API lets one claim hold."""
_STEPS_PER_CHECK = 1024


class Fault(NamedTuple):
    """Fails the pod's whole attempt. With a claim, the text follows that claim's name."""

    claim: int | None
    text: str


class CandidateDevice(NamedTuple):
    """A device, reduced to what these requests can tell about it."""

    selected: tuple[bool | Fault, ...]
    """For each subrequest."""
    values: tuple[Attribute | None, ...]
    """For each constraint."""
    missing_gate: str
    tainted: frozenset[int] = frozenset()
    """The subrequests that do not tolerate it."""
    counters: Draws = ()
    """What it takes from its pool's counters by coming into use."""
    shares: tuple[Draws, ...] | None = None
    """What each subrequest takes of its capacity. None unless claims can share it."""
    pool: int = 0
    """Which of the search's `rooms` it draws on."""


class Pick(NamedTuple):
    subrequest: SubRequest
    position: int


class Aborted(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class DeviceSearch:
    def __init__(
        self,
        wanted: DeviceRequests,
        candidates: Sequence[CandidateDevice],
        taken: Sequence[bool],
        at_dead_end: Fault | None,
        check_time: Callable[[], None],
        rooms: Sequence[Mapping[Budget, int]] = (),
    ) -> None:
        """`at_dead_end` is raised as soon as a request runs out of devices to try. It stands for an
        invalid pool, which kube-scheduler reports only when its own search comes to it.
        `rooms` has what is left of each pool's counters and capacities."""
        self._rooms, self._distinct = [dict(room) for room in rooms], wanted.distinct
        self._users: list[list[int]] = [[] for _ in candidates]
        """The claims that each device has been picked for."""
        self._requests, self._candidates, self._taken = wanted.requests, candidates, taken
        self._at_dead_end, self._check_time = at_dead_end, check_time
        self._eligible = [self._eligible_for(subrequest) for subrequest in wanted.subrequests]
        # Where no fault can be met, the search may skip branches that cannot succeed.
        self._faultless = at_dead_end is None and not any(
            (subrequest.amount == ALL and subrequest.constraints)
            or any(candidates[at].selected[subrequest.number] is not True for at in eligible)
            for subrequest, eligible in zip(wanted.subrequests, self._eligible, strict=True)
        )
        classes: dict[tuple[CandidateDevice, bool], int] = {}
        self._equivalence = [
            classes.setdefault(p, len(classes)) for p in zip(candidates, taken, strict=True)
        ]
        """Equal for devices that are interchangeable."""
        self._picks: list[Pick] = []
        self._agreed: list[list[Attribute | None]] = [[] for _ in wanted.attributes]
        """For each constraint, the values of the devices picked so far."""
        self._sizes = Counter[int]()
        self._steps = 0

    def run(self) -> tuple[Pick, ...] | None:
        """Raises `Aborted`, and whatever `check_time` raises."""
        least = Counter[int]()
        for subrequests in self._requests:
            least[subrequests[0].claim] += min(map(self._amount, subrequests))
        for claim, amount in least.items():
            if amount > MAX_DEVICES:
                text = f"requested devices {amount} exceeds the claim limit of {MAX_DEVICES}"
                raise Aborted(Fault(claim, f": number of {text}"))
        if self._faultless and not all(any(map(self._has_enough, o)) for o in self._requests):
            return None
        return tuple(self._picks) if self._satisfy(0) else None

    def _eligible_for(self, subrequest: SubRequest) -> list[int]:
        positions = []
        for at, candidate in enumerate(self._candidates):
            selected = candidate.selected[subrequest.number]
            if subrequest.amount == ALL and isinstance(selected, Fault):
                raise Aborted(selected)
            if selected is True and candidate.shares:
                # Even "all devices" leaves out those that have too little capacity left.
                selected = self._has_room(at, candidate.shares[subrequest.number])
            if selected and (subrequest.amount == ALL or self._is_free(subrequest, at)):
                positions.append(at)
        return positions

    def _is_free(self, subrequest: SubRequest, at: int) -> bool:
        return not self._candidates[at].missing_gate and (subrequest.admin or not self._taken[at])

    def _is_usable(self, subrequest: SubRequest, at: int) -> bool:
        """Whether neither a taint nor a lack of counters or capacity is in the way."""
        return subrequest.number not in self._candidates[at].tainted and self._has_room(
            at, self._draws(subrequest, at)
        )

    def _has_room(self, at: int, draws: Draws) -> bool:
        pool = self._candidates[at].pool
        return all(amount <= self._rooms[pool][budget] for budget, amount in draws)

    def _draws(self, subrequest: SubRequest, at: int) -> Draws:
        """A shared device takes counters once, however many claims share it."""
        candidate = self._candidates[at]
        if candidate.shares is None:
            return candidate.counters
        return candidate.shares[subrequest.number] + (() if self._users[at] else candidate.counters)

    def _amount(self, subrequest: SubRequest) -> int:
        return subrequest.amount or len(self._eligible[subrequest.number])

    def _has_enough(self, subrequest: SubRequest) -> bool:
        usable = sum(
            self._is_free(subrequest, at) and self._is_usable(subrequest, at)
            for at in self._eligible[subrequest.number]
        )
        return usable >= max(self._amount(subrequest), 1)

    def _satisfy(self, request: int) -> bool:
        """Whether this request and all after it can be met. If so, their picks stay."""
        if request == len(self._requests):
            return True
        self._step()
        for subrequest in self._requests[request]:
            if not 0 < self._amount(subrequest) <= MAX_DEVICES - self._sizes[subrequest.claim]:
                continue
            if subrequest.amount == ALL:
                if self._pick_all(request, subrequest):
                    return True
            elif self._pick_some(request, subrequest, subrequest.amount, 0):
                return True
        return False

    def _pick_all(self, request: int, subrequest: SubRequest) -> bool:
        before = len(self._picks)
        for at in self._eligible[subrequest.number]:
            if not self._is_free(subrequest, at) or self._is_picked(subrequest, at):
                break
            if not self._is_usable(subrequest, at):
                break
            if not self._agrees(subrequest, at):
                text = "cannot add all devices because a claim constraint would not be satisfied"
                raise Aborted(Fault(subrequest.claim, f", request {subrequest.name}: {text}"))
            self._push(subrequest, at)
        else:
            if self._satisfy(request + 1):
                return True
        while len(self._picks) > before:
            self._pop()
        return False

    def _pick_some(self, request: int, subrequest: SubRequest, missing: int, start: int) -> bool:
        """Tries sets rather than orders of devices, and only one of any that are alike."""
        if not missing:
            return self._satisfy(request + 1)
        self._step()
        eligible, tried = self._eligible[subrequest.number], set()
        for index in range(start, len(eligible) - (missing - 1 if self._faultless else 0)):
            at = eligible[index]
            equivalent = self._equivalence[at], bool(self._users[at])
            if equivalent in tried or self._is_picked(subrequest, at):
                continue
            tried.add(equivalent)
            if isinstance(fault := self._candidates[at].selected[subrequest.number], Fault):
                raise Aborted(fault)
            if self._agrees(subrequest, at) and self._is_usable(subrequest, at):
                self._push(subrequest, at)
                if self._pick_some(request, subrequest, missing - 1, index + 1):
                    return True
                self._pop()
        if self._at_dead_end:
            raise Aborted(self._at_dead_end)
        return False

    def _is_picked(self, subrequest: SubRequest, at: int) -> bool:
        if self._candidates[at].shares is not None:
            return False
        return subrequest.claim in self._users[at] if subrequest.admin else bool(self._users[at])

    def _agrees(self, subrequest: SubRequest, at: int) -> bool:
        for constraint in subrequest.constraints:
            value, others = self._candidates[at].values[constraint], self._agreed[constraint]
            if value is None or (others and (value in others) == (constraint in self._distinct)):
                return False
        return True

    def _push(self, subrequest: SubRequest, at: int) -> None:
        self._picks.append(Pick(subrequest, at))
        for budget, amount in self._draws(subrequest, at):
            self._rooms[self._candidates[at].pool][budget] -= amount
        self._users[at].append(subrequest.claim)
        self._sizes[subrequest.claim] += 1
        for constraint in subrequest.constraints:
            self._agreed[constraint].append(self._candidates[at].values[constraint])

    def _pop(self) -> None:
        subrequest, at = self._picks.pop()
        self._users[at].pop()
        for budget, amount in self._draws(subrequest, at):
            self._rooms[self._candidates[at].pool][budget] += amount
        self._sizes[subrequest.claim] -= 1
        for constraint in subrequest.constraints:
            self._agreed[constraint].pop()

    def _step(self) -> None:
        self._steps += 1
        if not self._steps % _STEPS_PER_CHECK:
            self._check_time()

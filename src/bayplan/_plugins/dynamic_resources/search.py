"""Picks devices for a pod's needs from those of one node, by backtracking.

The first solution in the order of requests, options and devices wins. A faulty selector or pool
counts only if the search gets as far as it, so shortcuts are taken only where they skip no fault.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bayplan._objects.devices import Attribute

from .requests import ALL, Needs, Option

MAX_DEVICES = 32
"""The most that the API lets one claim hold."""
_STEPS_PER_CHECK = 1024


class Fault(NamedTuple):
    """Fails the pod's whole attempt. With a claim, the text follows that claim's name."""

    claim: int | None
    text: str


class Candidate(NamedTuple):
    """A device, reduced to what these needs can tell about it."""

    selected: tuple[bool | Fault, ...]
    """For each option."""
    values: tuple[Attribute | None, ...]
    """For each constraint."""
    feature: str


class Pick(NamedTuple):
    option: Option
    position: int


class Aborted(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Search:
    def __init__(
        self,
        needs: Needs,
        candidates: Sequence[Candidate],
        taken: Sequence[bool],
        at_dead_end: Fault | None,
        check_time: Callable[[], None],
    ) -> None:
        self._requests, self._candidates, self._taken = needs.requests, candidates, taken
        self._at_dead_end, self._check_time = at_dead_end, check_time
        self._eligible = [self._eligible_for(option) for option in needs.options]
        self._faultless = at_dead_end is None and not any(
            (option.amount == ALL and option.constraints)
            or any(candidates[at].selected[option.number] is not True for at in eligible)
            for option, eligible in zip(needs.options, self._eligible, strict=True)
        )
        likes: dict[tuple[Candidate, bool], int] = {}
        self._like = [likes.setdefault(p, len(likes)) for p in zip(candidates, taken, strict=True)]
        self._picks: list[Pick] = []
        self._users: list[list[int]] = [[] for _ in candidates]
        """The claims that each device has been picked for. Admin access allows several."""
        self._agreed: list[list[Attribute | None]] = [[] for _ in needs.attributes]
        self._sizes = Counter[int]()
        self._steps = 0

    def run(self) -> tuple[Pick, ...] | None:
        """Raises `Aborted`, and whatever `check_time` raises."""
        least = Counter[int]()
        for options in self._requests:
            least[options[0].claim] += min(map(self._amount, options))
        for claim, amount in least.items():
            if amount > MAX_DEVICES:
                text = f"requested devices {amount} exceeds the claim limit of {MAX_DEVICES}"
                raise Aborted(Fault(claim, f": number of {text}"))
        if self._faultless and not all(any(map(self._has_enough, o)) for o in self._requests):
            return None
        return tuple(self._picks) if self._satisfy(0) else None

    def _eligible_for(self, option: Option) -> list[int]:
        positions = []
        for at, candidate in enumerate(self._candidates):
            selected = candidate.selected[option.number]
            if option.amount == ALL and isinstance(selected, Fault):
                raise Aborted(selected)
            if selected and (option.amount == ALL or self._is_open(option, at)):
                positions.append(at)
        return positions

    def _is_open(self, option: Option, at: int) -> bool:
        return not self._candidates[at].feature and (option.admin or not self._taken[at])

    def _amount(self, option: Option) -> int:
        return option.amount or len(self._eligible[option.number])

    def _has_enough(self, option: Option) -> bool:
        usable = sum(self._is_open(option, at) for at in self._eligible[option.number])
        return usable >= max(self._amount(option), 1)

    def _satisfy(self, request: int) -> bool:
        """This request and all after it."""
        if request == len(self._requests):
            return True
        self._step()
        for option in self._requests[request]:
            if not 0 < self._amount(option) <= MAX_DEVICES - self._sizes[option.claim]:
                continue
            if option.amount == ALL:
                if self._pick_all(request, option):
                    return True
            elif self._pick_some(request, option, option.amount, 0):
                return True
        return False

    def _pick_all(self, request: int, option: Option) -> bool:
        before = len(self._picks)
        for at in self._eligible[option.number]:
            if not self._is_open(option, at) or self._is_picked(option, at):
                break
            if not self._agrees(option, at):
                text = "cannot add all devices because a claim constraint would not be satisfied"
                raise Aborted(Fault(option.claim, f", request {option.name}: {text}"))
            self._push(option, at)
        else:
            if self._satisfy(request + 1):
                return True
        while len(self._picks) > before:
            self._pop()
        return False

    def _pick_some(self, request: int, option: Option, missing: int, start: int) -> bool:
        """Tries sets rather than orders of devices, and only one of any that are alike."""
        if not missing:
            return self._satisfy(request + 1)
        self._step()
        eligible, tried = self._eligible[option.number], set()
        for index in range(start, len(eligible) - (missing - 1 if self._faultless else 0)):
            at = eligible[index]
            like = self._like[at], bool(self._users[at])
            if like in tried or self._is_picked(option, at):
                continue
            tried.add(like)
            if isinstance(fault := self._candidates[at].selected[option.number], Fault):
                raise Aborted(fault)
            if self._agrees(option, at):
                self._push(option, at)
                if self._pick_some(request, option, missing - 1, index + 1):
                    return True
                self._pop()
        if self._at_dead_end:
            raise Aborted(self._at_dead_end)
        return False

    def _is_picked(self, option: Option, at: int) -> bool:
        return option.claim in self._users[at] if option.admin else bool(self._users[at])

    def _agrees(self, option: Option, at: int) -> bool:
        for constraint in option.constraints:
            value, others = self._candidates[at].values[constraint], self._agreed[constraint]
            if value is None or (others and others[0] != value):
                return False
        return True

    def _push(self, option: Option, at: int) -> None:
        self._picks.append(Pick(option, at))
        self._users[at].append(option.claim)
        self._sizes[option.claim] += 1
        for constraint in option.constraints:
            self._agreed[constraint].append(self._candidates[at].values[constraint])

    def _pop(self) -> None:
        option, at = self._picks.pop()
        self._users[at].pop()
        self._sizes[option.claim] -= 1
        for constraint in option.constraints:
            self._agreed[constraint].pop()

    def _step(self) -> None:
        self._steps += 1
        if not self._steps % _STEPS_PER_CHECK:
            self._check_time()

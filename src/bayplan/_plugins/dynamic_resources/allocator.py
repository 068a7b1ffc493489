"""How every node fares against one set of needs, kept from pod to pod.

A node is looked at again only when its stamp has changed, and searched only if no other node has
had like devices with the same ones free.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayplan._cluster import Ints, Node, Nodes

from . import alpha_features
from .inventory import Inventory
from .requests import ALL, Needs, Option
from .search import Aborted, Candidate, Fault, Pick, Search
from .selectors import selector
from .slices import Item, Shelf, Stock

NO_DEVICES = "cannot allocate all claims"
TIMED_OUT = "timed out trying to allocate devices"

FITS, _LATE = 0, 1
_KEPT = 20_000

Outcome = tuple[Pick, ...] | str | Fault
"""The devices to take, the reason why there are none, or a fault."""


class Grant(NamedTuple):
    option: Option
    stock: Stock
    item: Item


class _Look(NamedTuple):
    """A slice as these needs see it. Slices that look the same share one."""

    number: int
    candidates: tuple[Candidate, ...]
    matter: int
    """A bit for each device that some option may select."""


class Matcher:
    def __init__(self, needs: Needs, inventory: Inventory) -> None:
        self.needs, self._inventory, self._options = needs, inventory, needs.options
        self._selectors = {
            text: selector(text) for o in self._options for text in o.class_selectors + o.selectors
        }
        self._wants_all = next((o for o in self._options if o.amount == ALL), None)
        self.obstacles: list[str | Fault] = ["", TIMED_OUT]
        """What each code of `codes` stands for."""
        self._codes = self._stamps = np.zeros(0, np.int64)
        self._look_of: WeakKeyDictionary[Stock, _Look] = WeakKeyDictionary()
        self._looks: dict[tuple[Candidate, ...], _Look] = {}
        self._outcomes: dict[Hashable, Outcome] = {}

    @property
    def bloated(self) -> bool:
        return max(len(self._looks), len(self._outcomes), len(self.obstacles)) > _KEPT

    def codes(self, nodes: Nodes, check_time: Callable[[], None]) -> Ints:
        """FITS or an obstacle, for each node. `check_time` raises TimeoutError."""
        slots = self._inventory.slots(nodes)
        stamps = self._inventory.stamps
        if len(self._stamps) < len(stamps):
            self._codes, self._stamps = np.zeros_like(stamps), np.zeros_like(stamps)
        actual = nodes.actual
        for index in (self._stamps[slots] != stamps[slots]).nonzero()[0].tolist():
            slot = slots[index]
            try:
                outcome = self._outcome(self._inventory.shelf(actual[index]), check_time)
            except TimeoutError:
                self._codes[slot] = _LATE  # The stamp stays behind, so the next pod tries again.
            else:
                self._codes[slot], self._stamps[slot] = self._code(outcome), stamps[slot]
        return self._codes[slots]

    def grants(self, node: Node, check_time: Callable[[], None]) -> list[Grant] | None:
        shelf = self._inventory.shelf(node)
        outcome = self._outcome(shelf, check_time)
        if isinstance(outcome, str | Fault):
            return None
        items = [(s, item) for s in shelf.stocks if self._look_of[s].matter for item in s.items]
        return [Grant(option, *items[position]) for option, position in outcome]

    def _code(self, outcome: Outcome) -> int:
        if not isinstance(outcome, str | Fault):
            return FITS
        if outcome not in self.obstacles:
            self.obstacles.append(outcome)
        return self.obstacles.index(outcome)

    def _outcome(self, shelf: Shelf, check_time: Callable[[], None]) -> Outcome:
        if self._wants_all and (fault := _unknowable(self._wants_all, shelf)):
            return fault
        parts = []
        for stock in shelf.stocks:
            look = self._look_of.get(stock) or self._look_at(stock, check_time)
            if look.matter:
                parts.append((look, stock.taken & look.matter))
        key = shelf.invalid, *[(look.number, taken) for look, taken in parts]
        if (outcome := self._outcomes.get(key)) is None:
            candidates = [candidate for look, _ in parts for candidate in look.candidates]
            taken = [bool(t >> i & 1) for look, t in parts for i in range(len(look.candidates))]
            outcome = self._outcomes[key] = self._search(shelf, candidates, taken, check_time)
        return outcome

    def _search(
        self,
        shelf: Shelf,
        candidates: list[Candidate],
        taken: list[bool],
        check_time: Callable[[], None],
    ) -> Outcome:
        at_dead_end = None
        if shelf.invalid:
            (_, pool), device = shelf.invalid
            at_dead_end = Fault(None, f"pool {pool} is invalid: duplicate device name {device}")
        try:
            picks = Search(self.needs, candidates, taken, at_dead_end, check_time).run()
        except Aborted as stop:
            return stop.fault
        if picks is not None:
            return picks
        for candidate in candidates:
            if candidate.feature and any(candidate.selected):
                return alpha_features.reason("a matching device", candidate.feature)
        return NO_DEVICES

    def _look_at(self, stock: Stock, check_time: Callable[[], None]) -> _Look:
        check_time()
        candidates = tuple(map(self._candidate, stock.items))
        if (look := self._looks.get(candidates)) is None:
            matter = sum(1 << i for i, each in enumerate(candidates) if any(each.selected))
            look = self._looks[candidates] = _Look(len(self._looks), candidates, matter)
        self._look_of[stock] = look
        return look

    def _candidate(self, item: Item) -> Candidate:
        selected = tuple(self._selects(option, item) for option in self._options)
        if item.feature:  # It is never handed out, so it should fail nobody.
            selected = tuple(answer is True for answer in selected)
        values = tuple(item.attribute(a) if any(selected) else None for a in self.needs.attributes)
        return Candidate(selected, values, item.feature)

    def _selects(self, option: Option, item: Item) -> bool | Fault:
        for claim, owner, expressions in (
            (None, f"class {option.class_name}", option.class_selectors),
            (option.claim, "", option.selectors),
        ):
            for index, expression in enumerate(expressions):
                answer = self._selectors[expression].judge(item)
                if answer is not True:
                    return answer is not False and Fault(
                        claim, f"{owner}: selector #{index}: {answer}"
                    )
        return True


def _unknowable(option: Option, shelf: Shelf) -> Fault | None:
    if shelf.incomplete:
        pool, state = shelf.incomplete, "being updated"
    elif shelf.invalid:
        pool, state = shelf.invalid[0], "invalid"
    else:
        return None
    text = f"asks for all devices, but resource pool {'/'.join(pool)} is currently {state}"
    return Fault(option.claim, f", request {option.name}: {text}")

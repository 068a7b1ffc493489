"""Which method runs when: the quick and rough ones first, and the exact one last."""

from collections.abc import Callable

import numpy as np

from bayplan._cluster.columns import Rows

from .ejection import Ejection
from .exact import solved
from .ordering import ordered_moves
from .patterns import repacked
from .problem import NOWHERE, Deadline, Layout, Problem
from .shopping import shopped
from .subproblem import Subproblem

_WHOLE_PROGRAM, _WHOLE_SHOPPING = 1500, 15_000
"""With no more shapes of pods times nodes than this, the whole cluster is solved at once."""
_VAIN_ROUNDS, _VAIN_PARTS = 4, 40
"""A method ends after so many tries in a row that gain nothing."""
_SECONDS_A_PART, _SECONDS_SHOPPING = 0.5, 3
_NODES_SHOPPED_FOR, _SHAPES_SHOPPED_FOR = 60, 100


class LayoutSearch:
    """`best` always has `moves` that lead to it, so the search can stop at any time."""

    def __init__(
        self,
        problem: Problem,
        bound: float,
        deadline: Deadline,
        seed: int,
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        self._problem, self._bound, self._deadline = problem, bound, deadline
        self._random, self._on_step = np.random.default_rng(abs(seed)), on_step
        self.best = Layout(problem, problem.home, ~problem.is_new)
        self._size = (problem.shape.max(initial=0) + 1) * len(problem.room)
        self.moves: list[tuple[int, int]] = []

    def free_nodes(self) -> None:
        self._by_ejection()
        vain = 0 if self._problem.max_moves == np.inf else _VAIN_ROUNDS
        while vain < _VAIN_ROUNDS and self._could_gain(self.best):
            gained = self._offer(repacked(self.best, self._random, self._deadline))
            vain = 0 if gained else vain + 1
        self._by_shopping()
        self._by_programs()

    def make_room(self) -> None:
        """For the pods that have no node."""
        start, waiting = self.best, (self._problem.home == NOWHERE).nonzero()[0].tolist()
        deadline = Deadline(self._deadline.left / 3)
        for power in (1, -1, 1, -1):
            ejection = Ejection(start.copy(), self._random, power)
            if ejection.place(list(waiting), 200 + 20 * len(waiting), deadline):
                self._offer(ejection.layout)
        if self.best is start or len(self.moves) > 1:
            self._by_shopping()
            self._by_programs()

    def _could_gain(self, layout: Layout) -> bool:
        return bool(self._deadline.left and self._problem.cost @ layout.in_use > self._bound + 1e-4)

    def _is_unbeatable(self) -> bool:
        """Whether the plan is at the bound, and moves no more than any that frees as many nodes."""
        problem = self._problem
        if not problem.may_go.any() or np.ptp(problem.cost) or self._could_gain(self.best):
            return not len(problem.home)
        pods = np.sort(np.bincount(problem.home, minlength=len(problem.room))[problem.may_go])
        return bool(len(self.moves) <= pods[: np.count_nonzero(~self.best.in_use)].sum())

    def _offer(self, layout: Layout | None) -> bool:
        self._on_step()
        if layout is None:
            return False
        (layout := layout.copy()).spare_moves()
        if layout.rank >= self.best.rank or (moves := ordered_moves(layout)) is None:
            return False
        self.best, self.moves = layout, moves
        return True

    def _by_ejection(self) -> None:
        ejection, deadline = Ejection(self.best.copy(), self._random), self._deadline
        ejection.sweep(0, np.inf, deadline)
        self._offer(ejection.layout)
        vain = 0
        while vain < _VAIN_ROUNDS and self._could_gain(ejection.layout):
            if self._problem.max_moves == np.inf:
                ejection.gather_room(deadline)
            gained = ejection.sweep(10 << vain, 8, deadline)
            vain = 0 if gained else vain + 1
            self._offer(ejection.layout if gained else None)

    def _by_shopping(self) -> None:
        problem, vain, count = self._problem, 0, _NODES_SHOPPED_FOR
        while vain < _VAIN_ROUNDS / 2 and self._could_gain(self.best):
            is_small = (~problem.is_new).sum() <= count or (
                self._size <= _WHOLE_SHOPPING and count == _NODES_SHOPPED_FOR
            )
            some = np.arange(len(problem.room)) if is_small else self._some_nodes(count)
            if len(np.unique(problem.shape[np.isin(self.best.where, some)])) > _SHAPES_SHOPPED_FOR:
                if not np.ptp(problem.cost) or (count := count * 2 // 3) < 2:
                    return
                continue
            part = Subproblem(self.best, np.union1d(some, problem.is_new.nonzero()[0]))
            seconds = Deadline(min(self._deadline.left, _SECONDS_SHOPPING))
            gained = self._offer(shopped(part, self._random, seconds))
            vain = 0 if gained else vain + 1

    def _by_programs(self) -> None:
        problem, deadline = self._problem, self._deadline
        if self._is_unbeatable() or not deadline.left:
            return
        if self._size <= _WHOLE_PROGRAM:
            layout, is_final = solved(
                Subproblem(self.best, np.arange(len(problem.room))), deadline.left / 4
            )
            if is_final and (self._offer(layout) or not layout or layout.rank >= self.best.rank):
                return
            self._offer(layout)
        vain, count = 0, 12.0
        while vain < _VAIN_PARTS and deadline.left and not self._is_unbeatable():
            seconds = min(_SECONDS_A_PART, deadline.left)
            layout, is_final = solved(
                Subproblem(self.best, self._some_nodes(round(count))), seconds
            )
            vain = 0 if self._offer(layout) else vain + 1
            # Parts grow as long as the solver keeps up.
            count = min(count * 1.1, 80) if is_final else max(count * 0.7, 4)

    def _some_nodes(self, count: int) -> Rows:
        """Some nodes that have much room or few pods, the nodes with which they have exchanged
        pods, and some that could be bought."""
        problem, best, random = self._problem, self.best, self._random
        scale = problem.size.sum(0, dtype=float) / problem.room.clip(0).sum(0, float).clip(1) ** 2
        free = scale @ best.free.clip(0)
        odds = np.where(best.in_use, free + free[best.in_use].mean() / 4 + 1e-30, 0)
        nodes = np.argsort(-odds / random.exponential(size=len(odds)))[:count]
        part = set(nodes[best.in_use[nodes]].tolist())
        moved = (best.where != problem.home).nonzero()[0]
        homes, hosts = problem.home[moved], best.where[moved]
        for node in random.permutation(hosts)[: count // 6 + 1].tolist():
            part |= {node, *homes[hosts == node].tolist()}
        for node in random.permutation(homes)[: count // 12 + 1].tolist():
            part |= {node, *hosts[homes == node].tolist()}
        unused = random.permutation((problem.is_new & ~best.in_use).nonzero()[0])
        return np.array(sorted({*part, *unused[:count].tolist()} - {NOWHERE}), np.intp)

"""A plain proposal: nodes whose pods the scheduler places by itself, in any order and on any tie.

It grows node by node, for as long as `TrialDrains` finds nothing against it.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations, count
from random import Random

import numpy as np

from .columns import Columns
from .records import UNTRIED, Hold
from .scope import PlanScope, Proposal
from .search import Deadline, Needs
from .trial_drains import LONG_RUN, SCREENING_RUNS, TrialDrains

_SHORT_RUN = 100
"""Before more pods than this are played, cheaper checks are worth their while."""
_FEWEST_RUNS, _MOST_RUNS, _PLACEMENTS = 4, 400, 30_000
"""A plan is played as often as that many placements allow."""
_MARGIN = 50
"""Where that is less than the most, one in so many nodes is left for a margin."""
_VAIN_ORDERS = 6
"""The search ends after so many orders of nodes in a row that gain nothing."""
_REPLACED_AMONG = 16
"""A new node may replace some of so many nodes, the least loaded for their price."""
_GIVEN_UP = Hold(
    "Untried", "node after node could not go, and the pod that was left over could use this one too"
)


class Draining:
    def __init__(
        self, scope: PlanScope, columns: Columns, needs: Needs, on_step: Callable[[int], None]
    ) -> None:
        self._scope, self._needs, self._on_step = scope, needs, on_step
        self._random, self._refused = Random(scope.request.seed), set[object]()
        self._drains = TrialDrains(scope, columns, self._random)
        problem = self._problem = columns.problem
        masks = (problem.masks[row] for row in problem.mask_of)
        self._usable_by = {pod.key: mask for pod, mask in zip(columns.pods, masks, strict=True)}
        self._load = np.bincount(problem.home, problem.bulk, len(scope.names)) + 1e-9
        self._room = (problem.room / problem.room.sum(0, float).clip(1)).mean(1) + 1e-9

    async def search(self, start: Proposal, bound: float, deadline: Deadline) -> Proposal:
        """The cheapest that it finds among those that free all that `start` does."""
        scope, vain, orders = self._scope, 0, self._orders()
        best, freeing = await self._confirmed(start), deadline.share(1 - 0.6 * scope.is_new.any())
        while vain < _VAIN_ORDERS and freeing.left:
            grown = await self._grow(start, next(orders), freeing)
            if self._rank(found := self._with_a_margin(grown)) < self._rank(best):
                found = await self._confirmed(await self._screened(grown))
            # At the bound only the number of moves can still fall.
            vain += 1 + (scope.cost_of(best) <= bound + 1e-4)
            if self._rank(found) < self._rank(best):
                best, vain = found, 0
            elif set(found.freed) == set(best.freed):
                best.holds = found.holds | best.holds
            self._on_step(len(best.freed))
        while deadline.left and (cheaper := await self._with_a_new_node(best, deadline)):
            best = cheaper
            self._on_step(len(best.freed))
        return best

    async def _with_a_new_node(self, plan: Proposal, deadline: Deadline) -> Proposal | None:
        """One new node in the place of one, two or three, the largest saving first."""
        scope, problem, in_use = self._scope, self._problem, self._scope.in_use(plan)
        if not (offers := [scope.row_of[name] for name in scope.unused_offers(plan)]):
            return None
        traits = np.column_stack((scope.cost, problem.room, problem.masks.T))[offers]
        kinds = np.array(offers)[np.unique(traits, axis=0, return_index=True)[1]]
        rows = (in_use & problem.may_go & ~scope.is_new).nonzero()[0]
        rows = rows[np.argsort(self._load[rows] / scope.cost[rows])][:_REPLACED_AMONG].tolist()
        choices = []
        for group in chain(*(combinations(rows, size) for size in (1, 2, 3))):
            pods, price = np.isin(problem.home, group), scope.cost[list(group)].sum()
            suits = (problem.room[kinds] >= problem.size[pods].sum(0)).all(1)
            suits &= problem.masks[np.ix_(problem.mask_of[pods], kinds)].all(0)
            for new in kinds[suits & (scope.cost[kinds] < price - problem.move_cost * pods.sum())]:
                choices.append((scope.cost[new] - price, group, scope.cost[new], new))
        for _, group, new_cost, new in sorted(choices):
            if (group, round(new_cost, 2)) in self._refused or not deadline.left:
                continue
            names = [scope.names[row] for row in group]
            tried = Proposal(
                [*plan.freed, *names], [*plan.added, scope.names[new]], holds=plan.holds
            )
            hold = self._limit(tried, names)
            if not (hold or await self._drains.failure(tried, range(self._runs(tried)), deadline)):
                return tried
            self._refused.add((group, round(new_cost, 2)))
        return None

    def _with_a_margin(self, plan: Proposal) -> Proposal:
        plan = Proposal(list(plan.freed), plan.added, holds=dict(plan.holds))
        if self._runs(plan) < _MOST_RUNS:
            _leave_a_margin(plan)
        return plan

    async def _screened(self, plan: Proposal) -> Proposal:
        """A long plan has grown on fewer runs, and must pass them all before it gets its margin."""
        step = 1
        while len(self._scope.pods_to_move(plan)) > LONG_RUN and (
            hold := await self._drains.failure(plan, range(SCREENING_RUNS))
        ):
            plan.holds |= dict.fromkeys(plan.freed[-step:], hold)
            plan.freed, step = plan.freed[:-step], step + step // 2 + 1
        return plan

    async def _confirmed(self, plan: Proposal) -> Proposal:
        """The plan, less a margin and the nodes that it takes to pass many more runs."""
        runs, plan = self._runs(plan), self._with_a_margin(plan)
        while plan.freed and (hold := await self._drains.failure(plan, range(runs))):
            own = (pod.node_name for pod in self._scope.pods_to_move(plan) if pod.key == hold.pod)
            plan.freed.remove(name := next(own, plan.freed[-1]))
            plan.holds[name] = hold
            _leave_a_margin(plan)
        return plan

    def _runs(self, plan: Proposal) -> int:
        pods = len(self._scope.pods_to_move(plan)) + len(self._drains.unsettled) + 1
        return min(max(_PLACEMENTS // pods, _FEWEST_RUNS), _MOST_RUNS)

    def _rank(self, plan: Proposal) -> tuple[float, int]:
        return self._scope.cost_of(plan), len(self._scope.pods_to_move(plan))

    def _orders(self) -> Iterator[list[str]]:
        """Of nodes, by what they save for the pods that move and for the room that is lost."""
        scope = self._scope
        rows = np.array([scope.row_of[name] for name in scope.candidates], np.intp)
        pods = np.array([len(scope.movable[name]) for name in scope.names]) + 1e-3 * self._load
        hardest = np.array(
            [
                max(map(self._drains.hardness.__getitem__, scope.movable[n]), default=0)
                for n in scope.names
            ]
        )
        # Only as many nodes can go as leave room for the hardest pod that moves.
        prices = hardest * self._load**0.5, pods, self._room * (1 + 1e-3 * pods), self._load
        for turn in count():
            price = prices[turn % len(prices)] / scope.cost
            noise = [self._random.lognormvariate(0, 0.4 * (turn >= len(prices))) for _ in rows]
            yield [scope.names[row] for row in rows[np.argsort(price[rows] * noise, kind="stable")]]

    async def _grow(self, start: Proposal, order: list[str], deadline: Deadline) -> Proposal:
        """Takes nodes many at a time while that works, since each try plays all their pods."""
        plan = Proposal(list(start.freed), start.added)
        waiting = [name for name in order if name not in plan.freed]
        step, vain, is_sifted = len(waiting) // 4 + 1, 0, False
        while waiting and deadline.left:
            taken = waiting[:step]
            tried = Proposal([*plan.freed, *taken], plan.added)
            pods, hold = len(self._scope.pods_to_move(tried)), self._limit(tried, taken)
            # A short run costs little, and names the pod that is left over.
            if pods > _SHORT_RUN and not (hold or self._needs.are_met(self._scope.in_use(tried))):
                hold = Hold("Unschedulable", "the other nodes would lack the room for the pods")
            runs = self._drains.telling_runs if pods > LONG_RUN else range(SCREENING_RUNS)
            if not (hold := hold or await self._drains.failure(tried, runs, deadline)):
                plan.freed, waiting = tried.freed, waiting[step:]
                step, vain, is_sifted = step + step // 2 + 1, 0, False
                self._on_step(len(plan.freed))
                continue
            if len(taken) > 1:
                step = len(taken) // 3 or 1
            elif hold is not UNTRIED:
                plan.holds[taken[0]], step, vain = hold, 1, vain + bool(hold.pod)
            # If the pod that is left over is of an earlier node, many at once were just too many.
            own = {pod.key for pod in self._scope.pods_to_move(Proposal(taken))}
            blames_a_node = len(taken) == 1 or hold.pod in own
            if hold.pod and vain >= self._runs(tried):
                usable, vain = self._usable_by[hold.pod], 0
                rest = (name for name in waiting[1:] if usable[self._scope.row_of[name]])
                plan.holds |= dict.fromkeys(rest, _GIVEN_UP)
            elif hold.pod and blames_a_node and pods > _SHORT_RUN and not is_sifted:
                rest = (name for name in waiting if name not in plan.holds)
                plan.holds |= await self._drains.sift(plan, rest, pods, deadline)
                is_sifted = True
            waiting = [name for name in waiting if name not in plan.holds]
        plan.holds = start.holds | plan.holds
        return plan

    def _limit(self, plan: Proposal, last: Sequence[str]) -> Hold | None:
        scope, more = self._scope, sum(len(self._scope.movable[name]) for name in last)
        too_many = scope.too_many_moves(len(self._scope.pods_to_move(plan)) - more, more)
        return too_many or scope.broken_limit(scope.in_use(plan))


def _leave_a_margin(plan: Proposal) -> None:
    margin = Hold("Order", "it stays as a margin for unlucky orders of arrival")
    for _ in range(len(plan.freed) // _MARGIN):
        plan.holds[plan.freed.pop()] = margin

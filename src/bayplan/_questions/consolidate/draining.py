"""A plain proposal: nodes whose pods the scheduler places by itself, in any order and on any tie.

Nothing short of trying all orders could prove that. So a set of nodes is played in the orders that
are hardest for a greedy scheduler, with ties drawn anew each time, and one failure rules it out.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations, count
from random import Random

import numpy as np

from bayplan._objects import Pod

from ..arrival_order import MOST_PODS_IN_EVERY_ORDER
from ..explain.dry_run import dry_run
from .columns import Columns
from .records import UNTRIED, Hold
from .rehearsal import no_node_for
from .scope import PlanScope, Proposal
from .search import Deadline, Needs

_SCREENING_RUNS, _SHORT_RUN = 4, 100
_FEWEST_RUNS, _MOST_RUNS, _PLACEMENTS = 4, 400, 30_000
"""A plan is played as often as that many placements allow."""
_MARGIN = 50
"""Where that is less than the most, one in so many nodes is left for a margin."""
_VAIN_ORDERS = 6
"""The search ends after so many orders of nodes in a row that gain nothing."""
_REPLACED_AMONG = 16
"""A new node may replace some of so many nodes, the least loaded for their price."""


class Draining:
    def __init__(
        self, scope: PlanScope, columns: Columns, needs: Needs, on_step: Callable[[int], None]
    ) -> None:
        self._scope, self._needs, self._on_step = scope, needs, on_step
        self._random, self._refused = Random(scope.request.seed), set[object]()
        placed = [pod for pod in columns.pods if pod.uid in scope.world.journal.decided]
        self._unsettled = dict.fromkeys(placed if len(placed) <= MOST_PODS_IN_EVERY_ORDER else ())
        """They were Pending, and may get other nodes than they got here. Each run places them."""
        problem = self._problem = columns.problem
        choices = problem.masks.sum(1)[problem.mask_of]
        share = (problem.size / problem.room.sum(0, float).clip(1)).max(1)
        self._size = dict(zip(columns.pods, share.tolist(), strict=True))
        self._hardness = dict(zip(columns.pods, (share / (choices + 1)).tolist(), strict=True))
        self._load = np.bincount(problem.home, problem.bulk, len(scope.names)) + 1e-9
        self._room = (problem.room / problem.room.sum(0, float).clip(1)).mean(1) + 1e-9

    async def search(self, start: Proposal, bound: float, deadline: Deadline) -> Proposal:
        """The cheapest that it finds among those that free all that `start` does."""
        scope, vain, orders = self._scope, 0, self._orders()
        best, freeing = await self._confirmed(start), deadline.share(1 - 0.6 * scope.is_new.any())
        while vain < _VAIN_ORDERS and freeing.left:
            found = await self._grow(start, next(orders), freeing)
            if self._rank(found) < self._rank(best):
                found = await self._confirmed(found)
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
            if not (hold or await self._failure(tried, self._runs(tried), deadline)):
                return tried
            self._refused.add((group, round(new_cost, 2)))
        return None

    async def _confirmed(self, plan: Proposal) -> Proposal:
        """The plan, less the nodes that it takes to pass many more runs."""
        plan = Proposal(list(plan.freed), plan.added, holds=dict(plan.holds))
        runs = self._runs(plan)
        margin = Hold("Order", "it stays as a margin for unlucky orders of arrival")
        for _ in range(len(plan.freed) // _MARGIN * (runs < _MOST_RUNS)):
            plan.holds[plan.freed.pop()] = margin
        while plan.freed and (hold := await self._failure(plan, runs)):
            own = (pod.node_name for pod in self._pods(plan) if pod.key == hold.pod)
            plan.freed.remove(name := next(own, plan.freed[-1]))
            plan.holds[name] = hold
            for _ in range(len(plan.freed) // _MARGIN):
                plan.holds[plan.freed.pop()] = margin
        return plan

    def _runs(self, plan: Proposal) -> int:
        pods = len(self._pods(plan)) + len(self._unsettled) + 1
        return min(max(_PLACEMENTS // pods, _FEWEST_RUNS), _MOST_RUNS)

    def _rank(self, plan: Proposal) -> tuple[float, int]:
        return self._scope.cost_of(plan), len(self._pods(plan))

    def _pods(self, plan: Proposal) -> list[Pod]:
        return [pod for name in plan.freed for pod in self._scope.movable[name]]

    def _orders(self) -> Iterator[list[str]]:
        """Of nodes, by what they save for the pods that move and for the room that is lost."""
        scope = self._scope
        rows = np.array([scope.row_of[name] for name in scope.candidates], np.intp)
        pods = np.array([len(scope.movable[name]) for name in scope.names]) + 1e-3 * self._load
        hardest = np.array(
            [max(map(self._hardness.__getitem__, scope.movable[n]), default=0) for n in scope.names]
        )
        # Only as many nodes can go as leave room for the hardest pod that moves.
        prices = hardest * self._load**0.5, pods, self._room * (1 + 1e-3 * pods), self._load
        for turn in count():
            price = prices[turn % len(prices)] / scope.cost
            noise = [self._random.lognormvariate(0, 0.4 * (turn >= len(prices))) for _ in rows]
            yield [scope.names[row] for row in rows[np.argsort(price[rows] * noise, kind="stable")]]

    async def _grow(self, start: Proposal, order: list[str], deadline: Deadline) -> Proposal:
        """Takes nodes many at a time while that works, since each try plays all their pods."""
        plan = Proposal(list(start.freed), start.added, holds=dict(start.holds))
        waiting = [name for name in order if name not in plan.freed]
        step, alone = len(waiting) // 4 + 1, set[str]()
        while waiting and deadline.left:
            taken = waiting[:step]
            tried = Proposal([*plan.freed, *taken], plan.added)
            if not (hold := self._limit(tried, taken)) and len(plan.freed) + step > _MARGIN:
                # A node that cannot even go alone need not spoil a long run.
                for name in (name for name in taken if name not in alone and deadline.left):
                    alone.add(name)
                    if own := await self._failure(Proposal([name], plan.added), 1):
                        plan.holds[name] = own
                        waiting.remove(name)
                if waiting[:step] != taken:
                    continue
            # A short run costs little, and names the pod that is left over.
            is_long = len(self._pods(tried)) > _SHORT_RUN
            if is_long and not (hold or self._needs.are_met(self._scope.in_use(tried))):
                hold = Hold("Unschedulable", "the other nodes would lack the room for the pods")
            if not (hold := hold or await self._failure(tried, _SCREENING_RUNS, deadline)):
                plan.freed, waiting = tried.freed, waiting[step:]
                step += step // 2 + 1
                self._on_step(len(plan.freed))
            elif len(taken) > 1:
                step = len(taken) // 3 or 1
            elif hold is not UNTRIED:
                plan.holds[waiting.pop(0)], step = hold, 1
        return plan

    def _limit(self, plan: Proposal, last: Sequence[str]) -> Hold | None:
        scope, more = self._scope, sum(len(self._scope.movable[name]) for name in last)
        too_many = scope.too_many_moves(len(self._pods(plan)) - more, more)
        return too_many or scope.broken_limit(scope.in_use(plan))

    async def _failure(
        self, plan: Proposal, runs: int, deadline: Deadline | None = None
    ) -> Hold | None:
        """Drains the plan's nodes in that many trials, up to the first pod that gets no node."""
        rehearsal, closed = self._scope.rehearsal, self._scope.unused_offers(plan)
        # One run is the quick look at a node alone, which must not cost more than its own pods.
        unsettled, freed = self._unsettled if runs > 1 else {}, set(plan.freed)
        settled = [pod for pod in self._pods(plan) if pod not in unsettled]
        with rehearsal.trial() as outer:
            rehearsal.cordon(outer, closed)
            for run in range(min(runs, 20 * len((*settled, *unsettled)) ** 2)):
                with rehearsal.trial() as trial:
                    rehearsal.world.scheduler.draw_ties(self._random.getrandbits(32))
                    pods = list(settled)
                    for pod in unsettled:
                        rehearsal.take_off(trial, pod)
                    for pod in unsettled:
                        if await trial.place(rehearsal.stand_in(pod)) in freed:
                            pods.append(pod)
                    rehearsal.cordon(trial, plan.freed)
                    # Budgets and slow kubelets decide whether pods leave together or in turn.
                    for pod in pods if (together := run % 4 in (0, 3)) else ():
                        rehearsal.take_off(trial, pod)
                    for pod in self._arrivals(pods, run) if pods else ():
                        if deadline and not deadline.left:
                            return UNTRIED
                        if not together:
                            rehearsal.take_off(trial, pod)
                        if not await trial.place(rehearsal.stand_in(pod)):
                            return await self._hold_for(pod, always=not run)
        return None

    async def _hold_for(self, pod: Pod, *, always: bool) -> Hold:
        stand_in = self._scope.rehearsal.stand_in(pod)
        hold = no_node_for(pod, await dry_run(self._scope.world.scheduler, stand_in))
        return hold if always else Hold("Order", f"in some orders, {hold.message}", hold.pod)

    def _arrivals(self, pods: list[Pod], run: int) -> list[Pod]:
        """The hardest last, the largest last, at random, or at random with one workload last."""
        pods = self._random.sample(pods, len(pods))
        last = pods[-1].metadata.controller
        keys: list[Callable[[Pod], float]] = [
            self._hardness.__getitem__,
            self._size.__getitem__,
            lambda pod: 0,
            lambda pod: pod.metadata.controller == last,
            lambda pod: self._hardness[pod] * self._random.lognormvariate(0, 0.5),
        ]
        return sorted(pods, key=keys[run % len(keys)])

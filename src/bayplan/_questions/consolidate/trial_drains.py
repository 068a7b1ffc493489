"""Drains in trials, which look for an order of arrival or a tie that leaves a pod without a node.

Nothing short of trying all orders could prove that there is none. So a set of nodes is played in
the orders that are hardest for a greedy scheduler, with ties drawn anew each time, and one failure
rules it out.
"""

from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from random import Random

from bayplan._objects import Pod
from bayplan._scheduler.trial import Trial

from ..arrival_order import MOST_PODS_IN_EVERY_ORDER
from ..explain.dry_run import dry_run
from .columns import Columns
from .records import UNTRIED, Hold
from .rehearsal import no_node_for
from .scope import PlanScope, Proposal
from .search import Deadline

SCREENING_RUNS, LONG_RUN = 4, 400
"""A plan that grows is played so often, unless it moves more than so many pods."""
_PLACED_AGAIN = 16
"""So many of a plan's hardest pods must still fit after those of one more node."""


class TrialDrains:
    """A run's number says in which order its pods leave and arrive."""

    def __init__(self, scope: PlanScope, columns: Columns, random: Random) -> None:
        self._scope, self._random = scope, random
        placed = [pod for pod in columns.pods if pod.uid in scope.world.journal.decided]
        self.unsettled = dict.fromkeys(placed if len(placed) <= MOST_PODS_IN_EVERY_ORDER else ())
        """They were Pending, and may get other nodes than they got here. Each run places them."""
        problem = columns.problem
        choices = problem.masks.sum(1)[problem.mask_of]
        share = (problem.size / problem.room.sum(0, float).clip(1)).max(1)
        self._size = dict(zip(columns.pods, share.tolist(), strict=True))
        self.hardness = dict(zip(columns.pods, (share / (choices + 1)).tolist(), strict=True))
        self.telling_runs = [0]
        """A long plan that grows is played only in the kinds of run that have ruled one out."""

    async def failure(
        self, plan: Proposal, runs: Sequence[int], deadline: Deadline | None = None
    ) -> Hold | None:
        """Drains the plan's nodes once for each run, up to the first pod that gets no node."""
        rehearsal, unsettled, freed = self._scope.rehearsal, self.unsettled, set(plan.freed)
        settled = [pod for pod in self._scope.pods_to_move(plan) if pod not in unsettled]
        with rehearsal.trial() as outer:
            rehearsal.cordon(outer, self._scope.unused_offers(plan))
            for run in runs[: 20 * (len(settled) + len(unsettled)) ** 2]:
                with rehearsal.trial() as trial:
                    rehearsal.world.scheduler.draw_ties(self._random.getrandbits(32))
                    pods = list(settled)
                    for pod in unsettled:
                        rehearsal.take_off(trial, pod)
                    for pod in unsettled:
                        if await trial.place(rehearsal.stand_in(pod)) in freed:
                            pods.append(pod)
                    rehearsal.cordon(trial, plan.freed)
                    if hold := await self._drain(trial, pods, run, deadline):
                        if hold.pod and len(pods) > LONG_RUN:
                            telling = dict.fromkeys((run, *self.telling_runs))
                            self.telling_runs = list(telling)[:SCREENING_RUNS]
                        return hold
        return None

    async def sift(
        self, plan: Proposal, names: Iterable[str], effort: int, deadline: Deadline
    ) -> dict[str, Hold]:
        """The nodes that cannot be drained next, once one run has drained those of the plan. Each
        costs only its own pods. It stops when those that can have cost `effort` placements."""
        scope, rehearsal, holds = self._scope, self._scope.rehearsal, dict[str, Hold]()
        moved = {pod.uid: pod for pod in self._scope.pods_to_move(plan)}
        last = nlargest(_PLACED_AGAIN, moved.values(), self.hardness.__getitem__)
        with rehearsal.trial() as outer:
            rehearsal.cordon(outer, [*scope.unused_offers(plan), *plan.freed])
            if await self._drain(outer, list(moved.values()), 0, deadline):
                return holds
            for name in names:
                there = rehearsal.cluster.nodes[scope.row_of[name]].pods
                again = dict.fromkeys((*(moved[p.uid] for p in there if p.uid in moved), *last))
                pods = [*scope.movable[name], *again]
                with rehearsal.trial() as trial:
                    rehearsal.cordon(trial, [name])
                    hold = await self._drain(trial, pods, 0, deadline)
                if hold is UNTRIED or (not hold and (effort := effort - len(pods)) < 0):
                    break
                if hold:
                    holds[name] = hold
        return holds

    async def _drain(
        self, trial: Trial, pods: list[Pod], run: int, deadline: Deadline | None
    ) -> Hold | None:
        rehearsal = self._scope.rehearsal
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
            self.hardness.__getitem__,
            self._size.__getitem__,
            lambda pod: 0,
            lambda pod: pod.metadata.controller == last,
            lambda pod: self.hardness[pod] * self._random.lognormvariate(0, 0.5),
        ]
        return sorted(pods, key=keys[run % len(keys)])

"""Whether a pod may preempt, how many nodes are looked at, and the evictions themselves."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from bayplan._cluster import Nodes
from bayplan._framework import Candidate, Cycle, Nominate, Plugin, Reject, Verdict, unavailable
from bayplan._objects import Fields, Pod

from ..helpers.validation import check_range
from .disruption_budgets import DisruptionBudgets
from .victims import (
    NO_VICTIMS,
    Candidates,
    RunFilters,
    fits_without_lower_priority,
    pick_one,
    ranking_of,
    select_victims,
)

NOT_HELPFUL = "Preemption is not helpful for scheduling"
NOT_ELIGIBLE = "preemption: not eligible due to"
_WATCH_LAG_SECONDS = 60


class DefaultPreemptionArgs(Fields, frozen=True):
    min_candidate_nodes_percentage: int = 10
    min_candidate_nodes_absolute: int = 100

    def __post_init__(self) -> None:
        check_range("minCandidateNodesPercentage", self.min_candidate_nodes_percentage, 0, 100)
        check_range("minCandidateNodesAbsolute", self.min_candidate_nodes_absolute, 0, 2**31 - 1)
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError(
                "minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0"
            )


class DefaultPreemption(Plugin):
    Args = DefaultPreemptionArgs
    wakes_on = {}

    def __init__(self) -> None:
        self._budgets = DisruptionBudgets(self.handle)
        self._preempting: dict[str, bool] = {}
        """By uid, the pods whose victims are being evicted. True once `pre_enqueue` has turned the
        pod away, so that it has to be activated afterwards."""

    def pre_enqueue(self, pod: Pod) -> Reject | None:
        """Until its victims are seen to be leaving, a preemptor would only pick more."""
        if pod.uid not in self._preempting:
            return None
        self._preempting[pod.uid] = True
        return Reject(
            "waiting for the preemption for this pod to be finished", code="AwaitingVictims"
        )

    async def post_filter(self, cycle: Cycle, verdict: Verdict) -> Nominate | Reject:
        pod = cycle.pod
        if pod.spec.preemption_policy == "Never":
            return Reject(f"{NOT_ELIGIBLE} preemptionPolicy=Never.", code="PreemptionPolicyNever")
        if self._awaits_victims(pod, verdict):
            why = "a terminating pod on the nominated node"
            return Reject(f"{NOT_ELIGIBLE} {why}.", code="AwaitingVictims")
        nodes, total = verdict.nodes.take(verdict.resolvable), len(verdict.nodes.all)
        reasons = Counter({NOT_HELPFUL: total - len(nodes)})
        if not (found := self._find_candidates(cycle, nodes, reasons)):
            return Nominate(None, reason=f"preemption: {unavailable(total, reasons)}")
        if (chosen := await self._select_candidate(pod, found)) is None:
            return Reject(
                "preemption: no candidate node for preemption", code="NoPreemptionCandidate"
            )
        if not cycle.dry_run:
            self._preempting[pod.uid] = False
            self.handle.spawn(self._prepare_candidate(pod, chosen))
        violated = chain.from_iterable(self._budgets.violated_by(chosen.victims))
        return Nominate(chosen.node, chosen.victims, broken_budgets=list(dict.fromkeys(violated)))

    def _awaits_victims(self, pod: Pod, verdict: Verdict) -> bool:
        node = self.handle.node(self.handle.nomination(pod))
        return (
            node is not None
            and any(p.priority < pod.priority and _terminating_by_preemption(p) for p in node.pods)
            and bool((verdict.resolvable & verdict.nodes.named([node.name])).any())
        )

    def _find_candidates(
        self, cycle: Cycle, nodes: Nodes, reasons: Counter[str]
    ) -> list[Candidates]:
        """Batch after batch, until one has a candidate that violates no budget."""
        priority, run_filters = cycle.pod.priority, partial(self.handle.filter, cycle)
        found: list[Candidates] = []
        for some in self._batches(nodes, priority, run_filters, reasons):
            if (candidates := select_victims(some, priority, run_filters, self._budgets)) is None:
                reasons[NO_VICTIMS] += len(some)
                continue
            found.append(candidates)
            if np.count_nonzero(candidates.violations) < len(candidates.nodes):
                break
        return found

    def _batches(
        self, nodes: Nodes, priority: int, run_filters: RunFilters, reasons: Counter[str]
    ) -> Iterator[Nodes]:
        """The nodes where preemption would work, from a random offset on, in batches of the
        number of candidates that the args ask for."""
        if not (size := len(nodes)):
            return
        share = size * self.args.min_candidate_nodes_percentage // 100
        enough = max(share, self.args.min_candidate_nodes_absolute, 1)
        start = self.handle.random.randrange(size)
        order = np.concatenate((np.arange(start, size), np.arange(start)))
        possible, done = order[:0], 0
        while done < size or len(possible):
            while done < size and len(possible) < enough:
                # A filter call costs far more than a node in it, so take more than may be needed.
                some = order[done : done + max(2 * enough, 8 * done)]
                passed = fits_without_lower_priority(
                    nodes.take(some), priority, run_filters, reasons
                )
                possible, done = np.concatenate((possible, some[passed])), done + len(some)
            if len(possible):
                yield nodes.take(possible[:enough])
                possible = possible[enough:]

    async def _select_candidate(self, pod: Pod, found: list[Candidates]) -> Candidate | None:
        if self.handle.reviews_victims:
            every = [each.candidate(i) for each in found for i in range(len(each.nodes))]
            kept = await self.handle.review_victims(pod, every)
        else:
            kept = [each.candidate(pick_one(each.ranking())) for each in found]
        if len(kept) < 2:
            return kept[0] if kept else None
        return kept[pick_one(ranking_of(kept))]

    async def _prepare_candidate(self, pod: Pod, chosen: Candidate) -> None:
        handle, failed = self.handle, True
        uids = {victim.uid for victim in chosen.victims}

        def leaving() -> bool:
            node = handle.node(chosen.node)
            return node is None or all(p.terminating for p in node.pods if p.uid in uids)

        try:
            for other in handle.nominated(chosen.node):
                if other.priority < pod.priority:
                    handle.clear_nomination(other)
            staying = [victim for victim in chosen.victims if not victim.terminating]
            if handle.offline:  # There is nothing to overlap, and no watch to wait for.
                for victim in staying:
                    await handle.evict(victim, pod, chosen.node)
                failed = False
            else:
                await asyncio.gather(*(handle.evict(each, pod, chosen.node) for each in staying))
                failed = not await handle.until(leaving, _WATCH_LAG_SECONDS)
        finally:
            if failed:
                handle.clear_nomination(pod)
            if self._preempting.pop(pod.uid, False) or failed:
                handle.activate([pod], after_backoff=failed)


def _terminating_by_preemption(pod: Pod) -> bool:
    target = pod.status.condition("DisruptionTarget")
    return bool(
        pod.terminating
        and target
        and (target.status, target.reason) == ("True", "PreemptionByScheduler")
    )

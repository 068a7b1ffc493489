"""Whether a pod may preempt, how many nodes are looked at, and the evictions themselves."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from bayplan._cluster import Nodes
from bayplan._framework import Candidate, Cycle, Nominate, Plugin, Reject, Verdict, unavailable
from bayplan._objects import Fields, Pod

from ..helpers.validation import check_range
from .disruption_budgets import Budgets
from .victims import NO_VICTIMS, Judge, Options, find_roomy, find_victims, harm_of, least

NOT_HELPFUL = "Preemption is not helpful for scheduling"
_WATCH_LAG_SECONDS = 60


class PreemptionArgs(Fields, frozen=True):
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
    Args = PreemptionArgs
    wakes_on = {}

    def __init__(self) -> None:
        self._budgets = Budgets(self.handle)
        self._evicting: dict[str, bool] = {}
        """The preemptors whose evictions are under way, and whether each was held back."""

    def pre_enqueue(self, pod: Pod) -> Reject | None:
        """Until its victims are seen to be leaving, a preemptor would only pick more."""
        if pod.uid not in self._evicting:
            return None
        self._evicting[pod.uid] = True
        return Reject("waiting for the preemption for this pod to be finished")

    async def post_filter(self, cycle: Cycle, verdict: Verdict) -> Nominate | Reject:
        pod = cycle.pod
        if why := self._ineligible(pod, verdict):
            return Reject(f"preemption: not eligible due to {why}.")
        nodes, total = verdict.nodes.take(verdict.resolvable), len(verdict.nodes.all)
        reasons = Counter({NOT_HELPFUL: total - len(nodes)})
        if not (found := self._search(cycle, nodes, reasons)):
            return Nominate(None, reason=f"preemption: {unavailable(total, reasons)}")
        if (chosen := await self._choose(pod, found)) is None:
            return Reject("preemption: no candidate node for preemption")
        if not cycle.dry_run:
            self._evicting[pod.uid] = False
            self.handle.spawn(self._evict(pod, chosen))
        broken = {name: None for names in self._budgets.broken_by(chosen.victims) for name in names}
        return Nominate(chosen.node, chosen.victims, list(broken))

    def _ineligible(self, pod: Pod, verdict: Verdict) -> str:
        if pod.spec.preemption_policy == "Never":
            return "preemptionPolicy=Never"
        node = self.handle.node(self.handle.nomination(pod))
        if (
            node is not None
            and any(other.priority < pod.priority and _preempted(other) for other in node.pods)
            and (verdict.resolvable & verdict.nodes.named([node.name])).any()
        ):
            return "a terminating pod on the nominated node"
        return ""

    def _search(self, cycle: Cycle, nodes: Nodes, reasons: Counter[str]) -> list[Options]:
        """Until there are enough candidates, and one of them breaks no budget."""
        priority, judge = cycle.pod.priority, partial(self.handle.filter, cycle)
        found: list[Options] = []
        for some in self._batches(nodes, priority, judge, reasons):
            if (options := find_victims(some, priority, judge, self._budgets)) is None:
                reasons[NO_VICTIMS] += len(some)
                continue
            found.append(options)
            if np.count_nonzero(options.violations) < len(options.nodes):
                break
        return found

    def _batches(
        self, nodes: Nodes, priority: int, judge: Judge, reasons: Counter[str]
    ) -> Iterator[Nodes]:
        """The nodes where preemption would work, from a random one on, enough at a time."""
        if not (size := len(nodes)):
            return
        share = size * self.args.min_candidate_nodes_percentage // 100
        enough = max(share, self.args.min_candidate_nodes_absolute, 1)
        start = self.handle.random.randrange(size)
        order = np.concatenate((np.arange(start, size), np.arange(start)))
        roomy, done = order[:0], 0
        while done < size or len(roomy):
            while done < size and len(roomy) < enough:
                # Calls cost more than rows do, so look well beyond what may be needed.
                some = order[done : done + max(2 * enough, 8 * done)]
                passed = find_roomy(nodes.take(some), priority, judge, reasons)
                roomy, done = np.concatenate((roomy, some[passed])), done + len(some)
            if len(roomy):
                yield nodes.take(roomy[:enough])
                roomy = roomy[enough:]

    async def _choose(self, pod: Pod, found: list[Options]) -> Candidate | None:
        if self.handle.reviews_victims:
            every = [each.candidate(i) for each in found for i in range(len(each.nodes))]
            kept = await self.handle.review_victims(pod, every)
        else:
            kept = [each.candidate(least(each.harm())) for each in found]
        if len(kept) < 2:
            return kept[0] if kept else None
        return kept[least(harm_of(kept))]

    async def _evict(self, pod: Pod, chosen: Candidate) -> None:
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
            if self._evicting.pop(pod.uid, False) or failed:
                handle.activate([pod], after_backoff=failed)


def _preempted(pod: Pod) -> bool:
    target = pod.status.condition("DisruptionTarget")
    return bool(
        pod.terminating
        and target
        and (target.status, target.reason) == ("True", "PreemptionByScheduler")
    )

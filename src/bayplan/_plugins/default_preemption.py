"""Makes room for a pod that fits nowhere by evicting pods of lower priority.

Victims are found on many nodes at once, and the node where they matter least is nominated.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

import bayplan as bp
import bayplan.objects as k8s

from .helpers import Cache, Ints, Mask, check_range, spec_alone

NO_VICTIMS = "No preemption victims found for incoming pod"

NOT_HELPFUL = "Preemption is not helpful for scheduling"
NOT_ELIGIBLE = "preemption: not eligible due to"
_NO_CANDIDATE = bp.Reject(
    "preemption: no candidate node for preemption", code="NoPreemptionCandidate"
)
_WATCH_LAG_SECONDS = 60
# In place of the number of a pod's budget, and of what a budget allows.
_NO_BUDGET, _SEVERAL_BUDGETS, _DEPENDS_ON_POD = 0, 1, -(2**62)


class DisruptionBudgets:
    def __init__(self, handle: bp.Handle) -> None:
        self._covering = k8s.SelectorIndex[tuple[str, str]]()
        self._numbers: dict[tuple[str, str], int] = {}
        self._unused: list[int] = []
        self._allowed: Ints = np.array([2**62, _DEPENDS_ON_POD])
        """By a budget's number, how many disruptions it allows."""
        self._number_of = Cache(self._find_number, limit=2**62)
        self._budgets = handle.watch(k8s.DISRUPTION_BUDGET, self._index)

    def __bool__(self) -> bool:
        return bool(len(self._budgets))

    def violated_by(self, victims: Iterable[bp.Pod], per_node: bool = True) -> Iterator[list[str]]:
        """For each victim, the budgets that evicting it would violate, once the victims that come
        before it, on its node or on any, are gone."""
        disruptions = Counter[tuple[str, str, str]]()
        for pod in victims:
            broken = []
            for namespace, name in self._covering.matching(pod.namespace, pod.labels):
                budget = self._budgets.get(name, namespace)
                if budget and pod.labels and pod.name not in budget.status.disrupted_pods:
                    disruptions[key := (pod.node_name * per_node, namespace, name)] += 1
                    if disruptions[key] > budget.status.disruptions_allowed:
                        broken.append(f"{namespace}/{name}")
            yield broken

    def violating(self, victims: bp.Pods, nodes: bp.Nodes) -> Mask:
        """Whether `violated_by` names a budget, for the victims of many nodes at once."""
        if len(self._number_of) > 2 * nodes.all.requested("pods").sum():
            self._number_of.clear()  # Most are of pods that have gone.
        numbers = np.fromiter(map(self._number_of.__getitem__, victims), np.int64, len(victims))
        groups = victims.node * len(self._allowed) + numbers
        order = groups.argsort(kind="stable")
        before = np.empty(len(victims), np.int64)  # Victims of the same node and budget
        before[order] = np.arange(len(victims)) - groups[order].searchsorted(groups[order])
        allowed = self._allowed[numbers]
        violating: Mask = before >= allowed
        if (unusual := allowed == _DEPENDS_ON_POD).any():
            some = np.isin(victims.node, victims.node[unusual])
            violating[some] = [*map(bool, self.violated_by(victims.take(some)))]
        return violating

    def _find_number(self, pod: bp.Pod) -> int:
        covering = self._covering.matching(pod.namespace, pod.labels) if pod.labels else []
        if len(covering) == 1:
            return self._numbers[covering[0]]
        return _SEVERAL_BUDGETS if covering else _NO_BUDGET

    def _index(self, event: bp.Event[k8s.PodDisruptionBudget]) -> None:
        meta, status = event.object.metadata, event.object.status
        key = meta.namespace, meta.name
        if key not in self._numbers:
            self._numbers[key] = self._unused.pop() if self._unused else len(self._numbers) + 2
        if (number := self._numbers[key]) == len(self._allowed):
            self._allowed = np.tile(self._allowed, 2)
        self._allowed[number] = (
            _DEPENDS_ON_POD if status.disrupted_pods else status.disruptions_allowed
        )
        if event.old and event.new and event.old.spec.selector == event.new.spec.selector:
            return
        self._number_of.clear()
        self._covering.discard(key)
        if event.new is None:
            self._unused.append(self._numbers.pop(key))
        # To preemption, unlike to the eviction API, an empty selector covers no pods.
        if event.new and (selector := k8s.compile_selector(event.new.spec.selector)).requirements:
            self._covering.add(key, selector, [meta.namespace])


class Candidates(NamedTuple):
    """Nodes where preemption would work. `victims.node` indexes `nodes`."""

    nodes: bp.Nodes
    victims: bp.Pods
    violations: Ints

    def candidate(self, index: int) -> bp.Candidate:
        own = self.victims.take(self.victims.node == index)
        by_importance = own.take(np.lexsort((own.start_time, -own.priority)))
        return bp.Candidate(
            self.nodes[index].name,
            list(by_importance),
            budget_violations=int(self.violations[index]),
        )

    def ranking(self) -> Ints:
        victims = self.victims
        return _ranking(self.violations, victims.node, victims.priority, victims.start_time)


RunFilters = Callable[[bp.Nodes], bp.Verdict]


def _fits_without_lower_priority(
    nodes: bp.Nodes, priority: int, run_filters: RunFilters, reasons: Counter[str]
) -> Mask:
    """Where the pod would fit once every pod of lower priority is gone. The other nodes' reasons
    are added to `reasons`."""
    pods = nodes.pods(below_priority=priority)
    possible = np.zeros(len(nodes), np.bool_)
    possible[pods.node] = True
    reasons[NO_VICTIMS] += len(nodes) - int(np.count_nonzero(possible))
    if len(pods):
        verdict = run_filters(nodes.take(possible).without(pods))
        reasons.update(verdict.reasons())
        possible[possible] = verdict.feasible
    return possible


def _select_victims(
    nodes: bp.Nodes, priority: int, run_filters: RunFilters, budgets: DisruptionBudgets, batch: int
) -> Candidates | None:
    """The nodes must have passed `_fits_without_lower_priority`. All pods of lower priority are
    taken away, and each is reprieved if the pod still fits with it back: first those whose
    eviction would violate a budget, then the others, each from the most important down.

    Nodes count only up to the first batch of them with a candidate that breaks no budget.
    """
    pods = nodes.pods(below_priority=priority)
    pods = pods.take(np.lexsort((pods.start_time, -pods.priority, pods.node)))
    violating = np.zeros(len(pods), np.bool_)
    if budgets:
        violating = budgets.violating(pods, nodes)
        first = np.lexsort((~violating, pods.node))
        pods, violating = pods.take(first), violating[first]
    evicted = not_reprieved(nodes, pods, run_filters)
    violations = np.bincount(pods.node[evicted & violating], minlength=len(nodes))
    candidates = Candidates(nodes, pods.take(evicted), violations)
    # A node that needs no victims was rejected by something other than a filter: an extender.
    useful = np.bincount(candidates.victims.node, minlength=len(nodes)) > 0
    if len(nodes) > batch and len(harmless := (useful & (violations == 0)).nonzero()[0]):
        useful[(harmless[0] // batch + 1) * batch :] = False
    if (left := np.count_nonzero(useful)) == len(nodes):
        return candidates
    if not left:
        return None
    return Candidates(nodes.take(useful), candidates.victims.within(useful), violations[useful])


def not_reprieved(nodes: bp.Nodes, pods: bp.Pods, run_filters: RunFilters) -> Mask:
    """Each node has some of the pods, which are sorted by node. Round k tries the k-th pod of
    every node at once."""
    counts = np.bincount(pods.node)
    starts = counts.cumsum() - counts
    evicted = np.ones(len(pods), np.bool_)
    for turn in range(counts.max()):
        trying = (counts > turn).nonzero()[0]
        reprieved = starts[trying] + turn
        evicted[reprieved] = False
        evicted[reprieved] = ~run_filters(nodes.take(trying).without(pods, evicted)).feasible
    return evicted


def _ranking_of(candidates: Sequence[bp.Candidate]) -> Ints:
    """As `Candidates.ranking`, for candidates that extenders may have changed."""
    victims = [(i, p.priority, _started(p)) for i, c in enumerate(candidates) for p in c.victims]
    node, priority, started = np.array(victims, np.int64).reshape(-1, 3).T
    return _ranking(np.array([c.budget_violations for c in candidates]), node, priority, started)


def _started(pod: bp.Pod) -> int:
    """As in `Pods.start_time`, a pod that has not started sorts after all that have."""
    return int(pod.status.start_time.timestamp()) if pod.status.start_time else 2**62


def _pick_one(ranking: Ints) -> int:
    """The index of the best node."""
    return int(np.lexsort(ranking[::-1])[0])


def _ranking(violations: Ints, node: Any, priority: Ints, started: Ints) -> Ints:
    """A column for each node and a row for each of kube-scheduler's tie-breaks, where lower is
    better: violated budgets, the highest priority of a victim, the sum of their priorities, their
    number, and how early the first victim of that highest priority started."""
    ranking = np.zeros((5, len(violations)), np.int64)
    broken, top_priority, priority_sum, victims, latest_start = ranking
    broken[:] = violations
    top_priority[:] = -(2**32)
    np.maximum.at(top_priority, node, priority)
    # Priorities are shifted above zero, or a victim of negative priority would improve the node.
    np.add.at(priority_sum, node, priority + 2**31)
    victims[:] = np.bincount(node, minlength=len(violations))
    top = priority == top_priority[node]
    latest_start[:] = -(2**63) + 1
    np.maximum.at(latest_start, node[top], -started[top])
    return ranking


class DefaultPreemptionArgs(k8s.Fields, frozen=True):
    min_candidate_nodes_percentage: int = 10
    min_candidate_nodes_absolute: int = 100

    def __post_init__(self) -> None:
        check_range("minCandidateNodesPercentage", self.min_candidate_nodes_percentage, 0, 100)
        check_range("minCandidateNodesAbsolute", self.min_candidate_nodes_absolute, 0, 2**31 - 1)
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError(
                "minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0"
            )


class DefaultPreemption(bp.Plugin):
    Args = DefaultPreemptionArgs
    wakes_on = {}
    shape_key = spec_alone

    def __init__(self) -> None:
        self._budgets = DisruptionBudgets(self.handle)
        self._preempting: dict[str, bool] = {}
        """By uid, the pods whose victims are being evicted. True once `pre_enqueue` has turned the
        pod away, so that it has to be activated afterwards."""

    def pre_enqueue(self, pod: bp.Pod) -> bp.Reject | None:
        """Until its victims are seen to be leaving, a preemptor would only pick more."""
        if pod.uid not in self._preempting:
            return None
        self._preempting[pod.uid] = True
        return bp.Reject(
            "waiting for the preemption for this pod to be finished", code="AwaitingVictims"
        )

    def preemptible(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Pods:
        return nodes.pods(below_priority=cycle.pod.priority)

    async def post_filter(self, cycle: bp.Cycle, verdict: bp.Verdict) -> bp.Nominate | bp.Reject:
        pod = cycle.pod
        if pod.spec.preemption_policy == "Never":
            return bp.Reject(
                f"{NOT_ELIGIBLE} preemptionPolicy=Never.", code="PreemptionPolicyNever"
            )
        if self._awaits_victims(pod, verdict):
            why = "a terminating pod on the nominated node"
            return bp.Reject(f"{NOT_ELIGIBLE} {why}.", code="AwaitingVictims")
        nodes, total = verdict.nodes.take(verdict.resolvable), len(verdict.nodes.all)
        reasons = Counter({NOT_HELPFUL: total - len(nodes)})
        if not (found := self._find_candidates(cycle, nodes, reasons)):
            return bp.Nominate(None, reason=f"preemption: {bp.unavailable(total, reasons)}")
        if (chosen := await self._select_candidate(pod, found)) is None:
            return _NO_CANDIDATE
        # The ranking counts pods one by one, and so cannot tell what breaking a gang costs.
        if any(map(self.handle.gang_of, chosen.victims)):
            return await self._preempt_with_gangs(cycle)
        if not cycle.dry_run:
            self._preempting[pod.uid] = False
            self.handle.spawn(self._prepare_candidate(pod, chosen))
        violated = chain.from_iterable(self._budgets.violated_by(chosen.victims))
        return bp.Nominate(
            chosen.node,
            chosen.victims,
            broken_budgets=list(dict.fromkeys(violated)),
            reason=f"preemption: found a potential placement for pod on node {chosen.node}, "
            f"preempting {len(chosen.victims)} victims",
        )

    async def _preempt_with_gangs(self, cycle: bp.Cycle) -> bp.Nominate | bp.Reject:
        if (found := await self.handle.preempt(cycle)) is None or found.node is None:
            return _NO_CANDIDATE
        if not cycle.dry_run:
            self._preempting[cycle.pod.uid] = False
            chosen = bp.Candidate(found.node, found.victims)
            self.handle.spawn(self._prepare_candidate(cycle.pod, chosen, are_evicted=True))
        return found

    def _awaits_victims(self, pod: bp.Pod, verdict: bp.Verdict) -> bool:
        node = self.handle.node(self.handle.nomination(pod))
        return (
            node is not None
            and any(p.priority < pod.priority and _terminating_by_preemption(p) for p in node.pods)
            and bool((verdict.resolvable & verdict.nodes.named([node.name])).any())
        )

    def _find_candidates(
        self, cycle: bp.Cycle, nodes: bp.Nodes, reasons: Counter[str]
    ) -> list[Candidates]:
        """Searches batch after batch of nodes, until one has a candidate that breaks no budget."""
        priority, run_filters = cycle.pod.priority, partial(self.handle.filter, cycle)
        found: list[Candidates] = []
        share = len(nodes) * self.args.min_candidate_nodes_percentage // 100
        batch = max(share, self.args.min_candidate_nodes_absolute, 1)
        for some in self._batches(nodes, priority, run_filters, reasons, batch):
            candidates = _select_victims(some, priority, run_filters, self._budgets, batch)
            if candidates is None:
                reasons[NO_VICTIMS] += len(some)
                continue
            found.append(candidates)
            if np.count_nonzero(candidates.violations) < len(candidates.nodes):
                break
        return found

    def _batches(
        self,
        nodes: bp.Nodes,
        priority: int,
        run_filters: RunFilters,
        reasons: Counter[str],
        enough: int,
    ) -> Iterator[bp.Nodes]:
        """The nodes where preemption would work, from a random offset on: one batch of `enough`,
        and after that ten times as many at a time."""
        if not (size := len(nodes)):
            return
        start = self.handle.random.randrange(size)
        order = np.concatenate((np.arange(start, size), np.arange(start)))
        possible, done = order[:0], 0
        while done < size or len(possible):
            while done < size and len(possible) < enough:
                # A filter call costs far more than a node in it, so take more than may be needed.
                some = order[done : done + max(2 * enough, 8 * done)]
                passed = _fits_without_lower_priority(
                    nodes.take(some), priority, run_filters, reasons
                )
                possible, done = np.concatenate((possible, some[passed])), done + len(some)
            if len(possible):
                yield nodes.take(possible[:enough])
                possible, enough = possible[enough:], 10 * enough

    async def _select_candidate(self, pod: bp.Pod, found: list[Candidates]) -> bp.Candidate | None:
        if self.handle.reviews_victims:
            every = [each.candidate(i) for each in found for i in range(len(each.nodes))]
            kept = await self.handle.review_victims(pod, every)
        else:
            kept = [each.candidate(_pick_one(each.ranking())) for each in found]
        if len(kept) < 2:
            return kept[0] if kept else None
        return kept[_pick_one(_ranking_of(kept))]

    async def _prepare_candidate(
        self, pod: bp.Pod, chosen: bp.Candidate, are_evicted: bool = False
    ) -> None:
        handle, failed = self.handle, True
        uids = {victim.uid for victim in chosen.victims}

        def leaving() -> bool:
            node = handle.node(chosen.node)
            return node is None or all(p.terminating for p in node.pods if p.uid in uids)

        try:
            for other in handle.nominated(chosen.node):
                if other.priority < pod.priority:
                    handle.clear_nomination(other)
            staying = [each for each in chosen.victims if not (each.terminating or are_evicted)]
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


def _terminating_by_preemption(pod: bp.Pod) -> bool:
    target = pod.status.condition("DisruptionTarget")
    return bool(
        pod.terminating
        and target
        and (target.status, target.reason) == ("True", "PreemptionByScheduler")
    )

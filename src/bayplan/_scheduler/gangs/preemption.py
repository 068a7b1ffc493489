"""Finds victims for a whole gang. Nobody is evicted here: every step is on a trial.

1. Pods that are terminating count as gone. If that is enough, the gang only has to wait.
2. Each domain gets the victims that its columns suggest, and the cheapest domains are tried.
3. While the real filters still refuse, more victims are added.
4. Every victim without which the gang fits all the same is reprieved.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from math import inf

import numpy as np

from bayplan._cluster import Nodes, Pods
from bayplan._framework import Candidate, Cycle, Diagnosis, Nominate
from bayplan._framework.hooks import is_built_in
from bayplan._framework.plugin import overrides
from bayplan._objects import POD, Pod
from bayplan._plugins import DisruptionBudgets, not_reprieved

from ..extenders import Extenders
from ..trial import Trial
from .domains import Domain, room_for
from .members import Members
from .placement import GangPlacement, GangPlacer
from .request import PodSizes, shape_of
from .victims import (
    UNKNOWN_COST,
    EvictionCost,
    FreeableNode,
    Victim,
    VictimChooser,
    pods_of,
    victims_among,
)

_MOST_DOMAINS = 8
"""Once this many have been found to work, the best of them is taken."""
_MOST_WEIGHED = 10_000
"""With more candidates than this, only the nodes with the least important ones are looked at."""
_MOST_BLIND_VICTIMS = 2000
_MOST_WORK = 300_000
"""No further domain is tried once the rounds of those before have had this many candidates."""
_MOST_CYCLES_TO_REPRIEVE = 20_000


@dataclass
class PreemptionPlan:
    placement: GangPlacement
    victims: list[Victim] = field(default_factory=list)
    leaving: list[Pod] = field(default_factory=list)
    """Pods that the gang waits for, and that are on their way out already."""
    broken_budgets: tuple[str, ...] = ()

    @property
    def pods(self) -> list[Pod]:
        """All that must be gone."""
        return [*pods_of(self.victims), *self.leaving]

    def by_preemptor(self) -> dict[str, list[Pod]]:
        """By a member's uid, the pods on its node. Those on no member's node go to the first."""
        members = self.placement.nodes
        member_on = {node_name: uid for uid, node_name in reversed(members.items())}
        pods: dict[str, list[Pod]] = {}
        for pod in self.pods:
            pods.setdefault(member_on.get(pod.node_name) or next(iter(members)), []).append(pod)
        return pods

    def nomination(self, uid: str) -> Nominate:
        return Nominate(self.placement.nodes[uid], self.pods, broken_budgets=self.broken_budgets)


class GangPreemption:
    """One search, for one gang."""

    def __init__(
        self,
        placer: GangPlacer,
        members: Members,
        budgets: DisruptionBudgets | None,
        extenders: Extenders,
    ) -> None:
        self._request = request = placer.request
        self._placer, self._members = placer, members
        self._budgets, self._extenders = budgets, extenders
        self._nodes, self._sizes = placer.nodes, PodSizes(placer.nodes)
        # No member may evict what the least important of them could not.
        self._pod = min(request.pending, key=lambda pod: pod.priority)
        self._profile = placer.profile(self._pod)
        self._work = 0
        self._own = {pod.uid for pod in request.placed}
        self._proposers = [
            plugin.name
            for plugin in self._profile.plugins_at("post_filter")
            if request.plugin
            and not (is_built_in(plugin) or overrides(type(plugin), "preemptible"))
        ]
        """Users' plugins that choose victims for one pod at a time."""

    async def plan(self) -> PreemptionPlan | None:
        request, cluster = self._request, self._placer.cluster
        may_preempt = all(pod.spec.preemption_policy != "Never" for pod in request.pending)
        if not (may_preempt and request.spare >= 0 and len(self._nodes)):
            return None
        candidates = self._preemptible(self._nodes)
        held = self._nodes.only(request.nominations.values())
        nearby = chain(candidates.values(), *(node.pods for node in held))
        leaving = {pod.uid: pod for pod in nearby if self._members.is_leaving(pod)}
        if request.nominations:  # The rest of a victim's gang may be what frees a quota.
            evicting = self._members.evicting & cluster.pods.keys()
            leaving |= {uid: cluster.pods[uid] for uid in evicting}
        if not (candidates or leaving or self._proposers):
            return None
        with self._placer.trial() as trial:
            _delete(trial, leaving.values())
            if leaving and (placement := await self._placer.preview()).fits:
                plan: PreemptionPlan | None = PreemptionPlan(placement)
            else:
                plan = await self._cheapest()
        if plan is None or not await self._extenders_agree(plan):
            return None
        used = set(plan.placement.nodes.values())
        plan.leaving = [pod for pod in leaving.values() if pod.node_name in used]
        plan.leaving = plan.leaving or ([] if plan.victims else [*leaving.values()])
        if self._budgets:
            broken = chain(*self._budgets.violated_by(pods_of(plan.victims), per_node=False))
            plan.broken_budgets = tuple(dict.fromkeys(broken))
        return plan

    async def _cheapest(self) -> PreemptionPlan | None:
        request, pod_set = self._request, self._request.pod_sets[0]
        candidates = self._preemptible(self._nodes)
        if not (candidates or self._proposers):
            return None
        emptied = self._nodes.without(self._as_columns(candidates.values(), self._nodes))
        surveys = [self._placer.survey(each, emptied) for each in request.pod_sets]
        at_best = sum(survey.most_room for survey in surveys)
        if at_best < request.needed and not self._proposers:
            if roomiest := surveys[0].closest(1):
                self._placer.room_at_best = roomiest[0].name, at_best
            return None
        least = 0 if self._proposers else len(pod_set.members) - request.spare
        domains = [domain for domain, _ in surveys[0].candidates(least)]
        shape = max(pod_set.shapes, key=len)
        views = [domain.nodes for domain in domains]
        guesses = self._guess(shape[0], len(shape) - request.spare, views, candidates)
        costs = [EvictionCost.of(guess) if covers else UNKNOWN_COST for guess, covers in guesses]
        best, best_cost, found = None, EvictionCost(inf, inf), 0
        # Of domains that cost the same, the earlier is the tighter.
        for index in sorted(range(len(domains)), key=lambda index: costs[index][:3]):
            is_beaten = best and (found >= _MOST_DOMAINS or costs[index][:3] >= best_cost[:3])
            if is_beaten or self._work > _MOST_WORK:
                break
            if plan := await self._make_room(domains[index], guesses[index][0]):
                found += 1
                if (cost := EvictionCost.of(plan.victims)) < best_cost:
                    best, best_cost = plan, cost
        return best

    async def _make_room(self, domain: Domain, guess: Sequence[Victim]) -> PreemptionPlan | None:
        chosen, refused = list[Victim](), set[str]()
        with self._placer.trial() as trial:
            more, is_proposed = guess, False
            while True:
                for victim in sorted(more, key=lambda each: each.importance):
                    # A quota lends only so much, so each victim is asked about without the others.
                    if is_proposed or self._may_evict(victim):
                        _delete(trial, victim.pods)
                        chosen.append(victim)
                    else:
                        refused.update(pod.uid for pod in victim.pods)
                if (placement := await self._placer.preview(domain)).fits:
                    plan = PreemptionPlan(placement, chosen)
                    await self._reprieve(plan, domain)
                    return plan
                candidates = self._preemptible(self._nodes, refused)
                self._work += len(candidates)
                more, is_proposed = await self._more_victims(domain, candidates)
                if not more and len(chosen) < _MOST_BLIND_VICTIMS:
                    more = self._blind_victims(domain, candidates, placement)[: 3 * len(chosen) + 4]
                if not more:
                    return None

    async def _more_victims(
        self, domain: Domain, candidates: dict[str, Pod]
    ) -> tuple[list[Victim], bool]:
        """For the members that do not fit yet, and whether a plugin has proposed them."""
        request, proposed = self._request, list[Victim]()
        with self._placer.trial() as trial:
            found = await self._placer.fill(trial, domain)
            if (missing := len(found.stuck) - request.spare) <= 0:
                return [], False
            confined = {pod.uid for pod in request.pod_sets[0].members}
            for pod in {shape_of(pod): pod for pod in found.stuck}.values():
                among = domain.nodes if pod.uid in confined else self._nodes
                alike = min(sum(shape_of(each) == shape_of(pod) for each in found.stuck), missing)
                if more := self._guess(pod, alike, [among], candidates, are_stuck=True)[0][0]:
                    return more, False
            for pod in found.stuck if self._proposers else ():
                among = domain.nodes if pod.uid in confined else self._nodes
                if not isinstance(answer := await trial.place_among(pod, among), str):
                    named = await self._proposed_victims(pod, answer.diagnosis)
                    pods = self._present(named, but={*self._own, *(p.uid for p in request.pending)})
                    proposed += (more := self._victims(pods.values(), {}))
                    _delete(trial, pods_of(more))
                    answer = await trial.place_among(pod, among)
                missing -= isinstance(answer, str)
                if not missing:
                    break
        return proposed, True

    async def _proposed_victims(self, pod: Pod, diagnosis: Diagnosis) -> Sequence[Pod]:
        profile, cycle = self._placer.profile(pod), Cycle(pod, dry_run=True)
        profile.pre_filter(cycle, self._nodes)
        self._members.asking_for = pod.uid
        try:
            nominate, _ = await profile.post_filter(cycle, diagnosis, self._proposers)
        finally:
            self._members.asking_for = ""
        return nominate.victims if nominate and nominate.node else ()

    def _guess(
        self,
        pod: Pod,
        count: int,
        domains: Sequence[Nodes],
        candidates: dict[str, Pod],
        are_stuck: bool = False,
    ) -> list[tuple[list[Victim], bool]]:
        """For each domain, victims to make room for that many such pods, and whether they do."""
        if not (domains and candidates):
            return [([], False)] * len(domains)
        nodes, profile = self._nodes, self._placer.profile(pod)
        columns = self._as_columns(candidates.values(), nodes)
        now, at_best = (room_for(profile, pod, n).likely for n in (nodes, nodes.without(columns)))
        all_rows, could_gain = np.arange(len(nodes)), at_best > now
        freeable, guesses = dict[str, FreeableNode](), []
        for domain in domains:
            missing = count if are_stuck else count - int(domain.pick(now).sum())
            rows = _least_important(
                domain.pick(all_rows)[domain.pick(could_gain)], columns, missing
            )
            local, on_nodes = dict[str, FreeableNode](), list[Pod]()
            for row, node in zip(rows.tolist(), nodes.take(rows), strict=True):
                if node.name not in freeable:
                    freeable[node.name] = FreeableNode(pod, node, int(now[row]), int(at_best[row]))
                local[node.name] = freeable[node.name]
                on_nodes += (each for each in node.pods if each.uid in candidates)
            victims = self._victims(on_nodes, candidates)
            self._find_blockers(pod, local, victims)
            chooser = VictimChooser(local)
            chosen = chooser.cheapest_cover(victims, missing)
            guesses.append((chosen, chooser.gain(chosen) >= missing))
        return guesses

    def _find_blockers(
        self, pod: Pod, freeable: dict[str, FreeableNode], victims: list[Victim]
    ) -> None:
        """Where requests are not what is in the way, the filters tell who is."""
        if not (blocked := {name for name, node in freeable.items() if node.is_blocked}):
            return
        nodes, profile = self._nodes.only(blocked), self._placer.profile(pod)
        there = (each for each in pods_of(reversed(victims)) if each.node_name in blocked)
        pods = self._as_columns(there, nodes)
        pods, cycle = pods.take(np.argsort(pods.node, kind="stable")), Cycle(pod, dry_run=True)
        profile.pre_filter(cycle, self._nodes)
        for each in pods.take(not_reprieved(nodes, pods, partial(profile.filter, cycle))):
            freeable[each.node_name].blockers.add(each.uid)

    def _blind_victims(
        self, domain: Domain, candidates: dict[str, Pod], failed: GangPlacement
    ) -> list[Victim]:
        """Some rules look beyond one node, as a quota or anti-affinity by zone does. The least
        important victims come first, and `_reprieve` later finds which of them mattered."""
        if failed.refusal and not failed.refusal.resolvable:
            return []
        if failed.miss and not (failed.refusal or failed.miss.diagnosis.resolvable.any()):
            return []
        names = set(domain.nodes.names.tolist())
        victims = self._victims(candidates.values(), candidates)
        return sorted(
            victims, key=lambda v: (v.tier, all(p.node_name not in names for p in v.pods))
        )

    async def _reprieve(self, plan: PreemptionPlan, domain: Domain) -> None:
        # Spare members that went before their gang did cannot come back without it.
        wholes = {each.gang.name: each for each in plan.victims if each.gang}
        for pod in pods_of(each for each in plan.victims if wholes and not each.gang):
            whole = wholes.get(gang.name) if (gang := self._members.gang_of(pod)) else None
            if whole and pod not in whole.pods:
                whole.pods = [*whole.pods, pod]
        await self._put_back(plan, domain, plan.victims)
        # Of a gang that is not to be evicted whole, only the members in the way go.
        for whole in [v for v in plan.victims if v.gang and v.gang.disruption == "single"]:
            members = [Victim([pod], whole.loss / len(whole.pods)) for pod in whole.pods]
            plan.victims = [*(each for each in plan.victims if each is not whole), *members]
            await self._put_back(plan, domain, members)

    async def _put_back(self, plan: PreemptionPlan, domain: Domain, victims: list[Victim]) -> None:
        """The most important are tried first. After each success, twice as many are at once."""
        placer, reprieved, count = self._placer, set[Victim](), 1
        limit = placer.cycles + _MOST_CYCLES_TO_REPRIEVE
        # A spare member is a victim of its own, and may be one with its whole gang too.
        reasons = Counter(pod for each in plan.victims for pod in each.pods)
        untried = sorted(victims, key=lambda each: each.importance)
        while untried and placer.cycles < limit:
            some = untried[-count:]
            fewer = Counter(pod for each in some for pod in each.pods)
            with self._placer.trial() as trial:
                for pod in (pod for pod in fewer if fewer[pod] == reasons[pod]):
                    trial.put(POD, pod)
                if (placement := await self._placer.preview(domain)).fits:
                    trial.commit()
                    plan.placement = placement
                    reprieved.update(some)
                    reasons.subtract(fewer)
            if placement.fits or count == 1:
                del untried[-count:]
            count = 2 * count if placement.fits else 1
        plan.victims = [each for each in plan.victims if each not in reprieved]

    def _victims(self, pods: Iterable[Pod], candidates: dict[str, Pod]) -> list[Victim]:
        victims = victims_among(pods, candidates, self._members, self._sizes)
        if not self._budgets:
            return victims
        broken = self._budgets.violated_by((p for v in victims for p in v.pods), per_node=False)
        for victim in victims:
            victim.breaks_budget = any([*islice(broken, len(victim.pods))])
        return sorted(victims, key=lambda each: each.importance)

    def _preemptible(self, nodes: Nodes, but: Iterable[str] = ()) -> dict[str, Pod]:
        pods = self._profile.preemptible(Cycle(self._pod, dry_run=True), nodes)
        return self._present(pods, {*self._own, *but})

    def _present(self, pods: Iterable[Pod], but: set[str]) -> dict[str, Pod]:
        cluster = self._placer.cluster
        found = (cluster.pods.get(pod.uid) for pod in pods if pod.uid not in but)
        return {pod.uid: pod for pod in found if pod and pod.node_name in cluster.row_of}

    def _may_evict(self, victim: Victim) -> bool:
        allowed = self._preemptible(self._nodes.only(pod.node_name for pod in victim.pods))
        return any(pod.uid in allowed for pod in victim.pods)

    def _as_columns(self, pods: Iterable[Pod], nodes: Nodes) -> Pods:
        table = self._placer.cluster.table()
        slots = np.array([table.slot_of[pod.uid] for pod in pods], np.intp)
        index = np.zeros(len(self._nodes), np.intp)
        index[nodes.pick(np.arange(len(index)))] = np.arange(len(nodes))
        return Pods(table, slots, index[table.rows[slots]])

    async def _extenders_agree(self, plan: PreemptionPlan) -> bool:
        """An extender's `preemptVerb` can veto a node. Its own choice of victims is not taken."""
        if not (self._extenders.reviewers and plan.victims):
            return True
        on_node: dict[str, list[Pod]] = {}
        for pod in pods_of(plan.victims):
            on_node.setdefault(pod.node_name, []).append(pod)
        asked = [Candidate(name, pods) for name, pods in on_node.items()]
        return len(await self._extenders.review_victims(self._pod, asked)) == len(asked)


def _delete(trial: Trial, pods: Iterable[Pod]) -> None:
    for pod in pods:
        trial.delete(POD, pod)


def _least_important(rows: np.ndarray, candidates: Pods, missing: int) -> np.ndarray:
    counts = np.bincount(candidates.node, minlength=rows.max(initial=0) + 1)
    if counts[rows].sum() <= _MOST_WEIGHED:
        return rows
    top = np.full(len(counts), -(2**32))
    np.maximum.at(top, candidates.node, candidates.priority)
    rows = rows[np.lexsort((counts[rows], top[rows]))]
    return rows[: max(int(np.searchsorted(counts[rows].cumsum(), _MOST_WEIGHED)), 2 * missing)]

"""scheduler-plugins' ElasticQuota: a namespace is guaranteed its `min`, borrows what others leave
unused up to its `max`, and loses that when they want it back."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import bayplan as bp
from bayplan.objects import Fields, spelt

from .coscheduling.plugin import LABEL

Amounts = Mapping[str, int]


class ElasticQuotaSpec(Fields, frozen=True):
    min: Mapping[str, str | int | float] = {}
    max: Mapping[str, str | int | float] = {}

    def __post_init__(self) -> None:
        for resource, quantity in (*self.min.items(), *self.max.items()):
            bp.amount(resource, quantity)


class ElasticQuota(Fields, frozen=True):
    metadata: bp.ObjectMeta
    spec: ElasticQuotaSpec = ElasticQuotaSpec()


ELASTIC_QUOTA = bp.Kind(
    "scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "elasticquotas", ElasticQuota
)


class _Bounds(NamedTuple):
    name: str
    min: Amounts
    max: Amounts


class _Reclaimed(list[str]):
    """The nodes where pods of lower priority wait to get their guarantee back."""


class CapacityScheduling(bp.Plugin):
    wakes_on = {bp.POD: bp.Change.DELETED | bp.Change.RESOURCES, ELASTIC_QUOTA: bp.Change.ANY}

    def __init__(self) -> None:
        self._quotas: dict[str, _Bounds] = {}
        """By namespace."""
        self._guaranteed = Counter[str]()
        """The sum of every `min`. A resource that is not here is not shared out."""
        self._used = defaultdict[str, Counter[str]](Counter)
        self._counted: set[str] = set()
        self._store = self.handle.watch(ELASTIC_QUOTA, self._on_quota)
        self.handle.nodes.follow(self._count)

    def shape_key(self, pod: bp.Pod) -> Hashable:
        """The labels count, since other pods' anti-affinity may keep it from preempting."""
        return frozenset(each for each in pod.labels.items() if each[0] != LABEL)

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | bp.Skip | None:
        pod, namespace = cycle.pod, cycle.pod.namespace
        if (quota := self._quotas.get(namespace)) is None:
            return bp.SKIP
        ahead = [each for each in self.handle.nominated(bp.CLUSTER) if self._is_ahead(each, pod)]
        own = _requests([pod, *(each for each in ahead if each.namespace == namespace)])
        everyone, borrows = _requests([pod, *ahead]), self._over_min(namespace, own)
        for resource in filter(own.get, ("pods", *pod.requests)):
            if self._used[namespace][resource] + own[resource] > quota.max.get(resource, 2**63):
                most = f"{spelt(resource, quota.max[resource])} {resource}"
                why = f"ElasticQuota {quota.name} would be over its max of {most}"
                return bp.Reject(why, code="OverQuotaMax")
            if resource in self._guaranteed:
                used = sum(self._used[each][resource] for each in self._quotas)
                if used + everyone[resource] > (total := self._guaranteed[resource]):
                    most = f"{spelt(resource, total)} {resource}"
                    why = f"the ElasticQuotas would use more than the {most} of all their mins"
                    return bp.Reject(why, code="NoQuotaToBorrow")
        # A nomination holds room only against pods that are not more important.
        reclaimed = _Reclaimed(each.node_name for each in ahead if each.priority < pod.priority)
        cycle.save(reclaimed)
        return None if borrows and reclaimed else bp.SKIP

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject:
        where = nodes.named(cycle.find(_Reclaimed) or ())
        why = "node(s) were being reclaimed for another ElasticQuota"
        return bp.Reject(why, where=where, resolvable=False, code="ReclaimedForQuota")

    def preemptible(self, cycle: bp.Cycle, nodes: bp.Nodes) -> Iterable[bp.Pod] | None:
        """Within its guarantee a pod evicts borrowers, whatever their priority. Beyond it, it
        evicts less important pods of its own namespace."""
        pod, quotas = cycle.pod, self._quotas
        if not quotas:
            return None
        if pod.namespace in quotas and not self._over_min(pod.namespace, self._wanted(pod)):
            return self._borrowers(nodes, but=pod.namespace)
        lower = nodes.pods(below_priority=pod.priority)
        return (each for each in lower if quotas.get(each.namespace) is quotas.get(pod.namespace))

    async def post_filter(
        self, cycle: bp.Cycle, verdict: bp.Verdict
    ) -> bp.Nominate | bp.Reject | None:
        """Its refusal is unresolvable, or DefaultPreemption would cut into a guarantee."""
        if not self._quotas:
            return None
        if verdict.resolvable.any() and (nomination := await self.handle.preempt(cycle)):
            return nomination
        if not cycle.dry_run:
            self.handle.clear_nomination(cycle.pod)
        why = "preemption: evicting what the ElasticQuotas allow would not make room."
        return bp.Reject(why, resolvable=False, code="NoPreemptionCandidate")

    def _borrowers(self, nodes: bp.Nodes, but: str) -> Iterator[bp.Pod]:
        for namespace in self._quotas:
            if namespace != but and (borrowed := self._over_min(namespace)):
                for node in nodes.take(nodes.count(bp.PodSelector.of({}, namespace)) > 0):
                    for pod in node.pods:
                        if pod.namespace == namespace and not borrowed.isdisjoint(_requests([pod])):
                            yield pod

    def _wanted(self, pod: bp.Pod) -> Amounts:
        """What the pod asks for, or all the members that its gang still needs."""
        gang = self.handle.gang_of(pod)
        pending = [each for each in gang.members if not each.node_name] if gang else []
        needed = gang.min_count - len(gang.members) + len(pending) if gang else 0
        if needed <= 1:
            return _requests([pod])
        sizes = [_requests([each]) for each in pending]
        return {r: sum(sorted(each[r] for each in sizes)[-needed:]) for r in self._guaranteed}

    def _is_ahead(self, nominated: bp.Pod, pod: bp.Pod) -> bool:
        if nominated.namespace == pod.namespace:
            return nominated.uid != pod.uid and nominated.priority >= pod.priority
        return nominated.namespace in self._quotas and not self._over_min(nominated.namespace)

    def _over_min(self, namespace: str, more: Amounts | None = None) -> set[str]:
        """The resources that the namespace borrows or, of `more`, would borrow."""
        used, guaranteed = self._used[namespace], self._quotas[namespace].min
        asked = dict.fromkeys(used, 0) if more is None else {r: n for r, n in more.items() if n}
        return {
            resource
            for resource, amount in asked.items()
            if resource in self._guaranteed
            and used[resource] + amount > guaranteed.get(resource, 0)
        }

    def _count(self, pod: bp.Pod) -> None:
        used = self._used[pod.namespace]
        (used.subtract if pod.uid in self._counted else used.update)(_requests([pod]))
        self._counted ^= {pod.uid}

    def _on_quota(self, event: bp.Event[ElasticQuota]) -> None:
        """Of two in one namespace, the first by name counts."""
        namespace = event.object.metadata.namespace
        self._quotas.pop(namespace, None)
        if found := min(self._store.within(namespace), key=lambda q: q.metadata.name, default=None):
            least, most = (
                {resource: bp.amount(resource, quantity) for resource, quantity in each.items()}
                for each in (found.spec.min, found.spec.max)
            )
            self._quotas[namespace] = _Bounds(f"{namespace}/{found.metadata.name}", least, most)
        self._guaranteed.clear()
        for quota in self._quotas.values():
            self._guaranteed.update(quota.min)


def _requests(pods: Iterable[bp.Pod]) -> Counter[str]:
    total = Counter[str]()
    for pod in pods:
        total.update(pod.requests, pods=1)
    return total

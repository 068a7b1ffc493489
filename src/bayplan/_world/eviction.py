"""The eviction API, which asks a pod's PodDisruptionBudgets before it lets the pod go."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bayplan._cluster import SelectorIndex
from bayplan._manifests.manifest import Key
from bayplan._objects import DISRUPTION_BUDGET, Kind, Pod
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.pod_facts import has_started, is_ready
from bayplan._objects.selectors import compile_selector

from .api import key_of

if TYPE_CHECKING:
    from .world import World


class EvictionApi:
    def __init__(self, world: World) -> None:
        self._world, self._selectors = world, SelectorIndex[Key]()
        world.api.watch([DISRUPTION_BUDGET], self._index)

    def request(self, pod: Pod) -> bool:
        """Evict the pod. False if a budget refuses."""
        if len(budgets := self.guarding_budgets(pod)) > 1:
            return False
        if budgets and budgets[0].status.disruptions_allowed <= 0:
            return False
        self._world.end_pod(pod, "drained")
        return True

    def budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        budgets = self._world.api.objects[DISRUPTION_BUDGET]
        return [budgets[key] for key in self._selectors.matching(pod.namespace, pod.labels)]

    def guarding_budgets(self, pod: Pod) -> list[PodDisruptionBudget]:
        """Those that have a say in the pod's eviction. If there are two, it is always refused."""
        if pod.terminating or not has_started(pod):
            return []
        budgets = self.budgets_of(pod)
        if len(budgets) == 1 and not is_ready(pod):
            spec, status = budgets[0].spec, budgets[0].status
            is_healthy = status.current_healthy >= status.desired_healthy > 0
            if is_healthy or spec.unhealthy_pod_eviction_policy == "AlwaysAllow":
                return []
        return budgets

    def _index(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if new is None:
            self._selectors.discard(key_of(old))
        elif old is None or old.spec is not new.spec:
            selector = compile_selector(new.spec.selector)
            self._selectors.add(key_of(new), selector, [new.metadata.namespace])

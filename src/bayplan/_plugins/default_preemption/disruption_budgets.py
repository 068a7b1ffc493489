"""Which evictions would break a PodDisruptionBudget."""

from collections import Counter
from collections.abc import Iterable, Iterator

from bayplan._cluster import SelectorIndex
from bayplan._framework import Event, Handle
from bayplan._objects import DISRUPTION_BUDGET, Pod
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.selectors import compile_selector


class DisruptionBudgets:
    def __init__(self, handle: Handle) -> None:
        self._covering = SelectorIndex[tuple[str, str]]()
        self._budgets = handle.watch(DISRUPTION_BUDGET, self._index)

    def __bool__(self) -> bool:
        return bool(len(self._budgets))

    def violated_by(self, victims: Iterable[Pod]) -> Iterator[list[str]]:
        """For each victim, the budgets that evicting it would violate, once the victims that come
        before it on its node are gone."""
        disruptions = Counter[tuple[str, str, str]]()
        for pod in victims:
            broken = []
            for namespace, name in self._covering.matching(pod.namespace, pod.labels):
                budget = self._budgets.get(name, namespace)
                if budget and pod.labels and pod.name not in budget.status.disrupted_pods:
                    disruptions[key := (pod.node_name, namespace, name)] += 1
                    if disruptions[key] > budget.status.disruptions_allowed:
                        broken.append(f"{namespace}/{name}")
            yield broken

    def _index(self, event: Event[PodDisruptionBudget]) -> None:
        meta = event.object.metadata
        self._covering.discard(key := (meta.namespace, meta.name))
        # To preemption, unlike to the eviction API, an empty selector covers no pods.
        if event.new and (selector := compile_selector(event.new.spec.selector)).requirements:
            self._covering.add(key, selector, [meta.namespace])

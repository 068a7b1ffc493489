"""The input's quotas and budgets, asked about other pods than those that it came with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from bayplan._manifests.budgets import budget_status
from bayplan._manifests.catalog import RESOURCE_QUOTA
from bayplan._manifests.input import Input
from bayplan._manifests.manifest import blame
from bayplan._manifests.pods import copied
from bayplan._manifests.quotas import overruns
from bayplan._objects import Pod
from bayplan._objects.groups import BudgetStatus, PodDisruptionBudget
from bayplan._objects.storage import PersistentVolumeClaim

T = TypeVar("T", Pod, PersistentVolumeClaim)


def quota_overruns(
    loaded: Input, old: Iterable[Pod], new: Iterable[Pod], claims: Iterable[PersistentVolumeClaim]
) -> Iterator[tuple[str, str]]:
    """The namespaces in which some of the `new` pods would be refused, and why."""
    if not (quotas := loaded._inventory[RESOURCE_QUOTA]):
        return
    before, after, held = _by_namespace(old), _by_namespace(new), _by_namespace(claims)
    for quota in quotas:
        if (home := quota.namespace) in after:
            with blame(quota):
                for why in overruns(quota.document(), before[home], after[home], held[home]):
                    yield home, f"ResourceQuota {home}/{quota.name}: {why}"


def recounted(loaded: Input, budget: PodDisruptionBudget, pods: list[Pod]) -> PodDisruptionBudget:
    """The budget with the status that it would have if `pods` were those of its namespace."""
    with blame(f"PodDisruptionBudget {budget.metadata.namespace}/{budget.metadata.name}"):
        status = budget_status(copied({"spec": budget.spec}), pods, loaded._controllers.ownership)
    return msgspec.structs.replace(budget, status=msgspec.convert(status, BudgetStatus))


def _by_namespace(objects: Iterable[T]) -> defaultdict[str, list[T]]:
    found = defaultdict(list)
    for each in objects:
        found[each.metadata.namespace].append(each)
    return found

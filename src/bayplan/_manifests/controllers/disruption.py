"""The status that the disruption controller would give a PodDisruptionBudget."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from bayplan._manifests.catalog import DAEMON_SET, JOB
from bayplan._manifests.controllers.int_or_percent import scaled
from bayplan._manifests.controllers.ownership import Ownership
from bayplan._manifests.controllers.pod_facts import is_ready
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import as_stored, error_context
from bayplan._objects import DISRUPTION_BUDGET, Pod, dig
from bayplan._objects.groups import BudgetStatus, PodDisruptionBudget
from bayplan._objects.selectors import compile_selector


def budgets_among(
    inventory: Inventory, pods: Iterable[Pod], ownership: Ownership
) -> Iterator[PodDisruptionBudget]:
    """The budgets that came as manifests, with the status that they have among these pods."""
    manifests = [manifest for manifest in inventory[DISRUPTION_BUDGET] if not manifest.dumped]
    neighbours = defaultdict(list)
    for pod in pods if manifests else ():
        neighbours[pod.namespace].append(pod)
    for manifest in manifests:
        with error_context(manifest):
            document = as_stored(manifest)
            budget = DISRUPTION_BUDGET.convert(document)
            counted = recounted(budget, neighbours[manifest.namespace], ownership)
            # A status that was written by hand stands. Generators leave one that is all zeros.
            given = document.get("status")
            blank = not given or (dig(given, "expectedPods") == 0 and not any(given.values()))
        yield counted if blank else budget


def recounted(
    budget: PodDisruptionBudget, neighbours: Iterable[Pod], ownership: Ownership
) -> PodDisruptionBudget:
    """The budget with the status that it has if `neighbours` are the pods of its namespace."""
    spec = budget.spec
    if spec.min_available is not None and spec.max_unavailable is not None:
        raise ValueError("spec: give either minAvailable or maxUnavailable")
    selector = compile_selector(spec.selector)
    pods = [pod for pod in neighbours if selector.matches(pod.labels)]
    expected = desired = 0
    if spec.max_unavailable is not None:
        expected = _expected(pods, ownership)
        spare = scaled(spec.max_unavailable, expected, "spec.maxUnavailable", round_up=True)
        desired = max(0, expected - spare)
    elif spec.min_available is not None:
        expected = len(pods) if isinstance(spec.min_available, int) else _expected(pods, ownership)
        desired = scaled(spec.min_available, expected, "spec.minAvailable", round_up=True)
    healthy = sum(is_ready(pod) and not pod.terminating for pod in pods)
    status = BudgetStatus(
        current_healthy=healthy,
        desired_healthy=desired,
        disruptions_allowed=max(0, healthy - desired) if expected else 0,
    )
    return replace(budget, status=status)


def _expected(pods: list[Pod], ownership: Ownership) -> int:
    """The replicas that the pods' controllers want. It is 0 if one of them has no such count."""
    workloads, unknown = set(), 0
    for pod in pods:
        if owner := pod.metadata.controller:
            if owner.kind in (DAEMON_SET.kind, JOB.kind):
                return 0
            if workload := ownership.workload_of(pod):
                workloads.add(workload)
            else:
                unknown += not pod.terminating
    return unknown + sum(workload.replicas for workload in workloads)

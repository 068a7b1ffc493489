"""The disruption controller: the status of PodDisruptionBudgets.

The status that a cluster gave a budget stands, and is only moved as pods come and go, since the
real controller knows more: the replica counts of custom resources, for one.
"""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from msgspec.structs import replace

from bayplan._manifests.catalog import DEPLOYMENT
from bayplan._manifests.manifest import Key, Manifest, as_stored, error_context
from bayplan._manifests.workload import scaled
from bayplan._objects import (
    DISRUPTION_BUDGET,
    POD,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    STATEFUL_SET,
    Kind,
    Pod,
    dig,
)
from bayplan._objects.groups import BudgetCondition, BudgetStatus, PodDisruptionBudget
from bayplan._objects.pod_facts import is_ready
from bayplan._world.api import key_of
from bayplan._world.world import Controller, World

from .replica_set import ReplicaSetController
from .workloads import WorkloadManager

SYNC_FAILED = BudgetCondition("SyncFailed")
_UNCOUNTED = {("apps/v1", "DaemonSet"), ("batch/v1", "Job"), ("v1", "Node")}
"""Owners with no replica count to take a share of."""
_COUNTED = {
    (k.api_version, k.kind) for k in (DEPLOYMENT, REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET)
}
GivenStatus = Literal["current", "stale", "none"]
"""The scheduler believes a stale status too, but an eviction waits for a new one."""


def read_budget(manifest: Manifest) -> tuple[PodDisruptionBudget, GivenStatus]:
    with error_context(manifest):
        document = as_stored(manifest)
        budget = DISRUPTION_BUDGET.convert(document)
        if not manifest.dumped:
            _desired_healthy(budget, 0)  # Its faults are errors now, not in mid-run.
    given, status = document.get("status") or {}, budget.status
    if manifest.running and not (manifest.dumped or given):
        stored, standing = read_budget(manifest.running)
        if stored.spec == budget.spec:  # Applying it again leaves the status as it is.
            return stored, standing
    if manifest.dumped:
        is_stale = status.observed_generation < budget.metadata.generation
        # An older snapshot has lost the conditions, and a failed budget looks stale for good.
        is_cut = manifest.is_trimmed and "expectedPods" not in given
        stands = SYNC_FAILED in status.conditions or is_cut or not is_stale
        return budget, "current" if stands else "stale"
    # A status that was written by hand stands. Generators leave one that is all zeros.
    stands = bool(given) and (dig(given, "expectedPods") != 0 or any(given.values()))
    return budget, "current" if stands else "none"


@dataclass
class _Count:
    given: BudgetStatus | None
    """None if the status is worked out from the pods."""
    is_stale: bool = False
    pods: int = 0
    healthy: int = 0
    """While there is a `given` status, this is only the change since."""
    controllers: dict[ReplicaSetController, None] = field(default_factory=dict)
    owner_kinds: set[tuple[str, str]] = field(default_factory=set)


class DisruptionController(Controller):
    """It writes a status when a budget is added and, once it `follow`s, whenever that changes."""

    watches = (POD,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._counts: dict[Key, _Count] = {}
        self._follows = False

    def add(self, budget: PodDisruptionBudget, given: GivenStatus) -> None:
        self._counts[key_of(budget)] = _Count(
            None if given == "none" else budget.status, given == "stale"
        )
        self.api.put(DISRUPTION_BUDGET, budget)

    def count(self, budgets: list[PodDisruptionBudget]) -> None:
        """Give new budgets their status, now that their pods are there."""
        self._recount({key for key in map(key_of, budgets) if self._counts[key].given is None})

    def follow(self) -> None:
        """Keep every status up to date from now on, as evictions need."""
        manager, self._follows = self.world.controller(WorkloadManager), True
        for count in self._counts.values():
            count.given = None if count.is_stale else count.given
        for controller in manager.controllers.values():
            workload = controller.workload
            if workload and (workload.is_applied or controller.name in manager.scaled):
                for pod in controller.pods.values():
                    for key in map(key_of, self.world.eviction.budgets_of(pod)):
                        given = self._counts[key].given
                        if given and SYNC_FAILED not in given.conditions:
                            self._counts[key].given = None  # It expects other pods than it did.
        self._recount(self._counts.keys() & self.api.objects[DISRUPTION_BUDGET].keys())

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if not self._counts:
            return
        touched = {}
        for pod, sign in ((old, -1), (new, 1)):
            for budget in self.world.eviction.budgets_of(pod) if pod else ():
                touched[key_of(budget)] = budget
                self._count_pod(key_of(budget), pod, sign)
        for budget in touched.values() if self._follows else ():
            self._publish(budget)

    def _recount(self, keys: set[Key]) -> None:
        afresh = {key for key in keys if self._counts[key].given is None}
        self._counts |= {key: _Count(None) for key in afresh}
        namespaces = {namespace for namespace, _ in afresh}
        # The World keeps no finished pods, but their owners count until they are deleted.
        finished = (pod for pod in self.world.inventory.pods.values() if pod.finished)
        for pod in chain(self.api.objects[POD].values(), finished) if afresh else ():
            for budget in (
                self.world.eviction.budgets_of(pod) if pod.namespace in namespaces else ()
            ):
                if key_of(budget) in afresh:
                    self._count_pod(key_of(budget), pod, 1)
        for key in sorted(keys):
            self._publish(self.api.objects[DISRUPTION_BUDGET][key])

    def _count_pod(self, key: Key, pod: Pod, sign: int) -> None:
        if (count := self._counts.get(key)) is None:  # A plugin has created the budget.
            return
        count.pods += sign
        count.healthy += sign * (is_ready(pod) and not (pod.terminating or pod.finished))
        if not (sign > 0 and count.given is None and (owner := pod.metadata.controller)):
            return
        if controller := self.world.controller(WorkloadManager).controller_above(pod):
            count.controllers[controller] = None
        count.owner_kinds.add(kind := (owner.api_version, owner.kind))
        budget = self.api.objects[DISRUPTION_BUDGET][key]
        is_custom = pod.metadata.resource_version and kind not in _COUNTED | _UNCOUNTED
        if is_custom and _takes_a_share(budget):
            why = (
                f"it allows no eviction unless the kind {owner.kind} has a scale subresource, "
                "which is assumed: a number for minAvailable works with any owner"
            )
            subject = "{}/pdb/{}".format(*key)
            self.world.doubt("PartialInput", why, subject, subject)

    def _publish(self, budget: PodDisruptionBudget) -> None:
        if (count := self._counts.get(key_of(budget))) is None:
            return
        if (given := count.given) is None:
            with error_context("PodDisruptionBudget {}/{}".format(*key_of(budget))):
                status = _worked_out(budget, count)
        else:
            spare = given.disruptions_allowed or min(
                given.current_healthy - given.desired_healthy, 0
            )
            allowed = 0 if SYNC_FAILED in given.conditions else max(spare + count.healthy, 0)
            healthy = given.current_healthy + count.healthy
            status = replace(given, current_healthy=healthy, disruptions_allowed=allowed)
        if status != budget.status:
            self.api.put(DISRUPTION_BUDGET, replace(budget, status=status))


def _takes_a_share(budget: PodDisruptionBudget) -> bool:
    """Whether it goes by the replica counts of the pods' owners."""
    return budget.spec.max_unavailable is not None or isinstance(budget.spec.min_available, str)


def _worked_out(budget: PodDisruptionBudget, count: _Count) -> BudgetStatus:
    if not _takes_a_share(budget):
        expected = 0 if budget.spec.min_available is None else count.pods
    elif count.owner_kinds & _UNCOUNTED:
        return BudgetStatus(conditions=(SYNC_FAILED,))
    else:
        expected = sum(each.replicas for each in count.controllers)
    desired = _desired_healthy(budget, expected)
    allowed = max(count.healthy - desired, 0) if expected else 0
    return BudgetStatus(
        current_healthy=count.healthy, desired_healthy=desired, disruptions_allowed=allowed
    )


def _desired_healthy(budget: PodDisruptionBudget, expected: int) -> int:
    spec = budget.spec
    if spec.max_unavailable is None:
        return scaled(spec.min_available or 0, expected, "spec.minAvailable", round_up=True)
    if spec.min_available is not None:
        raise ValueError("spec: give either minAvailable or maxUnavailable")
    spare = scaled(spec.max_unavailable, expected, "spec.maxUnavailable", round_up=True)
    return max(expected - spare, 0)

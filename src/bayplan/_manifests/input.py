"""A loaded input, and the further pods and nodes that questions about it call for."""

from collections.abc import Iterable, Iterator
from typing import Any

from bayplan._documents import Source
from bayplan._errors import InputError
from bayplan._manifests.admission.quotas import quota_overruns
from bayplan._manifests.assembly import Assembly
from bayplan._manifests.catalog import DAEMON_SET
from bayplan._manifests.controllers.disruption import budgets_among, recounted
from bayplan._manifests.controllers.replacement import replacement
from bayplan._manifests.controllers.rollouts import Rollout, rollouts
from bayplan._manifests.controllers.workload import Workload, find_workload
from bayplan._manifests.manifest import MAX_MADE_PODS, Made, Objects, error_context
from bayplan._objects import NODE, Kind, Pod
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.storage import PersistentVolumeClaim


class Input:
    """Methods return new objects under names not used before, and leave `objects` as it is."""

    def __init__(self, assembly: Assembly, objects: dict[Kind[Any], list[Any]]) -> None:
        self._assembly, self._inventory = assembly, assembly.inventory
        self._controllers, self._ownership = assembly.controllers, assembly.controllers.ownership
        self.objects = objects
        self.pools = assembly.nodes.pools
        self.workloads = self._ownership.workloads
        """By `NAMESPACE/KIND/NAME`, with kubectl's short kinds: `shop/deploy/web`."""
        self.coverage = self._inventory.coverage
        """What was read of a live cluster or a snapshot, if the input has one."""

    @property
    def warnings(self) -> list[str]:
        return self._inventory.warnings.lines()

    def workload(self, name: str) -> Workload:
        """By a name as people give it: `deploy/web`, `statefulset/db`, `shop/deploy/web`."""
        return find_workload(self.workloads, name, self._inventory.namespace)

    def workload_of(self, pod: Pod) -> Workload | None:
        """The topmost one in the input: the Deployment rather than its ReplicaSet."""
        return self._ownership.workload_of(pod)

    def rollouts(self) -> Iterator[Rollout]:
        """The rolling updates that the input's manifests start."""
        return rollouts(self._controllers)

    # More objects

    def add(self, sources: Iterable[Source], present: Objects) -> Made:
        """The objects of `sources` and those that follow from them, for a cluster that now holds
        `present`. If one is bad, this raises InputError and none counts as added."""
        return self._assembly.extend(self._inventory.read_apart(sources), present)

    def copies(self, of: Pod | Workload, count: int) -> Made:
        """`count` more pending pods, with any claims of their own."""
        if not 0 <= count <= MAX_MADE_PODS:
            raise InputError(f"the number of copies must be from 0 to {MAX_MADE_PODS:,}")
        if isinstance(of, Workload):
            return self._controllers.more(of, count)
        workload = self.workload_of(of)
        if workload and workload.spec.volume_claim_templates:
            return self._controllers.more(workload, count)
        factory = self._controllers.factory
        return factory.create_many(factory.from_pod(of), f"{of.name}-", count, of.key)

    def replacement(self, pod: Pod) -> Made:
        """What the pod's controller, if it has one, creates once the pod is gone: any claims, and
        last the new pod."""
        return replacement(self._controllers, pod)

    def more_nodes(self, pool: str, count: int) -> Made:
        """`count` more nodes of a pool, and then their DaemonSets' pods, pending."""
        if pool not in self.pools:
            raise InputError(f"the input has no NodePool named {pool!r}")
        made = self._assembly.nodes.create(self.pools[pool], count)
        nodes = [each for kind, each in made if kind is NODE]
        for workload in self.workloads.values():
            if workload.kind is DAEMON_SET:
                template = self._controllers.template(workload)
                for node in filter(template.should_run_on, nodes):
                    made += template.daemon(node)
        return made

    # The input's budgets and quotas, held against other pods than its own

    def budgets(self, pods: Iterable[Pod]) -> list[PodDisruptionBudget]:
        """The budgets that came as manifests, with the status that they have among these pods."""
        return list(budgets_among(self._inventory, pods, self._ownership))

    def recounted(self, budget: PodDisruptionBudget, pods: list[Pod]) -> PodDisruptionBudget:
        """Any budget, with the status that it would have if `pods` were those of its namespace."""
        meta = budget.metadata
        with error_context(f"PodDisruptionBudget {meta.namespace}/{meta.name}"):
            return recounted(budget, pods, self._ownership)

    def quota_overruns(
        self, old: Iterable[Pod], new: Iterable[Pod], claims: Iterable[PersistentVolumeClaim]
    ) -> Iterator[tuple[str, str]]:
        """The namespaces in which some of the `new` pods would be refused, and why."""
        for quota, why in quota_overruns(self._inventory, old, new, claims):
            yield quota.namespace, f"ResourceQuota {quota.namespace}/{quota.name}: {why}"

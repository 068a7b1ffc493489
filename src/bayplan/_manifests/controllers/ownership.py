"""Which workload each pod belongs to."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from bayplan._errors import InputError
from bayplan._manifests.catalog import AUTOSCALER, DAEMON_SET, WORKLOADS
from bayplan._manifests.controllers.templates import TEMPLATE_HASH
from bayplan._manifests.controllers.workload import Autoscaling, Workload
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import error_context
from bayplan._objects import REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET, Pod, as_struct
from bayplan._objects.meta import OwnerReference

_SHORT = {(kind.api_version, kind.kind): short for kind, short in WORKLOADS.items()}


class Ownership:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.workloads = _workloads_in(inventory)
        self._autoscale(self.workloads)

    @contextmanager
    def including(self, batch: Inventory, pods: list[Pod]) -> Iterator[Collection[Workload]]:
        """Take in the workloads of `batch` with their `pods`, and drop them if the block fails."""
        added = dict(
            sorted(_workloads_in(batch).items(), key=lambda item: item[1].manifest.position)
        )
        for name, workload in added.items():
            if name in self.workloads:
                raise InputError(f"{workload.manifest}: is there already; remove it first")
        self._autoscale(added)
        self.workloads.update(added)
        try:
            if added:
                self.assign(pods)
            yield added.values()
        except InputError:
            for name in added:
                del self.workloads[name]
            raise

    def _autoscale(self, workloads: dict[str, Workload]) -> None:
        """Give these workloads their HorizontalPodAutoscalers."""
        for manifest in self._inventory[AUTOSCALER]:
            with error_context(manifest, "spec."):
                autoscaler = as_struct(manifest.document().get("spec", {}), Autoscaling)
            target = autoscaler.scale_target_ref
            short = _SHORT.get(("apps/v1", target.kind)) or _SHORT.get(("v1", target.kind))
            workload = workloads.get(f"{manifest.namespace}/{short}/{target.name}")
            if workload is None or workload.kind is DAEMON_SET:
                continue
            workload.autoscaler = autoscaler
            # A dumped workload is left as it is, unless new bounds move its count.
            is_new = not (manifest.dumped or workload.is_applied)
            if is_new and workload.spec.replicas not in (None, workload.replicas):
                workload.scaled_to = workload.replicas

    def assign(self, pods: Iterable[Pod]) -> None:
        """Give each workload its pods, those that it has through a ReplicaSet or Job too."""
        owned: defaultdict[tuple[str, OwnerReference], list[Pod]] = defaultdict(list)
        orphans: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if owner := pod.metadata.controller:
                owned[pod.namespace, owner].append(pod)
            else:
                orphans[pod.namespace].append(pod)
        for siblings in owned.values():
            for workload in self.chain(siblings[0]):
                workload.pods += siblings
        for workload in self.workloads.values():
            if workload.kind in (REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET):
                self._adopt(workload, orphans[workload.namespace])
            workload.pods_found = sum(not pod.terminating for pod in workload.pods)

    def chain(self, pod: Pod) -> list[Workload]:
        """The pod's controller, then that one's, as far as they are in the input."""
        owner = pod.metadata.controller
        direct = self._find(pod.namespace, owner)
        above = direct and self._find(pod.namespace, direct.metadata.controller)
        if owner and not direct and owner.kind == "ReplicaSet" and TEMPLATE_HASH in pod.labels:
            name = owner.name.removesuffix(f"-{pod.labels[TEMPLATE_HASH]}")
            above = self.workloads.get(f"{pod.namespace}/deploy/{name}")
        return [workload for workload in (direct, above) if workload]

    def workload_of(self, pod: Pod) -> Workload | None:
        """The topmost one in the input: the Deployment rather than its ReplicaSet."""
        chain = self.chain(pod)
        return chain[-1] if chain else None

    def is_owned(self, workload: Workload) -> bool:
        return self._find(workload.namespace, workload.metadata.controller) is not None

    def revision_of(self, pod: Pod) -> int:
        """Where the pod's ReplicaSet stands in its Deployment's history."""
        owner = self._find(pod.namespace, pod.metadata.controller)
        text = owner and owner.metadata.annotations.get("deployment.kubernetes.io/revision")
        return int(text) if text and text.isdecimal() and len(text) < 20 else 0

    def _find(self, namespace: str, owner: OwnerReference | None) -> Workload | None:
        if owner is None:
            return None
        short = _SHORT.get((owner.api_version, owner.kind))
        return self.workloads.get(f"{namespace}/{short}/{owner.name}")

    def _adopt(self, workload: Workload, orphans: list[Pod]) -> None:
        if not orphans or self.is_owned(workload):
            return
        selector = workload.selector
        for pod in orphans:
            named = workload.kind is not STATEFUL_SET or (
                pod.name.rpartition("-")[0] == workload.name
            )
            if named and selector.matches(pod.labels):
                workload.pods.append(pod)


def _workloads_in(inventory: Inventory) -> dict[str, Workload]:
    workloads = (Workload(manifest) for kind in WORKLOADS for manifest in inventory[kind])
    return {str(workload): workload for workload in workloads}

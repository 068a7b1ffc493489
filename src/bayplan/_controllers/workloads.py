"""Gives each workload its controller when it first needs one, and tells it of its pods."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

from bayplan._manifests.catalog import CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.workload import Autoscaling, PodSet, Workload
from bayplan._objects import (
    POD,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    STATEFUL_SET,
    Kind,
    NodeObject,
    Pod,
)
from bayplan._objects.pod_facts import is_mirror
from bayplan._world.journal import Finding
from bayplan._world.world import Controller, EndedPod, World

from .daemon_set import DaemonSetController
from .deployment import DeploymentController
from .job import JobController
from .pod_set import PodSetController
from .replica_set import ReplicaSetController
from .stateful_set import StatefulSetController
from .timed_job import TimedJobController

_CONTROLLERS: dict[str, type[ReplicaSetController]] = {
    DEPLOYMENT.kind: DeploymentController,
    STATEFUL_SET.kind: StatefulSetController,
    DAEMON_SET.kind: DaemonSetController,
    JOB.kind: JobController,
    CRON_JOB.kind: JobController,
}
_REPLACE_THEIR_OWN = {(kind.api_version, kind.kind) for kind in (JOB, STATEFUL_SET)}
_DROPS_REPLICAS = (
    "it leaves out spec.replicas, which the last `kubectl apply` set, so applying it scales the "
    "workload to 1. The running count is assumed, in case something scales it up again"
)


class WorkloadManager(Controller):
    """Pods are filed under their topmost workload or, if that is not in the input, their owner."""

    watches = (POD,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.scaled: dict[str, int] = {}
        """The counts that `--scale` or a new autoscaler has set, by the workload's name."""
        self.autoscalers: dict[str, Autoscaling] = {}
        self.controllers: dict[Hashable, ReplicaSetController] = {}
        self.daemon_sets: list[Workload] = []
        """Those that have started, and so give each new node a pod."""
        self._owners: dict[Hashable, Hashable] = {}
        self._taken_over: set[PodSet] = set()
        self._left_to_others: set[PodSet] = set()
        self._adopted: dict[str, Workload] = {}
        self._by_namespace: dict[str, list[ReplicaSetController]] = {}

    def add(self, workloads: list[Workload]) -> None:
        """Take in workloads. Nothing is done about them until they are started."""
        self.world.workloads.add(workloads)
        if workloads:
            self._file_pods_anew()

    def remove(self, workload: Workload) -> None:
        """Delete a workload with its pods, its ReplicaSets, and its object if it is stored."""
        if isinstance(workload, PodSet):
            self._take_over(workload)
        controller = self.controller_for(workload)
        pods = [*controller.pods.values(), *controller.terminating.values()]
        del self.controllers[workload]
        self._by_namespace[workload.namespace].remove(controller)
        controller.vacancies.clear()
        controller.outdated.clear()
        for pod in pods:
            self.api.remove(POD, pod)
        for each in list(self.api.objects[REPLICA_SET].values()):
            meta = each.metadata
            if self.world.workloads.direct_owner(meta.namespace, meta.controller) is workload:
                self.api.remove(REPLICA_SET, each)
        if stored := self.api.find(workload.kind, workload.name, workload.namespace):
            self.api.remove(workload.kind, stored)
        self.world.workloads.remove(workload)
        self.daemon_sets = [each for each in self.daemon_sets if each is not workload]
        self._owners.clear()

    def wanted_pods(self, workload: Workload, found: int = 0) -> int:
        """How many pods the workload wants at one time. `found` is how many it has."""
        scaled_to, bounds = self.scaled.get(str(workload)), self.autoscalers.get(str(workload))
        if workload.kind in (JOB, CRON_JOB):
            return workload.active_pods_wanted(scaled_to)
        if isinstance(workload, PodSet) and (
            workload.why_idle or (workload.layout.is_finished and not workload.is_applied)
        ):
            return 0
        if scaled_to is not None or workload.kind is DAEMON_SET:
            return found if scaled_to is None else scaled_to
        least = workload.layout.pods_per_replica if isinstance(workload, PodSet) else 1
        wanted = (found or least) if workload.given_replicas is None else workload.given_replicas
        if bounds and wanted:  # An autoscaler leaves a count of 0 alone.
            return max(bounds.min_replicas, min(wanted, bounds.max_replicas))
        return wanted

    def is_behind(self, workload: Workload, given: Inventory) -> bool:
        """False if the input already shows what the workload's controller has done."""
        if self.world.workloads.owner_of(workload):
            return False
        if workload.is_applied or str(workload) in self.scaled:
            return True
        if given.is_in_cluster(workload.manifest) or self._pods.get(workload):
            return False
        if isinstance(workload, PodSet):
            unstarted = (each for each in workload.siblings if each not in self._taken_over)
            has_pods = any(each in self._pods or each in self._left_to_others for each in unstarted)
            return not (has_pods or workload.layout.is_finished)
        if self._orphans_of(workload):
            return False
        if not given.pods or workload.is_dry_run:
            return True
        # The dump has pods, but none of this workload's. Its status tells whether it should.
        return any(map(workload.status, ("replicas", "active", "currentNumberScheduled")))

    def start(self, workload: Workload) -> None:
        """Let the controller act on a new manifest or count."""
        if isinstance(workload, PodSet) and not workload.is_applied:
            self._take_over(workload)
        controller = self.controller_for(workload)
        if isinstance(controller, PodSetController) and controller.workload.layout.is_blue_green:
            siblings = map(self.controller_for, controller.workload.siblings)
            controller.siblings = [each for each in siblings if isinstance(each, PodSetController)]
        controller.is_changed = (
            controller.is_changed
            or str(workload) in self.scaled
            or not (
                workload.running
                and controller.replicas == self.wanted_pods(workload.running, len(controller.pods))
                and controller.restates_the_cluster()
            )
        )
        if workload.is_being_deleted:
            if controller.is_changed:
                why = "it is being deleted, so its controller acts on no change"
                self.world.journal.add_finding("RolloutStalled", "error", str(workload), why)
            return
        if workload.drops_replicas and str(workload) not in self.scaled:
            self.world.warnings.add(_DROPS_REPLICAS, workload.manifest)
        controller.apply()
        controller.reconcile()
        if workload.kind is DAEMON_SET:
            self.daemon_sets.append(workload)
        for uid in controller.unready if self.api.holds_pending_pods else ():
            self.world.queue_positions.setdefault(uid, workload.manifest.position)

    def nodes_joined(
        self, nodes: list[NodeObject], *, dumped: bool = False, only: Workload | None = None
    ) -> None:
        """A dump shows which pods its own nodes have of its own DaemonSets."""
        for workload in [only] if only else self.daemon_sets:
            if not nodes or (dumped and not workload.is_applied):
                continue
            controller = self.controller_for(workload)
            assert isinstance(controller, DaemonSetController)
            controller.is_changed = controller.is_changed or not dumped
            controller.nodes_joined(nodes)
            controller.reconcile()

    def missing_daemons(self, node: NodeObject) -> dict[Workload, Pod]:
        """The pods that DaemonSets would create for a node, which need not have joined."""
        missing = {}
        for controller in self.daemon_controllers():
            if controller.workload and (pod := controller.missing_pod(node)):
                missing[controller.workload] = pod
        return missing

    def daemon_controllers(self) -> list[DaemonSetController]:
        controllers = map(self.controller_for, self.daemon_sets)
        return [each for each in controllers if isinstance(each, DaemonSetController)]

    def controller_for(self, workload: Workload) -> ReplicaSetController:
        if (controller := self.controllers.get(workload)) is None:
            for pod in self._orphans_of(workload):
                self._adopted[pod.uid] = workload
                self._pods.setdefault(workload, {})[pod.uid] = pod
            controller = self._new(workload, str(workload), workload.namespace, workload.kind.kind)
        return controller

    def controller_of(self, pod: Pod, *, stand_in: bool = True) -> ReplicaSetController | None:
        """None for a pod that nothing would replace. Without `stand_in`, none is made for an owner
        that is not in the input."""
        owner = self.world.workloads.direct_owner(pod.namespace, pod.metadata.controller)
        if owner and owner.is_being_deleted:
            return None
        return self.controller_above(pod, stand_in=stand_in)

    def controller_above(self, pod: Pod, *, stand_in: bool = True) -> ReplicaSetController | None:
        """As `controller_of`, even if it has stopped replacing pods."""
        if (owner := pod.metadata.controller) is None or is_mirror(pod):
            return None
        if isinstance(key := self._owner_of(pod), Workload):
            return self.controller_for(key)
        if not stand_in:
            return self.controllers.get(key)
        is_other_job = owner.kind == JOB.kind and owner.api_version != JOB.api_version
        name, kind = self.world.workloads.name_of(pod), "" if is_other_job else owner.kind
        return self.controllers.get(key) or self._new(key, name, pod.namespace, kind)

    def retry_refused(self, namespace: str | None = None) -> None:
        """Something has changed that may let refused pods be created."""
        every = self.controllers.values()
        for controller in every if namespace is None else self._by_namespace.get(namespace, ()):
            if controller.refusal:
                self.world.enqueue(controller)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        pod = new or old
        if "_pods" in vars(self):
            if (key := self._owner_of(pod)) is not None and (found := self.controllers.get(key)):
                found.changed(kind, old, new)
            pods = self._pods.setdefault(key or pod.namespace, {})
            if new is None:
                pods.pop(pod.uid, None)
            else:
                pods[pod.uid] = pod
        if new is None and self.world.quotas.apply_to(pod.namespace):
            self.retry_refused(pod.namespace)

    def pod_ended(self, ended: EndedPod) -> None:
        if controller := self.controller_of(ended.pod, stand_in=ended.how != "finished"):
            controller.pod_ended(ended)

    def findings(self) -> Iterator[Finding]:
        for controller in self.controllers.values():
            yield from controller.findings()

    @cached_property
    def _pods(self) -> dict[Hashable, dict[str, Pod]]:
        """By owner and uid. Pods that have no owner are filed under their namespace."""
        pods: dict[Hashable, dict[str, Pod]] = {}
        for pod in self.api.objects[POD].values():
            pods.setdefault(self._owner_of(pod) or pod.namespace, {})[pod.uid] = pod
        return pods

    def pods_of(self, workload: Workload) -> list[Pod]:
        """Those that run or are Pending."""
        workloads = self.world.workloads
        topmost = workloads.owner_of(workload) or workload
        pods = list(self.controller_for(topmost).pods.values())
        if topmost in self._left_to_others:
            others = (p for p in self.api.objects[POD].values() if workloads.of(p) is topmost)
            pods = [pod for pod in others if not (pod.terminating or pod.finished)]
        return [
            pod
            for pod in pods
            if topmost is workload
            or workloads.direct_owner(pod.namespace, pod.metadata.controller) is workload
        ]

    def pod_count(self, workload: Workload) -> int:
        return sum(not pod.terminating for pod in self._pods.get(workload, {}).values())

    def _owner_of(self, pod: Pod) -> Hashable:
        if (owner := pod.metadata.controller) is None:
            return self._adopted.get(pod.uid)
        pod_set = self.world.workloads.pod_set_of(pod.namespace, owner, pod.labels)
        # While nothing changes a JobSet or a LeaderWorkerSet, the Jobs and StatefulSets that it
        # has made replace its pods by their own rules.
        if pod_set and (
            pod_set.is_applied
            or pod_set in self._taken_over
            or (owner.api_version, owner.kind) not in _REPLACE_THEIR_OWN
        ):
            return pod_set
        if pod_set:
            self._left_to_others.add(pod_set)
        key = pod.namespace, owner.api_version, owner.kind, owner.name
        if (found := self._owners.get(key)) is None:
            found = self._owners[key] = self.world.workloads.built_in_above(pod) or key
        return found

    def _take_over(self, pod_set: PodSet) -> None:
        self._taken_over.add(pod_set)
        if pod_set in self._left_to_others:
            self._left_to_others.remove(pod_set)
            self.controllers.pop(pod_set, None)
            self._file_pods_anew()

    def _file_pods_anew(self) -> None:
        self._owners.clear()
        vars(self).pop("_pods", None)

    def _orphans_of(self, workload: Workload) -> list[Pod]:
        """The ownerless pods that it would adopt."""
        if workload.kind not in (REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET):
            return []
        return [
            pod
            for pod in self._pods.get(workload.namespace, {}).values()
            if (workload.kind is not STATEFUL_SET or pod.name.rpartition("-")[0] == workload.name)
            and pod.uid not in self._adopted
            and workload.selector.matches(pod.labels)
        ]

    def _new(self, key: Hashable, name: str, namespace: str, kind: str) -> ReplicaSetController:
        pods, workload = self._pods.get(key, {}), key if isinstance(key, Workload) else None
        found = sum(not pod.terminating for pod in pods.values())
        replicas = self.wanted_pods(workload, found) if workload else found
        cls = _CONTROLLERS.get(kind, ReplicaSetController)
        if isinstance(workload, PodSet):
            cls = PodSetController
        elif cls is JobController and self.world.timed:
            cls = TimedJobController
        elif cls is DeploymentController and workload is None:
            cls = ReplicaSetController
        controller = self.controllers[key] = cls(self.world, name, workload, pods, replicas)
        self._by_namespace.setdefault(namespace, []).append(controller)
        return controller

"""Brings each workload to the pods that its controller would end up with."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count as counting
from itertools import islice
from typing import Any

from bayplan._errors import InputError
from bayplan._manifests.catalog import CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB
from bayplan._manifests.controllers.ownership import Ownership
from bayplan._manifests.controllers.pod_diff import could_have_made, same_template
from bayplan._manifests.controllers.pod_factory import PodFactory, owner_reference
from bayplan._manifests.controllers.pod_facts import daemon_node, is_ready, ordinal_of
from bayplan._manifests.controllers.templates import (
    COMPLETION_INDEX,
    POD_INDEX,
    POD_NAME,
    TEMPLATE_HASH,
    Template,
    pin_to,
)
from bayplan._manifests.controllers.workload import Workload, find_workload
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import MAX_MADE_PODS, Made, pods_in
from bayplan._objects import REPLICA_SET, STATEFUL_SET, NodeObject, Pod, dig


class Controllers:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.factory, self.ownership = PodFactory(inventory), Ownership(inventory)
        self.removed: set[str] = set()
        """The uids of pods that an update or a smaller count deletes."""
        self._templates: dict[Workload, Template] = {}
        self._with_replica_set: set[Workload] = set()
        self._next_index: dict[Workload, int] = {}

    def template(self, workload: Workload) -> Template:
        if workload not in self._templates:
            template = self._templates[workload] = Template(workload, self.factory)
            if not workload.is_applied and (pods := _active(workload.pods)):
                model = self._of_latest_revision(pods)
                template.take_revision_of(model)
                template.copy_injected_containers(model, template)
        return self._templates[workload]

    def is_reconciled(self, workload: Workload) -> bool:
        """Whether the input already shows what the workload's controller has done."""
        # A Job manifest from `kubectl create job --from` names its CronJob, yet runs by itself.
        follows_owner = workload.manifest.dumped or workload.kind is REPLICA_SET
        if follows_owner and self.ownership.is_owned(workload):
            return True
        if workload.is_applied or workload.scaled_to is not None:
            return False
        if workload.pods or self.inventory.is_in_cluster(workload.manifest):
            return True
        if not self.inventory.pods or workload.is_dry_run:
            return False
        # The dump has pods, but none of this workload's. Its status tells whether it should.
        counters = ("replicas", "active", "currentNumberScheduled")
        return not any(dig(workload.document, "status", name) for name in counters)

    def warn_of_missing_pods(self, workload: Workload) -> None:
        """A dump is taken as it is, even if pods were left out of it or its count was edited."""
        inventory = self.inventory
        if workload.kind not in (DEPLOYMENT, STATEFUL_SET) or inventory.is_in_cluster(
            workload.manifest
        ):
            return
        wanted = workload.count_if_observed()
        if wanted > workload.pods_found:
            inventory.warnings.add(
                "a dump is taken as it is, though this has fewer pods in the input than it wants: "
                "scale it to add them",
                workload.manifest,
            )

    def check_totals(self, workloads: Iterable[Workload], nodes: int) -> None:
        """Refuse an absurd count before any time is spent on it."""
        total = 0
        for workload in workloads:
            total += nodes if workload.kind is DAEMON_SET else workload.replicas
            if total > MAX_MADE_PODS:
                raise InputError(
                    f"{workload.manifest}: with this, workloads would make more than the limit "
                    f"of {MAX_MADE_PODS:,} pods"
                )

    def reconcile(self, workload: Workload, nodes: Sequence[NodeObject]) -> Made:
        """Remove pods that are outdated or too many, and make those that are missing."""
        template = self.template(workload)
        pods = _active(workload.pods)
        if workload.is_applied and workload.kind not in (JOB, CRON_JOB):
            pods = self._without_outdated(template, pods)
        if workload.kind is DAEMON_SET:
            by_name = {node.name: node for node in nodes}
            homes = {daemon_node(pod): pod for pod in pods}
            for name, pod in homes.items():
                if name in by_name and not template.should_run_on(by_name[name], running=True):
                    self._remove(workload, [pod])
            return self.daemons(workload, [node for node in nodes if node.name not in homes])
        if workload.kind is STATEFUL_SET:
            start = workload.spec.ordinals.start
            wanted = range(start, start + workload.replicas)
            self._remove(workload, [pod for pod in pods if ordinal_of(pod) not in wanted])
            # The replacement of a terminating pod has its name, so it cannot exist yet.
            present = {ordinal_of(pod) for pod in workload.pods}
            return self._record(workload, (template.ordinal(i) for i in wanted if i not in present))
        self._remove(workload, _first_to_delete(pods, len(pods) - workload.replicas))
        return self.more(workload, max(0, workload.replicas - len(pods)), record=True)

    def more(self, workload: Workload, count: int, *, record: bool = False) -> Made:
        """Further pods, as if the workload were scaled up by `count`. With `record`, they count
        as its pods from now on."""
        template = self.template(workload)
        if workload.kind is DAEMON_SET:
            raise InputError(f"{workload} has one pod on each node, and cannot be given more")
        batches: Iterable[Made]
        if workload.kind is STATEFUL_SET:
            batches = map(template.ordinal, self._free_indexes(workload, count))
        elif workload.spec.completion_mode == "Indexed":
            batches = map(template.indexed, self._free_indexes(workload, count))
        else:
            batches = [self._replica_set(template), template.replicas(count)]
        return (
            self._record(workload, batches) if record else [e for batch in batches for e in batch]
        )

    def scale(self, name: str, replicas: int) -> Workload:
        """Set the count that `reconcile` will aim for."""
        workload = find_workload(self.ownership.workloads, name, self.inventory.namespace)
        if workload.kind is DAEMON_SET:
            raise InputError(f"{name} has one pod on each node, and cannot be scaled")
        if self.ownership.is_owned(workload):
            raise InputError(f"{name} is controlled by another workload: scale that instead")
        if not 0 <= replicas <= MAX_MADE_PODS:
            raise InputError(f"{name} can be scaled to between 0 and {MAX_MADE_PODS:,} pods")
        workload.scaled_to = replicas
        if workload.replicas < replicas:
            self.inventory.warnings.add(
                f"{workload} is scaled to {replicas:,} but runs {workload.replicas:,} at a time: "
                "a Job runs no more pods than it has completions left, and none while suspended"
            )
        return workload

    def daemons(self, workload: Workload, nodes: Sequence[NodeObject]) -> Made:
        template = self.template(workload)
        return self._record(
            workload, (template.daemon(n) for n in nodes if template.should_run_on(n))
        )

    def _record(self, workload: Workload, batches: Iterable[Made]) -> Made:
        made = [each for batch in batches for each in batch]
        workload.pods += pods_in(made)
        return made

    def _remove(self, workload: Workload, pods: list[Pod]) -> None:
        if pods:
            self.removed.update(pod.uid for pod in pods)
            workload.pods = [pod for pod in workload.pods if pod.uid not in self.removed]

    def _without_outdated(self, template: Template, pods: list[Pod]) -> list[Pod]:
        """The pods that stay when a manifest is applied over them."""
        workload, spec = template.workload, template.workload.spec
        if not pods:
            return pods
        before = template
        if workload.running:
            before = Template(workload.running, self.factory)
            before.revision, before.owner = template.revision, template.owner
            current = pods if same_template(before.admitted(), template.admitted()) else []
        else:
            current = [pod for pod in pods if self._matches_template(workload, pod)]
        if current:
            template.take_revision_of(self._of_latest_revision(current))
        if current or workload.running:
            template.copy_injected_containers(self._of_latest_revision(current or pods), before)
        rolls = workload.kind in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET)
        if not rolls or spec.paused or spec.update_strategy.type == "OnDelete":
            return pods
        held_back = spec.ordinals.start + spec.update_strategy.rolling_update.partition
        staying = {pod.uid for pod in current}
        if workload.kind is STATEFUL_SET:
            staying |= {pod.uid for pod in pods if ordinal_of(pod) < held_back}
        self._remove(workload, [pod for pod in pods if pod.uid not in staying])
        return [pod for pod in pods if pod.uid in staying]

    def _matches_template(self, workload: Workload, pod: Pod) -> bool:
        template = self.template(workload)
        given = workload.template_labels
        added = {*template.admitted()["metadata"]["labels"], POD_NAME, POD_INDEX} - given.keys()
        admitted = template.admitted({key: pod.labels[key] for key in added if key in pod.labels})
        admitted["metadata"]["labels"] = given
        if workload.kind is DAEMON_SET:
            pin_to(admitted["spec"], daemon_node(pod))
        return could_have_made(admitted, pod)

    def _of_latest_revision(self, pods: list[Pod]) -> Pod:
        def recency(pod: Pod) -> tuple[int, float]:
            return self.ownership.revision_of(pod), _created(pod)

        return max(pods, key=recency)

    def _free_indexes(self, workload: Workload, count: int) -> Iterator[int]:
        if workload.kind is STATEFUL_SET:
            used = {ordinal_of(pod) for pod in workload.pods}
        else:
            indexes = (pod.metadata.annotations.get(COMPLETION_INDEX, "") for pod in workload.pods)
            used = {int(index) for index in indexes if index.isdecimal()}
        start = self._next_index.get(workload, workload.spec.ordinals.start)
        for index in islice((i for i in counting(start) if i not in used), count):
            self._next_index[workload] = index + 1
            yield index

    def _replica_set(self, template: Template) -> Made:
        """Default spreading finds a Deployment's pods by their ReplicaSet's selector."""
        workload, owner = template.workload, template.owner
        key = workload.namespace, owner["name"]
        exists = workload in self._with_replica_set or key in self.inventory.manifests[REPLICA_SET]
        if workload.kind is not DEPLOYMENT or exists:
            return []
        self._with_replica_set.add(workload)
        selector: dict[str, Any] = dict(workload.spec.selector or {})
        revision = {TEMPLATE_HASH: template.revision}
        selector["matchLabels"] = selector.get("matchLabels", {}) | revision
        metadata = {
            "namespace": workload.namespace,
            "name": owner["name"],
            "uid": owner.get("uid", ""),
            "labels": workload.template_labels | revision,
            "ownerReferences": [owner_reference(DEPLOYMENT, workload.name, workload.uid)],
        }
        replica_set = REPLICA_SET.convert({"metadata": metadata, "spec": {"selector": selector}})
        return [(REPLICA_SET, replica_set)]


def _active(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.terminating]


def _created(pod: Pod) -> float:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else float("inf")


def _first_to_delete(pods: list[Pod], count: int) -> list[Pod]:
    """Those that go first on scaling down: unbound, not ready, of low deletion cost, on a node
    with many replicas, and then the newest."""
    neighbours = Counter(pod.node_name for pod in pods)

    def need(pod: Pod) -> tuple[Any, ...]:
        cost = pod.metadata.annotations.get("controller.kubernetes.io/pod-deletion-cost", "")
        return (
            bool(pod.node_name),
            pod.status.phase == "Running",
            is_ready(pod),
            int(cost) if cost.removeprefix("-").isdecimal() and len(cost) < 12 else 0,
            -neighbours[pod.node_name],
            -_created(pod),
        )

    return sorted(pods, key=need)[:count] if count > 0 else []

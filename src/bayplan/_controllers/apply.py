"""Puts what was read into a World: a dump as it is, and manifests as `kubectl apply` would."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from bayplan._errors import InputError
from bayplan._kubelet import PodScript
from bayplan._manifests.catalog import (
    AUTOSCALER,
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    NODE_POOL,
    WORKLOADS,
)
from bayplan._manifests.inventory import Inventory, decode
from bayplan._manifests.manifest import (
    MAX_MADE_PODS,
    NAME_LABEL,
    Key,
    Manifest,
    as_stored,
    error_context,
)
from bayplan._manifests.nodepool import pools_in
from bayplan._manifests.pod_sets import Expansion
from bayplan._manifests.pod_validation import check_pod
from bayplan._manifests.workload import Workload
from bayplan._manifests.workload_index import Workloads, autoscalers_in, in_pods
from bayplan._objects import (
    DISRUPTION_BUDGET,
    KINDS,
    NAMESPACE,
    NODE,
    POD,
    REPLICA_SET,
    RESOURCE_CLAIM,
    STATEFUL_SET,
    VOLUME_CLAIM,
    Doc,
    Kind,
    Pod,
    dig,
)
from bayplan._objects.pod_facts import daemon_node, is_mirror, stays_with_node
from bayplan._world.admission import policies_in
from bayplan._world.api import renamed
from bayplan._world.journal import Finding, Objection
from bayplan._world.quotas import counted_in, quotas_in
from bayplan._world.world import World

from .attachments import AttachDetachController
from .cluster_autoscaler import ClusterAutoscaler
from .disruption import DisruptionController, read_budget
from .karpenter import Karpenter
from .nodes import NodeController
from .replica_set import Vacancy, refusal_finding
from .resource_claims import ResourceClaimController, claim_templates_in
from .templates import could_have_made, needs_new_pod
from .volumes import VolumeController
from .workloads import WorkloadManager

CONTROLLERS = (
    WorkloadManager,
    DisruptionController,
    VolumeController,
    AttachDetachController,
    ResourceClaimController,
    NodeController,
    Karpenter,
    ClusterAutoscaler,
)
"""Those that every World runs, in the order in which they hear of a change."""
_NO_NAMESPACE = (
    "the cluster lacks it, so it is taken to be created first, with no quota or other policy; "
    "until then, the API server refuses all that is in it"
)
_POD_CANNOT_CHANGE = (
    "the API server would refuse this: a pod's containers, requests and rules on where to go "
    "cannot be changed: the running object has to be deleted first"
)


class InvalidManifestError(InputError):
    """The API server would refuse the object, and no pod can be made of it."""

    def __init__(self, subject: str, message: str) -> None:
        super().__init__(message)
        self.finding = Finding("Invalid", "error", subject, message)


class _PodManifest(NamedTuple):
    manifest: Manifest
    document: Doc
    """Without name and node, and shared with the pods that differ in nothing else."""
    node_name: str


class Application:
    """The constructor checks the whole input and changes nothing, so `apply` cannot fail."""

    def __init__(
        self,
        world: World,
        given: Inventory,
        scale: Mapping[str, int],
        *,
        hpas_at_maximum: bool = False,
    ) -> None:
        self._world, self._given = world, given
        self._manager = world.controller(WorkloadManager)
        self._nodes = world.controller(NodeController)
        self._objects: dict[Kind[Any], list[Any]] = {}
        self._submissions: list[tuple[Manifest, Callable[[], Objection | None]]] = []
        """The objects that have to pass admission, each with the call that submits it."""
        for kind in dict.fromkeys([*KINDS, *world.scheduler.kinds]):
            if kind is not POD and kind is not DISRUPTION_BUDGET:
                self._decode(kind)
        self._pools = pools_in(given)
        self._policies, self._quotas = list(policies_in(given)), list(quotas_in(given))
        limited = world.quotas.namespaces | {quota.namespace for quota in self._quotas}
        self._counted = list(counted_in(given, limited))
        self._claim_templates = dict(claim_templates_in(given))
        self._budgets = [read_budget(manifest) for manifest in given[DISRUPTION_BUDGET]]
        self._pods = self._read_pods()
        self._custom = Expansion([given, world.inventory])
        self._autoscalers = list(autoscalers_in(given, self._custom.pod_sets))
        manifests = (manifest for kind in WORKLOADS for manifest in given[kind])
        self.workloads = [*map(Workload, manifests), *self._custom.pod_sets]
        self.workloads.sort(key=lambda each: each.manifest.position)
        self._unscaled: list[tuple[str, Manifest | None]] = []
        self._scale = (self._maximums() if hpas_at_maximum else {}) | self._read_scale(scale)
        self._check_workloads()
        for manifest in given[NODE_POOL]:
            if manifest.name in self._nodes.pools.described:
                raise InputError(f"{manifest}: is there already; give the new pool another name")

    def check_scripts(self) -> None:
        """In a timed World, `apply` would fail halfway on an annotation that cannot be read."""
        templates = [(each.manifest, each.spec.template) for each in self.workloads]
        for manifest, document in (*templates, *(each[:2] for each in self._pods)):
            with error_context(manifest):
                PodScript.of(POD.convert({"metadata": {}} | document))
        for node in self._objects[NODE]:
            self._nodes.machine_of(node)

    def apply(self) -> None:
        """What runs comes first, so that admission and the controllers find it there."""
        world, given, api = self._world, self._given, self._world.api
        for manifest, fault in given.invalid:
            world.doubt("Invalid", fault, manifest.short_name, manifest)
        for policy in self._policies:
            world.admission.set_policy(*policy)
        world.controller(ResourceClaimController).templates |= self._claim_templates
        for kind, objects in self._objects.items():
            for each in objects if kind is not NODE else ():
                api.put(kind, each)
        self._nodes.pools.describe(self._pools)
        for pool in self._pools.values():
            pool.warn(world.warnings)
        stored = {each.name for each in given[NODE] if each.dump}
        self._nodes.join([(n, []) for n in self._objects[NODE] if n.name in stored], dumped=True)
        queued = self._add_dumped_pods()
        self._manager.add(self.workloads)
        new = [each for each in self.workloads if not each.manifest.dump]
        finished = (pod for pod in given.pods.values() if pod.finished)
        world.quotas.add(self._quotas, finished, self._counted, new)
        for manifest, old, applied in self._counted:
            if applied and (refusal := world.quotas.admit(manifest.kind, applied, old)):
                self._refused(manifest.short_name, refusal)
        disruption = world.controller(DisruptionController)
        for budget, status in self._budgets:
            disruption.add(budget, status)
        self._add_namespaces()

        new_nodes = [(node, list[Any]()) for node in self._objects[NODE] if node.name not in stored]
        self._nodes.join(new_nodes)
        for name, pool in self._pools.items():
            self._nodes.join(made := self._nodes.new_nodes(name, pool.spec.count))
            new_nodes += made
        for manifest, submit_object in self._submissions:
            if refusal := submit_object():
                self._refused(manifest.short_name, refusal)
        queued += ((pod.manifest.position, partial(self._submit, pod)) for pod in self._pods)
        for _, submit in sorted(queued, key=itemgetter(0)):
            submit()
        self._start_workloads([node for node, _ in new_nodes if api.find(NODE, node.name)])
        if self._policies or self._quotas:
            self._manager.retry_refused()
        world.reconcile()
        disruption.count([budget for budget, _ in self._budgets])
        for why, autoscaler in self._unscaled:
            world.warnings.add(f"--hpa max has no effect, as {why}", autoscaler)
        for warning in self._custom.warnings:
            world.warnings.add(*warning)
        for manifest, reason, why in self._custom.doubts:
            world.doubt(reason, why, manifest.short_name, manifest)

    # Checking

    def _decode(self, kind: Kind[Any]) -> None:
        objects = self._objects[kind] = []
        given, world = self._given, self._world
        volumes = world.controller(VolumeController)
        for manifest in given[given.catalog.canonical(kind)]:
            decoded = decode(manifest, kind, given)
            old = (
                kind is VOLUME_CLAIM and manifest.running and decode(manifest.running, kind, given)
            )
            if kind is VOLUME_CLAIM and not manifest.dump:
                submit = partial(volumes.create_claim, as_stored(manifest), manifest)
                self._submissions.append((manifest, submit))
            elif kind is RESOURCE_CLAIM and not (manifest.dump or decoded.status.allocation):
                create = world.controller(ResourceClaimController).create_claim
                self._submissions.append((manifest, partial(create, decoded)))
            elif kind is REPLICA_SET and not manifest.dump:
                self._submissions.append((manifest, partial(self._create_replica_set, decoded)))
            elif old and old.size < decoded.size:
                objects.append(old)
                self._submissions.append((manifest, partial(volumes.grow_claim, decoded, manifest)))
            else:
                objects.append(decoded)

    def _read_pods(self) -> list[_PodManifest]:
        """Generated files repeat one pod under many names and nodes, so it is checked once."""
        checked: dict[bytes, Doc] = {}
        pods = []
        for manifest in self._given[POD]:
            document = manifest.document()
            del document["metadata"]["name"]
            node_name = dig(document, "spec", "nodeName")
            if isinstance(node_name, str):
                del document["spec"]["nodeName"]
            if (written := msgspec.json.encode(document)) not in checked:
                with _validating(f"{manifest.namespace}/{manifest.name}"), error_context(manifest):
                    check_pod(document)
                checked[written] = document
            pods.append(_PodManifest(manifest, checked[written], node_name or ""))
        return pods

    def _read_scale(self, scale: Mapping[str, int]) -> dict[Workload, int]:
        known, counts = Workloads(self.workloads if scale else ()), dict[Workload, int]()
        for name, replicas in scale.items():
            workload = known.named(name, self._world.namespace)
            if workload.kind is DAEMON_SET:
                raise InputError(f"{name} has one pod on each node, and cannot be scaled")
            if known.owner_of(workload):
                raise InputError(f"{name} is controlled by another workload: scale that instead")
            if not 0 <= replicas <= MAX_MADE_PODS:
                raise InputError(f"{name} can be scaled to between 0 and {MAX_MADE_PODS:,} pods")
            if workload in counts:
                raise InputError(f"--scale names {workload} twice")
            if not (pods := in_pods(workload, replicas)):
                raise InputError(f"{workload} has a fixed number of pods, and cannot be scaled")
            counts |= pods
        return counts

    def _maximums(self) -> dict[Workload, int]:
        if not self._autoscalers:
            if not self._given.knows_all(AUTOSCALER):
                raise InputError("--hpa max: the input has no HorizontalPodAutoscalers")
            self._unscaled.append(("the cluster has no HorizontalPodAutoscalers", None))
        known, counts = Workloads(self.workloads), dict[Workload, int]()
        for name, bounds, manifest in self._autoscalers:
            workload = known.by_name.get(name)
            if workload is None or workload.kind is DAEMON_SET or known.owner_of(workload):
                self._unscaled.append(
                    ("its target is not in the input, or not its to scale", manifest)
                )
            elif workload.given_replicas != 0:  # An autoscaler leaves a count of 0 alone.
                counts[workload] = max(bounds.max_replicas, counts.get(workload, 0))
        return counts

    def _check_workloads(self) -> None:
        """An absurd count is refused before any time is spent on it."""
        nodes = len(self._world.api.objects[NODE]) + len(self._objects[NODE])
        nodes += sum(pool.spec.count for pool in self._pools.values())
        floors = {name: bounds.min_replicas for name, bounds, _ in self._autoscalers}
        total = 0
        for workload in self.workloads:
            if str(workload) in self._world.workloads.by_name:
                raise InputError(f"{workload.manifest}: is there already; remove it first")
            if workload.is_applied or not self._given.pods or workload in self._scale:
                if not self._given.is_in_cluster(workload.manifest) or workload.is_applied:
                    workload.spec  # noqa: B018 - one that cannot be read is bad input, not invalid
                    with _validating(str(workload)):
                        workload.check()
                wanted = self._manager.wanted_pods(workload, nodes * (workload.kind is DAEMON_SET))
                total += self._scale.get(workload, max(wanted, floors.get(str(workload), 0)))
            if total > MAX_MADE_PODS:
                raise InputError(
                    f"{workload.manifest}: with this, workloads would make more than the limit "
                    f"of {MAX_MADE_PODS:,} pods"
                )

    # Applying

    def _add_dumped_pods(self) -> list[tuple[int, Callable[[], None]]]:
        """Gives what has to wait until policies and claims are there, with its place in the input:
        pending pods need claims, and in a World that has started they are queued in order."""
        queued: list[tuple[int, Callable[[], None]]] = []
        world, api, given = self._world, self._world.api, self._given
        pods, keys, uids = [], [], set()
        for position, (key, pod) in zip(given.positions, given.pods.items(), strict=True):
            if pod.uid in uids:  # A dumped pod was copied and given another name.
                pod = renamed(pod, pod.name, f"{pod.uid}/{pod.key}")
            uids.add(pod.uid)
            if not api.holds_pending_pods and pod.node_name:
                api.put(POD, pod)
            elif not api.holds_pending_pods:
                queued.append((position, partial(api.put, POD, pod)))
            elif pod.finished:
                world.note_finished(pod, pod.status.phase)
            elif world.timed and (arrival := self._arrival(pod, f"Pod {pod.key}")):
                world.on_arrival(arrival, partial(_put_dated, world, pod))
            else:
                pods.append(world.dated(pod))
                keys.append(key)
                if not pod.node_name:
                    world.queue_positions[pod.uid] = position
        api.load(POD, pods, keys)
        provide = world.controller(ResourceClaimController).provide
        queued += (
            (-1, partial(provide, p)) for p in pods if p.spec.resource_claims and not p.node_name
        )
        return queued

    def _add_namespaces(self) -> None:
        """Every namespace that is in use has an object, with its name as a label."""
        given, api = self._given, self._world.api
        keys: list[Key] = [*given.pods, *given.manifests[POD], (given.namespace, "")]
        used = {namespace for namespace, _ in keys} | {each.namespace for each in self.workloads}
        applied = {m.namespace for kind in (POD, *WORKLOADS) for m in given[kind] if not m.dumped}
        for name in sorted(used):
            if api.find(NAMESPACE, name) is None:
                if given.has_cluster and given.knows_all(NAMESPACE) and name in applied:
                    self._world.warnings.add(_NO_NAMESPACE, f"Namespace {name}")
                metadata = {"name": name, "labels": {NAME_LABEL: name}}
                api.put(NAMESPACE, NAMESPACE.convert({"metadata": metadata}))

    def _create_replica_set(self, replica_set: Any) -> Objection | None:
        if (refusal := self._world.quotas.refusal(REPLICA_SET, replica_set)) is None:
            self._world.api.put(REPLICA_SET, replica_set)
        return refusal

    def _submit(self, given: _PodManifest) -> None:
        arrival = 0.0
        if self._world.timed:
            pod = self._world.admission.admit(given.document).pod.on(given.node_name)
            arrival = self._arrival(pod, f"Pod {given.manifest.namespace}/{given.manifest.name}")
        # Over a dump, a pod that names its node is a new one. Elsewhere it tells what runs there.
        is_new = not given.node_name or (bool(self._given.pods) and "status" not in given.document)
        self._world.on_arrival(arrival, partial(_create_pod, self._world, given, is_new))

    def _start_workloads(self, new_nodes: list[Any]) -> None:
        world, manager = self._world, self._manager
        manager.scaled |= {str(workload): count for workload, count in self._scale.items()}
        for name, bounds, manifest in self._autoscalers:
            manager.autoscalers[name] = bounds
            workload = world.workloads.by_name.get(name)
            # A dumped workload is left as it is, unless new bounds move its count.
            if workload and not (manifest.dumped or workload.is_applied or name in manager.scaled):
                wanted = manager.wanted_pods(workload)
                if workload.given_replicas not in (None, wanted):
                    manager.scaled[name] = wanted
        for workload, count in self._scale.items():
            if (running := manager.wanted_pods(workload)) < count:
                world.warnings.add(
                    f"{workload} is scaled to {count:,} but runs {running:,} at a time: a Job runs "
                    "no more pods than it has completions left, and none while suspended"
                )
        for workload in self.workloads:
            if manager.is_behind(workload, self._given):
                self._start(workload)
            elif workload.kind is DAEMON_SET:
                manager.daemon_sets.append(workload)
                manager.nodes_joined(new_nodes, only=workload)
            elif workload.kind in (DEPLOYMENT, STATEFUL_SET):
                self._warn_of_missing_pods(workload)

    def _start(self, workload: Workload) -> None:
        world, arrival = self._world, 0.0
        if workload.kind is REPLICA_SET:
            if not world.api.find(REPLICA_SET, workload.name, workload.namespace):
                return None  # A quota has refused it.
        elif not workload.manifest.dump:
            if refusal := world.quotas.admit(workload.kind, workload):
                return self._refused(str(workload), refusal)
            is_due = workload.kind is CRON_JOB and not workload.why_idle
            if is_due and (refusal := world.quotas.admit(JOB, workload)):
                return self._refused(str(workload), refusal, "its Job")
        if world.timed:
            template = self._manager.controller_for(workload).template
            arrival = self._arrival(POD.convert(template.pod()), workload.manifest)
        return world.on_arrival(arrival, partial(self._manager.start, workload))

    def _warn_of_missing_pods(self, workload: Workload) -> None:
        """A dump is taken as it is, even if pods were left out of it or its count was edited."""
        if self._given.is_in_cluster(workload.manifest):
            return
        spec, status = workload.counts.spec, workload.counts.status
        if status.observed_generation and (spec.replicas or 0) > self._manager.pod_count(workload):
            self._world.warnings.add(
                "a dump is taken as it is, though this has fewer pods in the input than it wants: "
                "scale it to add them",
                workload.manifest,
            )

    def _arrival(self, pod: Pod, about: object) -> float:
        """A pod that belongs to one node comes no earlier than that node."""
        with error_context(about):
            own = PodScript.of(pod).arrival
        node = pod.node_name or (daemon_node(pod) if stays_with_node(pod) else "")
        return max(own, self._nodes.arrivals.get(node, 0))

    def _refused(self, subject: str, refusal: Objection, what: str = "it") -> None:
        message = f"the API server would refuse {what}: {refusal.message}"
        self._world.journal.add_finding(refusal.reason, "error", subject, message)


@contextmanager
def _validating(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InvalidManifestError(subject, str(error)) from None


def _put_dated(world: World, pod: Pod) -> None:
    world.api.put(POD, world.dated(pod))


def _create_pod(world: World, given: _PodManifest, is_new: bool) -> None:
    manifest, document, node_name = given
    admitted, key = world.admission.admit(document), f"{manifest.namespace}/{manifest.name}"
    if running := world.api.find(POD, manifest.name, manifest.namespace):
        dumped = world.inventory.pods.get(manifest.key)
        is_dumped = dumped and dumped.metadata is running.metadata and world.api.holds_pending_pods
        if is_dumped:
            wanted = world.admission.named(admitted, manifest.name, node_name)
            if could_have_made(wanted, running):
                return
            if needs_new_pod(wanted, running):
                world.doubt("Invalid", _POD_CANNOT_CHANGE, key, manifest)
        world.api.remove(POD, running)
    if admitted.pod.finished and world.api.holds_pending_pods:
        finished = world.admission.named(admitted, manifest.name, node_name)
        world.note_finished(finished, finished.status.phase)
        return
    if refusal := not is_mirror(admitted.pod) and world.refusal(admitted, node_name):
        if is_new:
            if controller := world.controller(WorkloadManager).controller_of(admitted.pod):
                controller.is_changed = True
                controller.open(Vacancy(admitted.pod, controller.place_of(admitted.pod)))
            else:
                world.journal.findings[refusal_finding(refusal, key, 1)] = None
            return
        if world.api.find(NODE, node_name):
            doubt = (
                f"it is taken to be running, but a new pod like it would fail: {refusal.message}"
            )
            world.doubt(refusal.reason, doubt, key, manifest)
    is_running = not is_new or is_mirror(admitted.pod)  # A mirror stands for a pod that runs.
    pod = world.create_pod(admitted, manifest.name, manifest, node_name, is_running=is_running)
    if world.api.holds_pending_pods and not node_name:
        world.queue_positions[pod.uid] = manifest.position

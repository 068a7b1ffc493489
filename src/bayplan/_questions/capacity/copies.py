"""How many more copies of a pod fit: they are really placed, until one is not."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import starmap

import numpy as np

from bayplan._cluster import Mask, Nodes
from bayplan._controllers.autoscaler import autoscalers_of
from bayplan._controllers.templates import pod_like
from bayplan._controllers.workloads import WorkloadManager
from bayplan._errors import InputError
from bayplan._manifests.catalog import DAEMON_SET
from bayplan._manifests.manifest import MAX_MADE_PODS
from bayplan._manifests.workload import Workload
from bayplan._objects import POD, VOLUME_CLAIM, Pod, named_claims
from bayplan._objects.pod_facts import stays_with_node
from bayplan._wording import counted, some
from bayplan._world.journal import LaunchedNode, Objection, Record
from bayplan._world.world import World

from ..explain.dry_run import dry_run
from ..lookup import subject_named

_FIRST_BATCH, _LARGEST_BATCH = 64, 1000
MOST_IN_ENDLESS_ROOM = 10_000
"""Where resources leave room beyond the limit, other rules have so many copies to end the count."""
# The scheduler itself enforces ReadWriteOncePod, so that needs no warning either.
_SHAREABLE = {"ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"}


class ReasonCount(Record, frozen=True):
    reason: str
    node_count: int


class NodeCopies(Record, frozen=True):
    name: str
    copies: int


class Copies(Record, frozen=True):
    subject: str
    requests: Mapping[str, int]
    """Of each copy."""
    existing: int
    """The subject's own pods that have a node. They are not counted as copies."""
    copies: int
    copies_without_quota: int
    """What the nodes could take. It is more than `copies` if a quota runs out first."""
    quota_message: str
    """Which quota that is, and why."""
    exhausted: tuple[ReasonCount, ...]
    """What ran out on the nodes that suit the pod, commonest first."""
    ruled_out: tuple[ReasonCount, ...]
    """Why other nodes do not suit it, however empty."""
    message: str
    """Why the next copy would be Pending."""
    nodes: tuple[NodeCopies, ...]
    """Where the copies would go, the node with most first."""
    warnings: tuple[str, ...]
    launched: tuple[LaunchedNode, ...] = ()

    @property
    def fits(self) -> bool:
        return self.copies > 0


def count_copies(world: World, named: str) -> Copies:
    world.settle("Placing pending pods")
    subject = subject_named(world, named)
    name = subject.key if isinstance(subject, Pod) else str(subject)
    if stays_with_node(subject) if isinstance(subject, Pod) else subject.kind is DAEMON_SET:
        raise InputError(f"{name} is a daemon: it has one pod on each node, and no more")
    of_workload = (p for p in world.api.objects[POD].values() if world.workloads.of(p) is subject)
    own = [subject] if isinstance(subject, Pod) else of_workload
    existing = sum(bool(pod.node_name) and not pod.terminating for pod in own)
    warnings, pending = list(world.all_warnings()), [pod.key for pod in world.pending_pods()]
    if pending:
        warnings.append(
            f"{counted(len(pending), 'pod')} cannot be placed even without copies: {some(pending)}"
        )
    with world.progress("Placing copies", None):
        placed, last, refusal, admitted = _fill(world, _copies_of(world, subject), name)
    copies = placed[:admitted]
    exhausted = ruled_out = tuple[ReasonCount, ...]()
    if refusal and refusal.reason != "Quota":
        message = f"the API server would refuse it: {refusal.message}"
    else:
        message, used = world.why_pending(last), {pod.node_name for pod in placed}
        exhausted, ruled_out = _reasons(world, last, used)
        warnings += _shared_disks(world, last, len(used))
    return Copies(
        name,
        dict(last.requests),
        existing,
        len(copies),
        len(placed),
        refusal.message if refusal and len(copies) < len(placed) else "",
        exhausted,
        ruled_out,
        message,
        tuple(starmap(NodeCopies, Counter(pod.node_name for pod in copies).most_common())),
        tuple(dict.fromkeys((*warnings, *world.warnings.lines()))),
        tuple(world.journal.launched),
    )


def _copies_of(world: World, subject: Pod | Workload) -> Iterator[tuple[Pod, Objection | None]]:
    """Creates a copy at each step. One that is refused is not created, and is tried again next."""
    workload = world.workloads.of(subject) if isinstance(subject, Pod) else subject
    if isinstance(subject, Pod) and not (workload and workload.spec.volume_claim_templates):
        admitted = world.admission.admit(pod_like(subject, world.admission), is_copy=True)
        while True:
            if refusal := world.refusal(admitted):
                yield admitted.pod, refusal
            else:
                name = world.admission.unused_name(subject.namespace, f"{subject.name}-")
                yield world.create_pod(admitted, name, subject.key), None
    assert workload
    controller, last = world.controller(WorkloadManager).controller_for(workload), None
    for vacancy in controller.further_vacancies():
        if vacancy is not last:
            last, admitted = vacancy, controller.admitted(vacancy)
        if admitted.pod.node_name:
            raise InputError(f"{workload} sets nodeName, so the scheduler has no say in its pods")
        while refusal := controller.prepare(vacancy) or world.refusal(admitted):
            yield admitted.pod, refusal
        yield controller.create(vacancy, admitted), None


def _fill(
    world: World, copies: Iterator[tuple[Pod, Objection | None]], name: str
) -> tuple[list[Pod], Pod, Objection | None, int | None]:
    """The copies that got a node, and the first that did not. Then the first refusal, if any, and
    how many copies came before it. Quotas are lifted from there on, to see what the nodes hold."""
    placed: list[Pod] = []
    first_refusal, admitted, size = None, None, _FIRST_BATCH
    while len(placed) < MAX_MADE_PODS:
        batch: list[Pod] = []
        while len(batch) < size:
            pod, refusal = next(copies)
            if refusal is None:
                batch.append(pod)
            elif refusal.reason != "Quota":
                return [], pod, refusal, 0
            else:
                first_refusal, admitted = refusal, len(placed) + len(batch)
                world.quotas.lift()
        world.guard.cluster_changed()
        launched = len(world.journal.launched)
        world.wait(world.run_until())
        current = [world.api.current(pod) or pod for pod in batch]
        placed += (pod for pod in current if pod.node_name)
        if left_over := next((pod for pod in current if not pod.node_name), None):
            return placed, left_over, first_refusal, admitted
        _refuse_endless_pools(world, world.journal.launched[launched:], name)
        if len(placed) >= MOST_IN_ENDLESS_ROOM:
            _refuse_endless_room(world, placed, name)
        size = min(2 * size, _LARGEST_BATCH)
    raise InputError(f"more than {MAX_MADE_PODS:,} copies of {name} fit, and the count stops there")


def _refuse_endless_room(world: World, placed: list[Pod], name: str) -> None:
    """Simulated and virtual nodes may claim to hold millions of pods."""
    nodes = Nodes(world.scheduler.cluster).only({pod.node_name for pod in placed[-_LARGEST_BATCH:]})
    requests = {**placed[-1].requests, "pods": 1}
    room = np.minimum.reduce([nodes.free(resource) // size for resource, size in requests.items()])
    if len(placed) + sum(room.tolist()) > MAX_MADE_PODS:
        raise InputError(
            f"{len(placed):,} copies of {name} fit, and the count stops there, as the nodes have "
            f"room for more than the limit of {MAX_MADE_PODS:,}: give the pod requests, or the "
            "nodes fewer allocatable pods"
        )


def _refuse_endless_pools(world: World, launched: list[LaunchedNode], name: str) -> None:
    autoscalers = {each.name: each for each in autoscalers_of(world)}
    for node in launched:
        if not autoscalers[node.autoscaler].has_limit(node.pool):
            raise InputError(
                f"there is no end to the copies of {name}, as {node.autoscaler}'s pool {node.pool} "
                "has no limit: give it one, or ask about a number of replicas with simulate --scale"
            )


def _reasons(
    world: World, pod: Pod, used: set[str]
) -> tuple[tuple[ReasonCount, ...], tuple[ReasonCount, ...]]:
    if isinstance(found := world.wait(dry_run(world.scheduler, pod)), str):
        return (), ()  # The pod's own message tells why it has had no cycle.
    diagnosis = found.diagnosis
    suited = diagnosis.resolvable | np.array(
        [node.name in used for node in diagnosis.nodes], np.bool_
    )

    def among(nodes: Mask) -> tuple[ReasonCount, ...]:
        counts: Counter[str] = Counter()
        for rejection in diagnosis.rejections:
            counts[rejection.reason] += int(np.count_nonzero(rejection.first & nodes))
        return tuple(ReasonCount(reason, count) for reason, count in (+counts).most_common())

    return among(suited), among(~suited)


def _shared_disks(world: World, pod: Pod, nodes: int) -> Iterator[str]:
    """The scheduler lets pods on several nodes claim one disk. Attaching it is what fails."""
    api = world.api
    for name in named_claims(pod) if nodes else ():
        claim = api.find(VOLUME_CLAIM, name, pod.namespace)
        if claim and not _SHAREABLE.intersection(claim.spec.access_modes):
            users = (p for p in api.objects[POD].values() if p.namespace == pod.namespace)
            if len({p.node_name for p in users if name in named_claims(p)} - {""}) > 1:
                yield (
                    f"the copies share the ReadWriteOnce claim {name}: they get nodes, but only "
                    "those on one node can start"
                )

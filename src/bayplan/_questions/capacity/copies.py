"""How many more copies of a pod fit: they are really placed, until one is not."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import starmap

import numpy as np

from bayplan._cluster import Mask
from bayplan._errors import InputError
from bayplan._framework import SchedulingError
from bayplan._manifests import DAEMON_SET, MAX_MADE_PODS, Workload
from bayplan._objects import POD, VOLUME_CLAIM, Pod, named_claims
from bayplan._objects.storage import PersistentVolumeClaim
from bayplan._questions.journal import pending_pods, placement
from bayplan._questions.layout import stays_with_node
from bayplan._questions.lookup import subject_named
from bayplan._questions.results import Record
from bayplan._questions.scene import Scene
from bayplan._wording import counted, some

from .no_preemption import without_preemption

_FIRST_BATCH, _LARGEST_BATCH = 64, 1000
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

    @property
    def fits(self) -> bool:
        return self.copies > 0


def count_copies(given: Scene, named: str) -> Copies:
    subject = subject_named(named, given.namespace, given.engine.api, given.input)
    name = subject.key if isinstance(subject, Pod) else str(subject)
    if stays_with_node(subject) if isinstance(subject, Pod) else subject.kind is DAEMON_SET:
        raise InputError(f"{name} is a daemon: it has one pod on each node, and no more")
    scene = given.again(without_preemption(given.configuration))
    api = scene.engine.api
    scene.settle("Placing pending pods")
    pods, claims = list(api.objects[POD].values()), list(api.objects[VOLUME_CLAIM].values())
    pending = [pod.key for pod in pending_pods(scene.engine)]
    own = {subject.uid} if isinstance(subject, Pod) else None
    existing = sum(
        pod.uid in own if own else scene.input.workload_of(pod) is subject
        for pod in pods
        if pod.node_name and not pod.terminating
    )

    placed, refused = _fill(scene, subject, name)
    copies, quota = _within_quota(scene, pods, claims, placed)
    nodes = Counter(pod.node_name for pod, _ in placed)
    exhausted, ruled_out = _reasons(scene, refused, nodes)
    allowed = Counter(pod.node_name for pod, _ in placed[:copies])
    warnings = [*scene.all_warnings(), *_shared_disks(scene, refused, len(nodes))]
    if pending:
        warnings.append(
            f"{counted(len(pending), 'pod')} cannot be placed even without copies: {some(pending)}"
        )
    return Copies(
        name,
        dict(refused.requests),
        existing,
        copies,
        len(placed),
        quota,
        exhausted,
        ruled_out,
        placement(scene.engine, refused).message,
        tuple(starmap(NodeCopies, allowed.most_common())),
        tuple(warnings),
    )


_Copy = tuple[Pod, list[PersistentVolumeClaim]]
"""With the claims that were made for it."""


def _fill(scene: Scene, subject: Pod | Workload, name: str) -> tuple[list[_Copy], Pod]:
    """The copies that got a node, and the first that did not."""
    placed: list[_Copy] = []
    size = _FIRST_BATCH
    with scene.as_one_task("Placing copies"):
        while len(placed) < MAX_MADE_PODS:
            made = scene.input.copies(subject, size)
            if made[-1][1].node_name:
                raise InputError(f"{name} sets nodeName, so the scheduler has no say in its pods")
            scene.put(made)
            scene.settle("Placing copies")
            refused, claims = None, []
            for kind, each in made:
                if kind is VOLUME_CLAIM:
                    claims.append(each)
                elif kind is POD:
                    pod = scene.engine.api.find(POD, each.name, each.namespace)
                    if pod.node_name:
                        placed.append((pod, claims))
                    else:
                        refused = refused or pod
                    claims = []
            if refused:
                return placed, refused
            size = min(2 * size, _LARGEST_BATCH)
    raise InputError(f"more than {MAX_MADE_PODS:,} copies of {name} fit, and the count stops there")


def _within_quota(
    scene: Scene, pods: list[Pod], claims: list[PersistentVolumeClaim], placed: list[_Copy]
) -> tuple[int, str]:
    def overrun(count: int) -> str:
        new = [pod for pod, _ in placed[:count]]
        made = [claim for _, own in placed[:count] for claim in own]
        return next((why for _, why in scene.input.quota_overruns(pods, new, claims + made)), "")

    if not overrun(len(placed)):
        return len(placed), ""
    too_many = bisect_left(range(len(placed)), True, key=lambda count: bool(overrun(count)))
    return too_many - 1, overrun(too_many)


def _reasons(
    scene: Scene, pod: Pod, used: Counter[str]
) -> tuple[tuple[ReasonCount, ...], tuple[ReasonCount, ...]]:
    scheduler = scene.engine.scheduler
    if (profile := scheduler.profiles.get(pod.spec.scheduler_name)) is None:
        return (), ()
    try:
        verdict = scene.wait(scheduler.dry_run(profile, pod)).diagnosis
    except SchedulingError:  # The pod's own message tells of it.
        return (), ()
    suited = verdict.resolvable | np.array([node.name in used for node in verdict.nodes], np.bool_)

    def among(nodes: Mask) -> tuple[ReasonCount, ...]:
        counts: Counter[str] = Counter()
        for rejection in verdict.rejections:
            counts[rejection.reason] += int(np.count_nonzero(rejection.first & nodes))
        return tuple(ReasonCount(reason, count) for reason, count in (+counts).most_common())

    return among(suited), among(~suited)


def _shared_disks(scene: Scene, pod: Pod, nodes: int) -> Iterator[str]:
    """The scheduler lets pods on several nodes claim one disk. Attaching it is what fails."""
    api = scene.engine.api
    for name in named_claims(pod) if nodes else ():
        claim = api.find(VOLUME_CLAIM, name, pod.namespace)
        if claim and not _SHAREABLE.intersection(claim.spec.access_modes):
            users = (p for p in api.objects[POD].values() if p.namespace == pod.namespace)
            if len({p.node_name for p in users if name in named_claims(p)} - {""}) > 1:
                yield (
                    f"the copies share the ReadWriteOnce claim {name}: they get nodes, but only "
                    "those on one node can start"
                )

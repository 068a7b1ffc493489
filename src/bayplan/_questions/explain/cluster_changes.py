"""Fixes that leave the pod as it is: moving or stopping other pods, or adding a node. They know
nothing of the blocker, so they work for users' plugins too."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from bayplan._cluster import Mask, Node
from bayplan._framework import SchedulingError
from bayplan._objects import (
    HOSTNAME,
    NODE,
    POD,
    VOLUME,
    VOLUME_CLAIM,
    ZONE,
    NodeObject,
    Pod,
    all_claims,
    document_of,
    merge_patch,
)
from bayplan._objects.pod_facts import stays_with_node
from bayplan._objects.quantity import rounded
from bayplan._objects.selectors import NodeSelector
from bayplan._objects.storage import volume_node_affinity
from bayplan._scheduler import Scheduler
from bayplan._wording import some

from .blockers import Blockers
from .dry_run import best_node, copy_on
from .records import LACK_OF_ROOM_CODES, Fix

_NODES_TRIED = 3
_ZONES_TRIED = 6
_MOST_MOVED = 3
_ANY_PRIORITY = 2**32
_NEW_NODE = "a-new-node"


def pods_in_the_way(blockers: Blockers) -> list[list[Pod]]:
    """Sets of pods without which one of the closest nodes would do, the smallest first."""
    resolvable = (
        i for group in blockers.groups for i in group.indexes if not blockers.unresolvable[i]
    )
    try:
        choices = [
            pods
            for index in islice(resolvable, _NODES_TRIED)
            for pods in islice(_in_the_way(blockers, index), _MOST_MOVED)
        ]
    except SchedulingError:
        return []
    return sorted(choices, key=len)


def _in_the_way(blockers: Blockers, index: int) -> Iterator[list[Pod]]:
    """Single pods, the smallest first; failing that, one set from which none can be spared."""
    here, node = blockers.nodes.take(np.array([index])), blockers.nodes[index]
    columns = here.pods(below_priority=_ANY_PRIORITY)
    pods, assumed = list(columns), blockers.scheduler.cluster.assumed

    def fits_without(gone: Mask) -> bool:
        assert blockers.profile
        return blockers.profile.filter(blockers.cycle, here.without(columns, gone)).failed is None

    def size(place: int) -> float:
        return sum(n / max(node.allocatable(r), 1) for r, n in pods[place].requests.items())

    gone = np.array([not (stays_with_node(p) or p.terminating or p.uid in assumed) for p in pods])
    if not gone.any() or not fits_without(gone):
        return
    movable = sorted(gone.nonzero()[0].tolist(), key=size)
    for place in movable:
        if fits_without(np.arange(len(pods)) == place):
            yield [pods[place]]
    for place in movable:
        gone[place] = False
        gone[place] = not fits_without(gone)
    if 1 < np.count_nonzero(gone) <= _MOST_MOVED:
        yield list(columns.take(gone))


async def by_moving(scheduler: Scheduler, pod: Pod, others: list[Pod]) -> Fix | None:
    """Each of the others must find a node, once the pod has taken their room."""
    changes = []
    with scheduler.trial() as trial:
        for other in others:
            trial.delete(POD, other)
        if (placed := await best_node(scheduler, pod)) is None:
            return None
        trial.put(POD, stand_in := copy_on(placed[1], pod))
        for other in others:
            if (home := await best_node(scheduler, other)) is None:
                return None
            trial.put(POD, copy_on(home[1], other))
            changes.append(f"move {other.key} from {other.node_name} to {home[1]}")
        trial.delete(POD, stand_in)
        # They may be in the way again from their new nodes, by affinity or spread.
        placed = await best_node(scheduler, pod)
    return Fix(tuple(changes), *placed) if placed else None


async def by_stopping(scheduler: Scheduler, pod: Pod, others: list[Pod]) -> Fix | None:
    """Not pods that matter more, and not the pod's own replicas, which would gain nothing."""
    owner = pod.metadata.controller
    for other in others:
        if other.priority > pod.priority or (owner and other.metadata.controller == owner):
            return None
    with scheduler.trial() as trial:
        for other in others:
            trial.delete(POD, other)
        placed = await best_node(scheduler, pod)
    changes = tuple(f"stop {other.key} on {other.node_name}" for other in others)
    return Fix(changes, *placed) if placed else None


async def by_adding(blockers: Blockers) -> Fix | None:
    """A copy of a node, with its DaemonSets' pods; larger, or in another zone, only if need be."""
    scheduler, pod = blockers.scheduler, blockers.pod
    if scheduler.cluster.node(_NEW_NODE):
        return None
    models: list[Node] = []
    for causes, indexes in blockers.groups:
        only_small = all(cause.code in LACK_OF_ROOM_CODES for cause in causes)
        if resolvable := [index for index in indexes if not blockers.unresolvable[index]]:
            models.append(blockers.nodes[resolvable[0]])
        elif only_small:
            models.append(blockers.nodes[indexes[0]])
    models.sort(key=lambda model: len(_enlargements(pod, model)))
    # The nodes that come closest may all be outside the zone that the pod is tied to.
    closest = [blockers.nodes[indexes[0]] for _, indexes in blockers.groups[:_NODES_TRIED]]
    zones = sorted({node.labels.get(ZONE, "") for node in blockers.nodes} - {""})
    elsewhere = (
        *product(closest, _zones_tied_to(scheduler, pod)[:_ZONES_TRIED]),
        *product(models[:1], zones[:_ZONES_TRIED]),
    )
    for model, zone in (
        *((model, model.labels.get(ZONE)) for model in models[:_NODES_TRIED]),
        *((model, zone) for model, zone in elsewhere if zone != model.labels.get(ZONE)),
    ):
        if fix := await _add(scheduler, pod, model, zone):
            return fix
    return None


def _zones_tied_to(scheduler: Scheduler, pod: Pod) -> list[str]:
    """Those that its volumes are in, or that it selects. They may have no node at all."""
    stores, selectors = scheduler.stores, [pod.rules.required_nodes]
    for name in all_claims(pod) if VOLUME in stores else ():
        claim = stores[VOLUME_CLAIM].get(name, pod.namespace)
        if volume := claim and stores[VOLUME].get(claim.spec.volume_name):
            selectors += volume_node_affinity(volume), NodeSelector.of(volume.metadata.labels)
    terms = (term for selector in selectors if selector for term in selector.terms)
    rules = (each for term in terms for each in term.labels.requirements if each.operator == "In")
    return sorted({zone for each in rules if each.key.endswith("/zone") for zone in each.values})


async def _add(scheduler: Scheduler, pod: Pod, model: Node, zone: str | None) -> Fix | None:
    larger = _enlargements(pod, model)
    with scheduler.trial() as trial:
        trial.put(NODE, _like(model, zone, larger))
        for daemon in filter(stays_with_node, model.pods):
            trial.put(POD, copy_on(_NEW_NODE, daemon))
        if (placed := await best_node(scheduler, pod)) is None:
            return None
    unlike = [f"in zone {zone}"] if zone != model.labels.get(ZONE) else []
    if sizes := [f"{quantity} {resource}" for resource, quantity in larger.items()]:
        unlike.append(f"with {some(sizes)} allocatable")
    text = f"add a node like {model.name}{', but ' * bool(unlike)}{' and '.join(unlike)}"
    feasible, best = placed
    return Fix((text,), feasible, None if best == _NEW_NODE else best)


def _enlargements(pod: Pod, model: Node) -> dict[str, str]:
    daemons = [other for other in model.pods if stays_with_node(other)]
    needs = {r: n + sum(other.request(r) for other in daemons) for r, n in pod.requests.items()}
    return {r: rounded(r, n, up=True)[1] for r, n in needs.items() if n > model.allocatable(r)}


def _like(model: Node, zone: str | None, larger: dict[str, str]) -> NodeObject:
    # Storage drivers repeat the zone under labels of their own.
    zones = [key for key, value in model.labels.items() if value == model.labels.get(ZONE)]
    labels = dict.fromkeys([ZONE, *(key for key in zones if key.endswith("zone"))], zone)
    identity = {"name": _NEW_NODE, "uid": _NEW_NODE, "labels": labels | {HOSTNAME: _NEW_NODE}}
    patch = {"metadata": identity, "status": {"allocatable": larger, "images": None}}
    document = merge_patch(document_of(NODE, model.object), patch)
    new: NodeObject = NODE.convert(document, model.object.raw is not None)
    return new

"""The smallest changes that make a pod fit. None is offered until the scheduler has run with it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from bayplan._cluster import Node
from bayplan._framework import Suggestion
from bayplan._objects import NODE, POD, Pod, document_of
from bayplan._scheduler import Scheduler

from .blockers import Blockers
from .cluster_changes import by_adding, by_moving, by_stopping, pods_in_the_way
from .dry_run import best_node, copy_on, edited
from .records import Fix

_OFFERED = 4
_TRIED = 8
_TRIED_PER_GROUP = 3
_LOOKED_AT_PER_GROUP = 200
_MOST_REPLICAS_EDITED = 500
_MOVING_COST, _ADDING_COST, _STOPPING_COST = 1.25, 2.5, 3.0

Alternatives = list[Suggestion]
"""Ways to lift one blocker, the mildest first."""


class _RankedFix(NamedTuple):
    cost: float
    topics: frozenset[str]
    fix: Fix


async def find_fixes(blockers: Blockers) -> tuple[Fix, ...]:
    if not len(blockers.nodes):
        return ()
    if blockers.profile is None:
        name = next(iter(blockers.scheduler.profiles))
        pod = edited(blockers.pod, lambda pod: pod["spec"].update(schedulerName=name))
        placed = await best_node(blockers.scheduler, pod)
        return (Fix((f"set schedulerName: {name}",), *placed),) if placed else ()
    found = []
    for node, options in islice(_candidates(blockers), _TRIED):
        try:
            if verified := await _smallest_fix(blockers, node, options):
                found.append(verified)
        except Exception as error:  # A plugin's edit raised, or left an invalid manifest.
            texts = " and ".join(alternatives[-1].text for alternatives in options)
            blockers.note(f"could not try to {texts}: {type(error).__name__}: {error}")
    if not blockers.refusals:
        if cleared := await _by_clearing_room(blockers):
            found.append(cleared)
        if added := await by_adding(blockers):
            found.append(_RankedFix(_ADDING_COST, frozenset(["add"]), added))
    kept: list[_RankedFix] = []
    for each in sorted(found, key=lambda each: (each.cost, -each.fix.feasible_count)):
        if not any(smaller.topics <= each.topics for smaller in kept):
            kept.append(each)
    return tuple(each.fix for each in kept[:_OFFERED])


async def _by_clearing_room(blockers: Blockers) -> _RankedFix | None:
    """Other pods are stopped only if none can be moved."""
    choices = pods_in_the_way(blockers)
    for clear, cost in ((by_moving, _MOVING_COST), (by_stopping, _STOPPING_COST)):
        for others in choices:
            if fix := await clear(blockers.scheduler, blockers.pod, others):
                return _RankedFix(cost * len(others), frozenset(["other pods"]), fix)
    return None


def _candidates(blockers: Blockers) -> Iterator[tuple[Node, list[Alternatives]]]:
    """For the closest nodes, a way round each blocker. Nodes that need the same are tried once."""
    first = blockers.nodes[0]
    anywhere = [blockers.suggestions(cause, first) for cause in blockers.refusals]
    if not all(anywhere):
        return
    common = [alternatives for ways in anywhere for alternatives in ways.values()]
    if common:
        yield first, common
    seen = set()
    alike = Counter(group.causes for group in blockers.groups)  # They differ in the nodes' size.
    for causes, indexes in blockers.groups:
        tried = 0
        for index in indexes[: max(_LOOKED_AT_PER_GROUP // alike[causes], 1)]:
            node = blockers.nodes[index]
            ways = [blockers.suggestions(cause, node) for cause in causes]
            by_topic = {topic: each[topic] for each in ways for topic in each}
            if all(ways) and (topics := frozenset(by_topic)) not in seen:
                seen.add(topics)
                yield node, [*common, *by_topic.values()]
                if (tried := tried + 1) == _TRIED_PER_GROUP:
                    break


async def _smallest_fix(
    blockers: Blockers, node: Node, options: list[Alternatives]
) -> _RankedFix | None:
    """Start with the most drastic change of each kind, then do without it or take a milder one."""
    scheduler = blockers.scheduler

    async def attempt(changes: Sequence[Suggestion | None]) -> _RankedFix | None:
        made = [change for change in changes if change]
        with scheduler.trial() as trial:
            if to_node := [change.edit for change in made if change.target == "node"]:
                document = document_of(NODE, node.object)
                for edit in to_node:
                    edit(document)
                trial.put(NODE, NODE.convert(document, node.object.raw is not None))
            if to_replicas := [change.edit for change in made if change.target == "replicas"]:
                if not (replicas := _running_replicas(scheduler, blockers.pod)):
                    return None
                for each in replicas:
                    trial.delete(POD, each)
                    trial.put(POD, copy_on(each.node_name, each, *to_replicas))
            pod = edited(blockers.pod, *(change.edit for change in made if change.target != "node"))
            if not made or (placed := await best_node(scheduler, pod)) is None:
                return None
        fix = Fix(tuple(change.text for change in made), *placed)
        return _RankedFix(
            sum(c.cost for c in made), frozenset(c.topic or c.text for c in made), fix
        )

    chosen: list[Suggestion | None] = [alternatives[-1] for alternatives in options]
    if (best := await attempt(chosen)) is None:
        return None
    for place, alternatives in enumerate(options):
        for milder in (None, *alternatives[:-1]):
            if smaller := await attempt([*chosen[:place], milder, *chosen[place + 1 :]]):
                best, chosen[place] = smaller, milder
                break
    return best


def _running_replicas(scheduler: Scheduler, pod: Pod) -> list[Pod]:
    """Those with the pod's controller and affinity. Empty if they are too many to try."""
    cluster, owner = scheduler.cluster, pod.metadata.controller
    replicas = [
        other
        for other in (cluster.pods.values() if owner else ())
        if other.namespace == pod.namespace
        and other.metadata.controller == owner
        and other.spec.affinity == pod.spec.affinity
        and other.uid not in cluster.assumed
    ]
    return replicas if len(replicas) <= _MOST_REPLICAS_EDITED else []

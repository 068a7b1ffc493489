"""The smallest changes that make a pod fit. None is offered until the engine has run with it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

from bayplan._cluster import Node
from bayplan._objects import NODE

from ..documents import document_of
from .changes import Change, Ladder, ladders
from .records import Fix
from .room import by_adding, by_moving, by_stopping, pods_in_the_way
from .survey import Survey
from .trials import Trials, edited

_OFFERED = 4
_TRIED = 8
_TRIED_PER_GROUP = 3
_LOOKED_AT_PER_GROUP = 200
_MOVING_COST, _ADDING_COST, _STOPPING_COST = 1.25, 2.5, 3.0


class _Found(NamedTuple):
    cost: float
    topics: frozenset[str]
    fix: Fix


async def find_fixes(trials: Trials, survey: Survey) -> tuple[Fix, ...]:
    if survey.profile is None or not len(survey.nodes):
        return ()
    found = []
    for node, options in islice(_guesses(survey), _TRIED):
        if verified := await _pared_down(trials, survey, node, options):
            found.append(verified)
    if not survey.refusals:
        if cleared := await _cleared(trials, survey):
            found.append(cleared)
        if added := await by_adding(trials, survey):
            found.append(_Found(_ADDING_COST, frozenset(["add"]), added))
    kept: list[_Found] = []
    for each in sorted(found, key=lambda each: (each.cost, -each.fix.feasible)):
        if not any(smaller.topics <= each.topics for smaller in kept):
            kept.append(each)
    return tuple(each.fix for each in kept[:_OFFERED])


async def _cleared(trials: Trials, survey: Survey) -> _Found | None:
    """Other pods are stopped only if none can be moved."""
    choices = pods_in_the_way(trials, survey)
    for clear, cost in ((by_moving, _MOVING_COST), (by_stopping, _STOPPING_COST)):
        for others in choices:
            if fix := await clear(trials, survey.pod, others):
                return _Found(cost * len(others), frozenset(["other pods"]), fix)
    return None


def _guesses(survey: Survey) -> Iterator[tuple[Node, list[Ladder]]]:
    """For the closest nodes, a way round each blocker. Nodes that need the same are tried once."""
    pod, first = survey.pod, survey.nodes[0]
    anywhere = [ladders(cause, pod, first) for cause in survey.refusals]
    if not all(anywhere):
        return
    common = [ladder for ways in anywhere for ladder in ways]
    if common:
        yield first, common
    seen = set()
    for causes, indexes in survey.groups:
        tried = 0
        for index in indexes[:_LOOKED_AT_PER_GROUP]:
            node = survey.nodes[index]
            ways = [ladders(cause, pod, node) for cause in causes]
            by_topic = {ladder[-1].topic: ladder for each in ways for ladder in each}
            if all(ways) and (topics := frozenset(by_topic)) not in seen:
                seen.add(topics)
                yield node, [*common, *by_topic.values()]
                if (tried := tried + 1) == _TRIED_PER_GROUP:
                    break


async def _pared_down(
    trials: Trials, survey: Survey, node: Node, options: list[Ladder]
) -> _Found | None:
    """Start with the most drastic change of each kind, then do without it or take a milder one."""

    async def attempt(changes: Sequence[Change | None]) -> _Found | None:
        made = [change for change in changes if change]
        with ExitStack() as stack:
            if to_node := [change.edit for change in made if change.on_node]:
                document = document_of(NODE, node.object)
                for edit in to_node:
                    edit(document)
                whole = node.object.raw is not None
                stack.enter_context(trials.with_node(NODE.convert(document, whole)))
            pod = edited(survey.pod, *(change.edit for change in made if not change.on_node))
            if not made or (placed := await trials.place(pod)) is None:
                return None
        fix = Fix(tuple(change.text for change in made), *placed)
        return _Found(sum(c.cost for c in made), frozenset(c.topic for c in made), fix)

    chosen: list[Change | None] = [ladder[-1] for ladder in options]
    if (best := await attempt(chosen)) is None:
        return None
    for place, ladder in enumerate(options):
        for milder in (None, *ladder[:-1]):
            if smaller := await attempt([*chosen[:place], milder, *chosen[place + 1 :]]):
                best, chosen[place] = smaller, milder
                break
    return best

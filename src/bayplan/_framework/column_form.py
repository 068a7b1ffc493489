"""A plugin's Filter and Score as one call for all nodes, whichever form it was written in."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from bayplan._cluster import Nodes

from .answer_checks import Hook, as_numbers, in_range, wrong_answer
from .answers import Reject, Scores
from .cycle import Cycle
from .plugin import Plugin
from .points import overrides


def column_filter(plugin: Plugin) -> Hook:
    plain = overrides(type(plugin), "filter_node")
    return partial(_filter_each, plugin.filter_node) if plain else plugin.filter


def _filter_each(filter_node: Hook, cycle: Cycle, nodes: Nodes) -> list[Reject]:
    rejected = defaultdict[tuple[str, bool, str], list[int]](list)
    for index, node in enumerate(nodes):
        if (answer := filter_node(cycle, node)) is not None:
            if type(answer) is not Reject:
                raise wrong_answer(answer, "a Reject or None")
            rejected[answer.reason, bool(answer.resolvable), answer.code].append(index)
    return as_rejects(rejected, len(nodes))


def as_rejects(rejected: Mapping[tuple[str, bool, str], list[int]], size: int) -> list[Reject]:
    """From the indexes of nodes, under their reason, whether it is resolvable, and its code."""
    rejects = []
    for (reason, resolvable, code), indexes in rejected.items():
        where = np.zeros(size, np.bool_)
        where[indexes] = True
        rejects.append(Reject(reason, where=where, resolvable=resolvable, code=code))
    return rejects


def column_score(plugin: Plugin, checked: bool) -> Hook:
    """Score and normalize in one step."""
    plain, normalizes = (overrides(type(plugin), h) for h in ("score_node", "normalize_score"))
    as_it_is = not (plain or normalizes or checked)
    return plugin.score if as_it_is else partial(_score, plugin, plain, normalizes)


def _score(plugin: Plugin, plain: bool, normalizes: bool, cycle: Cycle, nodes: Nodes) -> Scores:
    score_node = plugin.score_node
    scores: Any = [score_node(cycle, n) for n in nodes] if plain else plugin.score(cycle, nodes)
    scores = as_numbers(scores, len(nodes))
    if normalizes:
        scores = np.broadcast_to(scores, len(nodes)).copy()
        scores = as_numbers(plugin.normalize_score(cycle, scores), len(nodes))
    return in_range(scores, nodes)

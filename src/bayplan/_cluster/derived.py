"""Columns that a rule works out from the nodes, kept and patched where nodes changed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .columns import A, read_only, resized

if TYPE_CHECKING:
    from .nodes import Nodes

Args = tuple[Hashable, ...]

LIMIT = 1024
# A rule is cheaper to run on a view this many times smaller than the cluster than to keep.
_SMALL = 16
# Beyond this many changed nodes, whole columns are quicker than one node at a time.
_PATCHED = 24
_NEVER: tuple[int, Any, Any] = (-_PATCHED - 1, None, None)
# A view this many times smaller is worth picking every input for, rather than the one result.
_NARROW = 3


def recall(view: Nodes, rule: Callable[..., A], args: Args) -> A:
    cluster = view._cluster
    kept = cluster.derived.get((rule, args))
    if kept is not None and kept[0] == cluster.node_changes.version:
        return kept[1] if view._rows is None else view.pick(kept[1])  # type: ignore[return-value]
    if not cluster.reuse or (kept is None and _SMALL * len(view) < len(cluster.nodes)):
        return rule(view.actual, *args)
    return view.pick(column(view, rule, args))


def reuse(view: Nodes, rule: Callable[..., A], for_one: Callable[..., float], args: Args) -> A:
    cluster, key = view._cluster, (rule, args)
    log, reused, nodes = cluster.any_changes, cluster.reused, cluster.nodes
    version, values, shown = reused.pop(key, _NEVER)
    if not cluster.reuse or log.version - version > _PATCHED:
        # Only noted for now: columns that nobody asks for again would crowd the CPU's cache.
        if len(reused) >= 2 * _PATCHED:
            del reused[next(iter(reused))]
        reused[key] = log.version, None, None
        if _NARROW * len(view) < len(nodes):
            return rule(view, *args)
        return view.pick(rule(view.all, *args))
    if values is None:
        values = np.array(rule(view.all, *args))
        shown = read_only(values.view())
    else:
        for row in log.since(version) or ():
            values[row] = for_one(nodes[row], *args)
    reused[key] = log.version, values, shown
    return view.pick(shown)  # type: ignore[no-any-return]


def column(view: Nodes, rule: Callable[..., A], args: Args) -> A:
    """The rule's answer for every node of the cluster."""
    cluster, key = view._cluster, (rule, args)
    log = cluster.node_changes
    kept = cluster.derived.get(key)
    if kept is not None and kept[0] == log.version:
        return cast(A, kept[1])
    size = len(cluster.nodes)
    changed = None if kept is None else log.since(kept[0])
    values: Any
    if kept is None or changed is None or 4 * len(changed) > size:
        values = rule(view.all, *args)
    else:
        values = resized(kept[1], size)
        if rows := [row for row in changed if row < size]:
            some = view.all.take(np.array(rows, np.intp))
            patch = rule(some, *args)
            if patch.dtype != values.dtype:
                values = values.astype(np.result_type(values, patch))
            values[some._rows] = patch
    if kept is None and len(cluster.derived) >= LIMIT:
        for oldest in list(islice(cluster.derived, LIMIT // 4)):
            del cluster.derived[oldest]
    # Moved to the end, so that columns in use outlive those of pods long gone.
    cluster.derived.pop(key, None)
    cluster.derived[key] = log.version, read_only(values)
    return cast(A, values)

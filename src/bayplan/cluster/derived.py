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
    log, kept = cluster.any_changes, cluster.reused.pop(key, None)
    if kept is not None and log.version - kept[0] <= _PATCHED:
        _, values, shown = kept
        for row in log.since(kept[0]) or ():
            values[row] = for_one(cluster.nodes[row], *args)
    elif not cluster.reuse or _SMALL * len(view) < len(cluster.nodes):
        return rule(view, *args)
    else:
        values = rule(view.all, *args)
        if not values.flags.writeable:  # It is one of the cluster's own columns.
            values = values.copy()
        shown = read_only(values.view())
        if len(cluster.reused) >= _PATCHED:
            del cluster.reused[next(iter(cluster.reused))]
    cluster.reused[key] = log.version, values, shown
    return view.pick(shown)  # type: ignore[return-value]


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

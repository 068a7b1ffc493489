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

_COLUMNS_KEPT = 1024
# For a view under 1/16 of the cluster, a new rule is run on the view and its answer is not kept.
_SMALL_VIEW = 16
# For a view under 1/3 of the cluster, running a rule on the view beats running it on all nodes
# and picking from the result.
_NARROW_VIEW = 3
# With more changed nodes than this, redoing a whole column beats patching it node by node.
_MOST_PATCHES = 24
_NEVER: tuple[int, Any, Any] = (-_MOST_PATCHES - 1, None, None)


def remember(view: Nodes, rule: Callable[..., A], args: Args) -> A:
    """For a rule that reads only the node objects."""
    cluster = view._cluster
    kept = cluster.derived.get((rule, args))
    if kept is not None and kept[0] == cluster.node_changes.version:
        return kept[1] if view._rows is None else view.pick(kept[1])  # type: ignore[return-value]
    if not cluster.reuse or (kept is None and _SMALL_VIEW * len(view) < len(cluster.nodes)):
        return rule(view.actual, *args)
    return view.pick(column(view, rule, args))


def reuse(view: Nodes, rule: Callable[..., A], for_one: Callable[..., float], args: Args) -> A:
    """For a rule that reads the nodes' pods too, so that every placement changes one entry."""
    cluster, key = view._cluster, (rule, args)
    log, reused, nodes = cluster.any_changes, cluster.reused, cluster.nodes
    version, values, shown = reused.pop(key, _NEVER)
    if not cluster.reuse or log.version - version > _MOST_PATCHES:
        # Note the question but keep no column until it is asked again soon. Columns for pods
        # that have no replicas would only crowd the CPU's cache.
        if len(reused) >= 2 * _MOST_PATCHES:
            del reused[next(iter(reused))]
        reused[key] = log.version, None, None
        if _NARROW_VIEW * len(view) < len(nodes):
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
    if kept is None and len(cluster.derived) >= _COLUMNS_KEPT:
        for oldest in list(islice(cluster.derived, _COLUMNS_KEPT // 4)):
            del cluster.derived[oldest]
    # Moved to the end, so that columns in use outlive those of pods long gone.
    cluster.derived.pop(key, None)
    cluster.derived[key] = log.version, read_only(values)
    return cast(A, values)

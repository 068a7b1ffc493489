"""Columns that a rule works out from the nodes. They are kept, and patched where nodes changed."""

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, cast

import numpy as np

from .columns import A, Rows, read_only, resized
from .state import Cluster

Args = tuple[Hashable, ...]
View = Callable[[Cluster, Rows | None], object]
"""Makes the `Nodes` that a rule is called with, from some rows or (None) from all."""

_COLUMNS_KEPT = 1024


def node_column(cluster: Cluster, view: View, rule: Callable[..., A], args: Args) -> A:
    """For every node, the answer of a rule that reads only the node objects."""
    log, key = cluster.node_changes, (rule, args)
    kept = cluster.derived.get(key)
    if kept is not None and kept[0] == log.version:
        return cast(A, kept[1])
    size = len(cluster.nodes)
    changed = None if kept is None else log.since(kept[0])
    values: Any
    if kept is None or changed is None or 4 * len(changed) > size:
        values = rule(view(cluster, None), *args)
    else:
        values = resized(kept[1], size)
        if rows := [row for row in changed if row < size]:
            patch = rule(view(cluster, np.array(rows, np.intp)), *args)
            if patch.dtype != values.dtype:
                values = values.astype(np.result_type(values, patch))
            values[rows] = patch
    if kept is None and len(cluster.derived) >= _COLUMNS_KEPT:
        for oldest in list(islice(cluster.derived, _COLUMNS_KEPT // 4)):
            del cluster.derived[oldest]
    # The oldest entries are dropped first, so a column that is in use moves to the end.
    cluster.derived.pop(key, None)
    cluster.derived[key] = log.version, read_only(values)
    return cast(A, values)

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
# With more changed nodes than this, redoing a whole column beats patching it node by node.
_MOST_PATCHES = 24
_NEVER_ASKED: tuple[int, Any, Any] = (-_MOST_PATCHES - 1, None, None)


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


def pod_column(
    cluster: Cluster, view: View, rule: Callable[..., A], for_node: Callable[..., float], args: Args
) -> A | None:
    """For every node, the answer of a rule that reads its pods too. None if it is not kept.

    Each placement outdates one entry, so a column pays off only for replicas that come close
    together. The first call therefore records only when it came, and a second call soon after
    builds the column. Columns that nobody reads again would crowd the CPU's cache.
    """
    log, kept, key = cluster.any_changes, cluster.reused, (rule, args)
    version, values, shown = kept.pop(key, _NEVER_ASKED)
    if not cluster.reuse or log.version - version > _MOST_PATCHES:
        if len(kept) >= 2 * _MOST_PATCHES:
            del kept[next(iter(kept))]
        kept[key] = log.version, None, None
        return None
    if values is None or shown.base is not values:  # A copy has lost the link between the two.
        values = np.array(rule(view(cluster, None), *args))
        shown = read_only(values.view())
    else:
        for row in log.since(version) or ():
            values[row] = for_node(cluster.nodes[row], *args)
    kept[key] = log.version, values, shown
    return shown  # type: ignore[no-any-return]

"""Prefers nodes that already have the pod's images.

An image counts by its size and by the share of nodes that have it, so that pods do not pile onto
the one node that pulled it first.
"""

from typing import Any

import numpy as np

from bayplan import Cycle, Node, Nodes, Plugin, Scores

from .helpers import percent

_MIN_BYTES = 23 * 2**20
_MAX_BYTES_PER_CONTAINER = 1000 * 2**20


class ImageLocality(Plugin):
    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        images = cycle.pod.demand.images
        total: Any = None
        for name in images:
            if (image := nodes.image(name)) is not None:
                size, num_nodes, present = image
                scaled = present * float(int(size * (num_nodes / len(nodes.all))))
                total = scaled if total is None else total + scaled
        if total is None:
            return 0
        span = _MAX_BYTES_PER_CONTAINER * len(images) - _MIN_BYTES
        total -= _MIN_BYTES
        np.maximum(total, 0.0, out=total)
        return percent(np.minimum(total, span, out=total), span)

    def describe_score(self, cycle: Cycle, node: Node) -> str:
        images = set(cycle.pod.demand.images)
        present = images.intersection(node.object.images)
        return f"has {len(present)} of the pod's {len(images)} images"

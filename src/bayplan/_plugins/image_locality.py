"""Prefers nodes that already have the pod's images.

An image counts by its size and by the share of nodes that have it, so that pods do not pile onto
the one node that pulled it first.
"""

from typing import Any

import numpy as np

from bayplan._cluster import Nodes
from bayplan._framework import Cycle, Plugin, Scores

from .helpers.normalize import percent

_LEAST = 23 * 2**20
_MOST_PER_CONTAINER = 1000 * 2**20


class ImageLocality(Plugin):
    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        images = cycle.pod.demand.images
        present: Any = None
        for name in images:
            if (image := nodes.image(name)) is not None:
                size, holders, here = image
                worth = here * float(int(size * (holders / len(nodes.all))))
                present = worth if present is None else present + worth
        if present is None:
            return 0
        span = _MOST_PER_CONTAINER * len(images) - _LEAST
        present -= _LEAST
        return percent(np.minimum(np.maximum(present, 0.0, out=present), span, out=present), span)
